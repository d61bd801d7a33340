"""`nodescope import`, `export` and `prune`."""

import fnmatch
import io
import re
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nodescope.cli import options, output
from nodescope.cli.files import destination
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import InputError, printable
from nodescope.inventory.names import fold
from nodescope.inventory.records import Moment, Outcome
from nodescope.inventory.units import format_when, parse_time, plural

NOT_WRITTEN = ("json", "tsv", "xls", "xlsx", "ods", "parquet", "html", "cube")


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    CUBEX = "cubex"


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV or JSON Lines, gzipped or not.")],
    runs: Annotated[
        bool, Option("--runs", help="Past runs, with the columns workload, node and seconds.")
    ] = False,
    lower: Annotated[
        list[str] | None,
        Option(
            "--lower-is-better", metavar="METRICS", help="As in 'runtime,*_ms', or '*' for all."
        ),
    ] = None,
    higher: Annotated[
        list[str] | None,
        Option("--higher-is-better", metavar="METRICS", help="Where a name sounds like a time."),
    ] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="For dates such as 01/02/2026.")
    ] = None,
    decimal: Annotated[
        str | None,
        Option("--decimal", metavar="MARK", help="'.' or ',', for numbers such as 1,234."),
    ] = None,
    db: options.Db = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Add measurements from a file with the columns time, node, metric and value, or past runs.

    Example: nodescope import nightly.csv --lower-is-better 'solve,*_ms'
    """
    from nodescope.inventory.history.nodes import reachable_names
    from nodescope.inventory.history.transfer import import_series
    from nodescope.inventory.imports.files import read_measurements
    from nodescope.scheduler.health.verdicts import refresh

    if decimal not in (None, ".", ","):
        raise InputError("--decimal must be . or ,")
    source = Path("/dev/stdin") if str(file) == "-" else file
    if runs:
        _import_runs(source, day_first, decimal, Setup(db=db, cluster=cluster), as_json)
        return
    series, skipped = read_measurements(source, day_first, decimal)
    for patterns, direction in ((lower, False), (higher, True)):
        for pattern in filter(None, map(str.strip, ",".join(patterns or ()).split(","))):
            chosen = [
                one
                for one in series
                if pattern == one.key.probe or fnmatch.fnmatchcase(one.key.probe, pattern)
            ]
            if not chosen:
                raise InputError(f"{file} has no metric like {pattern!r}.")
            for one in chosen:
                one.higher_is_better = direction
    history = Setup(db=db, cluster=cluster).history
    counts = import_series(history, series)
    if reachable_names(history):  # Only nodes that we can reach are ever ranked.
        refresh(history)
    lowers = sorted({one.key.probe for one in series if not one.higher_is_better})
    if as_json:
        output.print_json(
            {**vars(counts), "empty": skipped, "series": len(series), "lower_is_better": lowers}
        )
        return
    nodes = len({one.node for one in series})
    added = plural(counts.added, "sample")
    output.say(f"Added {added} to {len(series):,} series on {plural(nodes, 'node')}.")
    for stepped in sorted({one.stepped for one in series}):
        times = [row["time"] for one in series if one.stepped == stepped for row in one.bursts]
        first, last = (format_when(pick(times), stepped) for pick in (min, max))
        output.say(f"They run from {first} to {last}.")
    others = {"were already there": counts.present, "had no value": skipped}
    others["differ from a stored sample of the same time, which was kept"] = counts.differing
    for what, count in others.items():
        if count:
            output.say(f"{count:,} rows {what}.")
    output.say(f"Lower is better for {', '.join(lowers) or 'no metric'}.")
    if not (lower or higher):
        output.say("To change that, import again with --lower-is-better or --higher-is-better.")


def _import_runs(
    file: Path, day_first: bool | None, decimal: str | None, setup: Setup, as_json: bool
) -> None:
    from nodescope.inventory.history.runs import import_runs
    from nodescope.inventory.imports.runs import read_past_runs
    from nodescope.scheduler import learning

    runs, empty = read_past_runs(file, day_first, decimal)
    added = import_runs(setup.history, runs)
    learning.refit(setup.history)
    counts = {"added": added, "present": len(runs) - added, "empty": empty}
    counts["failed"] = sum(run.outcome != Outcome.OK for run in runs)
    workloads = sorted({run.workload for run in runs})
    if as_json:
        output.print_json(counts | {"workloads": workloads})
        return
    output.say(f"Added {plural(added, 'run')} of {printable(', '.join(workloads))}.")
    notes = {"present": "already there", "empty": "without a runtime", "failed": "of failed runs"}
    for key, what in notes.items():
        if counts[key]:
            output.say(f"{plural(counts[key], 'row')} {what}.")
    if unknown := learning.unprobed(setup.history, {run.node for run in runs}):
        output.say(f"Runs on {fold(unknown)} will count once `nodescope probe` has been there.")


@options.gathered(setup=with_stored_nodes)
def export(
    setup: Setup,
    path: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="By default, standard output.")
    ] = None,
    kind: Annotated[
        Format | None, Option("--format", help="By default from the file's name, else csv.")
    ] = None,
    probes: options.Probes = None,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Write measurements as CSV or JSON Lines, or their dynamics as a CUBE file.

    Example: nodescope export -o history.csv.gz
    """
    from nodescope.exports import rows
    from nodescope.inventory.history.bursts import read_rows

    ending = (path.name if path else "").lower().removesuffix(".gz").rpartition(".")[2]
    if not kind and ending in NOT_WRITTEN:
        raise InputError(f"cannot write .{ending}. Name the file .csv, .jsonl or .cubex.")
    kind = kind or {"jsonl": Format.JSONL, "ndjson": Format.JSONL, "cubex": Format.CUBEX}.get(
        ending, Format.CSV
    )
    if kind == Format.CUBEX:
        from nodescope.cli.dynamics import tree_of
        from nodescope.exports.cube import write_cube

        if not path:
            raise InputError("name the CUBE file with -o.")
        tree = tree_of(setup, probes, since, until)
        with destination(path, setup.history) as file:
            write_cube(tree, file)
        return
    window = Moment.parse(since), Moment.parse(until)
    found = read_rows(setup.history, setup.stored_names(), setup.stored_probes(probes), *window)
    with destination(path, setup.history) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        (rows.write_csv if kind == Format.CSV else rows.write_json_lines)(found, text)
        text.detach()


@options.gathered(setup=with_stored_nodes)
def prune(
    setup: Setup,
    before: Annotated[
        str, Option("--older-than", metavar="TIME", help="An age such as 30d, or a date.")
    ],
    as_json: options.Json = False,
) -> None:
    """Drop old raw samples. Their summaries, which health needs, stay.

    Example: nodescope prune --older-than 30d
    """
    from nodescope.inventory.history.transfer import prune_samples

    if re.fullmatch(r"[\d.]+", before):
        raise InputError(f"give the age its unit, as in {before}d.")
    count = prune_samples(
        setup.history, sorted(setup.stored_names()), parse_time(before, time.time())
    )
    if as_json:
        output.print_json({"pruned": count})
    else:
        output.say(f"Dropped the raw samples of {count:,} measurements, and kept their summaries.")


def copy(
    target: Annotated[str, Option("--to", metavar="PATH|URL", help="The history to add it to.")],
    rename: Annotated[
        str | None, Option("--as", metavar="CLUSTER", help="The cluster's name there.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Copy the whole history into another, such as a team's PostgreSQL.

    Example: nodescope copy --to postgresql://db.example.org/nodescope --as physics
    """
    from nodescope.inventory.history.copying import copy_history

    there = Setup(db=target, cluster=rename).history if rename else Setup(db=target).database
    counts = copy_history(Setup(db=db).database, there, rename)
    if as_json:
        output.print_json({"rows": counts})
    else:
        copied = (
            plural(counts["nodes"], "node"),
            plural(counts["bursts"], "measurement"),
            plural(counts["runs"], "run"),
        )
        output.say("Copied {}, {} and {} to {}.".format(*copied, there.name))
