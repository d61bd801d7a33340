"""Measure the nodes of a mixed, shared cluster over SSH, and run on the best one.

The public Python interface is `nodescope.phase` and `nodescope.analysis`. Every other module is
internal.
"""

# This file is also the stand-in for nodescope on nodes, so it must run alone on Python 3.6.
# It is on the path of every command too, and so it imports nothing until asked.

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    _Function = TypeVar("_Function", bound=Callable[..., Any])
    # Given the marked function, its arguments and its keywords, it makes the call.
    _Recorder = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_recorder: "_Recorder | None" = None
_RECORD_IN = "NODESCOPE_RECORD_IN"
_SUSPENDS = 0x20 | 0x80 | 0x200  # The code flags of generators, coroutines and async generators.


def phase(function: "_Function") -> "_Function":
    """Mark a function that the program calls again and again, for `nodescope workload learn`."""
    import functools
    import os

    if not callable(function) or isinstance(function, (staticmethod, type)):
        raise TypeError("@phase marks a function, and goes below @staticmethod or @classmethod")
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _SUSPENDS:
        raise TypeError("@phase cannot time a generator or a coroutine: mark what it calls")
    if _recorder is None and _RECORD_IN in os.environ:
        from nodescope.probes.phases.recorder import install

        install(os.environ[_RECORD_IN])

    @functools.wraps(function)
    def marked(*args: "Any", **keywords: "Any") -> "Any":
        if _recorder is None:
            return function(*args, **keywords)
        return _recorder(marked, args, keywords)

    return marked  # type: ignore[return-value]
