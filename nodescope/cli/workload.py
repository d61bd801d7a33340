"""`nodescope workload`."""

import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nodescope.cli import options, output
from nodescope.cli.choosing import needs_from, ranked
from nodescope.cli.job_options import Env, Nice, SetupCommand, job_from
from nodescope.cli.setup import Setup
from nodescope.cli.workload_watch import watch
from nodescope.inventory.errors import HistoryError, InputError, NodeError, printable
from nodescope.inventory.units import (
    format_duration,
    format_size,
    format_time,
    format_when,
    parse_percent,
    parse_size,
    plural,
)
from nodescope.scheduler.jobs.spec import Job

if TYPE_CHECKING:
    from nodescope.scheduler.applications.store import Workload
    from nodescope.scheduler.applications.trials import Estimate
    from nodescope.scheduler.fleet import Visit

BUDGET = "4%"  # Leaves a margin below 5% for the last call, and for cleaning up.
LOW_COVER = 0.8

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Predict your own program's time on each node, from a small part of it.",
)

Name = Annotated[str, Argument(metavar="NAME", show_default=False)]


@app.command(context_settings={"allow_interspersed_args": False})
@options.gathered(job=job_from)
def learn(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    job: Job,
    name: Annotated[
        str | None,
        Option("--name", "--workload", metavar="NAME", help="By default, the program's name."),
    ] = None,
    progress: Annotated[
        str | None,
        Option(
            "--progress",
            metavar="PATTERN",
            help="A regular expression for its progress lines, with the step's number as a group. "
            "Without it, the program must use @nodescope.phase.",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="PATH", help="A further file or folder that it reads."),
    ] = None,
    max_capture: Annotated[
        str, Option("--max-capture", metavar="SIZE", help="For one call, or for all input files.")
    ] = "32M",
    cores: options.Cores = 1,
    size: options.Size = None,
    as_json: options.Json = False,
    db: options.IgnoredDb = None,
) -> None:
    """Run a program once on this machine, and find its phases.

    Example: nodescope workload learn -- python train.py

    Example: nodescope workload learn --progress 'step (\\d+)' -- ./solver case.in
    """
    from nodescope.scheduler.applications import reference
    from nodescope.scheduler.applications.store import Workload
    from nodescope.scheduler.profiles import workload_name

    needs = needs_from(cores=cores, size=size)
    job = replace(job, folder=os.path.expanduser(job.folder))
    name = workload_name(command) if name is None else name
    asked = Workload(name, command, job, needs.cores, size, time.time(), pattern=progress)
    workload = reference.learn(asked, inputs or [], parse_size(max_capture))
    if as_json:
        output.print_json(_describe(workload))
    else:
        _print_phases(workload)
        output.say(f"Next: nodescope workload probe {name}")


@app.command()
@options.gathered(setup=Setup)
def probe(
    name: Name,
    setup: Setup,
    budget: Annotated[
        str, Option("--budget", metavar="PERCENT", help="Of the whole run's time on each node.")
    ] = BUDGET,
    seconds: Annotated[
        float | None, Option("--seconds", metavar="S", help="A fixed time for each node instead.")
    ] = None,
    scratch: Annotated[
        str | None, Option("--scratch", metavar="DIR", help="Where to make the scratch folder.")
    ] = None,
    env: Env = None,
    setup_command: SetupCommand = None,
    nice: Nice = False,
    as_json: options.Json = False,
) -> None:
    """Time a program's phases on nodes, and predict its whole run.

    Example: nodescope workload probe train.py -w 'node[1-8]'
    """
    from nodescope.inventory.history.runs import record_runs, retire_estimates
    from nodescope.scheduler import learning
    from nodescope.scheduler.applications import store, trials

    share = parse_percent(budget, "--budget")
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError("--seconds must be a positive number.")
    workload = store.load(name)
    job = workload.job
    variables = {**job.env, **job_from("/", env).env}
    job = Job(job.folder, variables, setup_command or job.setup, nice or job.nice)
    workload = replace(workload, job=job)
    settings = trials.Settings(share, seconds, scratch or setup.config.scratch, setup.python)
    # Ranking takes the generic probes where they are missing, and the model needs those.
    with ranked(setup, needs_from(cores=workload.cores)) as (ranking, fleet, visits):
        for visit in visits:
            if visit.name in ranking.excluded and not visit.error:
                visit.error = NodeError("excluded", ranking.excluded[visit.name])
        ready = [visit for visit in visits if not visit.error]
        with output.progress(len(ready)) as progress:
            estimates = trials.estimate_on(fleet, ready, workload, settings, progress)
    if as_json:
        nodes = [output.status_of(v) | _figures(estimates.get(v)) for v in visits]
        output.print_json({"workload": name, "nodes": nodes})
    elif estimates:
        _print_estimates(workload, estimates, None if seconds else settings.budget)
    try:
        if estimates:
            rows = [estimate.as_run(workload, visit.name) for visit, estimate in estimates.items()]
            retire_estimates(setup.history, rows[0], before=workload.time)
            record_runs(setup.history, rows)
            learning.refit(setup.history)
    except HistoryError as error:
        output.finish(visits, error)
    output.finish(visits, None)


app.command(context_settings={"allow_interspersed_args": False})(watch)


@app.command("list")
def list_(
    name: Annotated[str | None, Argument(metavar="[NAME]", show_default=False)] = None,
    as_json: options.Json = False,
    db: options.IgnoredDb = None,
) -> None:
    """Show the learned programs, or the phases of one.

    Example: nodescope workload list
    """
    from nodescope.scheduler.applications import store

    workloads = [store.load(name)] if name else []
    for known in () if name else store.names():
        try:
            workloads.append(store.load(known))
        except InputError as error:
            output.warn(f"nodescope: {error}")
    if as_json:
        output.print_json({"workloads": [_describe(workload) for workload in workloads]})
    elif name:
        _print_phases(workloads[0])
    elif workloads:
        _print_list(workloads)
    else:
        output.warn("No workloads yet. Begin with `nodescope workload learn`.")


@app.command()
def delete(name: Name, as_json: options.Json = False, db: options.IgnoredDb = None) -> None:
    """Remove a learned program's command and captures. Its rows in the history stay.

    Example: nodescope workload delete train.py
    """
    from nodescope.scheduler.applications import store

    store.existing(name).unlink()
    if as_json:
        output.print_json({"deleted": name})
    else:
        output.say(f"Deleted {name}.")


def _describe(workload: "Workload") -> dict[str, Any]:
    from nodescope.scheduler.applications import store

    return {
        "workload": workload.name,
        "kind": workload.kind,
        "command": shlex.join(workload.argv),
        "time": format_time(workload.time),
        "seconds": workload.seconds,
        "startup_seconds": workload.knots[0][1] if workload.knots else None,
        "outside_weight": workload.outside_s / workload.seconds,
        "phases": [
            {
                "name": phase.name,
                "count": phase.count,
                "weight": phase.seconds / workload.seconds,
                "left_out": phase.trouble or None,
            }
            for phase in workload.phases
        ],
        "inputs": workload.inputs,
        "bytes": store.existing(workload.name).stat().st_size,
    }


def _print_phases(workload: "Workload") -> None:
    def row(name: str, seconds: float, count: str = "", note: str = "") -> list[str]:
        return [name, f"{seconds / workload.seconds:.1%}", format_duration(seconds), count, note]

    rows = [
        row(p.name, p.seconds, f"{p.count:,.0f}", p.trouble and f"not probed: {p.trouble}")
        for p in workload.phases
    ]
    if workload.knots:
        ending_s = workload.seconds - workload.knots[-1][1]
        rows = [row("start-up", workload.knots[0][1]), *rows, row("ending", ending_s)]
    else:
        rows.append(row("outside phases", workload.outside_s))
    counted = ">steps" if workload.knots else ">calls"
    output.print_table(("phase", ">weight", ">time", counted, " "), rows)
    size = format_size(_describe(workload)["bytes"])
    output.say(
        f"\n{workload.name} took {format_duration(workload.seconds)}. Each node gets {size}."
    )
    if workload.inputs:
        listed = printable(", ".join(workload.inputs), 500)
        output.say(f"That includes {plural(len(workload.inputs), 'input file')}: {listed}")


def _print_list(workloads: Sequence["Workload"]) -> None:
    rows = (
        (
            w.name,
            w.kind,
            str(len(w.phases)),
            format_duration(w.seconds),
            format_size(_describe(w)["bytes"]),
            format_when(w.time, stepped=False),
            printable(shlex.join(w.argv)),
        )
        for w in workloads
    )
    headers = ("workload", "kind", ">phases", ">time", ">size?", "learned?", "command")
    output.print_table(headers, rows)


def _figures(estimate: "Estimate | None") -> dict[str, object]:
    return {
        "seconds": estimate and estimate.seconds,
        "covered": estimate and estimate.covered,
        "load": estimate and estimate.load,
        "probe_seconds": estimate and estimate.probe_s,
    }


def _print_estimates(
    workload: "Workload", estimates: Mapping["Visit", "Estimate"], budget: float | None
) -> None:
    rows = (
        (
            visit.name,
            format_duration(e.seconds),
            f"{e.load:.0%}",
            f"{e.covered:.0%}",
            f"{format_duration(e.probe_s)} ({e.probe_s / e.seconds:.1%})",
        )
        for visit, e in sorted(estimates.items(), key=lambda entry: entry[1].seconds)
    )
    output.print_table(("node", ">whole run", ">waiting", ">covered", ">probe took"), rows)
    output.say(
        "\nTimes hold for the load that the probe met. Waiting is its time in line for a CPU."
    )
    if min(e.covered for e in estimates.values()) < LOW_COVER:
        output.say("Much of the run is not covered, and is assumed to keep the same relative pace.")
    if budget and any(e.probe_s > 1.5 * budget * e.seconds for e in estimates.values()):
        output.say("The budget was too small for this program's start-up and first steps.")
    output.say(f"Next: nodescope rank --workload {workload.name}")
