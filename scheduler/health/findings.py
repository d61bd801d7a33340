"""What one series says about its node: against its own past, and against its twins."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nodescope import analysis
from nodescope.analysis.levels import find_shifts
from nodescope.analysis.suspicion import suspect
from nodescope.inventory.history.traces import Floats, Trace
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler.classes import MIN_LOSS, laggards

RECENT = 5  # Against twins, a node is taken at the best of this many, so only a lasting gap counts.
MIN_WAITING_LOSS = 0.5  # Disks and links vary far more between healthy twins than CPUs do.
MIN_OWN_LOSS = 0.1  # Nodes feel one change of the whole cluster a little differently.
OWN_SPREADS = 3
COLLAPSE = 3  # One sample this many times below all before it counts, if other peers agree.


@dataclass(frozen=True, eq=False)
class Series:
    """A trace's quiet samples since its level was last accepted, less those of past suspicions."""

    trace: Trace
    accepted: float | None

    @cached_property
    def _kept(self) -> NDArray[np.intp] | slice:
        trace = self.trace
        since = -np.inf if self.accepted is None else self.accepted
        kept = np.flatnonzero(trace.quiet & ~np.isnan(trace.capacity) & (trace.times >= since))
        if trace.extra[kept].any():
            return kept[suspect(trace.rates(trace.capacity[kept]), trace.extra[kept]).standing]
        return slice(None) if len(kept) == len(trace.times) else kept  # A slice copies nothing.

    @property
    def extra(self) -> NDArray[np.bool_]:
        return self.trace.extra[self._kept]

    @property
    def times(self) -> Floats:
        return self.trace.times[self._kept]

    @property
    def values(self) -> Floats:
        return self.trace.capacity[self._kept]

    @cached_property
    def rates(self) -> Floats:
        return self.trace.rates(self.values)


@dataclass(eq=False)
class Finding:
    series: Series
    against: Literal["past", "twins", "answer"]
    shape: str | None = None  # "step" or "drift".
    onset: int | None = None  # Among the series' samples.
    loss: float | None = None
    usual: float | None = None  # These two are in the series' unit.
    now: float | None = None
    coincides: list[str] = field(default_factory=list)

    @property
    def trace(self) -> Trace:
        return self.series.trace

    @property
    def onset_time(self) -> float | None:
        return None if self.onset is None else float(self.series.times[self.onset])


def _in_unit(series: Series, rate: float) -> float:
    order = np.argsort(series.rates)
    return float(np.interp(rate, series.rates[order], series.values[order]))


def against_past(series: Series, false_alarm_rate: float) -> tuple[bool, Finding | None]:
    """Whether there is enough history to tell, and the fall if there is one."""
    found = analysis.assess(series.rates, times=series.times, false_alarm_rate=false_alarm_rate)
    if not found.degraded:
        return found.enough or series.accepted is not None, None
    assert found.baseline is not None and found.current is not None
    levels = _in_unit(series, found.baseline), _in_unit(series, found.current)
    return True, Finding(series, "past", *_beginning(series.rates, found), found.loss, *levels)


def _beginning(rates: Floats, found: analysis.Assessment) -> tuple[str | None, int | None]:
    """The first sizeable fall that still stands. `assess` sees several steps as one drift."""
    shifts, lost = find_shifts(rates), (found.baseline or 0) - (found.current or 0)
    for place, shift in enumerate(shifts):
        if all(later.after < shift.before - lost / 10 for later in shifts[place:]):
            if shift.start == shift.stop and shift.before - shift.after >= 0.4 * lost:
                return "step", shift.start
            if found.kind == "step" and shift.start < (found.onset or 0):
                return "drift", shift.start
            break
    return found.kind, found.onset


def beyond_common(
    series: Series, common: tuple[Floats, Floats], false_alarm_rate: float
) -> Finding | None:
    """A fall of its own, once the level that the cluster shares at each time is taken out."""
    own = series.rates / np.interp(series.times, *common).clip(1e-9)
    found = analysis.assess(own, false_alarm_rate=false_alarm_rate)
    if not found.degraded or found.loss < MIN_OWN_LOSS:
        return None
    now = float(np.median(series.values[-3:]))
    usual = now * max(1e-9, 1 - found.loss) ** (-1 if series.trace.higher_is_better else 1)
    return Finding(series, "past", *_beginning(own, found), found.loss, usual, now)


def collapsed(series: Series) -> Finding | None:
    """A link that has only just failed, too lately for its own series to be sure."""
    rates = series.rates
    for onset in (len(rates) - 1, len(rates) - 2, len(rates) - 3):
        low = COLLAPSE * rates[onset:].max() if onset >= RECENT else np.inf
        if low < rates.max(initial=0) and low < np.quantile(rates[:onset], 0.1):
            usual, now = np.median(rates[:onset]), np.median(rates[onset:])
            levels = _in_unit(series, usual), _in_unit(series, now)
            return Finding(series, "past", "step", onset, float(1 - now / usual), *levels)
    return None


def against_twins(twins: Iterable[Series]) -> Iterator[Finding]:
    """`twins` are the series of one hardware class."""
    alike: dict[object, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for series in twins:
        if len(series.rates) >= RECENT and series.trace.key.probe in PROBES:
            alike[replace(key, peer="") if (key := series.trace.key).peer else key][
                series.trace.node
            ].append(series)
    for by_node in alike.values():
        chosen = {node: one for node, many in by_node.items() if (one := _representative(many))}
        recent = {node: series.rates[-RECENT:] for node, series in chosen.items()}
        typical = {node: statistics.median(rates.tolist()) for node, rates in recent.items()}
        suspects = laggards(typical)
        if not suspects:
            continue
        usual = statistics.median(typical.values())
        table = np.array([*recent.values()])
        spread = float(np.median(table.std(1) / table.mean(1)))
        for node, loss in suspects.items():
            series = chosen[node]
            floor = MIN_WAITING_LOSS if PROBES[series.trace.key.probe].waits else MIN_LOSS
            if series.accepted is None and 1 - recent[node].max() / usual > max(
                floor, OWN_SPREADS * spread
            ):
                power = 1 if series.trace.higher_is_better else -1
                yield Finding(
                    series, "twins", loss=loss, usual=usual**power, now=typical[node] ** power
                )


def _representative(many: Sequence[Series]) -> Series | None:
    """A node's links speak for it only through the better half of several."""
    if many[0].trace.key.peer and len(many) < 2:
        return None
    return sorted(many, key=lambda series: statistics.median(series.rates[-RECENT:].tolist()))[
        len(many) // 2
    ]
