"""From speeds and load to an order, with reasons and ties. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nodescope.inventory.load import Load
from nodescope.inventory.records import Placed
from nodescope.inventory.units import format_duration, format_number, plural
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler.outlook import Outlook, outlook
from nodescope.scheduler.speeds import Speed

REPEAT_ERROR = 0.03  # Two probes of one quiet node differ by about this much.
SHARE_ERROR = 0.2  # Of the part that rivals take, since they come and go.
CROWDING = 0.3  # Rivals cost a job more than their CPU time, since they empty its caches.
NEIGHBOURS = 0.15  # What our own jobs cost a job through caches and memory, if they fill the node.
MAX_SWING = 0.5  # So that a rough past cannot outweigh a large difference now.
DEMOTION = 2  # A degraded node may get worse, so it goes first only if it is this much faster.
WORTH_SAYING = 0.05
OLD_S = 86400
Z_90 = 1.645

Interval = tuple[float, float, float]  # Seconds, and the ends of their 90% interval.


@dataclass(frozen=True)
class Candidate:
    name: str
    load: Load
    speeds: Mapping[str, Speed]  # By probe. Those that could not be measured are missing.
    time: float = 0  # When the load was read.
    placed: Sequence[Placed] = ()
    trend: float = 0  # The forecast change in others' busy threads.
    runs: int = 0
    estimates: int = 0  # By application probes.
    fastest_s: float | None = None  # Of its runs, had it been idle.
    predict: Callable[[float], Interval] | None = None  # Given the share of a core.
    degradation: str | None = None
    wait_s: float = 0  # Until Slurm has room there.
    gpus: tuple[int, ...] | None = ()  # The free ones, best first. None if they are too few.


@dataclass
class Ranked:
    candidate: Candidate
    cores: int
    outlook: Outlook
    work_s: float  # Its length on idle cores of this node.
    predicted: Interval | None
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
    def share(self) -> float:
        return self.outlook.share

    @property
    def last(self) -> bool:
        """Whether it comes behind the others, however fast it seems."""
        return not self.candidate.speeds or self.candidate.gpus is None

    @property
    def demoted_cost(self) -> float:
        return self.cost * (DEMOTION if self.candidate.degradation else 1)

    def at(self, share: float) -> Interval | None:
        """The prediction if the job gets another share of a core."""
        if not (self.predicted and self.candidate.predict):
            return None
        seconds, low, high = self.predicted
        factor = self.candidate.predict(share)[0] / seconds
        return seconds * factor, low * factor, high * factor

    def placed(self, now: float, gpus: int = 0, copies: int = 1) -> Placed:
        """What to remember if the job goes here."""
        due, taken = now + self.work_s / self.share, (self.candidate.gpus or ())[: gpus * copies]
        return Placed(self.cores * copies, now, due, self.work_s, self.outlook.others, taken)


def order(
    candidates: Sequence[Candidate],
    mix: Mapping[str, float],
    cores: int,
    duration_s: float,
    now: float,
) -> list[Ranked]:
    """`duration_s` is the job's length on idle cores of the fastest node, unless predicted."""
    rates = {p: [c.speeds[p].rate for c in candidates if p in c.speeds] for p in mix}
    spans = {probe: (min(found), max(found)) for probe, found in rates.items() if found}
    ranked = sorted(
        (_judge(candidate, mix, spans, cores, duration_s, now) for candidate in candidates),
        key=lambda entry: (entry.last, entry.demoted_cost),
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
    comparable = leader.last == entry.last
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
    speeds, load = candidate.speeds, candidate.load
    # What was not measured counts as the slowest seen, so that missing data never wins.
    slowness = {
        p: top / (speeds[p].rate if p in speeds else low) for p, (low, top) in spans.items()
    }
    idle_cost = sum(mix[p] * s for p, s in slowness.items()) or 1
    work_s = candidate.predict(1)[0] if candidate.predict else duration_s * idle_cost
    ahead = outlook(load, candidate.time, candidate.placed, candidate.trend, cores, work_s)
    share = ahead.share
    cost = sum(mix[p] * s / (1 if PROBES[p].waits else share) for p, s in slowness.items())
    swings = {p: s for p in speeds if (s := speeds[p].swing(duration_s)) is not None}
    swing = (
        sum(mix[p] * s for p, s in swings.items()) / sum(map(mix.__getitem__, swings))
        if swings
        else None
    )
    risk = min(MAX_SWING, swing or 0)
    cost *= 1 + CROWDING * (1 - share) * load.contended
    error = math.hypot(REPEAT_ERROR, risk, SHARE_ERROR * (1 - share) * load.contended)
    reasons = [*_availability(candidate, ahead, cores), *_hardware(speeds, mix, slowness)]
    if candidate.gpus is None:
        reasons.insert(0, "too few of its GPUs are free")
    if candidate.degradation:
        reasons.insert(0, f"degraded: {candidate.degradation}")
    predicted = None
    if candidate.predict:
        # The model knows the scatter of past runs, and not how far the load may yet move.
        cost, low, high = candidate.predict(share)
        moves = SHARE_ERROR * (1 - share) * (load.contended or bool(candidate.placed))
        error = math.hypot(math.log(high / low) / (2 * Z_90), moves, risk)
        predicted = cost, cost * math.exp(-Z_90 * error), cost * math.exp(Z_90 * error)
        reasons.append(_experience(candidate))
        if candidate.fastest_s and candidate.fastest_s > DEMOTION * candidate.predict(1)[2]:
            # The model has set its runs aside as mishaps, which they may not have been.
            reasons[-1] += f", but none faster than {format_duration(candidate.fastest_s)}"
            predicted = cost, predicted[1], max(predicted[2], candidate.fastest_s)
            cost *= DEMOTION
    if swing is not None and swing >= WORTH_SAYING:
        reasons.append(f"speed swings by {swing:.0%} over {format_duration(duration_s)}")
    if (age := now - min((speed.time for speed in speeds.values()), default=now)) > OLD_S:
        reasons.append(f"probed {format_duration(age)} ago")
    ours = sum(job.threads for job in candidate.placed) / load.threads
    cost = (
        (cost or 1 / share)
        * (1 + risk)
        * (1 + ahead.delay * share)
        * (1 + NEIGHBOURS * min(1, ours))
    )
    if candidate.wait_s:
        cost *= 1 + candidate.wait_s * share / work_s
        reasons[0] = f"full, for up to {format_duration(candidate.wait_s)}"
    return Ranked(candidate, cores, ahead, work_s, predicted, swing, cost, error, reasons)


def _experience(candidate: Candidate) -> str:
    if candidate.runs:
        return f"{plural(candidate.runs, 'run')} here"
    return "its phases were probed here" if candidate.estimates else "never run here"


def _availability(candidate: Candidate, ahead: Outlook, cores: int) -> list[str]:
    load, share, causes = candidate.load, ahead.share, []
    if load.quota and load.quota < cores + load.demand - WORTH_SAYING:
        causes.append(f"a quota of {load.quota:.2g} cores")
    if ahead.others >= 0.5:
        causes.append(f"{plural(round(ahead.others + 1e-9), 'busy thread')} of others")
    if candidate.placed:
        causes.append(f"{plural(len(candidate.placed), 'job')} that we placed")
    if load.steal >= WORTH_SAYING:
        causes.append(f"{load.steal:.0%} taken by the hypervisor")
    if share > 1 - WORTH_SAYING:
        reasons = [f"room to spare beside {causes[-1]}" if causes else "idle"]
    else:
        reasons = [f"{share:.0%} of a core free" + (f" ({', '.join(causes)})" if causes else "")]
    if (
        candidate.trend
        and abs(load.share(cores, others=candidate.trend) / load.share(cores) - 1)
        >= 2 * WORTH_SAYING
    ):
        reasons.append(f"likely to get {'busier' if candidate.trend > 0 else 'quieter'}")
    return reasons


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
