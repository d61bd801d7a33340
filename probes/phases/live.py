"""The recorder that `workload watch` puts into a program: it times some calls, and sends them out.

The watcher answers with how often to time each function at each size. Neither ever waits.
"""

import contextlib
import json
import os
import random
import socket
from array import array
from collections import deque
from typing import Any

import nodescope
from nodescope.probes.phases import clock

BINS = 64
SIZED = (list, tuple, dict, set, frozenset, bytes, bytearray, range, deque, array)


def size_of(args: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    """The most elements in any argument, or else the largest whole number or string."""
    elements = count = 0
    for value in (*args, *keywords.values()):
        kind = type(value)
        if kind is int or kind is str:  # A string is more often a name than the input.
            count = max(count, value if kind is int else len(value))
        elif isinstance(value, SIZED):
            elements = max(elements, len(value))
        elif hasattr(kind, "shape") and hasattr(kind, "__len__"):
            size = 1
            for length in value.shape:
                size *= length
            elements = max(elements, size)
    return elements or count


class Live:
    def __init__(self, path: str) -> None:
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(path)
        self._link.setblocking(False)
        self._heard, self._random = b"", random.Random()  # The program's own must stay untouched.
        self._strides: dict[str, list[int]] = {}
        self._left: dict[tuple[object, int], int] = {}

    def __call__(self, marked: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            given = marked._nodescope_size
            size = int(given(*args, **keywords) if given else size_of(args, keywords))
            size = min(max(1, size), 1 << (BINS - 2))
        except Exception:  # Watching must never be what breaks the program.
            size = 1
        key = marked.__wrapped__.__code__ if hasattr(marked.__wrapped__, "__code__") else marked
        place = key, size.bit_length()
        if left := self._left.get(place):
            self._left[place] = left - 1
            return marked.__wrapped__(*args, **keywords)
        start = clock.now()
        result = marked.__wrapped__(*args, **keywords)
        seconds = clock.between(start, clock.now()).own_s
        name = f"{marked.__module__}.{marked.__qualname__}".removeprefix("__main__.")
        self._exchange(json.dumps([name, size, seconds]))
        stride = self._strides[name][place[1]] if name in self._strides else 1
        # At random, or every timed call could be the same one of a cycle.
        self._left[place] = self._random.randrange(2 * stride - 1)
        return result

    def _exchange(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._link.send(line.encode() + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))
        with contextlib.suppress(OSError, ValueError):
            *lines, self._heard = (self._heard + self._link.recv(1 << 16)).split(b"\n")
            self._strides.update(map(json.loads, lines))


def install(path: str) -> None:
    def connect() -> None:
        nodescope._recorder = None
        with contextlib.suppress(OSError):  # We have outlived the watcher.
            nodescope._recorder = Live(path)

    connect()
    os.register_at_fork(after_in_child=connect)
