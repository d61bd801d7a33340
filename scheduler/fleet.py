"""Agents on many nodes at once, where one node's failure stays that node's."""

import contextlib
import queue
import resource
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from nodescope.inventory.errors import NodeError, number, untrusted
from nodescope.inventory.facts import Facts, parse_facts
from nodescope.inventory.hosts import Host
from nodescope.inventory.load import Load, parse_load
from nodescope.inventory.records import Burst, Sighting
from nodescope.inventory.transports import Access, Connector
from nodescope.probes.bootstrap import payload
from nodescope.probes.client import Agent, Refused
from nodescope.scheduler.threads import Threads

FANOUT = 256
BEAT_EVERY_S = 2
LOOK_S = 0.1  # Ten ticks of /proc/stat.
SPIN_S = 0.12
TURN_WAIT_S = 180  # Enough for eight others' default probes.

Item = TypeVar("Item")


@dataclass(eq=False)
class Visit:
    """What one command has learned of one node. `facts` and `load` exist once `reached`."""

    host: Host
    agent: Agent = field(init=False, repr=False)
    facts: Facts = field(init=False, repr=False)
    load: Load = field(init=False)
    reached: bool = False
    recalled: bool = False  # Its load or its error comes from a watcher.
    # Under Slurm: what a job would be given, after how long, and how many could start there.
    granted: Load | None = None
    wait_s: float = 0
    slots: int = 1
    watched: frozenset[str] = frozenset()  # The probes that its watcher takes.
    error: NodeError | None = None
    time: float = field(default_factory=time.time)
    bursts: list[Burst] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What was skipped, and why.

    @property
    def name(self) -> str:
        return self.host.name

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep a failure as this node's own, and go on after the block."""
        try:
            yield
        except NodeError as error:
            self.error = self.error or error

    def call(self, op: str, timeout_s: float = 15, /, **args: Any) -> Any:
        return self.result(self.ask(op, **args), timeout_s)

    def ask(self, op: str, data: bytes = b"", **args: Any) -> int:
        with self._blamed():
            return self.agent.ask(op, data, **args)

    def result(self, request: int, timeout_s: float = 15) -> Any:
        with self._blamed():
            return self.agent.result(request, timeout_s)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        # Where two nodes work together, this tells which of them was lost.
        try:
            yield
        except Refused:
            raise
        except NodeError as error:
            self.error = self.error or error
            self.agent.close()
            raise

    def look(self) -> None:
        with untrusted("load figures"):
            load = parse_load(self.call("load.look", seconds=LOOK_S))
        cores = {self.facts.topology.cpus[cpu].core for cpu in self.facts.allowed}
        self.load, self.time = replace(load, physical=min(load.cpus, len(cores))), time.time()

    def sighting(self) -> Sighting:
        facts, load = (self.facts, self.load) if self.reached else (None, None)
        return Sighting(self.name, self.time, facts, load, self.error)


# Told how far a node is, from 0 to 1, and what it is doing.
Progress = Callable[[Visit, float, str], None]


class Fleet:
    def __init__(self, access: Access) -> None:
        self._connector = Connector(access)
        self._agents: set[Agent] = set()
        self._kernels: dict[str, threading.Lock] = {}
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(OSError, ValueError):  # Each open node takes up to three files.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 10240, most))
        payload()  # Once, and not by every thread at the same moment.
        threading.Thread(target=self._keep_alive, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        in_parallel(Agent.close, list(self._agents))
        self._connector.close()

    def _keep_alive(self) -> None:
        while not self._closed.wait(BEAT_EVERY_S):
            for agent in list(self._agents):
                agent.beat()

    def arrive(self, visit: Visit, gpus: bool = True) -> None:
        """Start the agent, and read the node's facts and load. Asking for GPUs can take seconds."""
        visit.agent = Agent.start(self._connector, visit.host)
        self._agents.add(visit.agent)
        self.describe(visit, gpus)
        visit.look()
        visit.reached = True
        visit.notes += filter(None, [visit.facts.gpu_trouble])

    def describe(self, visit: Visit, gpus: bool) -> None:
        with untrusted("facts"):
            visit.facts = parse_facts(visit.call("facts.fetch", gpus=gpus))

    def feel(self, visit: Visit) -> None:
        """Where counters show rivals, try for ourselves what share a thread gets beside them."""
        if visit.load.crowded:
            seconds = max(SPIN_S, 2 * (visit.load.period_s or 0))
            with self.kernel_turn([visit]), untrusted("load figures"):
                spin = number(visit.call("load.spin", seconds=seconds), 1)
            visit.load = replace(visit.load, spin=spin)

    def leave(self, visit: Visit) -> None:
        if agent := getattr(visit, "agent", None):
            self._agents.discard(agent)
            agent.close()

    @contextlib.contextmanager
    def turn(
        self, visits: Sequence[Visit], wait_s: float = TURN_WAIT_S, fatal: bool = True
    ) -> Iterator[None]:
        """Have these nodes to ourselves, among this command's probes and other users' too."""
        # Two names with the same addresses share one lock. One order for all prevents deadlock.
        locks = {
            (v.facts.boot_id, *sorted(a for i in v.facts.interfaces for a in i.addresses)): v
            for v in visits
        }
        with self.kernel_turn(visits), contextlib.ExitStack() as held:
            for visit in map(locks.__getitem__, sorted(locks)):
                if not visit.call("turn.take", wait_s + 15, wait_s=wait_s):
                    cause = f"another probe kept the node for {wait_s} s"
                    error = NodeError("occupied", cause, "Try again later.")
                    visit.error = error if fatal else None
                    raise error
                held.callback(_give_back, visit)
            for visit in visits:
                visit.look()  # An earlier look may have seen the probe that we waited for.
            yield

    @contextlib.contextmanager
    def kernel_turn(self, visits: Iterable[Visit]) -> Iterator[None]:
        """Names that share one kernel take turns, or they would measure each other."""
        with contextlib.ExitStack() as held:
            for boot_id in sorted({visit.facts.boot_id for visit in visits}):
                held.enter_context(self._kernels.setdefault(boot_id, threading.Lock()))
            yield


def _give_back(visit: Visit) -> None:
    if not visit.error:
        visit.call("turn.give_back")


def in_parallel(
    work: Callable[[Item], object],
    items: Sequence[Item],
    meanwhile: Callable[[], object] = lambda: None,
    most: int = FANOUT,
) -> None:
    waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
    threads = Threads()
    for item in items:
        waiting.put(item)

    def drain() -> None:
        while True:
            try:
                item = waiting.get_nowait()
            except queue.Empty:
                return
            threads.guarded(work, item)

    started = [threads.start(drain) for _ in items[:most]]
    meanwhile()
    threads.finish(*started)
