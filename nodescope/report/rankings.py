"""Where to run each workload, from the stored speeds and the last looks."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodescope.inventory.history.database import History
from nodescope.inventory.history.runs import usual_workloads
from nodescope.inventory.history.traces import Floats, Trace
from nodescope.inventory.units import format_duration, format_when, plural
from nodescope.scheduler.needs import Needs
from nodescope.scheduler.placement import Ranking
from nodescope.scheduler.profiles import PROFILES
from nodescope.scheduler.ranking import REPEAT_ERROR, Z_90, Ranked
from nodescope.scheduler.stored import rank_stored

MAX_WORKLOADS = 8  # Of users' own, most run first.
RECENT = 10
LEAST_SHARE = 0.001  # Of the largest value. Zero counts as this.


def by_imported_metrics(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Nodes that we know only from imports, by the geometric mean of their recent speeds."""
    recent: dict[str, dict[str, Floats]] = defaultdict(dict)
    for trace in traces:
        values = trace.delivered[np.isfinite(trace.delivered)][-RECENT:]
        if not trace.key.kernel_version and len(values):
            recent[trace.key.title][trace.node] = values
    higher = {trace.key.title: trace.higher_is_better for trace in traces}
    logs = {}
    for metric, by_node in recent.items():
        every = np.concatenate([*by_node.values()])
        if len(by_node) > 1 and every.min() >= 0 < every.max():  # Ratios need a true zero.
            floor, sign = LEAST_SHARE * every.max(), 1 if higher[metric] else -1
            logs[metric] = {node: sign * np.log(v.clip(floor)) for node, v in by_node.items()}
    means = {m: {node: float(x.mean()) for node, x in own.items()} for m, own in logs.items()}
    spans = {metric: (min(own.values()), max(own.values())) for metric, own in means.items()}
    rows = []
    for node in {node for own in logs.values() for node in own}:
        # What is missing counts as the worst seen, so that it never wins.
        behind = {m: high - means[m].get(node, low) for m, (low, high) in spans.items()}
        spreads = [own[node].std() for own in logs.values() if node in own]
        worst = max((m for m in behind if node in means[m]), key=behind.__getitem__)
        loss = -math.expm1(-behind[worst])
        why = f"{worst} is {loss:.0%} slower than the best" if loss > 0.01 else "none is faster"
        why += f"; lacks {len(logs) - len(spreads)} of the metrics" * (len(spreads) < len(logs))
        error = math.hypot(REPEAT_ERROR, math.hypot(*spreads) / len(spreads))
        rows.append((statistics.fmean(behind.values()), error, node, why))
    rows.sort()
    places: list[int] = []
    for place, (behind_by, error, _, _) in enumerate(rows):
        leader = rows[places[-1]] if places else None
        tied = leader and behind_by - leader[0] < math.hypot(error, leader[1])
        places.append(places[-1] if tied else place)
    nodes, sharing = [], Counter(places)
    for place, (behind_by, error, node, why) in zip(places, rows, strict=True):
        figures = [math.exp(behind_by - rows[0][0] + Z_90 * error * side) for side in (0, -1, 1)]
        shown = {"figures": figures, "shown": [*map(_times, figures)], "reasons": why}
        nodes.append({"node": node, "place": f"{place + 1}{'=' * (sharing[place] > 1)}"} | shown)
    basis = f"By the last {RECENT} values of each imported metric, weighed alike."
    ranking = {"workload": "imported metrics", "basis": basis, "nodes": nodes, "excluded": {}}
    return [ranking] if nodes else []


def _times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def _basis(ranking: Ranking, nodes: Sequence[Ranked]) -> str:
    mix = ", ".join(f"{share:.0%} {probe}" for probe, share in PROFILES[ranking.profile].items())
    runs, cores = ranking.runs + ranking.estimates, plural(ranking.needs.cores, "core")
    source = plural(runs, "past run") if runs else f"the probes ({mix})"
    looked = format_when(max(entry.candidate.time for entry in nodes), False)
    ties = " Nodes marked = are too close to order." * any(entry.ties for entry in nodes)
    return f"For {cores}, from {source} and the load as last seen at {looked} UTC.{ties}"


def _row(entry: Ranked) -> dict[str, Any]:
    margin = math.exp(Z_90 * entry.error)
    figures = entry.predicted or (entry.cost, entry.cost / margin, entry.cost * margin)
    shown = map(format_duration if entry.predicted else _times, figures)
    return {
        "node": entry.name,
        "place": f"{entry.place}{'=' * bool(entry.ties)}",
        "figures": [float(f"{figure:.3g}") for figure in figures],
        "shown": [*shown],
        "reasons": "; ".join(entry.reasons),
    }


def for_each_workload(history: History, names: Sequence[str]) -> list[dict[str, Any]]:
    found = []
    for workload, cores in [
        *dict.fromkeys(PROFILES, 1).items(),
        *usual_workloads(history, MAX_WORKLOADS),
    ]:
        ranking = rank_stored(history, names, Needs(workload, cores))
        nodes, mix = [e for e in ranking.nodes if e.candidate.speeds], PROFILES[ranking.profile]
        # A ranking says little of a workload unless most of what it does was measured.
        if any(sum(map(mix.__getitem__, entry.candidate.speeds)) >= 0.5 for entry in nodes):
            found.append(
                {
                    "workload": workload,
                    "basis": _basis(ranking, nodes),
                    "nodes": [_row(entry) for entry in nodes],
                    "excluded": ranking.excluded,
                }
            )
    return found
