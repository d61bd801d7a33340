"""`nodescope history`."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.results import HEADERS, burst_cells, burst_json
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.records import Burst, Moment
from nodescope.inventory.units import (
    format_number,
    format_stamp,
    format_time,
    format_when,
)


@options.gathered(setup=with_stored_nodes)
def history(
    setup: Setup,
    probes: options.Probes = None,
    since: options.Since = None,
    until: options.Until = None,
    raw: Annotated[bool, Option("--raw", help="Every sample, and not one row a visit.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show stored measurements. Times are UTC.

    Example: nodescope history -w node3 --probes triad --since 7d
    """
    from nodescope.inventory.history.bursts import read_bursts

    start, end = Moment.parse(since), Moment.parse(until)
    names = setup.stored_names()
    found = list(read_bursts(setup.history, names, setup.stored_probes(probes), start, end))
    if as_json:
        describe = _samples if raw else _summary
        output.print_json(
            {"samples": [row for node, burst in found for row in describe(node, burst)]}
        )
    elif not found:
        output.warn("Nothing stored matches. `nodescope probe` takes measurements.")
    elif raw:
        rows = (row for node, burst in found for row in _samples(node, burst))
        output.print_table(
            ("time", "node", "probe", ">threads", ">capacity", ">delivered", "unit"),
            map(_cells, rows),
        )
    else:
        cells = (
            [format_when(burst.time, burst.stepped), node, *burst_cells(burst)]
            for node, burst in found
        )
        output.print_table(("time", "node", *HEADERS), cells)


def _summary(node: str, burst: Burst) -> Iterator[dict[str, Any]]:
    described = burst_json(burst)
    head = {
        "time": format_stamp(burst.time, burst.stepped),
        "node": node,
        "metric": described.pop("probe"),
    }
    yield head | {"value": described.pop("delivered"), **described, "reason": burst.reason}


def _samples(node: str, burst: Burst) -> Iterator[dict[str, Any]]:
    from nodescope.probes.catalogue import PROBES

    (summary,), probe = _summary(node, burst), PROBES.get(burst.key.probe)
    moment = burst.time - sum(sample.wall_s for sample in burst.samples)
    for sample, outlier in zip(burst.samples, burst.outliers(), strict=True):
        moment += sample.wall_s
        yield summary | {
            "time": format_time(moment),
            "value": burst.value(sample.work, sample.wall_s),
            "capacity": burst.value(
                sample.work, sample.wall_s if probe and probe.waits else sample.cpu_s
            ),
            "wall_s": sample.wall_s,
            "cpu_s": sample.cpu_s,
            "outlier": outlier,
        }


def _cells(row: dict[str, Any]) -> list[str]:
    figures = map(format_number, (row["capacity"], row["value"]))
    unit = row["unit"] + " outlier" * row["outlier"]
    return [row["time"][:23], row["node"], row["metric"], str(row["threads"]), *figures, unit]
