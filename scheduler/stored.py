"""Rankings from the history alone, within one cluster or across several."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodescope.inventory.history.database import History
from nodescope.inventory.hosts import Host
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.needs import Needs
from nodescope.scheduler.placement import USUAL_DURATION_S, Placement, Ranking
from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES
from nodescope.scheduler.ranking import order
from nodescope.scheduler.recall import recall_any
from nodescope.scheduler.recorder import Recorder


def rank_stored(history: History, names: Sequence[str], needs: Needs) -> Ranking:
    """From the history alone, with each node's load as it was last seen."""
    visits = [Visit(Host(name)) for name in names]
    unfit = recall_any(history, visits, needs)
    return Placement(None, Recorder(history), needs, lambda *progress: None).rank(visits, unfit)


def joined(parts: Mapping[str, Ranking], needs: Needs) -> Ranking:
    """One ranking of several clusters' nodes. Predictions count only if every cluster has them."""
    profile = needs.workload if needs.workload in PROFILES else DEFAULT_PROFILE
    whole, candidates = Ranking(needs, profile), []
    learned = all(part.runs or part.estimates for part in parts.values() if part.nodes)
    for cluster, part in parts.items():
        whole.excluded |= {f"{cluster}/{name}": why for name, why in part.excluded.items()}
        whole.warnings += [f"{cluster}: {warning}" for warning in part.warnings]
        whole.runs += part.runs * learned
        whole.estimates += part.estimates * learned
        for entry in part.nodes:
            predict = entry.candidate.predict if learned else None
            candidates.append(
                replace(entry.candidate, name=f"{cluster}/{entry.name}", predict=predict)
            )
    duration_s = needs.duration_s or USUAL_DURATION_S
    whole.nodes = order(candidates, PROFILES[profile], needs.cores, duration_s, time.time())
    return whole
