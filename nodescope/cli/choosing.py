"""What `rank`, `best` and `run` share: from options to a ranking."""

import contextlib
import gc
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nodescope.cli import options, output
from nodescope.cli.setup import Setup
from nodescope.inventory import slurm
from nodescope.inventory.errors import InputError, NodescopeError, printable
from nodescope.inventory.history.location import is_watched
from nodescope.inventory.units import parse_duration, parse_size
from nodescope.scheduler.fleet import Fleet, Visit
from nodescope.scheduler.needs import FRESH_S, Needs, look_around
from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES
from nodescope.scheduler.slurm import looks

if TYPE_CHECKING:
    from nodescope.scheduler.placement import Ranking, Taking
    from nodescope.scheduler.ranking import Ranked

SWITCHED_OFF_S = 2.5  # Leaves room to answer within 3 s.
SLURM_WAIT_S = 5


def needs_from(
    workload: options.Workload = None,
    cores: options.Cores = 1,
    memory: options.Memory = None,
    duration: options.Duration = None,
    size: options.Size = None,
    arch: options.Arch = None,
    isa: options.Isa = None,
    gpus: options.Gpus = 0,
    gpu_memory: options.GpuMemory = None,
) -> Needs:
    if size is not None and not 0 < size < 1e300:
        raise InputError("--size must be a positive number.")
    if duration and not parse_duration(duration):
        raise InputError("--duration must be more than zero.")
    name = printable(workload or "")
    return Needs(
        name.lower() if name.lower() in PROFILES else name,
        cores,
        parse_size(memory) if memory else 0,
        parse_duration(duration) if duration else None,
        size,
        arch=arch,
        isa=tuple(",".join(isa or ()).replace(",", " ").split()),
        gpus=gpus or int(bool(gpu_memory)),
        gpu_bytes=parse_size(gpu_memory) if gpu_memory else 0,
    )


@contextlib.contextmanager
def ranked(
    setup: Setup,
    needs: Needs,
    taking: "Taking | None" = None,
    keep: bool = False,
    fleeting: bool = False,
    recalling: bool = False,
) -> Iterator[tuple["Ranking", Fleet, list[Visit]]]:
    """The ranking, while the nodes are connected. What is taken lasts as long, unless kept.

    With `recalling`, nodes that a watcher has just seen are not connected to.
    """
    needs = replace(needs, workload=needs.workload or DEFAULT_PROFILE)
    asked, visits = time.time(), [Visit(host) for host in setup.hosts()]
    unfit = {}
    plain = not (setup.through_slurm or needs.arch or needs.isa or needs.gpus)
    if recalling and plain and is_watched(setup.db or setup.config.db, FRESH_S):
        from nodescope.scheduler.recall import recall

        unfit = recall(setup.history, visits, needs)
    access = setup.access(SWITCHED_OFF_S)
    if setup.queues:
        unfit = _slurm_look(setup, visits, needs)
        if not setup.queue_wait:  # A ranking waits only briefly to probe a new node.
            access = replace(access, slurm=replace(access.slurm, wait_s=SLURM_WAIT_S))
    else:
        unfit |= _out_of_service(visits)
    with Fleet(access) as fleet:
        # Loading SQLAlchemy takes as long as the nodes do, so the two overlap.
        unfit |= look_around(fleet, visits, needs, meanwhile=lambda: setup.history)
        from nodescope.scheduler.placement import Placement
        from nodescope.scheduler.recorder import Recorder

        recorder = Recorder(setup.history)
        with output.progress() as progress:
            placement = Placement(fleet, recorder, needs, progress)
            ranking = placement.rank(visits, unfit, taking, fleeting, asked)
        if recorder.error:
            output.warn(f"nodescope: {recorder.error}")
        try:
            yield ranking, fleet, visits
        finally:
            if not (keep or fleeting):
                placement.release()


def _out_of_service(visits: Sequence[Visit]) -> dict[str, str]:
    if slurm.is_present():
        with contextlib.suppress(NodescopeError):  # Slurm may be down, and the nodes still there.
            return looks.rule_out(visits, slurm.read_nodes(SWITCHED_OFF_S))
    return {}


def _slurm_look(setup: Setup, visits: Sequence[Visit], needs: Needs) -> dict[str, str]:
    from nodescope.inventory.history.nodes import facts_at

    facts = facts_at(setup.history, time.time()) if needs.isa else {}
    flags = {name: known["isa"] for name, known in facts.items()}
    return looks.look(visits, needs, setup.access().slurm, flags)


def ranked_from_history(setup: Setup, needs: Needs) -> "Ranking":
    from nodescope.inventory.history.nodes import reachable_names
    from nodescope.scheduler.stored import joined, rank_stored

    if needs.arch or needs.isa or needs.gpus:
        raise InputError("--arch, --isa and --gpus need a look at the nodes, so not --stored.")
    gc.disable()  # Thousands of nodes make many objects, and no garbage.
    needs = replace(needs, workload=needs.workload or DEFAULT_PROFILE)
    if not setup.across:
        out = _out_of_service(visits := [Visit(host) for host in setup.hosts()])
        ranking = rank_stored(setup.history, [v.name for v in visits if v.name not in out], needs)
        ranking.excluded |= out
        return ranking
    parts = {}
    for part in setup.each_cluster():
        names = sorted(part.stored_names(warn=False) & {*reachable_names(part.history)})
        parts[part.history.cluster] = rank_stored(part.history, names, needs)
    return joined(parts, needs)


def usable(
    ranking: "Ranking", visits: Sequence[Visit], failures_follow: bool = False
) -> list[tuple[Visit, "Ranked"]]:
    """The nodes where a job can start, best first. Says why the others cannot have it."""
    for entry in ranking.nodes:
        if entry.candidate.gpus is None:
            ranking.excluded[entry.name] = "too few of its GPUs are free; --gpu-memory shares them"
    ranking.nodes = ranking.able
    require_nodes(ranking)
    by_name = {visit.name: visit for visit in visits}
    unsaid = [x for x in ranking.excluded.items() if not (failures_follow and by_name[x[0]].error)]
    for line in output.grouped(unsaid):
        output.warn(f"nodescope: not {line}")
    return [(by_name[entry.name], entry) for entry in ranking.nodes]


def require_nodes(ranking: "Ranking", count: int = 1) -> None:
    found = len(ranking.nodes)
    if found < count:
        reasons = "".join(f"\n{line}" for line in output.grouped(ranking.excluded.items()))
        shortfall = (
            f"only {found} of the {count} nodes asked for qualify" if found else "no node qualifies"
        )
        raise NodescopeError(f"{shortfall}.{reasons}")
