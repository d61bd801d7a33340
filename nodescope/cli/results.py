"""Bursts as tables and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from nodescope.cli import output
from nodescope.inventory.records import Burst
from nodescope.inventory.units import format_number

if TYPE_CHECKING:
    from nodescope.scheduler.fleet import Visit

MAX_DETAILED_ROWS = 60
HEADLINES = ("flops", "triad", "latency", "net-bandwidth", "disk-write")
HEADERS = ("probe", ">threads", ">capacity", ">delivered", "unit", ">varies?", "where")


def burst_json(burst: Burst) -> dict[str, Any]:
    key = {name: value or None for name, value in asdict(burst.key).items()}
    names = ("unit", "higher_is_better", "capacity", "delivered", "variability", "quiet")
    return key | {name: getattr(burst, name) for name in names} | {"note": burst.note or None}


def burst_cells(burst: Burst) -> list[str]:
    """One row under HEADERS."""
    key = burst.key
    figures = [
        "wrong" if x is None else format_number(x) for x in (burst.capacity, burst.delivered)
    ]
    varies = "n/a" if burst.variability is None else f"{burst.variability:.1%}"
    where = " ".join(filter(None, (key.scope, key.peer and f"to {key.peer}")))
    return [key.probe, str(key.threads or ""), *figures, burst.unit, varies, where]


def print_results(visits: Sequence["Visit"], detailed: bool) -> None:
    measured = [visit for visit in visits if visit.bursts]
    bursts = [(visit.name, burst) for visit in measured for burst in visit.bursts]
    if not bursts:
        return
    if detailed or len(measured) == 1 or len(bursts) <= MAX_DETAILED_ROWS:
        from nodescope.probes.catalogue import PROBES

        places = {name: place for place, name in enumerate(PROBES)}
        rows = [
            [visit.name, *burst_cells(burst)]
            for visit in measured
            for burst in sorted(visit.bursts, key=lambda b: (places[b.key.probe], b.key.threads))
        ]
        output.print_table(("node", *HEADERS), rows)
        output.say(
            "\nCapacity is what the hardware can do, and delivered is what a job would get now."
        )
        if any(burst.variability is None for _, burst in bursts):
            output.say("n/a: not enough data. Raise --seconds.")
    else:
        _print_summary(measured)
    notes = [(node, f"{burst.key.probe} {burst.note}") for node, burst in bursts if burst.note]
    for line in output.grouped(dict.fromkeys(notes)):
        output.warn(line)


def _print_summary(visits: Sequence["Visit"]) -> None:
    units = {burst.key.probe: burst.unit for visit in visits for burst in visit.bursts}
    shown = sorted(units, key=lambda probe: probe not in HEADLINES)[: len(HEADLINES)]
    headers = [f">{probe}\n{'TCP ' * probe.startswith('net-')}{units[probe]}" for probe in shown]
    rows = ([visit.name, *(_headline(visit.bursts, probe) for probe in shown)] for visit in visits)
    output.print_table(["node", *headers], rows)
    output.say(
        "\nDelivered now on all cores, with the hardware's capacity in brackets if it differs."
    )
    output.say("Add --details for every probe, or see `nodescope history`.")


def _headline(bursts: Sequence[Burst], probe: str) -> str:
    found = [burst for burst in bursts if burst.key.probe == probe]
    if not found:
        return "-"
    if any(burst.wrong for burst in found):
        return "wrong"
    widest = [b for b in found if b.key.threads == max(burst.key.threads for burst in found)]
    delivered = statistics.median(burst.delivered or 0 for burst in widest)
    capacity = statistics.median(burst.capacity or 0 for burst in widest)
    differs = not 0.8 < delivered / capacity < 1.25
    return format_number(delivered) + (f" ({format_number(capacity)})" if differs else "")
