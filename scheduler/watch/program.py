"""Running a program here while its marked functions report to us."""

import contextlib
import json
import os
import selectors
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import nodescope
from nodescope.inventory.errors import InputError, number, printable
from nodescope.inventory.imports.files import Incoming
from nodescope.inventory.records import SeriesKey
from nodescope.scheduler.watch.phases import Departure, PhaseModel

POLL_S, STORE_EVERY_S = 0.1, 10
MAX_PHASES = 1000


class Program:
    def __init__(
        self,
        name: str,
        budget: float,
        flag: Callable[[str, Departure], None],
        store: Callable[[Sequence[Incoming]], None],
    ) -> None:
        self._name, self._flag, self._store = name, flag, store
        self.models: dict[str, PhaseModel] = defaultdict(lambda: PhaseModel(budget))
        self._times: dict[tuple[str, int], list[float]] = defaultdict(list)
        self._heard: dict[socket.socket, bytes] = {}
        self._told: dict[socket.socket, dict[str, object]] = defaultdict(dict)

    def run(self, argv: Sequence[str]) -> int:
        """Returns its exit status. It has our terminal, and so gets Ctrl-C by itself."""
        with (
            tempfile.TemporaryDirectory(prefix="nodescope-") as folder,
            socket.socket(socket.AF_UNIX) as listener,
            selectors.DefaultSelector() as selector,
        ):
            listener.bind(path := f"{folder}/calls")
            listener.listen(1024)
            selector.register(listener, selectors.EVENT_READ)
            try:
                process = subprocess.Popen(argv, env=os.environ | {nodescope._WATCHED_AT: path})
            except OSError as error:
                raise InputError(f"cannot run {argv[0]}: {error.strerror}.") from None
            signal.signal(signal.SIGINT, lambda *signalled: None)
            signal.signal(signal.SIGTERM, lambda *signalled: process.terminate())
            stored, ended = time.monotonic(), float("inf")
            while (
                time.monotonic() < ended + 1
            ):  # A child that it left behind may never fall silent.
                if process.poll() is not None:
                    ended = min(ended, time.monotonic())
                if not (ready := selector.select(POLL_S)) and process.returncode is not None:
                    break
                for key, _ in ready:
                    self._serve(selector, listener, key.fileobj)  # type: ignore[arg-type]
                if time.monotonic() > stored + STORE_EVERY_S:
                    self._keep()
                    stored = time.monotonic()
        self._keep()
        return 128 - process.returncode if process.returncode < 0 else process.returncode

    def _serve(
        self, selector: selectors.BaseSelector, listener: socket.socket, link: socket.socket
    ) -> None:
        if link is listener:
            link = listener.accept()[0]
            link.setblocking(False)
            selector.register(link, selectors.EVENT_READ)
            return
        data = b""
        with contextlib.suppress(OSError):
            data = link.recv(1 << 16)
        if not data:
            selector.unregister(link)
            link.close()
            self._heard.pop(link, None)
            self._told.pop(link, None)
            return
        *lines, self._heard[link] = (self._heard.get(link, b"") + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # Cut short by a full buffer.
                name, size, seconds = json.loads(line)
                if name in self.models or len(self.models) < MAX_PHASES:
                    self._add(link, name, max(1, int(size)), number(seconds))

    def _add(self, link: socket.socket, name: str, size: int, seconds: float) -> None:
        model = self.models[name]
        if departure := model.add(size, seconds):
            self._flag(printable(name), departure)
        self._times[name, size.bit_length()].append(seconds)
        if self._told[link].get(name) is not model.fit:
            with contextlib.suppress(OSError):
                link.send(json.dumps([name, model.strides()]).encode() + b"\n")
                self._told[link][name] = model.fit

    def _keep(self) -> None:
        series = []
        for (name, bits), times in self._times.items():
            key = SeriesKey(printable(f"{self._name}:{name}"), scope=f"n < {1 << bits}")
            seconds = statistics.median(times)
            # Not quiet, since a program's own changes of pace are no verdict on the node.
            row = {"time": time.time(), "delivered": seconds, "capacity": seconds, "quiet": False}
            rows = [row | {"reason": "scheduled"}]
            series.append(Incoming(socket.gethostname(), key, "s", False, False, rows))
        self._times.clear()
        if series:
            self._store(series)
