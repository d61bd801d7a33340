"""Whether a job that spends its time moving data is held back by one link."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from nodescope.analysis.stragglers import LEAST_LOSS
from nodescope.inventory.units import format_number
from nodescope.scheduler.teams import link_seconds
from nodescope.scheduler.tracing.findings import Evidence, Finding, Rates

SLOW_LINK = 2.5  # Times slower than the best.
OUTRUN = 2  # Times a probe's rate. A job that moved data so fast did not use the link as probed.
SUSPECTS, WITNESSES = 4, 2  # The nodes with most and least time in transfers are probed.


def _talk(summary: Mapping[str, Any]) -> tuple[Counter[str], Counter[str]]:
    """The messages and the bytes that each node exchanges with others, in one direction."""
    home = {row["rank"]: row["node"] for row in summary["ranks"]}
    messages, sizes = Counter[str](), Counter[str]()
    for flow in summary["traffic"]:
        if len(ends := {home[flow["from"]], home.get(flow["to"], home[flow["from"]])}) == 2:
            messages.update(dict.fromkeys(ends, flow["messages"] // 2))
            sizes.update(dict.fromkeys(ends, flow["bytes"] // 2))
    for row in summary["ranks"]:
        messages[row["node"]] += row["collectives"]
        sizes[row["node"]] += row["collective_bytes"]
    return messages, sizes


def _outrun(summary: Mapping[str, Any], links: Rates) -> set[frozenset[str]]:
    """Links whose figures are out of date, or that the job bypassed, as over InfiniBand."""
    home, sent = {row["rank"]: row["node"] for row in summary["ranks"]}, Counter[tuple[str, str]]()
    for flow in summary["traffic"]:
        sent[home[flow["from"]], home.get(flow["to"], "")] += flow["bytes"]
    return {
        frozenset((a, b))
        for (a, b), rate in links.get("net-bandwidth", {}).items()
        if max(sent[a, b], sent[b, a]) > OUTRUN * rate * 1e9 * summary["seconds"]
    }


def slow_link(summary: Mapping[str, Any], evidence: Evidence) -> Finding | None:
    rows = sorted(summary["ranks"], key=lambda row: -row["transfer_seconds"])
    if len(nodes := [*dict.fromkeys(row["node"] for row in rows)]) < 2:
        return None
    (messages, sizes), probed = _talk(summary), nodes[:SUSPECTS] + nodes[SUSPECTS:][-WITNESSES:]
    worst_s, found = LEAST_LOSS * summary["seconds"], None
    outrun = _outrun(summary, links := evidence.links(probed))
    for probe, stored in links.items():
        rates = {pair: rate for pair, rate in stored.items() if frozenset(pair) not in outrun}
        if not (own := [pair for pair, rate in rates.items() if {*pair} <= {*probed} and rate]):
            continue
        ends = min(own, key=rates.__getitem__)
        rate, best = rates[ends], max(rates.values())
        if probe == "net-bandwidth" and all({*pair} == {*ends} for pair in rates):
            best = max(best, min(evidence.line_rate(end) or 0 for end in ends))
        # The end whose other links are slow too is at fault.
        at_best = {end: max(r for pair, r in rates.items() if end in pair) for end in ends}
        node, other = sorted(ends, key=at_best.__getitem__)
        lost_s = link_seconds(probe, rate, messages[node], sizes[node]) * (1 - rate / best)
        # An end that is short of CPU time moves data slowly over any link.
        share = min(load.share(1) if (load := evidence.load(end)) else 1 for end in ends)
        if best * share >= SLOW_LINK * rate and lost_s > worst_s:
            lead = f"{node} holds the job back: its link is slow"
            if at_best[other] < SLOW_LINK * at_best[node]:
                lead = f"The link between {node} and {other} holds the job back: it is slow"
            reason = f"{lead}, with {_shown(probe, rate)} against {_shown(probe, best)}."
            worst_s, found = lost_s, Finding(node, None, "slow-link", reason)
    return found


def _shown(probe: str, rate: float) -> str:
    if probe == "net-bandwidth":
        return f"{format_number(rate)} GB/s"
    return f"a round trip of {format_number(1 / rate)} us"
