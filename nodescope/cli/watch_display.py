"""What `watch` shows: log lines, a live table in a terminal, a summary, and its models."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from nodescope.cli import output
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import printable
from nodescope.inventory.units import (
    format_duration,
    format_number,
    format_size,
    format_time,
    plural,
)

if TYPE_CHECKING:
    from rich.live import Live

    from nodescope.scheduler.watch.station import News, Station
    from nodescope.scheduler.watch.watcher import Watcher

REDRAW_S = 2  # Drawing takes CPU time from a probe of this machine.
ORDER = ("degraded", "limited", "unknown", "busy", "healthy")
HEADERS = ("node", "verdict", ">busy", ">samples", ">cost", "last sample")


class Display:
    def __init__(self, quiet: bool) -> None:
        """Cron mails whatever is printed, so a `quiet` one logs only alerts and failures."""
        self._live: Live | None = None
        self._began, self._drawn = time.monotonic(), 0.0
        self._quiet = quiet and not sys.stderr.isatty()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.live import Live

            self._live = Live(
                console=output.console(stderr=True), auto_refresh=False, transient=True
            )
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def log(self, node: str | None, text: str) -> None:
        if self._quiet and text.partition(":")[0] in ORDER:
            return
        line = f"{format_time(time.time())[:19]}Z {node + ': ' if node else ''}{text}"
        with contextlib.suppress(OSError):  # A watcher may outlive its terminal.
            self._live.console.print(line) if self._live else sys.stderr.write(line + "\n")

    def log_sample(self, news: "News") -> None:
        assert news.burst
        self.log(news.seen.name, f"{_sample(news.burst)} ({news.burst.reason})")

    def show(self, watcher: "Watcher") -> None:
        if not self._live or time.monotonic() < self._drawn + REDRAW_S:
            return
        from rich.console import Group

        self._drawn, room = time.monotonic(), max(1, self._live.console.height - 4)
        stations = sorted(watcher.stations, key=lambda s: ORDER.index(_verdict(watcher, s)))
        rows = [self._row(watcher, station) for station in stations[:room]]
        foot = f"{_tally(watcher)}. Ctrl-C stops."
        self._live.update(Group(output.table(HEADERS, rows, wrap=False), foot), refresh=True)

    def _row(self, watcher: "Watcher", station: "Station") -> list[str]:
        newest = max(station.latest.values(), key=lambda burst: burst.time, default=None)
        last = f"{_sample(newest)}, {time.time() - newest.time:.0f} s ago" if newest else ""
        return [
            station.name,
            _verdict(watcher, station),
            f"{load.busy:.1f}" if (load := station.load) else "-",
            str(station.samples),
            f"{station.cpu_s / (time.monotonic() - self._began):.1%}",
            station.failure.cause if station.failure else last,
        ]


def _sample(burst: Any) -> str:
    figure = "wrong answer" if burst.wrong else f"{format_number(burst.capacity)} {burst.unit}"
    return f"{burst.key.title} {figure}"


def _verdict(watcher: "Watcher", station: "Station") -> str:
    return watcher.verdicts.get(station.name, ("unknown",))[0]


def _tally(watcher: "Watcher") -> str:
    counts = Counter(_verdict(watcher, station) for station in watcher.stations)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in ORDER if counts[verdict])


def summarise(watcher: "Watcher", as_json: bool, quiet: bool) -> None:
    if as_json:
        nodes = [
            {
                "node": station.name,
                "status": station.failure.status if station.failure else "ok",
                "error": station.failure and station.failure.cause,
                "verdict": _verdict(watcher, station),
                "samples": station.samples,
                "cpu_seconds": station.cpu_s,
            }
            for station in watcher.stations
        ]
        output.print_json({"nodes": nodes})
    elif sys.stdout.isatty() or not quiet:
        samples = plural(sum(station.samples for station in watcher.stations), "sample")
        output.say(f"Took {samples}. Nodes: {_tally(watcher)}.")


def _models(setup: Setup) -> Iterator[dict[str, Any]]:
    from nodescope.inventory.history.nodes import main_names
    from nodescope.inventory.history.watches import read_watched
    from nodescope.probes.catalogue import PROBES

    names, main = setup.stored_names(), main_names(setup.history)
    for node, document in read_watched(setup.history, "document").items():
        for title, saved in document.get("series", {}).items() if main.get(node) in names else ():
            with contextlib.suppress(LookupError, TypeError):
                model = saved["model"] if saved["model"] and saved["model"]["fit"] else {}
                fit, probe = model.get("fit", {}), PROBES[title.split()[0]]
                yield {
                    "node": node,
                    "series": printable(title),
                    "interval_seconds": float(saved["interval_s"]),
                    "complexity": fit.get("name"),
                    "size_unit": "bytes" if probe.arrays else "loops",
                    "size": model.get("size"),
                    "samples": saved["samples"],
                    "offset_seconds": fit.get("offset_s"),
                    **{key: fit.get(key) for key in ("steps", "coefficients", "error")},
                    "points": [
                        *zip(model.get("sizes", ()), model.get("seconds", ()), strict=False)
                    ],
                }


def show_models(setup: Setup, as_json: bool) -> None:
    found = list(_models(setup))
    if as_json:
        output.print_json({"models": found})
        return
    if not found:
        output.warn("No models yet. `nodescope watch` makes them in its first minutes.")
        return

    def row(model: dict[str, Any]) -> list[str]:
        head = [model["node"], model["series"], format_duration(model["interval_seconds"])]
        if not model["complexity"]:
            return [*head, "", "-", "", "", ""]
        size = format_size(model["size"]) if model["size_unit"] == "bytes" else f"{model['size']:g}"
        rises = zip(model["steps"], model["coefficients"], model["coefficients"][1:], strict=False)
        steps = ", ".join(
            f"x{after / before:.1f} at {format_size(at)}" for at, before, after in rises
        )
        fit = printable(model["complexity"]), f"{model['error']:.0%}"
        return [*head, str(model["samples"]), *fit, size, steps]

    headers = ("node", "series", ">every", ">samples?", "growth", ">error?", ">n used", "steps")
    output.print_table(headers, map(row, found))
    output.say("\nn is the bytes of a kernel's arrays, or else its loop count.")
