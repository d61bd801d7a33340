"""Run the user's command on a node as if it ran here."""

import contextlib
import errno
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nodescope.inventory.errors import NodeError, untrusted
from nodescope.inventory.records import Run
from nodescope.probes.client import Agent, unwrap
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.jobs.endings import ended

CHUNK_BYTES = 1 << 18
PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
SIGNALS_BEFORE_KILL = 2
LAST_WAIT_S = 10


@dataclass
class _Relay:
    agent: Agent
    signals: int = 0

    def __post_init__(self) -> None:
        self._fed = threading.Semaphore(0)

    def _feed(self) -> None:
        with contextlib.suppress(NodeError):
            while True:
                try:
                    data = os.read(0, CHUNK_BYTES)
                except OSError as error:
                    if error.errno in (errno.EIO, errno.EAGAIN) and os.isatty(0):
                        time.sleep(0.5)  # We are in the background, and may be brought back.
                        continue
                    data = b""
                self.agent.tell("job.feed", data)
                if not data:
                    return
                self._fed.acquire()  # One chunk at a time, so a job that reads slowly holds us up.

    def _signal(self, number: int, frame: object = None) -> None:
        self.signals += 1
        chosen = signal.SIGKILL if self.signals > SIGNALS_BEFORE_KILL else number

        def send() -> None:
            with contextlib.suppress(NodeError):
                self.agent.tell("job.signal", number=int(chosen))
            if chosen == signal.SIGKILL:  # We may be stuck behind a reader that has stalled.
                time.sleep(LAST_WAIT_S)
                os._exit(128 + chosen)

        # A handler may have interrupted the holder of a lock that sending needs.
        threading.Thread(target=send, daemon=True).start()

    @contextlib.contextmanager
    def _signals_passed_on(self) -> Iterator[None]:
        heeded = [n for n in PASSED_ON if signal.getsignal(n) != signal.SIG_IGN]  # As for nohup.
        before = {number: signal.signal(number, self._signal) for number in heeded}
        # Suspended, we would send no heartbeats, and the node would end the job. These stay
        # ignored, because the thread that reads the terminal outlives the job.
        for kind in SUSPENDING:
            signal.signal(kind, signal.SIG_IGN)
        try:
            yield
        finally:
            for kind, handler in before.items():
                signal.signal(kind, handler)

    def follow(self, request: int) -> dict[str, object]:
        outputs = {"stdout": 1, "stderr": 2}
        with contextlib.ExitStack() as running:
            while True:
                message, data = self.agent.receive()
                event = str(message.get("event"))
                if message.get("id") == request:
                    return {**unwrap(message)}
                if event == "started":
                    running.enter_context(self._signals_passed_on())
                    threading.Thread(target=self._feed, daemon=True).start()
                elif event == "fed":
                    self._fed.release()
                elif event in outputs:
                    try:
                        while data:
                            data = data[os.write(outputs[event], data) :]
                    except OSError:
                        del outputs[event]
                        self._signal(signal.SIGPIPE)


def launch(visit: Visit, spec: Mapping[str, Any], run: Run) -> Run:
    """If the node is lost on the way, the visit has the error and `run` comes back as it was."""
    relay = _Relay(visit.agent)
    with visit.guarded(), untrusted("job status"):
        reply = relay.follow(visit.ask("job.run", spec=spec))
        return ended(run, reply, interrupted=relay.signals > 0)
    return run
