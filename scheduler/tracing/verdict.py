"""Why a straggler is one: the trace, joined with the nodes' load and their probes."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nodescope.analysis.stragglers import LEAST_LOSS, LEAST_RATIO, Effort, Lag, find_lag
from nodescope.inventory.load import Load
from nodescope.inventory.units import format_brief, format_number, plural
from nodescope.scheduler.teams import link_seconds

CLEARLY_MORE = 1.3  # Times the work. Ranks that share cores are stretched unevenly by as much.
MOSTLY_TALK = 0.15  # The share of a job's time in transfers, from which links are looked into.
WORTH_PROBING_S = 0.3  # Less than that may be only the making of connections.
SLOW_LINK = 2.5  # Times slower than the best.
PEERS_PROBED, LINK_ENDS_PROBED = 2, 6

Rates = Mapping[str, Mapping[tuple[str, str], float]]  # By probe, and pair. Higher is better.


class Evidence(Protocol):
    """What can be learned of the nodes. Each answer may cost a few seconds of probing."""

    def load(self, node: str) -> Load | None: ...
    def speeds(self, nodes: Sequence[str]) -> Mapping[str, float]: ...
    def links(self, nodes: Sequence[str]) -> Rates: ...
    def line_rate(self, node: str) -> float | None: ...  # In GB/s.


@dataclass(frozen=True)
class Finding:
    node: str
    rank: int | None
    cause: str
    reason: str


def judge(summary: dict[str, Any], evidence: Evidence | None) -> None:
    """Fill in the summary's straggler and verdict."""
    rows, seconds = summary["ranks"], summary["seconds"]
    known = not summary["dropped"] and any(row["caused_seconds"] for row in rows)
    efforts = [
        Effort(
            *(row["rank"], row["node"], row["compute_seconds"], row["starved_seconds"] or 0),
            row["caused_seconds"] if known else None,
        )
        for row in rows
    ]
    lag = find_lag(efforts, seconds)
    transfer_s = max(row["transfer_seconds"] for row in rows)
    talkative = transfer_s > MOSTLY_TALK * seconds
    found = None
    if evidence and known and not lag:
        found = _held_up_in_mpi(efforts, seconds, evidence)
    # A node that lacks CPU time is slow at moving data too, so its links are not suspected.
    hindered = found or (
        lag
        and evidence
        and lag.stretch > lag.effort
        and _hindrance(lag.who.node, efforts, evidence)
    )
    if (
        evidence
        and talkative
        and not hindered
        and transfer_s > max(WORTH_PROBING_S, lag.excess_s if lag else 0)
    ):
        found = _slow_link(summary, evidence)
    if lag and not found:
        found = _explain(lag, efforts, evidence)
    if found:
        summary["straggler"] = {"node": found.node, "rank": found.rank, "cause": found.cause}
        summary["verdict"] = found.reason
    else:
        share = f" Up to {transfer_s / (seconds or 1):.0%} of the time goes to moving data."
        summary["verdict"] = "No rank holds the others back." + share * talkative


def _hindrance(node: str, efforts: Sequence[Effort], evidence: Evidence) -> tuple[str, str] | None:
    """What would keep the node's ranks from their CPUs."""
    if not (load := evidence.load(node)):
        return None
    ranks = sum(effort.node == node for effort in efforts)
    if load.quota and load.quota < min(ranks, load.cpus) - 0.05:
        return "limited-node", f"it is limited to a quota of {load.quota:.2g} cores"
    if load.demand >= 0.5 and load.share(ranks) < 1:
        return (
            "busy-node",
            f"it is busy with {plural(round(load.rivals + 1e-9), 'thread')} of others",
        )
    if load.steal >= 0.1:
        return "busy-node", f"it is busy: its hypervisor takes {load.steal:.0%} of the time"
    return None


def _explain(lag: Lag, efforts: Sequence[Effort], evidence: Evidence | None) -> Finding:
    who, counts = lag.who, Counter(effort.node for effort in efforts)
    node, longer = who.node, f"computes {format_brief(lag.excess_s)} longer than its peers"

    def blame(cause: str, why: str) -> Finding:
        return Finding(
            node, who.rank, cause, f"{node} holds the job back: {why}. Rank {who.rank} {longer}."
        )

    def acquit(cause: str, why: str) -> Finding:
        lead = f"Rank {who.rank} holds the job back"
        return Finding(node, who.rank, cause, f"{lead}: it {longer}. {why}.")

    hindrance = evidence and _hindrance(node, efforts, evidence)
    queued = f"its rank queued for a CPU for {who.starved_s / who.compute_s:.0%} of its computing"
    if lag.stretch > lag.effort and (hindrance or lag.effort < CLEARLY_MORE):
        crowded = f"it is busy, or its {plural(counts[node], 'rank')} had too few cores"
        cause, why = hindrance or ("busy-node", crowded)
        return blame(cause, f"{why}, and {queued}")
    more = f"It has {format_number(round(lag.effort, 1))} times the work"
    if lag.mates_keep_up or len(counts) == 1:
        return acquit(
            "more-work", f"{more}, and {node}'s other ranks keep up, so the node is not at fault"
        )
    peers = [other for other in counts if other != node][:PEERS_PROBED]
    speeds = evidence.speeds([node, *peers]) if evidence else {}
    if node not in speeds or len(speeds) < 2:
        return acquit(
            "unknown", f"Without probes of {node}, more work cannot be told from a slower node"
        )
    slowness = statistics.median(speeds[peer] for peer in peers if peer in speeds) / speeds[node]
    if slowness >= max(LEAST_RATIO, math.sqrt(lag.effort)):
        return blame(
            "slow-node", f"it is slow, at {1 / slowness:.0%} of the others' speed in the probes"
        )
    return acquit(
        "more-work",
        f"{more}. {node} is not at fault: its probes show {1 / slowness:.0%} of the others' speed",
    )


def _held_up_in_mpi(
    efforts: Sequence[Effort], seconds: float, evidence: Evidence
) -> Finding | None:
    """In a job that hardly computes, a rank loses its CPU inside MPI's calls."""
    *rest, who = sorted(efforts, key=lambda effort: effort.caused_s or 0)
    others = [effort.caused_s or 0 for effort in rest if effort.node != who.node]
    caused_s = who.caused_s or 0
    if not others or caused_s < max(
        2 * statistics.median_low(others), LEAST_LOSS * seconds * len(rest)
    ):
        return None
    if not (found := _hindrance(who.node, efforts, evidence)):
        return None
    waited = f"The others waited {format_brief(caused_s)} for rank {who.rank}."
    return Finding(
        who.node, who.rank, found[0], f"{who.node} holds the job back: {found[1]}. {waited}"
    )


def _slow_link(summary: Mapping[str, Any], evidence: Evidence) -> Finding | None:
    rows = sorted(summary["ranks"], key=lambda row: -row["transfer_seconds"])
    home, nodes = {r["rank"]: r["node"] for r in rows}, [*dict.fromkeys(r["node"] for r in rows)]
    if len(nodes) < 2:
        return None
    talk: dict[str, list[float]] = defaultdict(lambda: [0, 0])  # Messages and bytes, by node.
    crossing = [
        (node, flow["messages"] / 2, flow["bytes"] / 2)
        for flow in summary["traffic"]
        if home[flow["from"]] != home.get(flow["to"], home[flow["from"]])
        for node in (home[flow["from"]], home[flow["to"]])
    ]
    crossing += [(r["node"], r["collectives"], r["collective_bytes"]) for r in rows]
    for node, messages, size in crossing:
        talk[node][0] += messages
        talk[node][1] += size
    probed = [*dict.fromkeys(nodes[: LINK_ENDS_PROBED - 2] + nodes[-2:])]
    worst: tuple[float, Finding | None] = (LEAST_LOSS * summary["seconds"], None)
    for probe, rates in evidence.links(probed).items():
        own = {pair: rate for pair, rate in rates.items() if {*pair} <= {*nodes} and rate}
        if not own:
            continue
        (ends, rate), best = min(own.items(), key=lambda item: item[1]), max(rates.values())
        if probe == "net-bandwidth" and all({*pair} == {*ends} for pair in rates):
            best = max(best, min(evidence.line_rate(end) or 0 for end in ends))
        # The end whose other links are slow too is at fault.
        usual = {end: max(r for pair, r in rates.items() if end in pair) for end in ends}
        node, other = sorted(ends, key=usual.__getitem__)
        lost_s = link_seconds(probe, rate, *talk[node]) * (1 - rate / best)
        if best >= SLOW_LINK * rate and lost_s > worst[0]:
            alone = usual[other] >= SLOW_LINK * usual[node]
            link = (
                f"{node} holds the job back: its link is slow"
                if alone
                else f"The link between {node} and {other} holds the job back: it is slow"
            )
            figures = (
                format_number(r if probe == "net-bandwidth" else 1 / r) for r in (rate, best)
            )
            unit = "GB/s" if probe == "net-bandwidth" else "us"
            reason = f"{link}, with a {probe} of {next(figures)} {unit} against {next(figures)}."
            worst = lost_s, Finding(node, None, "slow-link", reason)
    return worst[1]
