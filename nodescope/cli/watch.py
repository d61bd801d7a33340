"""`nodescope watch`."""

import math
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nodescope.cli import options, output, watch_display
from nodescope.cli.alert_options import receivers_from
from nodescope.cli.setup import Setup
from nodescope.cli.watch_outputs import Page, published
from nodescope.inventory.errors import InputError
from nodescope.inventory.units import parse_duration, parse_percent
from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES

if TYPE_CHECKING:
    from nodescope.scheduler.watch.receivers import Send

TROUBLE = ("degraded", "limited", "unknown", "busy")
HOLD_S = 20


@options.gathered(setup=Setup, senders=receivers_from)
def watch(
    setup: Setup,
    senders: dict[str, "Send"],
    length: Annotated[
        str | None, Option("--for", metavar="TIME", help="Stop after so long, as in 2h.")
    ] = None,
    once: Annotated[bool, Option("--once", help="One round, for cron.")] = False,
    budget: Annotated[
        str, Option("--budget", metavar="PERCENT", help="Of one core, on each node.")
    ] = "1%",
    precision: Annotated[
        str, Option("--precision", metavar="PERCENT", help="Wanted of each sample.")
    ] = "2%",
    probes: Annotated[
        list[str] | None,
        Option(
            "--probes", metavar="A,B", help="By default flops, integer, branch, triad, latency."
        ),
    ] = None,
    alert_on: Annotated[
        str, Option("--alert-on", metavar="A,B", help="The verdicts that raise an alert.")
    ] = "degraded,limited,unknown",
    hold: Annotated[
        str | None, Option("--hold", metavar="TIME", help="How long trouble must last first: 20s.")
    ] = None,
    metrics: Annotated[
        str | None,
        Option("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics, on loopback."),
    ] = None,
    textfile: Annotated[
        Path | None, Option("--textfile", metavar="FILE", help="Write them for node_exporter.")
    ] = None,
    report: Annotated[
        Path | None, Option("--report", metavar="FILE", help="Keep this HTML report fresh.")
    ] = None,
    models: Annotated[
        bool, Option("--models", help="Only show the kernels' models and intervals.")
    ] = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Log every sample.")] = False,
    as_json: options.Json = False,
) -> None:
    """Probe adaptively at little cost, and alert when a node gets worse.

    Example: nodescope watch --on-alert 'mail -s "nodescope: $NODESCOPE_NODE" me'
    """
    if models:
        watch_display.show_models(setup, as_json)
        return
    from nodescope.probes.catalogue import select_probes
    from nodescope.scheduler.fleet import Fleet
    from nodescope.scheduler.watch.receivers import Receiver
    from nodescope.scheduler.watch.station import Settings
    from nodescope.scheduler.watch.watcher import Alerting, Watcher

    trouble = alert_on.lower().replace(",", " ").split()
    if not {*trouble} <= {*TROUBLE}:
        raise InputError(f"--alert-on takes some of {', '.join(TROUBLE)}.")
    if setup.queues and not once:
        raise InputError("a watcher would hold its Slurm nodes for ever. Use --once, from cron.")
    chosen = select_probes(",".join(probes or PROFILES[DEFAULT_PROFILE]).split(","))
    shares = parse_percent(budget, "--budget"), parse_percent(precision, "--precision")
    settings = Settings(chosen, *shares, once, setup.config.scratch, setup.config.interface)
    hold_s = parse_duration(hold) if hold else 0 if once else HOLD_S
    length_s, hosts = parse_duration(length) if length else math.inf, setup.hosts()

    with Fleet(setup.access()) as fleet, watch_display.Display(quiet=once) as display:
        log = display.log
        receivers = [Receiver(n, send, lambda text: log(None, text)) for n, send in senders.items()]
        alerting = Alerting(receivers, trouble, hold_s)
        watcher = Watcher(setup.history, fleet, hosts, settings, alerting, log)
        if verbose:
            watcher.on_sample = display.log_sample
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, lambda *signalled: setattr(watcher, "stopping", True))
        page = Page(report, setup, [host.name for host in hosts], log)
        with published(watcher, metrics, textfile, log) as publish:

            def each_tick() -> None:
                publish()
                page.refresh(not once)
                display.show(watcher)

            watcher.run(time.monotonic() + length_s, each_tick)
        page.finish(hurried=watcher.stopping)
    watch_display.summarise(watcher, as_json, quiet=once)
    if watcher.outage:
        raise watcher.outage
    if not watcher.stopping:  # A service that is told to stop has not failed.
        output.exit_by([bool(station.failure) for station in watcher.stations])
