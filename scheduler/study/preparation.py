"""Before any load: reach and probe the nodes, and measure what each program does."""

import statistics
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nodescope.inventory.errors import NodeError, NodescopeError
from nodescope.inventory.history.bursts import latest_states
from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import main_names
from nodescope.probes.catalogue import PROBES
from nodescope.probes.client import Refused
from nodescope.probes.suite import PROGRAMS
from nodescope.probes.suite.program import Program
from nodescope.scheduler import teams
from nodescope.scheduler.fleet import Fleet, Progress, in_parallel
from nodescope.scheduler.placement import QUICK_S
from nodescope.scheduler.profiles import PROFILES
from nodescope.scheduler.recorder import Recorder
from nodescope.scheduler.scratch import find_scratch
from nodescope.scheduler.speeds import STALE_S, Speed, speed_of
from nodescope.scheduler.study.station import Station, Usage, run_job
from nodescope.scheduler.survey import Settings, Survey

TRIAL_ROUNDS = 2
SAMPLE_S = 0.2
SAMPLE_PERIODS = 5  # A quota pauses a process and does not slow it, so span several periods.
SHOWN_RANKS = 2


@dataclass(frozen=True)
class Character:
    """One program, measured. Shares are of its ranks' time, and the rest is for each rank."""

    program: str
    nodes: list[str]
    round_s: float
    cpu_share: float
    communication_share: float
    io_share: float
    memory_bytes: float
    messages_per_round: float
    sent_bytes_per_round: float
    disk_bytes_per_round: float


@dataclass
class Knowledge:
    """What the policies may know before a run."""

    speeds: dict[str, dict[str, Speed]] = field(default_factory=dict)  # By node, and probe.
    links: teams.Links = field(default_factory=lambda: teams.Links({}))
    alone: dict[str, dict[str, Usage]] = field(default_factory=dict)  # By program, and node.
    suite: dict[str, Character] = field(default_factory=dict)

    def idle_speed(self, program: str, node: str) -> float:
        """Rounds in a second of wall time, so that quotas count."""
        usage = self.alone[program][node]
        return usage.rounds / usage.working_s

    def round_cpu_s(self, program: str) -> list[float]:
        return [usage.working_cpu_s / usage.rounds for usage in self.alone[program].values()]


def alive(stations: Iterable[Station]) -> list[Station]:
    return [station for station in stations if station.reached and not station.error]


def prepare(
    fleet: Fleet,
    stations: Sequence[Station],
    mix: Sequence[tuple[str, int]],
    scratch: str | None,
    progress: Progress,
) -> Knowledge:
    def arrive(station: Station) -> None:
        with station.guarded():
            fleet.arrive(station, gpus=False)
            progress(station, 0, "compiling programs")
            station.install()
            found = find_scratch(station, scratch)
            station.scratch = found.folder if found else None

    def try_alone(station: Station) -> None:
        with station.guarded(), fleet.turn([station]):
            for program in programs:
                if station.scratch or not program.uses_disk:
                    progress(station, 0.9, program.name)
                    known.alone[program.name][station.name] = _sample([station], program)[0]
        progress(station, 1, "")

    known = Knowledge(alone={name: {} for name in PROGRAMS})
    in_parallel(arrive, stations)
    _probe(
        fleet, alive(stations), mix, known, lambda v, done, doing: progress(v, 0.9 * done, doing)
    )
    # Every node runs the mix's programs, and `cpu` tells which should run the rest.
    programs = [PROGRAMS[name] for name in dict.fromkeys(["cpu", *(name for name, _ in mix)])]
    in_parallel(try_alone, alive(stations))
    needed = {name for name, ranks in mix if ranks > 1}
    for program in PROGRAMS.values():
        _characterise(fleet, stations, program, known, program.name in needed)
    return known


def _probe(
    fleet: Fleet,
    stations: Sequence[Station],
    mix: Sequence[tuple[str, int]],
    known: Knowledge,
    progress: Progress,
) -> None:
    """As `best` would, but into a history of the study's own."""
    names = {probe: None for name, _ in mix for probe in PROFILES[PROGRAMS[name].profile]}
    linked = teams.LINK_PROBES if len(stations) > 1 and any(n > 1 for _, n in mix) else ()
    if not stations or not names:
        return
    with tempfile.TemporaryDirectory(prefix="nodescope-study-") as folder:
        recorder = Recorder(history := History(f"{folder}/history.db"))
        recorder.sightings(stations)
        settings = Settings(QUICK_S, threads=[1], interface=stations[0].interface)
        probes = [PROBES[name] for name in (*names, *linked)]
        Survey(fleet, recorder, settings, progress).run(dict.fromkeys(stations, probes))
        if recorder.error:
            raise recorder.error
        main, states = main_names(history), latest_states(history, names)
        first: dict[str, str] = {}
        for station in alive(stations):
            node = main.get(station.name, station.name)
            if first.setdefault(node, station.name) != station.name:
                station.error = NodeError("duplicate", f"the same machine as {first[node]}")
            speeds = {name: speed_of(states.get(node, []), name, 1, 0) for name in names}
            known.speeds[station.name] = {name: speed for name, speed in speeds.items() if speed}
        since = stations[0].time - STALE_S
        known.links = teams.Links(teams.read_rates(history, first.values(), since))


def _sample(stations: Sequence[Station], program: Program) -> list[Usage]:
    length_s = max(SAMPLE_S, *(SAMPLE_PERIODS * (s.load.period_s or 0) for s in stations))
    rounds = TRIAL_ROUNDS
    while True:
        usages = run_job(stations, program, rounds)
        taken_s = max(usage.working_s for usage in usages)
        if taken_s > 0.7 * length_s or rounds > 100_000:
            return usages
        rounds = int(rounds * min(1000, length_s / taken_s)) + 1


def _characterise(
    fleet: Fleet, stations: Sequence[Station], program: Program, known: Knowledge, needed: bool
) -> None:
    able = [s for s in alive(stations) if s.scratch or not program.uses_disk]
    able.sort(key=lambda station: -known.idle_speed("cpu", station.name))
    if not (team := able[: SHOWN_RANKS if program.parallel else 1]):
        return
    try:
        if len(team) == 1 and team[0].name in known.alone[program.name]:
            usages = [known.alone[program.name][team[0].name]]
        else:
            with fleet.turn(team):
                usages = _sample(team, program)
    except Refused as error:
        if needed:
            raise NodescopeError(
                f"{program.name} failed on {' and '.join(s.name for s in team)}: {error.cause}. "
                "If a firewall parts the nodes, name an --interface, or use --mix cpu,memory."
            ) from None
        team[0].notes.append(f"{program.name} not measured: {error.cause}")
        return
    except NodeError:
        if len(alive(team)) == len(team):
            raise
        _characterise(fleet, stations, program, known, needed)  # Without the node that was lost.
        return

    def each(name: str, unit: str) -> float:
        return statistics.fmean(getattr(usage, name) / getattr(usage, unit) for usage in usages)

    talk, disk = (round(each(name, "working_s"), 4) for name in ("talk_s", "disk_s"))
    known.suite[program.name] = Character(
        program.name,
        [station.name for station in team],
        each("working_s", "rounds"),
        round(max(0.0, 1 - talk - disk), 4),
        talk,
        disk,
        max(usage.memory_bytes for usage in usages),
        *(each(name, "rounds") for name in ("messages", "sent_bytes", "disk_bytes")),
    )
