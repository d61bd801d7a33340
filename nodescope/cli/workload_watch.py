"""`nodescope workload watch`."""

import socket
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nodescope.cli import options, output
from nodescope.cli.alert_options import receivers_from
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import HistoryError, printable
from nodescope.inventory.units import format_duration, parse_percent

if TYPE_CHECKING:
    from nodescope.inventory.imports.files import Incoming
    from nodescope.scheduler.watch.phases import Departure
    from nodescope.scheduler.watch.receivers import Send

SAY_EVERY_S, ALERT_EVERY_S = 1, 600  # For each phase.
THIN_EVERY_S = 3600


@options.gathered(senders=receivers_from)
def watch(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    senders: dict[str, "Send"],
    budget: Annotated[
        str, Option("--budget", metavar="PERCENT", help="Of each phase's time, for timing it.")
    ] = "1%",
    db: options.Db = None,
    cluster: options.Cluster = None,
) -> None:
    """Run a program here, and flag calls of its phases that depart from their model.

    Example: nodescope workload watch -- python simulate.py
    """
    from nodescope.inventory.history.retention import thin
    from nodescope.inventory.history.transfer import import_series
    from nodescope.scheduler.profiles import workload_name
    from nodescope.scheduler.watch.alarms import alert
    from nodescope.scheduler.watch.program import Program
    from nodescope.scheduler.watch.receivers import Receiver

    history, share = Setup(db=db, cluster=cluster).history, parse_percent(budget, "--budget")
    receivers = [Receiver(name, send, output.warn) for name, send in senders.items()]
    last: dict[tuple[str, float], float] = {}

    def is_time(phase: str, every_s: float) -> bool:
        if due := time.monotonic() >= last.get((phase, every_s), -every_s) + every_s:
            last[phase, every_s] = time.monotonic()
        return due

    def flag(phase: str, found: "Departure") -> None:
        took, expected = map(format_duration, (found.seconds, found.expected_s))
        reason = f"{phase} took {took} for n = {found.size:,}, and its model says {expected}"
        if is_time(phase, SAY_EVERY_S):
            output.warn(f"nodescope: {reason}")
        for receiver in receivers if is_time(phase, ALERT_EVERY_S) else ():
            receiver.post(
                alert("firing", "", socket.gethostname(), "anomalous", reason, time.time())
            )

    def store(series: Sequence["Incoming"]) -> None:
        try:
            import_series(history, series)
            if is_time("", THIN_EVERY_S):
                thin(history, socket.gethostname(), time.time())
        except HistoryError as error:
            output.warn(f"nodescope: {error}")

    program = Program(workload_name(command), share, flag, store)
    status = program.run(command)
    for receiver in receivers:
        receiver.close(5)
    for name, model in program.models.items():
        least, most = model.sizes
        growth = (
            f"time grows as {model.fit.name}" if model.fit and most >= 2 * least else "one size"
        )
        output.warn(
            f"nodescope: {printable(name)}: {growth} (n = {least:,} to {most:,}); {model.timed:,} "
            f"calls timed, 1 in {model.stride(most or 1):,}; {model.departures:,} departed"
        )
    if not program.models:
        output.warn("nodescope: no function marked with @nodescope.phase was called.")
    raise typer.Exit(status)
