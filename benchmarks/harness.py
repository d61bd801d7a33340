"""What the benchmarks share: a testbed, the command line, paired comparison and the verdicts."""

import compileall
import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy import stats

from tests.testbed import Cluster, enter_network_namespace

MIN_PAIRS = 5  # With fewer, even the whole range misses the true median too often.
EXIT_STATUS = {"not met": 1, "unresolved": 3, "met": 0}  # Worst first.


def need(*programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit(f"This benchmark needs {', '.join(missing)}: run `make benchmark-tools`.")


@contextlib.contextmanager
def temporary_history() -> Iterator[Path]:
    """Keep commands away from the user's history and settings. Yields a scratch folder."""
    # An installed package has its bytecode, as the rivals do. A checkout may not.
    for layer in ("nodescope", "probes", "scheduler", "analysis", "inventory"):
        compileall.compile_dir(Path(__file__).parent.parent / layer, quiet=1)
    with tempfile.TemporaryDirectory(prefix="nodescope-") as folder:
        private = {f"XDG_{kind}_HOME": f"{folder}/{kind}" for kind in ("DATA", "CONFIG", "STATE")}
        with mock.patch.dict(os.environ, private, NODESCOPE_DB=f"{folder}/history.db"):
            yield Path(folder)


@contextlib.contextmanager
def temporary_cluster(count: int, distinct: bool = False) -> Iterator[Cluster]:
    """A testbed with its own history, in a new network namespace that this thread stays in."""
    enter_network_namespace()
    with temporary_history() as folder, Cluster(folder / "cluster", count, distinct) as cluster:
        yield cluster


def output_of(*argv: object) -> str:
    """A command's stdout. If it fails, so does the benchmark."""
    words = [str(word) for word in argv]
    done = subprocess.run(words, input="", capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def nodescope(*args: object) -> str:
    return output_of(sys.executable, "-m", "nodescope", *args)


def nodescope_json(*args: object) -> Any:
    return json.loads(nodescope(*args, "--json"))


def wall_s(action: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    action()
    return time.perf_counter() - start_s


@dataclass(frozen=True)
class Comparison:
    """The median of ours / rival over the pairs, its 95% interval, and each side's median."""

    ratio: float
    low: float
    high: float
    ours: float
    rival: float


def interleave(ours: Callable[[], float], rival: Callable[[], float], pairs: int) -> Comparison:
    """Measure in pairs, swapping who goes first, so that drift and warm-up favour neither."""
    if pairs < MIN_PAIRS:
        raise ValueError(f"an interval needs at least {MIN_PAIRS} pairs, not {pairs}")
    figures = np.empty((pairs, 2))
    for pair in range(pairs):
        for side in (1, 0) if pair % 2 else (0, 1):
            figures[pair, side] = (ours, rival)[side]()
    if not np.all(np.isfinite(figures) & (figures > 0)):
        raise ValueError(f"figures must be positive and finite: {figures.tolist()}")
    ratios = figures[:, 0] / figures[:, 1]
    resampled = stats.bootstrap((ratios,), np.median, method="percentile", random_state=0)
    summary = (np.median(ratios), *resampled.confidence_interval, *np.median(figures, axis=0))
    return Comparison(*map(float, summary))


@dataclass(frozen=True)
class Target:
    """Bounds on a comparison's ratio, or on a plain figure. `unit` is that of what was measured."""

    name: str
    figure: Comparison | float
    at_least: float = -math.inf
    at_most: float = math.inf
    unit: str = ""

    @property
    def verdict(self) -> str:
        """Unresolved where the interval straddles a bound."""
        if isinstance(self.figure, Comparison):
            low, high = self.figure.low, self.figure.high
        else:
            low = high = self.figure
        if self.at_least <= low and high <= self.at_most:
            return "met"
        return "unresolved" if self.at_least <= high and low <= self.at_most else "not met"

    def cells(self) -> list[str]:
        limits = ((">=", self.at_least), ("<=", self.at_most))
        bounds = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if math.isfinite(limit))
        figure = self.figure
        if isinstance(figure, Comparison):
            sides = [f"{side:.4g} {self.unit}" for side in (figure.ours, figure.rival)]
            shown = [*sides, f"{figure.ratio:.3f} ({figure.low:.3f} to {figure.high:.3f})"]
        else:
            shown = [f"{figure:.4g} {self.unit}", "", ""]
        return [self.name, *shown, bounds, self.verdict if bounds else ""]


def report(targets: Sequence[Target]) -> int:
    """Print a table, and return the exit status for its worst verdict."""
    if not targets:
        raise ValueError("nothing was measured")
    table = Table("What", "Ours", "Rival", "Ratio (95% interval)", "Target", "Verdict", box=None)
    for target in targets:
        table.add_row(*target.cells())
    Console(markup=False, width=None if sys.stdout.isatty() else 200).print(table)
    verdicts = {target.verdict for target in targets}
    return next(status for verdict, status in EXIT_STATUS.items() if verdict in verdicts)
