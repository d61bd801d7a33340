"""`nodescope batch`."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nodescope.cli import jobs, options, output
from nodescope.cli.choosing import needs_from, ranked, usable
from nodescope.cli.job_options import Detach, RecordArguments, job_from
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import InputError, NodescopeError, printable
from nodescope.inventory.units import format_duration, plural
from nodescope.scheduler.jobs.spec import Job
from nodescope.scheduler.needs import Needs

if TYPE_CHECKING:
    from nodescope.scheduler.fleet import Visit
    from nodescope.scheduler.jobs.ledger import Ledger, Task
    from nodescope.scheduler.jobs.orders import Order
    from nodescope.scheduler.jobs.register import Detached

SHOWN = 10  # Tasks that went wrong.
SLURM_POLL_S = 30  # At the slowest. Its controller serves everybody.


@options.gathered(setup=Setup, needs=needs_from, job=job_from)
def batch(
    file: Annotated[Path, Argument(metavar="FILE", help="One shell command a line.")],
    setup: Setup,
    needs: Needs,
    job: Job,
    results: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="For the results. By default FILE.results."),
    ] = None,
    slots: Annotated[
        int | None,
        Option(
            "--slots", min=1, metavar="N", help="Tasks at once on a node, if not its free cores."
        ),
    ] = None,
    retry_lost: Annotated[
        bool, Option("--retry-lost", help="Repeat a task whose node was lost while it ran.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Repeat the tasks that failed last time.")
    ] = False,
    detach: Detach = False,
    record_arguments: RecordArguments = False,
    as_json: options.Json = False,
) -> None:
    """Spread a file of commands over the nodes. Run it again to resume.

    Example: nodescope batch --nice sweep.txt
    """
    from nodescope.scheduler.jobs.ledger import State, open_ledger
    from nodescope.scheduler.jobs.orders import Order
    from nodescope.scheduler.jobs.tasks import program_of, read_commands
    from nodescope.scheduler.profiles import PROFILES

    setup.check_detach(detach)
    piped = str(file) == "-" or str(file).startswith(("/dev/", "/proc/"))
    if piped and not results:
        raise InputError(
            "name a folder for the results with -o, since the commands come in a pipe."
        )
    commands = read_commands(Path("/dev/stdin") if str(file) == "-" else file)
    usual = Counter(map(program_of, commands[:1000])).most_common(1)[0][0]
    name = None if needs.workload in PROFILES else needs.workload or None
    needs = replace(needs, workload=needs.workload or usual, folder=job.folder)
    order = Order(needs, job, name, None, slots, retry_lost, record_arguments)
    again = {State.WAITING, State.INTERRUPTED, State.RUNNING}
    again |= {State.LOST} if retry_lost else set()
    again |= {State.FAILED} if retry_failed else set()

    with open_ledger(results or file.with_name(f"{file.name}.results")) as ledger:
        tasks = ledger.enrol(commands)
        visits = jobs.take_back(ledger, retry_lost)
        due = [task for task in tasks if task.state in again and not task.away]
        if len(due) < len(tasks):
            output.warn(f"Resuming: {len(due):,} of {plural(len(tasks), 'task')} left to start.")
        number = None
        try:
            if due:
                title = f"batch {file}" if detach else None
                number, used = _start(setup, order, ledger, due, title)
                visits += used
        except KeyboardInterrupt:
            output.warn(f"Interrupted: {jobs.tally(tasks)}. The same command resumes it.")
            raise
    if as_json:
        described = [jobs.task_json(ledger, task) for task in tasks]
        output.print_json(
            {"job": number, "results": str(ledger.folder.absolute()), "tasks": described}
        )
    elif number:
        print(number)
        output.warn(f"{jobs.tally(tasks)}. See `nodescope jobs`, which fetches the results too.")
    else:
        _summarise(ledger, tasks)
    output.warn_of_failures(visits)
    if any(task.state != State.OK and not task.away for task in tasks):
        raise typer.Exit(1)
    raise typer.Exit(output.SOME_FAILED if any(visit.error for visit in visits) else 0)


def _start(
    setup: Setup, order: "Order", ledger: "Ledger", due: Sequence["Task"], title: str | None
) -> tuple[int | None, list["Visit"]]:
    """With a title the tasks are detached, and their job's number is returned."""
    from nodescope.scheduler.jobs import detached, register
    from nodescope.scheduler.jobs.batch import Batch
    from nodescope.scheduler.jobs.ledger import State
    from nodescope.scheduler.recorder import Recorder
    from nodescope.scheduler.slurm import jobs as slurm_jobs

    with ranked(
        setup, order.needs, lambda found, now: order.claims(len(due), found.able, now), bool(title)
    ) as (ranking, fleet, visits):
        nodes = usable(ranking, visits, failures_follow=True)
        # Tasks that were running when we were killed have surely ended only on a node that answers.
        answering = {visit.name for visit in visits if visit.reached}
        for task in () if order.retry_lost else due:
            if task.state == State.RUNNING and task.run and task.run.node not in answering:
                task.state = State.LOST
                ledger.save([task])
        if not (due := [task for task in due if order.retry_lost or task.state != State.LOST]):
            return None, visits
        for visit, _entry in nodes:  # Such as kernels being unsupported, which stops no task.
            visit.error = None
        if title or setup.queues:
            way = [visit.host for visit, _ in nodes], setup.access(), setup.history
            entry = register.register(title or "batch", ledger.folder, *way)
            engine = slurm_jobs if setup.queues else detached
            for visit in visits if setup.queues else ():
                fleet.leave(visit)
            with contextlib.nullcontext() if title else _awaited(entry, ledger, due):
                engine.hand_over(entry, order, ledger, due, nodes, ranking.claims)
            return entry.id if title else None, visits
        recorder = Recorder(setup.history)
        with _progress(len(due)) as tell:
            Batch(order, ledger, recorder, tell).run(due, nodes)
    if recorder.error:
        output.warn(f"nodescope: {recorder.error}")
    jobs.store_runs(setup.history, [])
    return None, visits


@contextlib.contextmanager
def _awaited(job: "Detached", ledger: "Ledger", tasks: Sequence["Task"]) -> Iterator[None]:
    """Wait for what the block submits to Slurm, and cancel it if we are interrupted."""
    from nodescope.scheduler.jobs.register import forget

    told = {task.number: task.state for task in tasks}
    with jobs.collecting(job) as collector, _progress(len(tasks)) as tell:
        try:
            yield
            began, said = time.monotonic(), set[str]()
            while any(task.away for task in tasks):
                time.sleep(min(SLURM_POLL_S, 0.5 + (time.monotonic() - began) / 20))
                with contextlib.suppress(NodescopeError):  # Slurm's controller may be restarting.
                    collector.collect(ledger)
                for why in sorted(collector.holdups - said):
                    output.warn(f"Slurm holds tasks back: {why}")
                    said.add(why)
                for task in tasks:
                    if told[task.number] != task.state:
                        told[task.number] = task.state
                        tell(task)
        finally:
            collector.collect(ledger, cancel=True)
            forget(job)


def _outcome(task: "Task") -> str:
    assert task.run
    how = f"failed with status {task.run.exit_status}" if task.state == "failed" else task.state
    took = f" after {format_duration(task.run.seconds)}" if task.run.seconds else ""
    return f"task {task.number}: {how} on {task.run.node}{took}"


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[["Task"], None]]:
    states: dict[int, str] = {}
    counts: Counter[str] = Counter()

    def count(task: "Task") -> int:
        counts[states.get(task.number, "")] -= 1
        counts[task.state] += 1
        states[task.number] = task.state
        return counts["ok"] + counts["failed"] + counts["lost"]

    def log(task: "Task") -> None:
        done = count(task)
        if task.state in ("ok", "failed", "lost"):
            output.warn(f"[{done}/{total}] {_outcome(task)}")

    if not sys.stderr.isatty():
        yield log
        return
    with output.bar(total) as show:

        def draw(task: "Task") -> None:
            done = count(task)
            parts = (f"{counts[s]} {s}" for s in ("running", "failed", "lost") if counts[s])
            show(done, ", ".join(parts))

        yield draw


def _summarise(ledger: "Ledger", tasks: Sequence["Task"]) -> None:
    wrong = [task for task in tasks if task.state in ("failed", "lost")]
    for task in wrong[:SHOWN]:
        output.say(f"{_outcome(task)}: {printable(task.command, 60)}")
    if len(wrong) > SHOWN:
        output.say(f"and {len(wrong) - SHOWN:,} more")
    nodes = Counter(task.run.node for task in tasks if task.run and task.state == "ok")
    for line in output.grouped((node, f"{count:,} done") for node, count in nodes.most_common()):
        output.say(line)
    output.say(f"{jobs.tally(tasks)}. Output is in {ledger.folder}.")
    for state in sorted({task.state for task in wrong}):
        output.say(f"To repeat the {state} ones, run it again with --retry-{state}.")
