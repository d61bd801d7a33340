"""Watching many nodes: storing what the stations find, judging it, and raising alerts."""

import contextlib
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nodescope.inventory.errors import HistoryError
from nodescope.inventory.history.bursts import record_bursts
from nodescope.inventory.history.conditions import store_degradations
from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import main_names, record_sightings
from nodescope.inventory.history.retention import thin
from nodescope.inventory.history.traces import read_traces
from nodescope.inventory.history.watches import Lease
from nodescope.inventory.hosts import Host
from nodescope.inventory.records import Moment
from nodescope.scheduler import learning
from nodescope.scheduler.fleet import Fleet
from nodescope.scheduler.health import verdicts, wording
from nodescope.scheduler.links import DEFAULT_ROUNDS, pair_rounds
from nodescope.scheduler.recorder import swings
from nodescope.scheduler.threads import Threads
from nodescope.scheduler.watch import memory
from nodescope.scheduler.watch.alarms import Alarm, alert
from nodescope.scheduler.watch.receivers import Receiver
from nodescope.scheduler.watch.station import News, Settings, Station

TICK_S, SAVE_EVERY_S = 0.5, 4
JUDGE_EVERY_S = 60
JUDGING_SHARE = 0.1  # Of the controller's time, at most.
TIDY_EVERY_S = 3600
MAX_UNSTORED = 20_000  # Samples and looks that wait for a history that cannot be written.
LAST_DELIVERY_S = 5
CLUSTER = ""  # In place of a node's name, for trouble that is no one node's.

Log = Callable[[str | None, str], None]  # A node, and what there is to say of it.


@dataclass(frozen=True)
class Alerting:
    receivers: Sequence[Receiver]
    verdicts: Collection[str]  # Those that count as trouble.
    hold_s: float


class Watcher:
    def __init__(
        self,
        history: History,
        fleet: Fleet,
        hosts: Sequence[Host],
        settings: Settings,
        alerting: Alerting,
        log: Log,
    ) -> None:
        self._history, self._settings, self.alerting, self._log = history, settings, alerting, log
        self.stopping = False  # For signal handlers, which must take no lock.
        self._stop = threading.Event()
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self.stations = [Station(h, settings, fleet, self._news.put, self._stop) for h in hosts]
        for pairs in pair_rounds(self.stations, DEFAULT_ROUNDS):
            for a, b in pairs:
                a.peers[b.name], b.peers[a.name] = b, a
        self.verdicts: dict[str, tuple[str, str]] = {}  # With their reasons.
        self.on_sample: Callable[[News], None] = lambda news: None
        self._alarms: dict[str, Alarm] = defaultdict(Alarm)
        self._unstored: deque[News] = deque(maxlen=MAX_UNSTORED)
        self._stale, self._guard = threading.Event(), threading.Lock()
        self._alerts = 0
        self._threads = Threads(self._stop.set)
        self.outage: HistoryError | None = None

    def run(self, until: float, each_tick: Callable[[], None]) -> None:
        """Until that time on the monotonic clock, `stopping`, or the end of a single round."""
        memory.share_one_heap()
        lease = Lease(self._history, [station.name for station in self.stations])
        self._restore(lease.take())
        threads = [self._threads.start(station.run) for station in self.stations]
        judge = None if self._settings.once else self._threads.start(self._keep_judging)
        saved, said_before = 0.0, None
        try:
            while time.monotonic() < until and any(thread.is_alive() for thread in threads):
                if self._stop.wait(min(TICK_S, until - time.monotonic())) or self.stopping:
                    break
                with self._tolerant():
                    self._store()
                    # At once after an alert or its delivery, so that a restart repeats neither.
                    said = self._alerts, [len(r.waiting()) for r in self.alerting.receivers]
                    if time.monotonic() >= saved + SAVE_EVERY_S or said != said_before:
                        self._save(lease)
                        saved, said_before = time.monotonic(), said
                    self.outage = None
                each_tick()
        finally:
            self._stop.set()
            self._stale.set()
            deadline = time.monotonic() + 2  # For samples that are being taken.
            for thread in filter(None, [*threads, judge]):
                thread.join(max(0, deadline - time.monotonic()))
            with self._tolerant():
                self._store()
                if self._settings.once:
                    self._tidy()
                if self._settings.once or time.monotonic() >= until:
                    self._judge()
            for receiver in self.alerting.receivers:
                receiver.close(LAST_DELIVERY_S * (4 if self._settings.once else 1))
            with self._tolerant():
                self._save(lease, release=True)
        self._threads.finish()

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except HistoryError as error:
            if not self.outage:
                self._log(None, f"{error} Samples are kept in memory meanwhile.")
            self.outage = error

    def _restore(self, documents: Mapping[str, Any]) -> None:
        main, traces = main_names(self._history), defaultdict(list)
        names = {main.get(name, name) for name in documents}
        waiting: list[tuple[str, str, dict[str, Any]]] = []
        for trace in read_traces(self._history, Moment.now(), names=names):
            traces[trace.node].append(trace)
        for station in self.stations:
            # What is new or damaged starts afresh.
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                saved = documents[station.name]
                for subject, alarm in saved["alarms"].items():
                    self._alarms[subject] = Alarm(**alarm)
                for name, alerts in saved["outbox"].items():
                    waiting += [(str(alert["time"]), name, dict(alert)) for alert in alerts]
                station.sampler.restore(saved, traces[main.get(station.name, station.name)])
                station.state = station.sampler.saved()
        for _, name, message in sorted(waiting, key=lambda entry: entry[0]):
            for receiver in self.alerting.receivers:
                if receiver.name == name:
                    receiver.post(message)

    def _save(self, lease: Lease, release: bool = False) -> None:
        keeper = min(station.name for station in self.stations)  # Of what is the cluster's.
        outboxes: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        alarms: dict[str, dict[str, Any]] = defaultdict(dict)
        with self._guard:
            for subject, alarm in self._alarms.items():
                alarms[subject or keeper][subject] = asdict(alarm)
            for receiver in self.alerting.receivers:
                for waiting in receiver.waiting():
                    outboxes[waiting.get("node") or keeper][receiver.name].append(waiting)
        rows = {}
        for station in self.stations:
            visit, name = station.visit, station.name
            look: dict[str, Any] | None = None
            if visit.reached and not visit.error:
                probes = [probe.name for probe in self._settings.probes] * (not release)
                look = {"time": visit.time, "load": asdict(visit.load), "probes": probes}
            elif station.failure and not release:
                look = {"time": station.failed, "error": station.failure.cause}
            rows[name] = look, station.state | {"alarms": alarms[name], "outbox": outboxes[name]}
        lease.renew(rows, release)

    def _store(self) -> None:
        while not self._news.empty():
            if (news := self._news.get()).note:
                self._log(news.seen.name, news.note)
            self._unstored.append(news)
        while self._unstored:
            news = self._unstored[0]
            if news.burst:
                record_bursts(self._history, news.seen, [news.burst], swings)
                self.on_sample(news)
            elif news.seen.facts or news.seen.error:
                record_sightings(self._history, [news.seen])
            self._unstored.popleft()
            if news.telling:
                self._stale.set()

    def _keep_judging(self) -> None:
        tidied = -TIDY_EVERY_S * 2.0
        while not self._stop.is_set():
            began = time.monotonic()
            self._stale.clear()
            with self._tolerant():
                self._judge()
            memory.give_back()
            self._stop.wait(max(1, (time.monotonic() - began) / JUDGING_SHARE))
            if began > tidied + TIDY_EVERY_S and not self._stop.is_set():
                with self._tolerant():
                    self._tidy()
                tidied = began
            deciding = any(alarm.deciding for alarm in self._alarms.values())
            self._stale.wait(
                min(JUDGE_EVERY_S, self.alerting.hold_s / 4) if deciding else JUDGE_EVERY_S
            )

    def _tidy(self) -> None:
        for station in self.stations:
            thin(self._history, station.name, time.time())
        learning.refit(self._history)

    def _judge(self) -> None:
        report, main = verdicts.judge(self._history, Moment.now()), main_names(self._history)
        store_degradations(self._history, report.degradations())
        found = {}
        for station in self.stations:
            # Stricter than a verdict, so that confirming goes on until the verdict is sure.
            station.schedule.false_alarm_rate = report.false_alarm_rate / 2
            node = report.nodes.get(main.get(station.name, ""))
            if station.failure:
                found[station.name] = "unknown", station.failure.cause
            elif node and station.load:
                found[station.name] = node.verdict, node.reason
            else:
                continue
            verdict, reason = found[station.name]
            before = self.verdicts.get(station.name, ("",))[0]
            if (
                verdict != before
                and {verdict, before} != {"busy", "healthy"}
                and not station.failure
            ):
                self._log(station.name, f"{verdict}: {reason}")
            # A node that answers is unknown only for want of samples, which is no trouble.
            counts = verdict != "unknown" or station.failure
            self._sound(station.name, verdict, reason, bool(counts))
        ours = {main.get(station.name) for station in self.stations}
        shared = [wording.describe_change(c) for c in report.changes if ours & {*c.nodes}]
        shared += [wording.describe(link) for link in report.links if link.trace.node in ours]
        self._sound(CLUSTER, "degraded" if shared else "healthy", "; ".join(shared[:3]), True)
        self.verdicts = self.verdicts | found

    def _sound(self, subject: str, verdict: str, reason: str, counts: bool) -> None:
        trouble, now = verdict if counts and verdict in self.alerting.verdicts else "", time.time()
        with self._guard:
            alarm = self._alarms[subject]
            hides = counts and verdict in ("unknown", "degraded", *alarm.told)
            if (
                alarm.told and hides and not trouble
            ):  # No alert is wanted, but nor has it recovered.
                return
            if status := alarm.step(trouble, now, self.alerting.hold_s):
                message = alert(status, alarm.incident, subject or None, verdict, reason, now)
                said = f"ALERT {verdict}: {reason}" if trouble else "RECOVERED"
                self._log(subject or None, said)
                self._alerts += 1
                for receiver in self.alerting.receivers:
                    receiver.post(message)
