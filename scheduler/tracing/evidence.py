"""The load and the probes of a traced job's nodes, taken after the job where none are fresh."""

import statistics
import time
from collections.abc import Mapping, Sequence

from nodescope.inventory.history.bursts import latest_states
from nodescope.inventory.history.nodes import main_names
from nodescope.inventory.load import Load
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler import teams
from nodescope.scheduler.fleet import Fleet, Progress, Visit, in_parallel
from nodescope.scheduler.recorder import Recorder
from nodescope.scheduler.speeds import STALE_S, speeds_of
from nodescope.scheduler.tracing.findings import Rates

FRESH_S = 600  # A node may have slowed since any older probe.
PROBE_S = 0.2
SPEED_PROBES = ("flops", "integer", "triad")


class NodeEvidence:
    def __init__(
        self, fleet: Fleet, visits: Sequence[Visit], recorder: Recorder, progress: Progress | None
    ) -> None:
        """Without `progress`, nothing is probed. The job must have ended."""
        self._fleet, self._recorder, self._progress = fleet, recorder, progress
        self._visits = {visit.name: visit for visit in visits if visit.reached}
        self._loads = {name: [visit.load] for name, visit in self._visits.items()}
        self._since = time.time() - (FRESH_S if progress else STALE_S)

        def look(visit: Visit) -> None:
            with visit.guarded():
                visit.look()
                self._loads[visit.name].append(visit.load)

        in_parallel(look, [visit for visit in self._visits.values() if not visit.error])

    def load(self, node: str) -> Load | None:
        """The worse of the looks before and after the job."""
        return min(self._loads.get(node, ()), key=lambda load: load.share(load.cpus), default=None)

    def line_rate(self, node: str) -> float | None:
        visit = self._visits.get(node)
        mbit_s = visit and visit.facts.describe(visit.load)["link_mbit_s"]
        return mbit_s / 8000 if mbit_s else None

    def _probe(self, nodes: Sequence[str], probes: Sequence[str]) -> None:
        from nodescope.scheduler.survey import Settings, Survey

        visits = [v for name in nodes if (v := self._visits.get(name)) and not v.error]
        if self._progress and visits:
            settings = Settings(PROBE_S, threads=[1], all_pairs=True)
            survey = Survey(self._fleet, self._recorder, settings, self._progress)
            survey.run({visit: [PROBES[name] for name in probes] for visit in visits})

    def _stored_speeds(self, nodes: Sequence[str]) -> dict[str, float]:
        found = {}
        with self._recorder.tolerant():
            history = self._recorder.history
            states, main = latest_states(history, SPEED_PROBES, single=True), main_names(history)
            for node in nodes:
                own = states.get(main.get(node, node), [])
                speeds = speeds_of(own, SPEED_PROBES, 1, self._since).values()
                if len(rates := [speed.rate for speed in speeds if speed.rate]) == len(
                    SPEED_PROBES
                ):
                    found[node] = statistics.geometric_mean(rates)
        return found

    def speeds(self, nodes: Sequence[str]) -> Mapping[str, float]:
        self._probe([n for n in nodes if n not in self._stored_speeds(nodes)], SPEED_PROBES)
        return self._stored_speeds(nodes)

    def links(self, nodes: Sequence[str]) -> Rates:
        """Probed anew, as a user may just have mended one. With the others, to compare with."""
        self._probe(nodes, teams.LINK_PROBES)
        with self._recorder.tolerant():
            history = self._recorder.history
            names = [*main_names(history), *self._visits]
            return teams.read_rates(history, names, time.time() - STALE_S)
        return {}
