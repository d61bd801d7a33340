"""One node's series: what each measures, its model, and taking its samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nodescope.analysis.complexity import Complexity
from nodescope.inventory.errors import NodeError, number
from nodescope.inventory.history.traces import Trace
from nodescope.inventory.records import Burst, SeriesKey
from nodescope.probes.client import Refused
from nodescope.probes.probe import Probe
from nodescope.scheduler import harness
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.health.findings import Series
from nodescope.scheduler.plan import Planner, Task
from nodescope.scheduler.scratch import find_scratch, measure_disk
from nodescope.scheduler.watch import models
from nodescope.scheduler.watch.models import KernelModel
from nodescope.scheduler.watch.schedule import Pace, Schedule

ALL_CORES_RARITY = 20
WAITING_S = 0.1  # For a disk or a link.
SWEEP_WINDOW_S = 0.003  # A sweep needs only CPU time, so its samples can be short.
SET_UP_S, FILL_BYTES_PER_S = 0.02, 1.5e9  # First guesses at costs. They are measured from then on.


@dataclass
class Subject:
    """What one series measures."""

    task: Task  # At the size of a full probe.
    peer: str = ""
    model: KernelModel | None = None
    key: SeriesKey | None = None  # Once it has been measured.

    @property
    def ready(self) -> bool:
        """A kernel with arrays needs its model first, since their size is part of the series."""
        return not (self.model and self.task.probe.arrays and not self.model.fit)


def likely_cost_s(task: Task, seconds: float) -> float:
    return max(1, len(task.cpus)) * (SET_UP_S + seconds + task.thread_bytes / FILL_BYTES_PER_S)


class Sampler:
    def __init__(self, schedule: Schedule, probes: Sequence[Probe], precision: float) -> None:
        self.schedule, self.probes, self.precision = schedule, probes, precision
        self.subjects: dict[str, Subject] = {}
        self._hardware = ""
        self._saved: dict[str, Any] = {}
        self._past: dict[SeriesKey, list[tuple[float, bool]]] = {}

    def restore(self, saved: Mapping[str, Any], traces: Iterable[Trace]) -> None:
        self._hardware, self._saved = str(saved["hardware"]), dict(saved["series"])
        self.schedule.credit_s = number(saved["credit_s"] + 1e6) - 1e6
        self.schedule.credited = number(saved["credited"])
        for trace in traces:
            series = Series(trace, None)
            self._past[trace.key] = [
                *zip(series.rates.tolist(), series.extra.tolist(), strict=True)
            ]

    def saved(self) -> dict[str, Any]:
        series = dict(self._saved)
        for name, interval_s in self.schedule.intervals().items():
            subject, pace = self.subjects[name], self.schedule.paces[name]
            series[name] = {
                "key": subject.key and asdict(subject.key),
                "model": subject.model and asdict(subject.model),
                "interval_s": interval_s,
                "samples": (subject.model or KernelModel()).samples(self.precision),
            } | {key: getattr(pace, key) for key in ("cost_s", "due", "last")}
        credit = {"credit_s": self.schedule.credit_s, "credited": self.schedule.credited}
        return {"hardware": self._hardware, "series": series, **credit}

    def plan(self, visit: Visit, peers: Sequence[str], now: float) -> None:
        """On each new connection. What was learned is kept unless the hardware is another."""
        facts = visit.facts
        target, cpu = harness.target_of(facts), facts.topology.cpus[facts.allowed[0]]
        hardware = f"{cpu.model} {target.name} {len(facts.allowed)} CPUs"
        if hardware != self._hardware:
            self._hardware, self._saved, self.subjects, self.schedule.paces = hardware, {}, {}, {}
        own = [probe for probe in self.probes if not probe.waits or probe.group == "cores"]
        tasks = Planner(facts, visit.load, sorted({1, visit.load.threads})).tasks(own)
        found = [Subject(task) for task in sorted(tasks, key=lambda task: task.probe.arrays > 0)]
        for probe in self.probes:
            ends = {"network": peers, "disk": [""]}.get(probe.group, ())
            found += [Subject(Task(probe, ()), peer) for peer in ends]
        for subject in found:
            task = subject.task
            scope = task.scope if task.probe.group == "cores" else ""
            name = SeriesKey(
                task.probe.name, threads=len(task.cpus), peer=subject.peer, scope=scope
            )
            if name.title not in self.subjects:
                self._add(name.title, subject, now)
        self._past = {}
        self.schedule.next(now)  # Brings each due time within its interval.

    def _add(self, name: str, subject: Subject, now: float) -> None:
        task = subject.task
        wide = len(task.cpus) > 1 and not task.probe.partner
        if not wide and task.probe.group in ("compute", "memory"):
            subject.model = KernelModel()
        pace = Pace(likely_cost_s(task, 0.08), ALL_CORES_RARITY if wide else 1, now)
        pace.due = math.inf if wide else now
        try:
            saved = self._saved.pop(name)
            pace.cost_s, pace.due, pace.last = (number(saved[k]) for k in ("cost_s", "due", "last"))
            subject.key = saved["key"] and SeriesKey(**saved["key"])
            if subject.model:
                subject.model = _read_model(saved["model"])
                pace.expected = subject.model.expected
        except (LookupError, TypeError, ValueError):
            pass  # New or damaged, and so learned again.
        pace.samples.extend(self._past.get(subject.key, ()) if subject.key else ())
        if pace.samples:
            pace.retune()
            pace.judge(self.schedule.false_alarm_rate)
        self.subjects[name], self.schedule.paces[name] = subject, pace

    def unready(self) -> list[str]:
        return [name for name, subject in self.subjects.items() if not subject.ready]

    def next_point(self, visit: Visit) -> tuple[str, Task] | None:
        """The next size to measure for a model. Series that wait for theirs come first."""
        for name, subject in sorted(self.subjects.items(), key=lambda item: item[1].ready):
            if (model := subject.model) and not model.fit:
                tasks = models.sweep(visit.facts, subject.task)
                return name, tasks[min(len(model.sizes), len(tasks) - 1)]
        return None

    def measure_point(self, visit: Visit, name: str, task: Task) -> Burst:
        subject = self.subjects[name]
        assert subject.model
        try:
            burst = self._measure(visit, task, 3 * SWEEP_WINDOW_S, SWEEP_WINDOW_S)
        except Refused:
            subject.model = None  # It is then sampled as `probe` would.
            raise
        if burst.wrong:
            subject.model = None
            return burst
        models.add_point(subject.model, visit.facts, task, burst)
        if len(subject.model.sizes) >= len(models.sweep(visit.facts, subject.task)):
            models.complete(subject.model, visit.facts, subject.task, self.precision)
            self.schedule.paces[name].expected = subject.model.expected
        return burst

    def sample(self, visit: Visit, name: str, scratch: str | None) -> Burst:
        subject = self.subjects[name]
        task, model = subject.task, subject.model
        if task.probe.group == "disk":
            if not (place := find_scratch(visit, scratch)):
                raise Refused("failed", visit.notes.pop())
            return measure_disk(visit, task.probe, place, WAITING_S)
        if model and model.fit:
            sized = (t for t in models.sweep(visit.facts, task) if models.size_of(t) == model.size)
            task = next(sized, task)
        window_s = max(harness.WINDOW_S, visit.load.period_s or 0)
        count = (model or KernelModel()).samples(self.precision)
        burst = self._measure(visit, task, count * window_s, None)
        if model and burst.quiet and not burst.wrong:
            model.note_jitter(burst)
        return burst

    def _measure(self, visit: Visit, task: Task, seconds: float, window_s: float | None) -> Burst:
        if 2 * task.thread_bytes * len(task.cpus) > visit.load.free_bytes:
            raise NodeError("no-room", "too little memory is free")
        harness.install(visit, [task.probe])
        try:
            return harness.measure(visit, task, seconds, window_s)
        finally:
            if not visit.error:
                visit.call("measure.release")


def _read_model(saved: Mapping[str, Any]) -> KernelModel:
    """A history may be shared, so these are checked to be numbers."""
    lists: dict[str, Any] = {k: [*map(number, saved[k])] for k in ("sizes", "seconds", "rates")}
    expected = saved["expected"] and number(saved["expected"])
    fit = saved["fit"] and Complexity(**saved["fit"])
    return KernelModel(
        **lists,
        fit=fit,
        size=number(saved["size"]),
        expected=expected,
        jitter=number(saved["jitter"]),
    )
