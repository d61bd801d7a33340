"""Start programs so that they end when the agent does, however the agent ends."""

import contextlib
import ctypes
import os
import signal
import subprocess
from typing import Any, List, Optional, Sequence, Tuple, Union

from .files import process_status
from .serve import at_exit

PR_SET_CHILD_SUBREAPER = 36
# Outlives a killed agent: the end of its input is the signal, and TERM allows a tidy end.
GUARD = 'read _ || { kill -s TERM -- "-$1" && sleep 2; kill -s KILL -- "-$1"; }'


class Child:
    """A program in a process group of its own."""

    def __init__(self, argv: Sequence[Union[str, bytes]], **options: Any) -> None:
        # Descendants that leave the group become our children, and so can still be found.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.process = subprocess.Popen(argv, start_new_session=True, bufsize=0, **options)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "nodescope-guard", str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        at_exit.append(self.end)

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        if self._guard.returncode is not None:
            return
        self.signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.signal(signal.SIGKILL)
        self._guard.kill()
        self._guard.wait()
        for pid in _descendants():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _descendants() -> List[int]:
    table = {int(pid): process_status(pid) for pid in os.listdir("/proc") if pid.isdigit()}
    family = [os.getpid()]
    for parent in family:
        family += [pid for pid, status in table.items() if status and int(status[2]) == parent]
    return family[1:]


def capture(argv: List[str], timeout_s: float) -> Tuple[Optional[int], str]:
    """A program's exit status, or None if it hung, and its output."""
    child = Child(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        output = child.process.communicate(timeout=timeout_s)[0]
        return child.process.returncode, output.decode(errors="replace")
    except subprocess.TimeoutExpired:
        return None, ""
    finally:
        child.end()
