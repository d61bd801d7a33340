"""`nodescope history`."""

import heapq
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.results import HEADERS, burst_cells, burst_json
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import InputError, printable
from nodescope.inventory.names import fold
from nodescope.inventory.records import Burst, Moment
from nodescope.inventory.units import (
    format_number,
    format_stamp,
    format_time,
    format_when,
    parse_duration,
)

POLL_S = 0.5
SHOWN = 50  # In a terminal.


@options.gathered(setup=with_stored_nodes)
def history(
    setup: Setup,
    probes: options.Probes = None,
    since: options.Since = None,
    until: options.Until = None,
    raw: Annotated[bool, Option("--raw", help="Every sample, and not one row a visit.")] = False,
    latest: Annotated[bool, Option("--latest", help="Each series' current value.")] = False,
    max_age: Annotated[
        str | None, Option("--max-age", metavar="TIME", help="With --latest: when values expire.")
    ] = None,
    follow: Annotated[
        bool, Option("-f", "--follow", help="Stream new samples. --since adds earlier ones.")
    ] = False,
    after: Annotated[
        int | None,
        Option("--after", min=0, max=2**62, metavar="ID", help="With --follow: resume from here."),
    ] = None,
    sql: Annotated[
        str | None,
        Option(
            "--sql", metavar="QUERY", help="A SELECT on samples, latest, looks, jobs, machines."
        ),
    ] = None,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """Show stored measurements: past, current, or as they come. Times are UTC.

    Example: nodescope history -w node3 --probes triad --since 7d
    """
    from nodescope.inventory.history.bursts import burst_of, read_rows

    start, end = Moment.parse(since), Moment.parse(until)
    chooses = setup.include or setup.exclude or setup.inventory_file or probes
    if sql is not None and (chooses or start or end or raw or latest or follow):
        raise InputError("--sql goes alone. Choose nodes and times in its WHERE.")
    if (latest and (follow or start or end)) or (follow and end):
        raise InputError("--latest takes no --since, --until or --follow, and --follow no --until.")
    if (max_age and not latest) or (after is not None and not follow):
        raise InputError("--max-age goes with --latest, and --after with --follow.")
    if sql is not None:
        _query(setup, sql, as_json)
        return
    if follow:
        _follow(setup, probes, start, after, raw, as_json)
    rows, expired = list[Any](), list[dict[str, Any]]()
    for part in setup.each_cluster():
        names, wanted = part.stored_names(not setup.across), _probes(part, probes, setup.across)
        if latest:
            current, old = _latest(
                part, names, wanted, parse_duration(max_age) if max_age else None
            )
            rows, expired = rows + current, expired + old
        else:
            rows += read_rows(part.history, names, wanted, start, end)
    if expired and not as_json:
        silent = {f"{entry['cluster']}/" * setup.across + entry["node"] for entry in expired}
        output.warn(f"{fold(silent)}: expired values left out")
    most = 0 if as_json or everything or not sys.stdout.isatty() else SHOWN
    if most and len(rows) > most:
        output.warn(f"These are the last {most} of {len(rows):,}. Add --all, or choose with -w.")
        rows = rows[-most:]
    more, describe = {"expired": expired} if latest else {}, _samples if raw else _summary
    found = [(f"{row.cluster}/" * setup.across + row.name, burst_of(row)) for row in rows]
    if as_json:
        pairs = zip(rows, found, strict=True)
        samples = [
            x | {"cluster": row.cluster} for row, (_, b) in pairs for x in describe(row.name, b)
        ]
        output.print_json({"samples": samples, **more})
    elif not found:
        output.warn("Nothing stored matches. `nodescope probe` takes measurements.")
    elif raw:
        headers = ("time", "node", "probe", ">threads", ">capacity", ">delivered", "unit")
        output.print_table(headers, (_cells(x) for pair in found for x in _samples(*pair)))
    else:
        cells = ([format_when(b.time, b.stepped), node, *burst_cells(b)] for node, b in found)
        output.print_table(("time", "node", *HEADERS), cells)


def _probes(setup: Setup, words: Sequence[str] | None, lenient: bool) -> list[str] | None:
    """Across clusters, a metric that one of them lacks is no mistake."""
    try:
        return setup.stored_probes(words)
    except InputError:
        if not lenient:
            raise
        return ",".join(words or ()).split(",")


def _latest(
    setup: Setup, names: set[str], probes: Sequence[str] | None, max_age_s: float | None
) -> tuple[list[Any], list[dict[str, Any]]]:
    from nodescope.inventory.history.bursts import read_latest

    current, expired = [], []
    for row, holds in read_latest(setup.history, time.time(), max_age_s):
        if row.name in names and (probes is None or row.probe in probes):
            if holds:
                current.append(row)
            else:
                expired.append(
                    {
                        "time": format_time(row.time),
                        "cluster": row.cluster,
                        "node": row.name,
                        "metric": row.probe,
                    }
                )
    return current, expired


def _follow(
    setup: Setup,
    probes: Sequence[str] | None,
    since: Moment | None,
    after: int | None,
    raw: bool,
    as_json: bool,
) -> None:
    """Rows are numbered in the order stored, so following the numbers misses and repeats none."""
    from nodescope.inventory.history.bursts import burst_of, last_id, read_rows

    done = after or 0 if since or after is not None else last_id(setup.database)
    for part in () if setup.across else [setup]:
        part.stored_probes(probes)  # For its check.
    while True:
        if (newest := last_id(setup.database)) > done:
            streams = [
                read_rows(
                    p.history,
                    p.stored_names(False),
                    _probes(p, probes, True),
                    since,
                    ids=(done, newest),
                )
                for p in setup.each_cluster()
            ]
            for row in heapq.merge(*streams, key=lambda row: row.id):
                for sample in (_samples if raw else _summary)(row.name, burst_of(row)):
                    if as_json:
                        line = json.dumps({"id": row.id, **sample, "cluster": row.cluster})
                    else:
                        line = _line(sample | {"node": f"{row.cluster}/" * setup.across + row.name})
                    print(line, flush=True)
            done = newest
        since = None  # It bounds only what was there before us.
        output.exit_if_unread(POLL_S)


def _line(sample: dict[str, Any]) -> str:
    value = "wrong" if sample["value"] is None else format_number(sample["value"])
    threads = f"x{sample['threads']}" * ((sample["threads"] or 0) > 1)
    where = threads, sample["scope"], sample["peer"] and f"to {sample['peer']}"
    words = (str(sample["time"])[:19], sample["node"], sample["metric"], value, sample["unit"])
    return " ".join(filter(None, (*words, *where)))


def _query(setup: Setup, sql: str, as_json: bool) -> None:
    from nodescope.inventory.history.queries import run_query

    def plain(cell: object) -> object:
        if isinstance(cell, float) and not math.isfinite(cell):
            return None
        if isinstance(cell, Decimal):
            return plain(float(cell))
        if cell is None or isinstance(cell, str | int | float):
            return cell
        return cell.hex() if isinstance(cell, bytes) else str(cell)

    def shown(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:.6g}" if abs(cell) < 1e6 else f"{cell:.0f}"
        return "" if cell is None else printable(plain(cell), 2000)

    columns, rows = run_query(setup.database, sql)
    if as_json:
        keys = [f"{c}:{i + 1}" if c in columns[:i] else c for i, c in enumerate(columns)]
        objects = [dict(zip(keys, map(plain, row), strict=True)) for row in rows]
        output.print_json({"columns": keys, "samples": objects})
    else:
        headers = [printable(column).strip(">?") for column in columns]
        output.print_table(headers, ([*map(shown, row)] for row in rows))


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
            "wall_seconds": sample.wall_s,
            "cpu_seconds": sample.cpu_s,
            "outlier": outlier,
        }


def _cells(row: dict[str, Any]) -> list[str]:
    figures = map(format_number, (row["capacity"], row["value"]))
    unit = row["unit"] + " outlier" * row["outlier"]
    return [row["time"][:23], row["node"], row["metric"], str(row["threads"]), *figures, unit]
