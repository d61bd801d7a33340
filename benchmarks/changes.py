"""Change detection's speed beside Apache Otava, and how time and memory grow with length.

    python -m benchmarks.changes

Otava pins an older numpy, so install it with `pip install --no-deps apache-otava`.
"""

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import MIN_PAIRS, Target, interleave, report, wall_s
from benchmarks.score import Series, otava_changes
from nodescope import analysis

MILLION = 1_000_000
MAX_GROWTH = 15  # For ten times the samples. A sort alone grows by 11.7, and caches run out.


def planted(count: int) -> Series:
    """Three steps, 2% noise and a few spikes. It ends degraded, which is the slower case."""
    rng = np.random.default_rng(0)
    values = np.repeat([100, 90, 97, 85], count // 4) + rng.normal(0, 2, count)
    return np.where(rng.random(count) < 0.01, values / 2, values)


def beside_otava(count: int) -> Target:
    values = planted(count)
    ours, rival = partial(analysis.find_changes, values), partial(otava_changes, values)
    ours(), rival()  # Neither side pays for its imports.
    times = interleave(partial(wall_s, ours), partial(wall_s, rival), 2 * MIN_PAIRS)
    return Target(f"find_changes / Otava, {count} samples", times, at_most=0.1, unit="s")


def cost(method: Callable[[Series], object], values: Series) -> tuple[float, float]:
    """Seconds and peak megabytes, from separate calls because tracing takes time."""
    tracemalloc.start()
    method(values)
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return wall_s(partial(method, values)), peak_mb


def growth(method: Callable[[Series], object]) -> list[Target]:
    costs = zip(cost(method, planted(MILLION)), cost(method, planted(10 * MILLION)), strict=True)
    targets = []
    for (what, unit), (small, large) in zip((("time", "s"), ("memory", "MB")), costs, strict=True):
        name = f"{method.__name__} {what}"
        targets += [
            Target(f"{name}, 1 million samples", small, unit=unit),
            Target(f"{name}, 10 million samples", large, unit=unit),
            Target(f"{name}, growth", large / small, at_most=MAX_GROWTH, unit="times"),
        ]
    return targets


def assess_call(count: int, at_most_ms: float) -> Target:
    call = partial(analysis.assess, planted(count))
    call_ms = 1000 * float(np.median([wall_s(call) for _ in range(50)]))
    return Target(f"assess, {count} samples", call_ms, at_most=at_most_ms, unit="ms")


def main() -> int:
    if not find_spec("otava"):
        sys.exit("This benchmark needs Otava: run `pip install --no-deps apache-otava`.")
    return report(
        [
            *map(beside_otava, (200, 1000, 4000)),
            assess_call(48, 1),
            assess_call(4000, 10),
            *growth(analysis.find_changes),
            *growth(analysis.assess),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
