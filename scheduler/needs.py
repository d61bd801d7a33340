"""What a job asks for, and why a node cannot give it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from nodescope.inventory.gpus import Gpu
from nodescope.inventory.load import Load
from nodescope.inventory.units import format_size, plural
from nodescope.scheduler.fleet import Fleet, Visit, in_parallel

FRESH_S = 30  # A watcher's look serves in place of our own for so long.

# What people type, and what Linux calls it.
ARCHES = {"amd64": "x86_64", "x86": "x86_64", "x64": "x86_64", "arm64": "aarch64", "arm": "aarch64"}
FLAGS = {"avx512": "avx512f", "neon": "asimd", "sse3": "pni", "amx": "amx_tile", "fma3": "fma"}


@dataclass(frozen=True)
class Needs:
    workload: str
    cores: int = 1
    memory_bytes: int = 0
    duration_s: float | None = None
    input_size: float | None = None
    folder: str | None = None
    arch: str | None = None
    isa: tuple[str, ...] = ()
    gpus: int = 0
    gpu_bytes: int = 0  # Free on each of them.
    nodes: int = 1


def _plain(flag: str) -> str:
    return re.sub("[._-]", "", flag.lower())


def unmet(needs: Needs, visit: Visit) -> str | None:
    """The first hard need that a node fails."""
    load, facts = visit.load, visit.facts
    if reason := other_arch(needs, facts.arch):
        return reason
    if lacking := lacking_isa(needs, facts.topology.flags):
        return f"lacks {lacking}"
    gpus = facts.gpus or ()
    if len(gpus) < needs.gpus:
        why = f" ({facts.gpu_trouble})" if facts.gpu_trouble else ""
        return f"needs {plural(needs.gpus, 'GPU')} and has {len(gpus)}{why}"
    if (roomy := sum((gpu.free_bytes or 0) >= needs.gpu_bytes for gpu in gpus)) < needs.gpus:
        size = format_size(needs.gpu_bytes)
        return f"needs {size} free on {needs.gpus} of its GPUs, and has that on {roomy}"
    if reason := lacks_room(needs, load):
        return reason
    if needs.folder and not visit.call("facts.has_folder", path=needs.folder):
        return f"lacks the working directory {needs.folder}; name another with --chdir"
    return None


def other_arch(needs: Needs, arch: str) -> str | None:
    wanted = (needs.arch or arch).lower().replace("-", "_")
    if ARCHES.get(wanted, wanted) != arch.lower():
        return f"needs {needs.arch} and is {arch}"
    return None


def lacking_isa(needs: Needs, flags: Iterable[str]) -> str:
    """The instruction sets that are wanted and not among `flags`, however either is spelt."""
    present = {_plain(flag) for flag in flags}
    return ", ".join(
        x for x in needs.isa if not {_plain(x), _plain(FLAGS.get(_plain(x), x))} & present
    )


def lacks_room(needs: Needs, load: Load) -> str | None:
    if load.threads < needs.cores:
        limit = f"a quota of {load.quota:.2g}" if load.threads < load.cpus else f"only {load.cpus}"
        return f"needs {needs.cores} cores and has {limit}"
    if load.free_bytes < needs.memory_bytes:
        free = format_size(load.free_bytes)
        return f"needs {format_size(needs.memory_bytes)} of memory and has {free} free"
    return None


def free_gpus(needs: Needs, gpus: Sequence[Gpu], taken: Collection[int]) -> tuple[int, ...] | None:
    """Those that a job may have, best first, or None if they are too few.

    A job that states its memory is willing to share a GPU.
    """
    free = [
        gpu
        for gpu in sorted(gpus, key=lambda gpu: (not gpu.idle, -(gpu.free_bytes or 0), gpu.index))
        if gpu.index not in taken
        and ((gpu.free_bytes or 0) >= needs.gpu_bytes if needs.gpu_bytes else gpu.idle)
    ]
    return tuple(gpu.index for gpu in free) if len(free) >= needs.gpus else None


def look_around(
    fleet: Fleet, visits: Sequence[Visit], needs: Needs, meanwhile: Callable[[], object]
) -> dict[str, str]:
    """Reach every node. Returns the reason for each that answers but cannot take the job."""
    unfit = {}

    def look(visit: Visit) -> None:
        with visit.guarded():
            fleet.arrive(visit, gpus=needs.gpus > 0)
            if reason := unmet(needs, visit):
                unfit[visit.name] = reason
            else:
                fleet.feel(visit)

    in_parallel(look, [visit for visit in visits if not visit.recalled], meanwhile)
    return unfit
