"""The controller's end of a trace: one thread for each node fetches events and reads its clock."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nodescope.analysis.clocks import Clock
from nodescope.analysis.events import BEGIN, END, EVENT, GAP
from nodescope.inventory.errors import number, printable, untrusted
from nodescope.probes import tracer
from nodescope.probes.agent.tracing import BUILD_S
from nodescope.probes.client import Refused, unwrap
from nodescope.scheduler.fleet import Fleet, Visit, in_parallel
from nodescope.scheduler.tracing.recording import Rank, Recording, Totals

PAUSE_S = (0.01, 0.5)  # Between two drains.
FILL = 0.1  # The share of a ring that should fill in one pause.
PINGS = 12
MAX_RANKS = 1 << 20
MAX_REGIONS = 10_000
MAX_NS = 2.0**62
OTHER_MPI = "not traced: the program uses another MPI than mpicc's. Name its own with --mpicc"


class Collector:
    def __init__(self, fleet: Fleet, visits: Sequence[Visit], recording: Recording) -> None:
        self._fleet, self._visits, self.recording = fleet, visits, recording
        self.folder = f"/dev/shm/nodescope-{secrets.token_hex(8)}"  # On each node.
        self._monitors: list[_Monitor] = []

    def prepare(self, compilers: Sequence[str], events: int) -> bool:
        """Whether any node can be traced."""
        how = {"folder": self.folder, "events": events, "compilers": [*compilers]}
        files = tracer.files()

        def prepare(visit: Visit) -> None:
            with visit.guarded():
                self._fleet.arrive(visit, gpus=False)
                try:
                    if visit.call("tracing.prepare", 2 * BUILD_S, files=files, **how):
                        self._monitors.append(_Monitor(visit, self.recording))
                except Refused as error:  # The node itself is well.
                    visit.notes.append(f"not traced: {error.cause}")

        in_parallel(prepare, self._visits)
        for monitor in self._monitors:  # Now that no compiler is running.
            with monitor.visit.guarded():
                monitor.read_clock(PINGS if len(self._monitors) <= 32 else 3)
        return any(not monitor.visit.error for monitor in self._monitors)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        ended, bugs = threading.Event(), []

        def follow(monitor: _Monitor) -> None:
            try:
                monitor.follow(ended)
            except BaseException as error:
                bugs.append(error)

        threads = [threading.Thread(target=follow, args=[m], daemon=True) for m in self._monitors]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            ended.set()
        for thread in threads:
            thread.join()
        if bugs:
            raise bugs[0]


class _Monitor:
    def __init__(self, visit: Visit, recording: Recording) -> None:
        self.visit, self._recording, self._clock = visit, recording, Clock()
        self._rings: dict[int, Rank | None] = {}
        self._heads: dict[int, float] = {}
        self._fullest = 0.0

    def read_clock(self, times: int) -> None:
        for _ in range(times):
            sent = time.monotonic_ns()
            with untrusted("clock readings"):
                theirs = int(number(self.visit.call("tracing.clock"), MAX_NS))
            self._clock.add(sent, theirs, time.monotonic_ns())

    def follow(self, ended: threading.Event) -> None:
        pause_s = PAUSE_S[1] / 4
        try:
            with self.visit.guarded():
                while not ended.wait(pause_s):
                    self._drain()
                    if self._rings:
                        self.read_clock(1)
                    # Quick to shorten and slow to lengthen, since programs talk in bursts.
                    wanted_s = pause_s * min(1.2, FILL / (self._fullest or 1e-9))
                    pause_s = min(max(wanted_s, PAUSE_S[0]), PAUSE_S[1] / (1 if self._rings else 4))
                self._drain()
                self._clock.cut()
                self.read_clock(PINGS)
        except OSError as error:
            self._note(f"the rest of its events could not be stored: {error.strerror}")
        for rank in filter(None, self._rings.values()):
            rank.alive = False
        if self.visit.error and self._rings:
            self._note("its ranks' later events are missing")

    def _note(self, text: str) -> None:
        if text not in self.visit.notes:
            self.visit.notes.append(text)

    def _drain(self) -> None:
        request, self._fullest = self.visit.agent.tell("tracing.drain"), 0
        while True:
            message, data = self.visit.agent.receive()
            with untrusted("trace events"):
                if message.get("id") == request:
                    return self._note(OTHER_MPI) if unwrap(message) else None
                if message.get("event") == "rank":
                    self._hear_state(message, data)
                elif message.get("event") == "events" and (rank := self._rings[message["ring"]]):
                    self._hear_events(rank, data)

    def _hear_state(self, state: Mapping[str, Any], text: bytes) -> None:
        recording, ring = self._recording, int(number(state["ring"], MAX_RANKS))
        if ring not in self._rings:
            size = int(number(state["size"], MAX_RANKS))
            new = Rank(int(number(state["rank"], size - 1)), self.visit.name, self._clock)
            new.shift = int(np.clip(state["shift"], -MAX_NS, MAX_NS))
            recording.size = recording.size or size
            first = size == recording.size and recording.ranks.setdefault(new.number, new) is new
            self._rings[ring] = new if first else None
            if not first:
                self._note("only the first MPI program of the job is traced")
        if not (rank := self._rings[ring]):
            return
        head, began, last, inside, now = (
            number(state[key], MAX_NS) for key in ("head", "began", "last", "inside", "now")
        )
        filled = (head - self._heads.get(ring, 0)) / number(state["capacity"])
        self._heads[ring], self._fullest = head, max(self._fullest, filled)
        rank.dropped = int(number(state["dropped"]))
        name = recording.calls[state["name"]]
        rank.inside = name if inside else ""
        finished = name == "MPI_Finalize" and not inside
        rank.alive, until = bool(state["alive"]) and not finished, last
        if rank.alive:
            until = max(last, now - rank.shift)
        elif rank.totals and not finished:  # It crashed, so count up to when it was last seen.
            until = max(last, began + 1e9 * rank.totals.elapsed)
        in_mpi = number(state["mpi"]) + (max(0, until - max(inside, last)) if inside else 0)
        starved = (number(state[key]) for key in ("starved", "starved_in_mpi"))
        rank.totals = Totals(*(ns / 1e9 for ns in (until - began, in_mpi, *starved)))
        for line in text.decode(errors="replace").split("\n")[:-1]:
            self._define(*line.split(" ", 2))

    def _define(self, what: str, key: str, rest: str = "") -> None:
        recording = self._recording
        if what == "region" and len(recording.regions) < MAX_REGIONS:
            recording.regions[int(key)] = printable(rest)
        elif what == "group" and int(key) not in recording.groups:
            ranks = tuple(map(int, rest.split())) or tuple(range(recording.size))
            if all(0 <= rank < recording.size for rank in ranks):  # Else it has spawned processes.
                recording.groups[int(key)] = ranks

    def _hear_events(self, rank: Rank, data: bytes) -> None:
        table, recording = np.frombuffer(data, EVENT), self._recording
        kinds, peers = table["kind"], table["peer"]
        sound = (kinds <= GAP) & (peers >= -1) & (peers < recording.size)
        sound &= (kinds >= BEGIN) | (table["name"] < len(recording.calls))
        for column in ("enter", "leave"):
            sound &= (table[column] >= 0) & (table[column] < MAX_NS)
        if not sound.all():
            raise ValueError
        recording.append(rank, data)
        if len(ends := table[kinds == END]):
            names, which = np.unique(ends["name"], return_inverse=True)
            lengths = zip(names.tolist(), np.bincount(which, ends["bytes"] / 1e9), strict=True)
            rank.regions = rank.regions | {n: rank.regions.get(n, 0) + float(s) for n, s in lengths}
