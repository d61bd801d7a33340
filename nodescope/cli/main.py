"""The `nodescope` command. Commands import what they need when run, so that help is quick."""

import gc
import io
import os
import signal
import sys
import traceback
from typing import Annotated, NoReturn

import typer

from nodescope import __version__
from nodescope.cli import (
    batch,
    dynamics,
    health,
    history,
    jobs,
    nodes,
    probe,
    rank,
    report,
    run,
    runs,
    slurm,
    study,
    trace,
    transfer,
    watch,
    workload,
)
from nodescope.cli.output import warn
from nodescope.inventory.errors import NodescopeError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Node ranges are written in brackets, which Rich would take as markup.
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (nodes.nodes, probe.probe, rank.rank, rank.best):
    app.command()(command)
for command in (run.run, trace.trace):
    app.command(context_settings={"allow_interspersed_args": False})(command)
for command in (batch.batch, jobs.jobs, jobs.logs, jobs.cancel, runs.runs):
    app.command()(command)
for command in (
    health.health,
    dynamics.dynamics,
    watch.watch,
    report.report,
    slurm.slurm,
    history.history,
    study.study,
):
    app.command()(command)
app.add_typer(workload.app, name="workload")
app.command("import")(transfer.import_)
for command in (transfer.export, transfer.copy, transfer.prune, nodes.forget):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nodescope {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure the nodes of a mixed, shared cluster over SSH, and run on the best one."""


def _check() -> NoReturn:
    """A monitor may drain a node on CRITICAL, so nothing that goes wrong here may look like it."""
    try:
        app(prog_name="nodescope")
    except health.Checked as checked:
        result = checked
    except SystemExit as leaving:
        if not leaving.code:
            raise
        result = health.Checked("UNKNOWN", "bad usage, or interrupted")
    except Exception as error:
        if not isinstance(error, NodescopeError):
            traceback.print_exc()
        result = health.Checked("UNKNOWN", str(error))
    print(result.line)
    sys.exit(result.status)


def main() -> None:
    # Start-up is most of what `best` costs. Imports make little garbage, so collect it rarely,
    # and paramiko loads `invoke` only for a config parser that we do not use.
    gc.set_threshold(50_000)
    sys.modules.setdefault("invoke", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may hold what the locale cannot spell.
        sys.stdout.reconfigure(errors="replace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        if sys.argv[1:2] == ["health"] and "--check" in sys.argv:
            _check()
        app(prog_name="nodescope")
    except NodescopeError as error:
        warn(f"nodescope: {error}")
        sys.exit(error.exit_status)
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # The reader has what it wanted.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        gc.freeze()  # Spares the interpreter a last walk over every object.
