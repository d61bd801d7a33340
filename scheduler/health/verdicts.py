"""From a history to verdicts."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from nodescope.analysis.screening import might_have_fallen
from nodescope.inventory.errors import InputError
from nodescope.inventory.history.bursts import stored_time_kinds
from nodescope.inventory.history.conditions import (
    LIMITING_STEAL,
    Condition,
    read_conditions,
    store_degradations,
)
from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import fact_changes, facts_at, main_names
from nodescope.inventory.history.traces import Trace, read_traces
from nodescope.inventory.load import others_limit
from nodescope.inventory.records import Moment
from nodescope.inventory.units import format_duration, format_number, format_when
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler import classes
from nodescope.scheduler.health import wording
from nodescope.scheduler.health.blame import ClusterChange, blame_links, cluster_changes
from nodescope.scheduler.health.findings import (
    Finding,
    Series,
    against_past,
    against_twins,
    beyond_common,
    collapsed,
)
from nodescope.scheduler.speeds import STALE_S

FALSE_ALARM_RATE = 0.01  # For the whole cluster, shared out among its series.


class Verdict(StrEnum):
    """Worst first."""

    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    LIMITED = "limited"
    BUSY = "busy"
    HEALTHY = "healthy"


@dataclass
class NodeHealth:
    node: str
    verdict: Verdict
    reason: str
    next_step: str | None = None
    findings: list[Finding] = field(default_factory=list)  # Worst first.
    unreachable: bool = False


@dataclass
class Report:
    nodes: dict[str, NodeHealth]
    changes: list[ClusterChange]
    links: list[Finding]  # Slow, and no one node's fault.
    conditions: Mapping[str, Condition]
    false_alarm_rate: float  # For each series.

    def degradations(self) -> dict[str, str]:
        return {n.node: wording.describe(n.findings[0]) for n in self.nodes.values() if n.findings}


def judge(history: History, at: Moment, traces: Iterable[Trace] | None = None) -> Report:
    """Always of the whole cluster, so that a verdict does not depend on who was asked about."""
    conditions = read_conditions(history, at.limit(False))
    by_node: dict[str, list[Trace]] = defaultdict(list)
    for trace in read_traces(history, at) if traces is None else traces:
        if not trace.key.traced:
            by_node[trace.node].append(trace)
    if (at.dated or at.step is not None) and stored_time_kinds(history) == {at.dated}:
        kind = "step numbers" if at.dated else "dates"
        raise InputError(f"the history's times are {kind}, so give --at as one.")
    current = [
        # An acceptance has a date, so it cannot be placed before or after a step.
        Series(trace, conditions[node].accepted.get(trace.id) if at.step is None else None)
        for node, own in by_node.items()
        for trace in _still_measured(own)
    ]
    rate = FALSE_ALARM_RATE / max(1, len(current))
    worth = might_have_fallen([series.rates for series in current], rate).tolist()
    assessed = {
        s: against_past(s, rate) if w else (True, None) for s, w in zip(current, worth, strict=True)
    }
    judged = [series for series, (enough, _) in assessed.items() if enough]
    falls = [fall for _, fall in assessed.values() if fall]
    sudden = [f for s in current if s.trace.key.peer and not assessed[s][1] and (f := collapsed(s))]
    _add_coincidences(falls + sudden, fact_changes(history, changed_only=True), at)

    changes = cluster_changes(falls + sudden, judged)
    explained = {finding.series for change in changes for finding in change.findings}
    falls, sudden = ([f for f in found if f.series not in explained] for found in (falls, sudden))
    for change in changes:
        common = change.common_level()
        falls += filter(None, (beyond_common(f.series, common, rate) for f in change.findings))
    slow_links = [fall for fall in falls + sudden if fall.trace.key.peer]
    blamed, links = blame_links(slow_links, judged, main_names(history))
    found: dict[str, list[Finding]] = defaultdict(list, blamed)
    wrong = (Finding(s, "answer") for s in current if np.isnan(s.trace.capacity[-1]))
    fallen = {fall.series for fall in falls + sudden} | explained
    twins = (f for f in _twin_findings(history, current, at) if f.series not in fallen)
    for finding in itertools.chain(wrong, (f for f in falls if not f.trace.key.peer), twins):
        found[finding.trace.node].append(finding)

    enough = {series.trace.node for series in judged}
    nodes = {
        node: _verdict(node, condition, by_node[node], found[node], node in enough, at)
        for node, condition in conditions.items()
    }
    _qualify(nodes, changes, by_node)
    confirmed = {fall.series for fall in falls}
    return Report(
        nodes, changes, [link for link in links if link.series in confirmed], conditions, rate
    )


def _qualify(
    nodes: Mapping[str, NodeHealth],
    changes: Sequence[ClusterChange],
    traces: Mapping[str, Sequence[Trace]],
) -> None:
    """Say where "healthy" needs a footnote, and where a verdict is of long ago."""
    for name in {name for change in changes for name in change.nodes} & nodes.keys():
        if nodes[name].verdict == Verdict.HEALTHY:
            nodes[name].reason = "no loss beyond the whole cluster's"
    ends = {
        name: max((t.times[-1] for t in own if not t.stepped), default=0)
        for name, own in traces.items()
    }
    newest = max(ends.values(), default=0)
    for name, end in ends.items():
        if end and newest - end > STALE_S and nodes[name].verdict != Verdict.UNKNOWN:
            nodes[name].reason += f", as of its last sample on {format_when(end, False)[:10]}"


def refresh(history: History) -> None:
    """Store who is degraded, for ranking, which has no time to work that out."""
    store_degradations(history, judge(history, Moment.now()).degradations())


def _still_measured(traces: Sequence[Trace]) -> list[Trace]:
    """Without series that were given up long ago, or replaced by a new kernel, size or peer."""

    newest = {False: 0.0, True: 0.0}  # Of imported series, and of our own.
    for trace in traces:
        if not trace.stepped:
            ours = bool(trace.key.kernel_version)
            newest[ours] = max(newest[ours], trace.times[-1])

    def current(trace: Trace) -> bool:
        behind_s = newest[bool(trace.key.kernel_version)] - trace.times[-1]
        if trace.stepped or behind_s <= STALE_S:
            return True
        # Another benchmark may run only monthly.
        return len(trace.times) > 1 and bool(behind_s <= 10 * np.median(np.diff(trace.times)))

    return [trace for trace in traces if current(trace)]


def _twin_findings(history: History, current: Sequence[Series], at: Moment) -> Iterator[Finding]:
    titles = {
        node: classes.class_name(facts)
        for node, facts in facts_at(history, at.limit(False)).items()
    }
    by_class = defaultdict(list)
    for series in current:
        if series.trace.node in titles:
            by_class[titles[series.trace.node]].append(series)
    for twins in by_class.values():
        yield from against_twins(twins)


def _add_coincidences(falls: Sequence[Finding], facts: Mapping[str, Any], at: Moment) -> None:
    for fall in falls:
        times, onset = fall.series.times, fall.onset or 0
        # An onset can be out by a sample or two.
        start, end = (
            times[max(0, onset - 2)],
            min(times[min(len(times) - 1, onset + 1)], at.limit(False)),
        )
        for time, key, before, after in classes.fact_differences(facts.get(fall.trace.node, [])):
            if start < time <= end and not fall.trace.stepped:
                shown = (classes.show_fact(key, value) for value in (before, after))
                fall.coincides.append(
                    "{} changed from {} to {}".format(classes.fact_label(key), *shown)
                )


def quota_was_lowered(condition: Condition) -> bool:
    look = condition.look
    return bool(
        look and look.quota and look.quota < 0.95 * min(condition.most_cores, look.cpus_allowed)
    )


def _verdict(
    node: str,
    condition: Condition,
    traces: Sequence[Trace],
    findings: list[Finding],
    enough: bool,
    at: Moment,
) -> NodeHealth:
    findings.sort(key=lambda finding: -(2 if finding.loss is None else finding.loss))
    look, failure = condition.look, condition.failure
    own = [trace for trace in traces if trace.key.kernel_version]
    measured = max((float(trace.times[-1]) for trace in own), default=0.0)

    def result(verdict: Verdict, reason: str, next_step: str | None = None) -> NodeHealth:
        return NodeHealth(node, verdict, reason, next_step, findings)

    if failure and failure[0] >= max(measured, look.time if look else 0):
        reason = f"could not be measured at {format_when(failure[0], False)}: {failure[1]}"
        next_step = "Check that ssh reaches it, then probe it again."
        return NodeHealth(node, Verdict.UNKNOWN, reason, next_step, findings, unreachable=True)
    newest = max((float(trace.times[-1]) for trace in traces if not trace.stepped), default=0.0)
    if own and (age := at.clock - newest) > STALE_S:
        return result(
            Verdict.UNKNOWN, f"last measured {format_duration(age)} ago", "Probe it again."
        )
    if findings:
        return result(
            Verdict.DEGRADED, wording.describe(findings[0]), wording.next_step(findings[0])
        )
    if look and at.clock - look.time <= STALE_S:
        if look.quota and (look.quota < 0.95 or quota_was_lowered(condition)):
            reason = f"a quota allows {look.quota:.3g} of its {look.cpus_allowed} cores"
            return result(Verdict.LIMITED, reason, "Ask its administrator about the quota.")
        if look.steal >= LIMITING_STEAL:
            reason = f"the hypervisor withholds {look.steal:.0%} of its CPU time"
            return result(
                Verdict.LIMITED, reason, "Ask its provider about the host or CPU credits."
            )
        if (others := _others(look.time, look.busy, own)) > others_limit(look.cpus_allowed):
            used = format_number(round(others, int(others < 2)))  # So that like nodes are grouped.
            reason = f"others were using {used} of its {look.cpus_allowed} cores"
            return result(Verdict.BUSY, reason, "Probe it when it is idle, to judge its hardware.")
    if not enough:
        reason = "too little history" if traces else "never measured"
        how = "Import at least 8 samples." if traces and not own else "Probe it 8 times while idle."
        return result(Verdict.UNKNOWN, reason, how)
    return result(Verdict.HEALTHY, "no loss against its own past or its twins")


def _others(since: float, busy: float, own: Sequence[Trace]) -> float:
    """The last look, and the probes that followed it, so that a passing blip is outvoted."""
    during = [
        float(trace.busy[-1])
        for trace in own
        if trace.times[-1] >= since and (probe := PROBES.get(trace.key.probe)) and not probe.waits
    ]
    return statistics.median_low([busy, *(x for x in during if not np.isnan(x))])
