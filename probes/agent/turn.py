"""Take turns with other users' probes."""

import errno
import socket
import time
from typing import List

# An abstract socket is seen by every user, leaves no file, and is freed when its holder dies.
NAME = "\0nodescope-turn"

_held: List[socket.socket] = []


def take(wait_s: float) -> bool:
    lock, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + wait_s
    while True:
        try:
            lock.bind(NAME)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            if time.monotonic() >= deadline:
                lock.close()
                return False
            time.sleep(0.1)
        else:
            _held.append(lock)
            return True


def give_back() -> None:
    while _held:
        _held.pop().close()
