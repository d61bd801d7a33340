"""The recorder that `workload learn` puts into a program: it times calls, and captures a few.

Calls are tallied by function and duration, so memory stays bounded however many there are.
"""

import atexit
import json
import math
import os
import sys
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import nodescope
from nodescope.probes.phases import clock
from nodescope.probes.phases.capture import TooLarge, capture, source_of

SETTINGS = "settings.json"
BINS_PER_DOUBLING = 8
SHORTEST_S = 1e-7
MAX_SHAPES = 256  # For one function. Further shapes of input share one schedule.
CAPTURE_SPACING = 1.4  # Of calls with one shape of input, capture the 1st, 2nd, 3rd, 5th, 7th...
SEARCH_SHARE = 0.02  # Of the run, for captures in the hope of meeting a duration that has none.


@dataclass
class Tally:
    """Calls of one function that took about equally long."""

    calls: int = 0
    own_s: float = 0
    cpu_s: float = 0
    capture: str | None = None
    captured_s: float = 0


@dataclass
class _Shape:
    calls: int = 0
    next_capture: float = 1
    refused: bool = False
    uncaptured: set[int] = field(default_factory=set)  # Bins that it has fallen into.


@dataclass
class _Function:
    tallies: dict[int, Tally] = field(default_factory=dict)
    shapes: dict[object, _Shape] = field(default_factory=dict)
    trouble: str = ""


def _outline(value: Any) -> object:
    """What can cheaply be seen of an argument that may decide how long the call takes."""
    kind = type(value)
    if kind is int:
        return value.bit_length()
    if kind is bool or (kind is str and len(value) < 20):
        return value
    if kind in (list, tuple, dict, set, str, bytes):
        return len(value).bit_length()
    size = getattr(value, "nbytes", None) if hasattr(kind, "nbytes") else None
    return size.bit_length() if isinstance(size, int) else kind


class Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._most_bytes = json.loads((folder / SETTINGS).read_text())["most_bytes"]
        self._functions: dict[str, _Function] = {}
        # One call is timed at a time, so nested and concurrent calls never count twice.
        self._timing = threading.Lock()
        self._totals = dict.fromkeys(("wall_s", "cpu_s", "waited_s", "capturing_s"), 0.0)
        # Reading the clock is no part of a call, and adds up over millions of them.
        self._reading_s = min(clock.between(clock.now(), clock.now()).wall_s for _ in range(20))
        self._began = self._left = clock.now()
        self._captures, self._pid, self._argv = 0, os.getpid(), [*sys.argv]

    def __call__(self, marked: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self._timing.acquire(blocking=False):
            return marked.__wrapped__(*args, **keywords)
        try:
            return self._record(marked, args, keywords)
        finally:
            self._timing.release()

    def _record(self, marked: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        entered = clock.now()
        name = f"{marked.__module__}.{marked.__qualname__}".removeprefix("__main__.")
        function = self._functions.get(name) or self._functions.setdefault(name, _Function())
        outline = (*map(_outline, args), *map(_outline, keywords.values()))
        key = outline if outline in function.shapes or len(function.shapes) < MAX_SHAPES else None
        shape = function.shapes.get(key) or function.shapes.setdefault(key, _Shape())
        shape.calls += 1
        data = None
        if self._wants(shape, entered[0]):
            data = self._capture(function, shape, marked, args, keywords)
            self._totals["capturing_s"] += clock.now()[0] - entered[0]
        start = clock.now()
        try:
            return marked.__wrapped__(*args, **keywords)
        except BaseException:
            data = None
            raise
        finally:
            self._tally(function, shape, clock.between(start, clock.now()), data)
            gap, self._left = clock.between(self._left, entered), clock.now()
            whole = clock.between(entered, self._left)
            self._totals["waited_s"] += gap.wall_s - gap.own_s
            self._totals["wall_s"] += whole.wall_s
            self._totals["cpu_s"] += whole.cpu_s

    def _wants(self, shape: _Shape, now_s: float) -> bool:
        if shape.refused:
            return False
        if shape.calls >= shape.next_capture:
            shape.next_capture = shape.calls * CAPTURE_SPACING
            return True
        allowed_s = SEARCH_SHARE * (now_s - self._began[0])
        return bool(shape.uncaptured) and self._totals["capturing_s"] < allowed_s

    def _capture(self, function: _Function, shape: _Shape, *call: Any) -> bytes | None:
        try:
            return capture(call[0], call[1], call[2], self._most_bytes)
        except TooLarge:
            function.trouble = "its inputs are larger than --max-capture"
        except Exception as error:  # Pickling runs the program's own code, which may raise any.
            function.trouble = f"its inputs cannot be pickled: {error}"
        shape.refused = True
        return None

    def _tally(
        self, function: _Function, shape: _Shape, span: clock.Span, data: bytes | None
    ) -> None:
        own_s = max(span.own_s - self._reading_s, SHORTEST_S)
        place = round(BINS_PER_DOUBLING * math.log2(own_s))
        tally = function.tallies.get(place) or function.tallies.setdefault(place, Tally())
        tally.calls += 1
        tally.own_s += own_s
        tally.cpu_s += max(0, span.cpu_s - self._reading_s)
        if data:  # A later call replaces an earlier one, which is more likely to be a cold start.
            self._captures += 1
            name = tally.capture or f"{self._pid}-{self._captures}.pickle"
            try:
                (self._folder / name).write_bytes(data)
                tally.capture, tally.captured_s = name, own_s
            except OSError as error:
                tally.capture, function.trouble = None, f"cannot store its inputs: {error}"
        if tally.capture:
            shape.uncaptured.discard(place)
        elif tally.calls > 1:
            shape.uncaptured.add(place)

    def save(self) -> None:
        if os.getpid() != self._pid or not self._functions:
            return
        main = sys.modules["__main__"]
        record = {
            "python": sys.executable,
            "argv": self._argv,
            "package": getattr(main, "__package__", None),
            "sources": {name: path for name in list(sys.modules) if (path := source_of(name))},
            "totals": self._totals,
            "functions": {
                name: {"trouble": f.trouble, "tallies": [*map(asdict, f.tallies.values())]}
                for name, f in self._functions.items()
            },
        }
        (self._folder / f"{self._pid}.record").write_text(json.dumps(record))


def install(folder: str) -> None:
    if not os.path.exists(os.path.join(folder, SETTINGS)):  # We have outlived `workload learn`.
        return
    nodescope._recorder = recorder = Recorder(Path(folder))
    source_of("__main__")  # Python forgets the script's file before it runs exit handlers.
    atexit.register(recorder.save)
    os.register_at_fork(after_in_child=lambda: setattr(nodescope, "_recorder", None))
