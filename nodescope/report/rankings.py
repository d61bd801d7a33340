"""Where to run each workload, from the stored speeds and the last looks."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodescope.inventory.history.database import History
from nodescope.inventory.history.runs import usual_workloads
from nodescope.inventory.history.traces import Trace
from nodescope.inventory.units import format_duration, format_when, plural
from nodescope.scheduler.needs import Needs
from nodescope.scheduler.placement import Ranking
from nodescope.scheduler.profiles import PROFILES
from nodescope.scheduler.ranking import REPEAT_ERROR, Z_90, Ranked
from nodescope.scheduler.stored import rank_stored

MAX_WORKLOADS = 8  # Of users' own, most run first.
RECENT = 10


def by_imported_metrics(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Nodes that we know only from imports, by the geometric mean of their recent speeds."""
    recent: dict[str, dict[str, Any]] = defaultdict(dict)
    for trace in traces:
        speeds = trace.rates(trace.delivered[np.isfinite(trace.delivered)])[-RECENT:]
        if not trace.key.kernel_version and len(speeds) and speeds.min() > 0:
            recent[trace.node][trace.key.title] = np.log(speeds)
    best: dict[str, float] = {}
    for own in recent.values():
        best |= {name: max(best.get(name, -math.inf), logs.mean()) for name, logs in own.items()}
    rows = []
    for node, own in recent.items():
        behind = {name: float(best[name] - logs.mean()) for name, logs in own.items()}
        error = math.hypot(REPEAT_ERROR, math.hypot(*(x.std() for x in own.values())) / len(own))
        worst = max(behind, key=behind.__getitem__)
        why = f"{worst} is {-math.expm1(-behind[worst]):.0%} slower than the best"
        lacks = f"; lacks {len(best) - len(own)} of the metrics" * (len(own) < len(best))
        rows.append((statistics.fmean(behind.values()), error, node, why + lacks))
    nodes = []
    for place, (behind_by, error, node, why) in enumerate(sorted(rows), 1):
        figures = [math.exp(behind_by - min(rows)[0] + Z_90 * error * side) for side in (0, -1, 1)]
        shown = {"figures": figures, "shown": [*map(_times, figures)]}
        nodes.append({"node": node, "place": str(place), "reasons": why} | shown)
    basis = f"By the last {RECENT} values of each imported metric, weighed alike."
    return [{"workload": "imported metrics", "basis": basis, "nodes": nodes, "excluded": {}}] * (
        len(nodes) > 1
    )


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
