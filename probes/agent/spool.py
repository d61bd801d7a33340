"""Detached jobs: a keeper process works through a queue, and leaves results in a folder.

N.taken is created once, by whoever starts task N. N.out and N.err are its output, and N.end its
result. `closed` says that nothing more may start, and `cancel` ends what runs.
"""

import binascii
import contextlib
import fcntl
import os
import shutil
import subprocess
import threading
import time
from typing import Any, Dict, Iterator, List, Optional

from . import command
from .children import end_all
from .files import process_status, read
from .wire import to_json

PIECE_BYTES = 1 << 20
POLL_S = 0.25
END_WAIT_S = 8


def _folder(name: str) -> str:
    # One folder directly in the home, so that removing it leaves nothing.
    return os.path.expanduser("~/.nodescope-job-") + name + "/"


def _write(path: str, text: str = "") -> None:
    with open(path + "~", "w") as file:
        file.write(text)
    os.rename(path + "~", path)


def _identity(pid: object) -> str:
    """What tells a process from a later one with its number."""
    status = process_status(pid)
    if not status or status[1] == "Z":
        return ""
    return f"{pid} {status[20]} {read('/proc/sys/kernel/random/boot_id')}"


def _alive(folder: str) -> bool:
    keeper = read(folder + "keeper")
    return bool(keeper) and _identity(keeper.split()[0]) == keeper


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    with open(folder + "lock", "a") as file:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def submit(name: str, lanes: List[Dict[str, Any]], commands: List[Any]) -> None:
    folder = _folder(name)
    os.mkdir(folder, 0o700)
    middle = os.fork()
    if middle:
        if os.waitpid(middle, 0)[1]:
            shutil.rmtree(folder, ignore_errors=True)
            raise OSError(f"cannot start a process, or write to {folder}")
        return
    status = 1
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        recorded, record = os.pipe()
        keeper = os.fork()
        if keeper:
            _write(folder + "keeper", _identity(keeper))
        else:
            os.close(record)
            os.read(recorded, 1)
            if _alive(folder):
                _keep(folder, lanes, iter(commands))
        status = 0
    finally:
        os._exit(status)


def _keep(folder: str, lanes: List[Dict[str, Any]], commands: Iterator[Any]) -> None:
    def work(lane: Dict[str, Any]) -> None:
        for number, argv in commands:
            with _locked(folder):
                if os.path.exists(folder + "closed"):
                    return
                _write(f"{folder}{number}.taken")
            result = _run(f"{folder}{number}", dict(lane, argv=argv))
            cancelled = os.path.exists(folder + "cancel")
            _write(f"{folder}{number}.end", to_json(dict(result, cancelled=cancelled)))

    threads = [threading.Thread(target=work, args=(lane,)) for lane in lanes]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(POLL_S)
            if os.path.exists(folder + "cancel"):
                end_all()


def _run(path: str, spec: Dict[str, Any]) -> Dict[str, Any]:
    with open(path + ".out", "wb") as out, open(path + ".err", "wb") as err:
        try:
            child = command.start(spec, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        except OSError as error:
            err.write(f"nodescope: {error}\n".encode(errors="replace"))
            return {"status": 126, "seconds": 0, "cpu_seconds": 0, "ran_s": None}
    result = command.finish(child)
    child.end()
    return result


def status(name: str) -> Optional[Dict[str, Any]]:
    folder = _folder(name)
    alive = _alive(folder)  # First, so that a keeper found dead has written all that it will.
    still_open = alive and not os.path.exists(folder + "closed")
    try:
        taken = [file[:-6] for file in os.listdir(folder) if file.endswith(".taken")]
    except FileNotFoundError:
        return None
    tasks = {
        number: {
            "age_s": max(0, time.time() - os.path.getmtime(f"{folder}{number}.taken")),
            "end": read(f"{folder}{number}.end"),
        }
        for number in taken
    }
    return {"alive": alive, "open": still_open, "tasks": tasks}


def piece(name: str, file: str, at: int) -> Dict[str, Any]:
    data = b""
    with contextlib.suppress(FileNotFoundError), open(_folder(name) + file, "rb") as source:
        source.seek(at)
        data = source.read(PIECE_BYTES)
    return {"data": binascii.b2a_base64(data).decode(), "more": len(data) == PIECE_BYTES}


def withdraw(name: str) -> None:
    with contextlib.suppress(FileNotFoundError), _locked(_folder(name)):
        _write(_folder(name) + "closed")


def _await_end(folder: str) -> None:
    deadline = time.monotonic() + END_WAIT_S
    while _alive(folder) and time.monotonic() < deadline:
        time.sleep(0.05)


def cancel(name: str) -> None:
    withdraw(name)
    with contextlib.suppress(FileNotFoundError):
        _write(_folder(name) + "cancel")
    _await_end(_folder(name))


def discard(name: str, numbers: List[int], whole: bool) -> None:
    folder = _folder(name)
    if whole:
        _await_end(folder)
        shutil.rmtree(folder, ignore_errors=True)
        return
    for number in numbers:
        for ending in ("taken", "out", "err", "end"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{folder}{number}.{ending}")
