"""Marked functions as regions of a trace. This runs in the ranks, on Python 3.6 or later."""
# ruff: noqa: UP006, UP035

import ctypes
import zlib
from typing import Any, Dict, Tuple


class Regions:
    def __init__(self) -> None:
        self._mark = ctypes.PyDLL(None).nodescope_region
        self._mark.argtypes = ctypes.c_uint32, ctypes.c_char_p, ctypes.c_int64
        self._mark.restype = ctypes.c_int64
        self._defined: Dict[str, int] = {}

    def __call__(self, marked: Any, args: Tuple[Any, ...], keywords: Dict[str, Any]) -> Any:
        name = getattr(marked, "__qualname__", "?")
        if marked.__module__ != "__main__":
            name = f"{marked.__module__}.{name}"
        definition, number = None, self._defined.get(name)
        if number is None:  # A hash, so that all ranks agree.
            number = zlib.crc32(name.encode(errors="replace"))
            definition = f"region {number} {name}\n".encode(errors="replace")
        since = self._mark(number, definition, 0)
        if not since:  # Before MPI_Init, or in another thread.
            return marked.__wrapped__(*args, **keywords)
        self._defined[name] = number
        try:
            return marked.__wrapped__(*args, **keywords)
        finally:
            self._mark(number, None, since)
