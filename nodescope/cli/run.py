"""`nodescope run`."""

import contextlib
import os
import shlex
from dataclasses import replace
from typing import Annotated

import typer

from nodescope.cli import options, output
from nodescope.cli.choosing import needs_from, ranked, require_nodes
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import HistoryError, InputError, printable
from nodescope.scheduler.needs import Needs


@options.gathered(setup=Setup, needs=needs_from)
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    setup: Setup,
    needs: Needs,
    chdir: Annotated[
        str | None,
        typer.Option("--chdir", metavar="DIR", help="Where to run. By default, this directory."),
    ] = None,
    record_arguments: Annotated[
        bool, typer.Option("--record-arguments", help="Store the command line in the history.")
    ] = False,
) -> None:
    """Run a command on the best node, and learn from it.

    Example: nodescope run --cores 4 -- ./simulate input.dat
    """
    from nodescope.inventory.history.runs import record_run
    from nodescope.inventory.records import Outcome
    from nodescope.scheduler import learning
    from nodescope.scheduler.launch import launch
    from nodescope.scheduler.profiles import PROFILES, workload_name

    program = printable(workload_name(command)) or "command"
    # A ~ that the shell has left alone is for the node to expand.
    folder = (
        chdir if chdir and chdir[0] == "~" else os.path.normpath(os.path.join(_here(), chdir or ""))
    )
    needs = replace(needs, workload=needs.workload or program, folder=folder)
    # A built-in profile describes many programs, so runs are never pooled under its name.
    name = program if needs.workload in PROFILES else needs.workload
    with ranked(setup, needs) as (ranking, fleet, visits):
        require_nodes(ranking)
        first = ranking.nodes[0]
        for visit in visits:
            if visit.name == first.name:
                chosen = visit
            else:
                fleet.leave(visit)
        for line in output.grouped(ranking.excluded.items()):
            output.warn(f"nodescope: not {line}")
        output.warn(f"nodescope: running on {first.name}: {'; '.join(first.reasons)}")
        finished = launch(chosen, command, needs, name)
    if finished.outcome == Outcome.LOST:
        output.warn_of_failures([chosen])
    try:
        arguments = printable(shlex.join(command), 10_000) if record_arguments else None
        record_run(setup.history, replace(finished, arguments=arguments))
        if finished.outcome == Outcome.OK:
            learning.refit(setup.history)
    except HistoryError as error:
        output.warn(f"nodescope: {error}")
    raise typer.Exit(finished.exit_status or 0)


def _here() -> str:
    """The working directory as the shell spells it, since nodes may mount its target elsewhere."""
    with contextlib.suppress(KeyError, OSError):
        if os.path.isabs(os.environ["PWD"]) and os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    try:
        return os.getcwd()
    except OSError:
        raise InputError("the working directory is gone. Change to another.") from None
