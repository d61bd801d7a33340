"""Tasks as Slurm's own jobs, each steered to a node. Results come by the shared file system."""

import contextlib
import math
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nodescope.inventory import slurm
from nodescope.inventory.errors import InputError, printable
from nodescope.inventory.records import Outcome, Run
from nodescope.inventory.transports.slurm import job_options
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.jobs.dealing import Slot, deal
from nodescope.scheduler.jobs.ledger import Ledger, State, Task
from nodescope.scheduler.jobs.orders import Order
from nodescope.scheduler.jobs.register import Detached
from nodescope.scheduler.ranking import Ranked
from nodescope.scheduler.slurm.looks import for_job

MAX_JOBS = 5000  # Half of what Slurm holds by default.
END_WAIT_S = 40  # Slurm gives a cancelled job 30 s.
USUAL_WAITS = ("None", "Priority", "Resources", "Prolog")
VISIBLE_S = 70  # NFS may hide a new file for a minute.


def _script(order: Order, task: Task, record: str) -> str:
    job = order.job
    words = ["nice", "-n", "19"] * job.nice + list(order.argv or ["bash", "-c", "--", task.command])
    folder = (
        '"$HOME"' + shlex.quote(job.folder[1:]) if job.folder[0] == "~" else shlex.quote(job.folder)
    )
    steps = [f"cd {folder}", *(f"export {shlex.quote(f'{k}={v}')}" for k, v in job.env.items())]
    steps += [f"eval {shlex.quote(job.setup)} >&2"] if job.setup else []
    return f"""#!/bin/bash{" -l" * bool(job.setup)}
trap 'cut=1' TERM
date +%s.%N >{record}
({" && ".join([*steps, f"exec {shlex.join(words)}"])})
status=$?
echo "$(date +%s.%N) $status ${{cut:-0}}" >>{record}
exit $status
"""


def hand_over(
    job: Detached,
    order: Order,
    ledger: Ledger,
    tasks: Sequence[Task],
    nodes: Sequence[tuple[Visit, Ranked]],
    claims: Mapping[str, int],
) -> None:
    if len(tasks) > MAX_JOBS:
        raise InputError(f"Slurm gets at most {MAX_JOBS:,} tasks at a time. Split the file.")
    known, usable = slurm.read_nodes(), slurm.open_partitions()
    request, entries = for_job(job.access.slurm, order.needs), {e.name: e for _, e in nodes}
    slots = [
        Slot(entry.name, entry.work_s, visit.wait_s)
        for visit, entry in nodes
        for _ in range(min(visit.slots, order.slots or visit.slots))
    ]
    for task, index in zip(tasks, deal(slots), strict=False):
        name, record = slots[index].node, job.results / f"{task.number}.times"
        job.hold(name, claims.get(name))
        ledger.clear_output(task.number)
        record.unlink(missing_ok=True)
        task.state, task.job, task.run = (
            State.QUEUED,
            job.token,
            order.expect(task, entries[name], 1),
        )
        ledger.save([task])  # First, so that an interruption cannot make it run twice.
        # Slurm reads % in a file's name as a pattern.
        out, err = (
            str(job.results / f"{task.number}.{end}").replace("%", "%%") for end in ("out", "err")
        )
        own = f"--job-name=nodescope-{job.token}", f"--comment={task.number}", f"--nodelist={name}"
        files = (
            f"--output={out}",
            f"--error={err}",
            "--chdir=/",
            "--no-requeue",
            "--nodes=1",
            "--ntasks=1",
        )
        try:
            script = _script(order, task, shlex.quote(str(record)))
            slurm.ask(
                "sbatch",
                *own,
                *files,
                *job_options(request, slurm.partition_for(known[name], request, usable)),
                text=script,
            )
        except Exception:
            task.state, task.job, task.run = State.WAITING, None, None
            ledger.save([task])
            raise


class Collector:
    """As `detached.Collector`."""

    def __init__(self, job: Detached) -> None:
        self._job, self._name = job, f"--name=nodescope-{job.token}"
        self.visits: list[Visit] = []
        self.runs: list[Run] = []
        self.claims: list[int] = []
        self.holdups: set[str] = set()  # Why jobs are pending, beyond waiting their turn.

    def _queue(self) -> dict[str, str]:
        """Each task's state in Slurm."""
        text = slurm.ask("squeue", "--all", "--noheader", self._name, "--format=%k|%T|%r")
        rows = [line.split("|", 2) for line in text.splitlines()]
        self.holdups |= {printable(why) for _, _, why in rows if why not in USUAL_WAITS}
        return {number: state for number, state, _ in rows}

    def collect(
        self,
        ledger: Ledger | None,
        cancel: bool = False,
        withdraw: bool = False,
        live: bool = False,
    ) -> None:
        if cancel:
            self.collect(ledger)  # What ends after this was cut short, whatever its status.
        if cancel or withdraw:
            slurm.ask("scancel", self._name, *["--state=PENDING"] * (not cancel))
        deadline = time.monotonic() + END_WAIT_S
        while (queued := self._queue()) and cancel and time.monotonic() < deadline:
            time.sleep(0.25)
        own = (
            [task for task in ledger.tasks.values() if task.job == self._job.token]
            if ledger
            else []
        )
        for task in own:
            if ledger and task.away:
                self._update(ledger, task, queued.get(str(task.number)), cancel, cancel or withdraw)
        if not queued and not any(task.away for task in own):
            for node in self._job.holders():
                self.claims += self._job.let_go(node)

    def _update(
        self, ledger: Ledger, task: Task, queued: str | None, cancel: bool, taken: bool
    ) -> None:
        assert task.run
        record, run, times = self._job.results / f"{task.number}.times", task.run, []
        with contextlib.suppress(OSError, ValueError):
            times = [*filter(math.isfinite, map(float, record.read_text().split()))]
        run = replace(run, time=times[0]) if times else run
        if len(times) == 4:
            # Slurm may signal the command before the script, which then never hears of it.
            cut = cancel or times[3] or times[2] == 128 + signal.SIGTERM
            outcome = Outcome.INTERRUPTED if cut else Outcome.FAILED if times[2] else Outcome.OK
            run = replace(
                run,
                outcome=outcome,
                exit_status=int(times[2]),
                seconds=max(1e-3, times[1] - times[0]),
            )
            state = State(outcome)
        elif queued:
            state = State.QUEUED if queued == "PENDING" else State.RUNNING
        elif taken and not times:
            state = State.WAITING
        elif cancel or self._overdue(record.with_suffix(".gone")):
            run = replace(
                run, outcome=Outcome.INTERRUPTED if cancel else Outcome.LOST, exit_status=None
            )
            state = State(run.outcome)
        else:
            return
        if state != task.state:
            task.state, task.run = state, None if state == State.WAITING else run
            ledger.save([task])
            if not task.away:
                self.runs += [run] * bool(task.run)
                for path in (record, record.with_suffix(".gone")):
                    path.unlink(missing_ok=True)

    def _overdue(self, mark: Path) -> bool:
        """Whether Slurm has been without the job for too long to blame the file system."""
        if not mark.exists():
            mark.touch()
        return time.time() - mark.stat().st_mtime > VISIBLE_S
