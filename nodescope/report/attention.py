"""What needs attention, in sentences, worst first."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from nodescope.inventory.names import fold
from nodescope.inventory.units import plural
from nodescope.report.explorer import Explorer
from nodescope.scheduler.health import wording
from nodescope.scheduler.health.verdicts import NodeHealth, Report, Verdict

ORDER = ("degraded", "unreachable", "shared", "limited", "busy", "unknown", "healthy")
TROUBLE = ORDER[:4]
MAX_EVIDENCE = 3
PLURALS = {"it is": "they are", "its": "their", "it": "them"}
LEADS = {
    "degraded": ("has degraded", "have degraded"),
    "unreachable": ("could not be reached", "could not be reached"),
    "limited": ("is limited", "are limited"),
    "busy": ("is busy", "are busy"),
    "unknown": ("cannot be judged yet", "cannot be judged yet"),
    "healthy": ("is healthy", "are healthy"),
}


@dataclass
class Item:
    kind: str
    lead: str
    evidence: list[tuple[str, int | None]]  # Each sentence, and the series that shows it.
    next_step: str | None = None


def _sentence(text: str) -> str:
    return text.rstrip(".") + "."


def _worded(text: str, several: bool) -> str:
    """A verdict's words, for a reader who has not just run `health` on one node."""
    text = text.replace("with --accept", "with nodescope health --accept")
    for one, many in PLURALS.items() if several else ():
        text = re.sub(rf"\b{one}\b", many, text)
    return text


def _kind(node: NodeHealth) -> str:
    return "unreachable" if node.unreachable else node.verdict


def summarise(
    health: Report, names: Collection[str], never_seen: Collection[str], explorer: Explorer
) -> dict[str, object]:
    nodes = [node for name, node in health.nodes.items() if name in names]
    nodes += [NodeHealth(n, Verdict.UNKNOWN, "never measured", "Probe it.") for n in never_seen]
    nodes.sort(key=lambda node: -(node.findings[0].loss or 1) if node.findings else 0)
    alike = defaultdict(list)
    for node in nodes:
        alike[_kind(node), node.reason, node.node * bool(node.findings)].append(node)
    items = []
    for (kind, reason, _), group in alike.items():
        first = group[0]
        findings = first.findings[:MAX_EVIDENCE] if kind == "degraded" else []
        evidence = [(_sentence(wording.describe(f)), explorer.place_of(f.trace)) for f in findings]
        names_folded = (
            re.sub(r",(?=[A-Za-z])", ", ", fold(n.node for n in group)) if group[1:] else first.node
        )
        lead = f"{names_folded} {LEADS[kind][len(group) > 1]}"
        worded = partial(_worded, several=len(group) > 1)
        plain = [(worded(_sentence(reason[0].upper() + reason[1:])), explorer.worst_of(first.node))]
        items.append(Item(kind, lead, evidence or plain, worded(first.next_step or "")))
    for change in health.changes:
        if any(node in names for node in change.nodes):
            shown = (
                _sentence(wording.describe_change(change)),
                explorer.place_of(change.typical.trace),
            )
            advice = "Look for an update, or a change of cooling or power."
            items.append(Item("shared", "The whole cluster has slowed", [shown], advice))
    for link in health.links:
        if link.trace.node in names:
            shown = _sentence(wording.describe(link)), explorer.place_of(link.trace)
            items.append(Item("shared", "A link has slowed", [shown], "Check its cable and ports."))
    items.sort(key=lambda item: ORDER.index(item.kind))

    counts = Counter(map(_kind, nodes))
    if troubled := sum(counts[kind] for kind in TROUBLE):
        headline = (
            f"{troubled:,} of {plural(len(nodes), 'node')} need{'s' * (troubled == 1)} attention"
        )
    elif any(item.kind == "shared" for item in items):
        headline = "No one node is at fault, but something has slowed"
    elif counts["healthy"] or counts["busy"]:
        headline = "Nothing needs attention"
    else:
        headline = "Too early to judge" if nodes else "Nothing has been measured yet"
    tally = [(kind, counts[kind]) for kind in ORDER if counts[kind]]
    return {"headline": headline, "tally": tally, "found": items}
