"""Run the user's command, and relay its input, output and signals."""

import contextlib
import ctypes
import os
import resource
import subprocess
import threading
import time
from signal import SIGINT, SIGQUIT
from typing import IO, Any, Dict, List

from .children import Child
from .files import raw
from .serve import emit

CHUNK_BYTES = 1 << 16
# The shell gives the usual search of PATH, messages and statuses, and sees no word as syntax.
EXEC = ["/bin/sh", "-c", 'exec "$@"', "nodescope"]

_jobs: List[Child] = []


def _relay(stream: IO[bytes], name: str) -> None:
    for data in iter(lambda: stream.read(CHUNK_BYTES), b""):
        emit({"event": name}, data)


def run(argv: List[str], folder: str) -> Dict[str, Any]:
    pipe = subprocess.PIPE
    for number in (SIGINT, SIGQUIT):  # If we were started ignoring them, the job would be too.
        ctypes.CDLL(None).signal(number, None)
    start = time.monotonic()
    words, place = [raw(word) for word in EXEC + argv], os.path.expanduser(raw(folder))
    child = Child(words, cwd=place, stdin=pipe, stdout=pipe, stderr=pipe)
    _jobs.append(child)
    emit({"event": "started"})
    relays = [
        threading.Thread(target=_relay, args=(getattr(child.process, name), name))
        for name in ("stdout", "stderr")
    ]
    for relay in relays:
        relay.start()
    status = child.process.wait()
    seconds, usage = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    for relay in relays:
        relay.join(1)  # Lets a `tee` behind the command finish.
    child.end()
    for relay in relays:
        relay.join()
    return {"status": status, "seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime}


def feed(data: bytes = b"") -> None:
    """Write to the job's input, or close it. The controller waits for one before the next."""
    stream = _jobs[-1].process.stdin
    assert stream is not None
    with contextlib.suppress(BrokenPipeError):
        if not data:
            stream.close()
        while data:
            data = data[stream.write(data) :]
        emit({"event": "fed"})


def signal(number: int) -> None:
    _jobs[-1].signal(number)
