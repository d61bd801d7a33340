"""From speeds and load to an order, with reasons and ties. No I/O."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodescope.inventory.load import Load
from nodescope.inventory.units import format_duration, format_number
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler.speeds import Speed

REPEAT_ERROR = 0.03  # Two probes of one quiet node differ by about this much.
SHARE_ERROR = 0.2  # Of the part that rivals take, since they come and go.
CROWDING = 0.3  # Rivals cost a job more than their CPU time, since they empty its caches.
MAX_SWING = 0.5  # So that a rough past cannot outweigh a large difference now.
DEMOTION = 2  # A degraded node may get worse, so it goes first only if it is this much faster.
WORTH_SAYING = 0.05
OLD_S = 86400


@dataclass(frozen=True)
class Candidate:
    name: str
    load: Load
    speeds: Mapping[str, Speed]  # By probe. Those that could not be measured are missing.
    runs: int = 0
    predicted: tuple[float, float, float] | None = None  # Seconds, and their 90% interval.
    degradation: str | None = None


@dataclass
class Ranked:
    candidate: Candidate
    share: float
    swing: float | None
    cost: float  # Expected time, over the best node's once ranked.
    error: float  # Relative.
    reasons: list[str]
    place: int = 0  # Nodes too close to order share one.
    ties: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def demoted_cost(self) -> float:
        return self.cost * (DEMOTION if self.candidate.degradation else 1)


def order(
    candidates: Sequence[Candidate],
    mix: Mapping[str, float],
    cores: int,
    duration_s: float,
    now: float,
) -> list[Ranked]:
    rates = {p: [c.speeds[p].rate for c in candidates if p in c.speeds] for p in mix}
    spans = {probe: (min(found), max(found)) for probe, found in rates.items() if found}
    ranked = sorted(
        (_judge(candidate, mix, spans, cores, duration_s, now) for candidate in candidates),
        key=lambda entry: (not entry.candidate.speeds, entry.demoted_cost),
    )
    best = ranked[0].cost if ranked else 1
    groups: list[list[Ranked]] = []
    for place, entry in enumerate(ranked, 1):
        entry.cost /= best
        leader = groups[-1][0] if groups else None
        if leader and _too_close(leader, entry):
            entry.place = leader.place
            groups[-1].append(entry)
        else:
            entry.place = place
            groups.append([entry])
    for group in groups:
        names = [entry.name for entry in group]
        for entry in group:
            entry.ties = names if len(names) > 1 else []
    return ranked


def _too_close(leader: Ranked, entry: Ranked) -> bool:
    comparable = bool(leader.candidate.speeds) == bool(entry.candidate.speeds)
    return comparable and math.log(entry.demoted_cost / leader.demoted_cost) < math.hypot(
        leader.error, entry.error
    )


def _judge(
    candidate: Candidate,
    mix: Mapping[str, float],
    spans: Mapping[str, tuple[float, float]],
    cores: int,
    duration_s: float,
    now: float,
) -> Ranked:
    speeds, share = candidate.speeds, candidate.load.share(cores)
    # What was not measured counts as the slowest seen, so that missing data never wins.
    slowness = {
        p: top / (speeds[p].rate if p in speeds else low) for p, (low, top) in spans.items()
    }
    cost = sum(mix[p] * s / (1 if PROBES[p].waits else share) for p, s in slowness.items())
    swings = {p: s for p in speeds if (s := speeds[p].swing(duration_s)) is not None}
    swing = (
        sum(mix[p] * s for p, s in swings.items()) / sum(map(mix.__getitem__, swings))
        if swings
        else None
    )
    risk = min(MAX_SWING, swing or 0)
    cost *= 1 + CROWDING * (1 - share) * candidate.load.contended
    error = math.hypot(REPEAT_ERROR, risk, SHARE_ERROR * (1 - share) * candidate.load.contended)
    reasons = [_availability(candidate.load, share, cores), *_hardware(speeds, mix, slowness)]
    if candidate.degradation:
        reasons.insert(0, f"degraded: {candidate.degradation}")
    if candidate.predicted:
        cost, low, high = candidate.predicted
        error = math.log(high / low) / (2 * 1.645)
        runs = f"{candidate.runs} run{'s' * (candidate.runs != 1)} here"
        reasons.append(runs if candidate.runs else "never run here")
    if swing is not None and swing >= WORTH_SAYING:
        reasons.append(f"speed swings by {swing:.0%} over {format_duration(duration_s)}")
    if (age := now - min((speed.time for speed in speeds.values()), default=now)) > OLD_S:
        reasons.append(f"probed {format_duration(age)} ago")
    return Ranked(candidate, share, swing, (cost or 1 / share) * (1 + risk), error, reasons)


def _availability(load: Load, share: float, cores: int) -> str:
    causes = []
    if load.quota and load.quota < cores + load.demand - WORTH_SAYING:
        causes.append(f"a quota of {load.quota:.2g} cores")
    if (rivals := load.rivals) >= 0.5:
        causes.append(f"{rivals:.0f} busy thread{'s' * (round(rivals) != 1)} of others")
    if load.steal >= WORTH_SAYING:
        causes.append(f"{load.steal:.0%} taken by the hypervisor")
    if share > 1 - WORTH_SAYING:
        return f"room to spare beside {causes[-1]}" if causes else "idle"
    return f"{share:.0%} of a core free" + (f" ({', '.join(causes)})" if causes else "")


def _hardware(
    speeds: Mapping[str, Speed], mix: Mapping[str, float], slowness: Mapping[str, float]
) -> list[str]:
    """The probe that costs this node most, or else the one that matters most."""
    if not speeds:
        return ["nothing could be measured, so it comes last"]
    worst = max(speeds, key=lambda p: mix[p] * (slowness[p] - 1))
    behind = 1 - 1 / slowness[worst]
    name = worst if behind >= 2 * WORTH_SAYING else max(speeds, key=mix.__getitem__)
    probe, rate = PROBES[name], speeds[name].rate
    figure = f"{name} {format_number(rate if probe.higher_is_better else 1 / rate)} {probe.unit}"
    reasons = [
        f"{figure}, {behind:.0%} slower than the best" if behind >= 2 * WORTH_SAYING else figure
    ]
    if missing := [p for p in mix if p not in speeds]:
        reasons.append(f"{', '.join(missing)} not measured")
    return reasons
