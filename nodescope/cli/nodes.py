"""`nodescope nodes`."""

from typing import Annotated

import typer

from nodescope.cli import options, output
from nodescope.cli.setup import Setup
from nodescope.inventory.transports import Transport
from nodescope.inventory.units import format_size


def nodes(
    include: options.Include = None,
    exclude: options.Exclude = None,
    names_only: Annotated[
        bool, typer.Option("--list", help="Print the names, one a line, without connecting.")
    ] = False,
    ssh_config: options.SshConfig = None,
    transport: options.Via = Transport.AUTO,
    python: options.Python = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show each node's hardware.

    Example: nodescope nodes -w 'node[1-8]'
    """
    setup = Setup(include, exclude, db, ssh_config, transport, python)
    hosts = setup.hosts()
    if names_only:
        if as_json:
            output.print_json({"nodes": [{"node": host.name} for host in hosts]})
        else:
            print("\n".join(host.name for host in hosts))
        return
    from nodescope.scheduler.fleet import Fleet, Visit, in_parallel
    from nodescope.scheduler.recorder import Recorder

    visits, recorder = [Visit(host) for host in hosts], Recorder(setup.history)
    with Fleet(setup.access()) as fleet:

        def look(visit: Visit) -> None:
            with visit.guarded():
                fleet.arrive(visit)
            fleet.leave(visit)

        in_parallel(look, visits)
    recorder.sightings(visits)
    facts = {v.name: v.facts.describe(v.load) for v in visits if v.reached}
    if as_json:
        unknown = dict.fromkeys(("arch", "cpus", "memory_bytes"))
        output.print_json(
            {"nodes": [output.status_of(v) | facts.get(v.name, unknown) for v in visits]}
        )
    elif facts:
        rows = (
            (name, f["arch"], str(f["cpus"]), format_size(f["memory_bytes"] or 0), f["cpu_model"])
            for name, f in facts.items()
        )
        output.print_table(("node", "arch", ">cpus", ">memory", "model"), rows)
    output.warn_of_failures(visits)
    if recorder.error:
        raise recorder.error
    raise output.exit_for(visits)
