"""`nodescope probe`."""

from typing import Annotated

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.results import burst_json, print_results
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import InputError, NodescopeError

MIN_SECONDS, MAX_SECONDS = 0.01, 3600


@options.gathered(setup=Setup)
def probe(
    setup: Setup,
    probes: Annotated[
        list[str] | None,
        Option(
            "--probes",
            metavar="A,B",
            help="Probes such as flops, triad and latency, or the groups compute, memory, cache, "
            "cores, network and disk. By default all.",
        ),
    ] = None,
    seconds: Annotated[
        float | None, Option("--seconds", metavar="S", help="The time for each probe.")
    ] = None,
    threads: Annotated[
        int | None, Option("--threads", min=1, metavar="N", help="By default one, and then all.")
    ] = None,
    interface: Annotated[
        str | None, Option("--interface", metavar="NAME", help="The network to measure, as in ib0.")
    ] = None,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Measure every link, and not three for each node.")
    ] = False,
    scratch: Annotated[
        str | None,
        Option("--scratch", metavar="DIR", help="The folder to measure, even on NFS or tmpfs."),
    ] = None,
    details: Annotated[bool, Option("--details", help="Show every result, however many.")] = False,
    as_json: options.Json = False,
) -> None:
    """Measure nodes, and store the results.

    Example: nodescope probe -w 'node[1-8]' --probes flops,triad
    """
    from nodescope.probes.catalogue import PROBES, select_probes
    from nodescope.scheduler import learning
    from nodescope.scheduler.fleet import Fleet, Visit
    from nodescope.scheduler.recorder import Recorder
    from nodescope.scheduler.survey import Settings, Survey

    if seconds is not None and not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be from {MIN_SECONDS} to {MAX_SECONDS}.")
    chosen = select_probes(",".join(probes or PROBES).split(","))
    scratch, interface = scratch or setup.config.scratch, interface or setup.config.interface
    settings = Settings(seconds, [threads] if threads else None, scratch, interface, all_pairs)
    visits, recorder = [Visit(host) for host in setup.hosts()], Recorder(setup.history)
    with Fleet(setup.access()) as fleet, output.progress(len(visits)) as progress:
        Survey(fleet, recorder, settings, progress).run(dict.fromkeys(visits, chosen))
    if as_json:
        entries = [
            output.status_of(visit)
            | {"results": [burst_json(burst) for burst in visit.bursts], "notes": visit.notes}
            for visit in visits
        ]
        output.print_json({"nodes": entries})
    else:
        print_results(visits, details)
    with recorder.tolerant():
        learning.digest(setup.history)
    nothing = not any(visit.bursts or visit.error for visit in visits)
    output.finish(visits, NodescopeError("nothing was measured.") if nothing else recorder.error)
