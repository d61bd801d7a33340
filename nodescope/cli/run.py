"""`nodescope run`."""

import contextlib
import shlex
from dataclasses import replace
from typing import Annotated

import typer

from nodescope.cli import options, output
from nodescope.cli.choosing import needs_from, ranked, usable
from nodescope.cli.job_options import Detach, RecordArguments, job_from
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import printable
from nodescope.scheduler.fleet import Fleet, Visit
from nodescope.scheduler.jobs.spec import Job
from nodescope.scheduler.needs import Needs


@options.gathered(setup=Setup, needs=needs_from, job=job_from)
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    setup: Setup,
    needs: Needs,
    job: Job,
    detach: Detach = False,
    record_arguments: RecordArguments = False,
) -> None:
    """Run a command on the best node, and learn from it.

    Example: nodescope run --cores 4 -- ./simulate input.dat
    """
    from nodescope.cli.jobs import store_runs
    from nodescope.inventory.records import Outcome
    from nodescope.scheduler.jobs import detached, register
    from nodescope.scheduler.jobs.foreground import launch
    from nodescope.scheduler.jobs.ledger import Task, open_ledger
    from nodescope.scheduler.jobs.orders import Order
    from nodescope.scheduler.profiles import PROFILES, workload_name
    from nodescope.scheduler.slurm import jobs as slurm_jobs
    from nodescope.scheduler.slurm.looks import for_job

    setup.check_detach(detach)
    program = printable(workload_name(command)) or "command"
    needs = replace(needs, workload=needs.workload or program, folder=job.folder)
    # A built-in profile describes many programs, so runs are never pooled under its name.
    name = program if needs.workload in PROFILES else needs.workload
    order = Order(needs, job, name, command, record_arguments=record_arguments)
    task = Task(1, shlex.join(command))

    with ranked(
        setup, needs, lambda found, now: order.claims(1, found.able[:1], now), keep=detach
    ) as (ranking, fleet, visits):
        chosen, first = usable(ranking, visits)[0]
        for visit in visits:
            if visit is not chosen or setup.queues:
                fleet.leave(visit)
        output.warn(f"nodescope: running on {first.name}: {'; '.join(first.reasons)}")
        if detach:
            way = [chosen.host], setup.access(), setup.history
            entry = register.register(task.command, None, *way)
            with open_ledger(entry.results) as ledger:
                engine = slurm_jobs if setup.queues else detached
                engine.hand_over(entry, order, ledger, [task], [(chosen, first)], ranking.claims)
            if task.away:
                print(entry.id)
                output.warn(f"See `nodescope jobs`, or `nodescope logs --follow {entry.id}`.")
            else:
                register.forget(entry)
            output.finish([chosen], None)
        spec = job.spec(command, (first.candidate.gpus or ())[: needs.gpus])
        with contextlib.ExitStack() as held:
            if setup.queues:  # The job needs an allocation of its own.
                access, chosen = setup.access(), Visit(chosen.host)
                own = held.enter_context(Fleet(replace(access, slurm=for_job(access.slurm, needs))))
                with chosen.guarded():
                    own.arrive(chosen, gpus=False)
                if chosen.error:
                    output.finish([chosen], None)
            finished = launch(chosen, spec, order.expect(task, first, first.share))
    if finished.outcome == Outcome.LOST:
        output.warn_of_failures([chosen])
    store_runs(setup.history, [finished])
    raise typer.Exit(finished.exit_status or 0)
