"""Timing a call apart from the machine's load. This also runs on nodes, on Python 3.6."""
# ruff: noqa: UP006, UP035

import resource
import time
from typing import NamedTuple, Tuple

Reading = Tuple[float, float, int]


class Span(NamedTuple):
    wall_s: float
    cpu_s: float
    slept: bool  # It gave up the CPU of its own accord: for I/O, a lock or another thread.

    @property
    def own_s(self) -> float:
        """What it would have taken with no rivals, as far as that can be told."""
        return self.wall_s if self.slept else min(self.wall_s, self.cpu_s)


def now() -> Reading:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return time.perf_counter(), usage.ru_utime + usage.ru_stime, usage.ru_nvcsw


def between(start: Reading, end: Reading) -> Span:
    return Span(end[0] - start[0], end[1] - start[1], end[2] > start[2])
