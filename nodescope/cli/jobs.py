"""`nodescope jobs`, `logs` and `cancel`, for work that was detached."""

import contextlib
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nodescope.cli import options, output
from nodescope.inventory.errors import HistoryError, InputError, NodescopeError, printable
from nodescope.inventory.names import fold
from nodescope.inventory.records import Outcome, Run
from nodescope.inventory.transports import Transport
from nodescope.inventory.units import format_duration, format_time, format_when, plural

if TYPE_CHECKING:
    from nodescope.inventory.history.database import History
    from nodescope.scheduler.fleet import Visit
    from nodescope.scheduler.jobs.detached import Collector
    from nodescope.scheduler.jobs.ledger import Ledger, Task
    from nodescope.scheduler.jobs.register import Detached
    from nodescope.scheduler.slurm import jobs as slurm_jobs

FOLLOW_S = 1


def store_runs(history: "History", runs: Sequence[Run]) -> None:
    """And learn from them. The user has their results, so a failure here is only a warning."""
    from nodescope.inventory.history.runs import record_runs
    from nodescope.scheduler import learning

    try:
        record_runs(history, runs)
        if not runs or any(run.outcome == Outcome.OK for run in runs):
            learning.refit(history)
    except HistoryError as error:
        output.warn(f"nodescope: {error}")


@contextlib.contextmanager
def collecting(job: "Detached") -> Iterator["Collector | slurm_jobs.Collector"]:
    from nodescope.inventory.history.claims import release_claims
    from nodescope.inventory.history.database import History
    from nodescope.scheduler.fleet import Fleet
    from nodescope.scheduler.jobs.detached import Collector
    from nodescope.scheduler.slurm import jobs as slurm_jobs

    with Fleet(job.access) as fleet:
        in_slurm = job.access.transport == Transport.SLURM
        collector = slurm_jobs.Collector(job) if in_slurm else Collector(job, fleet)
        try:
            yield collector
        finally:
            if collector.runs:
                store_runs(History(job.db, job.cluster), collector.runs)
            with contextlib.suppress(HistoryError):  # They lapse by themselves in the end.
                if collector.claims:
                    release_claims(History(job.db, job.cluster), collector.claims)


def _own(job: "Detached", ledger: "Ledger | None") -> list["Task"]:
    return [task for task in ledger.tasks.values() if task.job == job.token] if ledger else []


def _collect(job: "Detached", cancel: bool = False) -> tuple["Ledger | None", list["Visit"]]:
    from nodescope.scheduler.jobs.ledger import JOURNAL, Ledger, open_ledger

    present = (job.results / JOURNAL).exists()
    if not job.holders():
        return Ledger(job.results) if present else None, []
    if not (present or cancel):
        raise NodescopeError(f"{job.results} is gone. Put it back, or `nodescope cancel {job.id}`.")
    opened = open_ledger(job.results) if present else contextlib.nullcontext()
    with collecting(job) as collector, opened as ledger:
        collector.collect(ledger, cancel=cancel)
    for why in () if cancel else sorted(collector.holdups):
        output.warn(f"job {job.id}: Slurm holds it back: {why}")
    return ledger, [visit for visit in collector.visits if visit.reached or visit.error]


def take_back(ledger: "Ledger", retry_lost: bool) -> list["Visit"]:
    """Fetch what detached jobs have done in this ledger, and take back what they have not begun."""
    from nodescope.scheduler.jobs.ledger import State
    from nodescope.scheduler.jobs.register import registered

    tokens, visits = {task.job for task in ledger.tasks.values() if task.away}, []
    for job in registered() if tokens else ():
        if job.token in tokens:
            with collecting(job) as collector:
                collector.collect(ledger, withdraw=True)
            visits += collector.visits
            if job.access.transport == Transport.SLURM:  # It knows which are lost.
                retry_lost = False
    answered = {visit.name for visit in visits if visit.reached and not visit.error}
    for task in ledger.tasks.values():
        if retry_lost and task.away and task.run and task.run.node not in answered:
            task.state = State.LOST
    return visits


def tally(tasks: Sequence["Task"]) -> str:
    counts = Counter(task.state for task in tasks)
    return ", ".join(f"{count:,} {state}" for state, count in counts.most_common())


def task_json(ledger: "Ledger", task: "Task") -> dict[str, Any]:
    run, over = task.run, task.state not in ("waiting", "queued", "running")
    return {
        "task": task.number,
        "command": task.command,
        "state": task.state,
        "node": run and run.node,
        "exit_status": run.exit_status if run and over else None,
        "seconds": run and run.seconds,
        "stdout": str(ledger.output(task.number, "stdout").absolute()),
        "stderr": str(ledger.output(task.number, "stderr").absolute()),
    }


def _state(tasks: Sequence["Task"]) -> str:
    states = {"running" if task.away else task.state for task in tasks}
    if "waiting" in states or not states:  # Cancelled, or taken back by a later batch.
        states.add("interrupted")
    return next(s for s in ("running", "interrupted", "lost", "failed", "ok") if s in states)


def _report(found: Sequence[tuple["Detached", "Ledger | None"]], as_json: bool) -> None:
    documents, rows = [], []
    for job, ledger in found:
        tasks = _own(job, ledger)
        runs = [task.run for task in tasks if task.run]
        documents.append(
            {"job": job.id, "time": format_time(job.time), "command": job.title}
            | {"state": _state(tasks), "results": str(job.results)}
            | {"tasks": [task_json(ledger, task) for task in tasks if ledger]}
        )
        state = tally(tasks) if len(tasks) > 1 else _state(tasks)
        if len(tasks) == len(runs) == 1 and state != "lost":
            state += f" ({runs[0].exit_status})" * (state == "failed")
            state += f", {format_duration(runs[0].seconds or time.time() - runs[0].time)}"
        nodes = fold({run.node for run in runs})
        rows.append([str(job.id), format_when(job.time, False), nodes, state, printable(job.title)])
    if as_json:
        output.print_json({"jobs": documents})
    elif rows:
        output.print_table((">job", "started", "nodes", "state", "command"), rows)


def _each(
    ids: Sequence[int], way: dict[str, Any], cancel: bool = False
) -> tuple[list[tuple["Detached", "Ledger | None"]], bool]:
    """Each job with its tasks brought up to date, and whether that went well for all."""
    from nodescope.scheduler.jobs.register import registered

    found, well = [], True
    for job in registered(ids):
        try:
            ledger, visits = _collect(_reached_by(job, way), cancel)
        except NodescopeError as error:
            output.warn(f"job {job.id}: {error}")
            well = False
            continue
        output.warn_of_failures(visits)
        well &= not any(visit.error for visit in visits)
        found.append((job, ledger))
    return found, well


def way_from(
    ssh_config: options.SshConfig = None,
    transport: options.Via = None,
    python: options.Python = None,
    db: options.IgnoredDb = None,
) -> dict[str, Any]:
    """A job remembers how its nodes were reached. These override that."""
    given = {"ssh_config": ssh_config, "transport": transport, "python": python}
    return {name: value for name, value in given.items() if value}


def _reached_by(job: "Detached", way: dict[str, Any]) -> "Detached":
    return replace(job, access=replace(job.access, **way))


@options.gathered(way=way_from)
def jobs(
    way: dict[str, Any],
    ids: Annotated[list[int] | None, Argument(metavar="[JOB]...", show_default=False)] = None,
    clear: Annotated[
        bool, Option("--clear", help="Forget the jobs that have ended, with a run's logs.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show detached jobs, and fetch the output and runtimes of those that have ended.

    Example: nodescope jobs
    """
    from nodescope.scheduler.jobs.register import forget

    found, well = _each(ids or (), way)
    _report(found, as_json)
    if well and not (found or as_json):
        output.warn("No detached jobs. `nodescope run --detach` starts one.")
    if clear:
        # A node may never answer again, so a job can be given up by its number.
        over = [job for job, _ in found if not job.holders() or (len(ids or ()) == 1 and not well)]
        for job in over:
            forget(job)
        output.warn(f"Forgot {plural(len(over), 'job')}.")
    raise typer.Exit(0 if well else output.SOME_FAILED)


@options.gathered(way=way_from)
def cancel(
    way: dict[str, Any],
    ids: Annotated[list[int], Argument(metavar="JOB...", show_default=False)],
    as_json: options.Json = False,
) -> None:
    """End detached jobs, and fetch their output so far.

    Example: nodescope cancel 3
    """
    found, well = _each(ids, way, cancel=True)
    _report(found, as_json)
    raise typer.Exit(0 if well else 1)


@options.gathered(way=way_from)
def logs(
    way: dict[str, Any],
    job_id: Annotated[int, Argument(metavar="JOB", show_default=False)],
    number: Annotated[
        int | None, Option("--task", min=1, metavar="N", help="Which of a batch's tasks.")
    ] = None,
    follow: Annotated[bool, Option("-f", "--follow", help="Go on until it ends.")] = False,
) -> None:
    """Print what a detached job has written to stdout and stderr.

    Example: nodescope logs --follow 3
    """
    from nodescope.scheduler.jobs.ledger import Ledger, open_ledger
    from nodescope.scheduler.jobs.register import registered

    (job,) = registered([job_id])
    known = Ledger(job.results).tasks
    if (number is None and len(known) > 1) or (number or 1) not in known:
        raise InputError(f"choose one of job {job.id}'s tasks with --task: 1 to {len(known)}.")
    shown, streams = Counter[str](), {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
    with collecting(_reached_by(job, way)) as collector:
        while True:
            with open_ledger(job.results) as ledger:
                collector.collect(ledger, live=True)
            task = ledger.tasks[number or 1]
            for name, stream in streams.items():
                path = ledger.output(task.number, name)
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    file.seek(shown[name])
                    shutil.copyfileobj(file, stream)
                    shown[name] = file.tell()
                stream.flush()
            failed = [
                v for v in collector.visits if v.error and task.run and v.name == task.run.node
            ]
            if failed or not (follow and task.away and task.job == job.token):
                break
            time.sleep(FOLLOW_S)
    output.finish(failed, None)
