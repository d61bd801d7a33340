"""What a job asks for, and why a node cannot give it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nodescope.inventory.units import format_size
from nodescope.scheduler.fleet import Fleet, Visit, in_parallel


@dataclass(frozen=True)
class Needs:
    workload: str
    cores: int = 1
    memory_bytes: int = 0
    duration_s: float | None = None
    input_size: float | None = None
    folder: str | None = None


def unmet(needs: Needs, visit: Visit) -> str | None:
    """The first hard need that a node fails."""
    load = visit.load
    if load.threads < needs.cores:
        limit = f"a quota of {load.quota:.2g}" if load.threads < load.cpus else f"only {load.cpus}"
        return f"needs {needs.cores} cores and has {limit}"
    if load.free_bytes < needs.memory_bytes:
        free = format_size(load.free_bytes)
        return f"needs {format_size(needs.memory_bytes)} of memory and has {free} free"
    if needs.folder and not visit.call("facts.has_folder", path=needs.folder):
        return f"lacks the working directory {needs.folder}; name another with --chdir"
    return None


def look_around(
    fleet: Fleet, visits: Sequence[Visit], needs: Needs, meanwhile: Callable[[], object]
) -> dict[str, str]:
    """Reach every node. Returns the reason for each that answers but cannot take the job."""
    unfit = {}

    def look(visit: Visit) -> None:
        with visit.guarded():
            fleet.arrive(visit)
            if reason := unmet(needs, visit):
                unfit[visit.name] = reason
            else:
                fleet.feel(visit)

    in_parallel(look, visits, meanwhile)
    return unfit
