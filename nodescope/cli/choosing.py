"""What `rank`, `best` and `run` share: from options to a ranking."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nodescope.cli import output
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import InputError, NodescopeError, printable
from nodescope.inventory.units import parse_duration, parse_size

if TYPE_CHECKING:
    from nodescope.scheduler.fleet import Fleet, Visit
    from nodescope.scheduler.needs import Needs
    from nodescope.scheduler.placement import Ranking

SWITCHED_OFF_S = 2.5  # Leaves room to answer within 3 s.


def needs_from(
    workload: str | None, cores: int, memory: str | None, duration: str | None, size: float | None
) -> "Needs":
    from nodescope.scheduler.needs import Needs
    from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES

    if size is not None and not 0 < size < 1e300:
        raise InputError("--size must be a positive number.")
    name = printable(workload or "") or DEFAULT_PROFILE
    return Needs(
        name.lower() if name.lower() in PROFILES else name,
        cores,
        parse_size(memory) if memory else 0,
        parse_duration(duration) if duration else None,
        size,
    )


@contextlib.contextmanager
def ranked(setup: Setup, needs: "Needs") -> Iterator[tuple["Ranking", "Fleet", list["Visit"]]]:
    """The ranking, while the nodes are still connected."""
    from nodescope.scheduler.fleet import Fleet, Visit
    from nodescope.scheduler.needs import look_around

    visits = [Visit(host) for host in setup.hosts()]
    with Fleet(setup.access(SWITCHED_OFF_S)) as fleet:
        # Loading SQLAlchemy takes as long as the nodes do, so the two overlap.
        unfit = look_around(fleet, visits, needs, meanwhile=lambda: setup.history)
        from nodescope.scheduler.placement import Placement
        from nodescope.scheduler.recorder import Recorder

        recorder = Recorder(setup.history)
        with output.progress() as progress:
            ranking = Placement(fleet, recorder, needs, progress).rank(visits, unfit)
        if recorder.error:
            output.warn(f"nodescope: {recorder.error}")
        yield ranking, fleet, visits


def require_nodes(ranking: "Ranking", count: int = 1) -> None:
    found = len(ranking.nodes)
    if found < count:
        reasons = "".join(f"\n{line}" for line in output.grouped(ranking.excluded.items()))
        shortfall = (
            f"only {found} of the {count} nodes asked for qualify" if found else "no node qualifies"
        )
        raise NodescopeError(f"{shortfall}.{reasons}")
