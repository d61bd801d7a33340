"""`nodescope runs`: what was predicted, and what happened."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.records import Moment, Outcome, Run
from nodescope.inventory.units import format_duration, format_time, format_when, plural


@options.gathered(setup=with_stored_nodes)
def runs(
    setup: Setup,
    workload: Annotated[
        str | None, Option("--workload", metavar="NAME", help="Only this workload.")
    ] = None,
    everyone: Annotated[
        bool, Option("--everyone", help="Also others' runs, and imported ones.")
    ] = False,
    since: options.Since = None,
    until: options.Until = None,
    as_json: options.Json = False,
) -> None:
    """Show your runs, with the time that was predicted beside the time that they took.

    Example: nodescope runs --workload simulate --since 7d
    """
    from nodescope.inventory.history.runs import read_runs

    start, end, names = Moment.parse(since), Moment.parse(until), setup.stored_names()
    first, last = start.limit(False, 0) if start else 0, (end or Moment.now()).limit(False)
    found = [
        run
        for run in read_runs(setup.history, {*Outcome} - {Outcome.ESTIMATED}, own=not everyone)
        if run.node in names and first <= run.time <= last and workload in (None, run.workload)
    ]
    accuracy = _accuracy(found)
    if as_json:
        rows = [asdict(r) | {"time": format_time(r.time) if r.time else None} for r in found]
        output.print_json({"runs": rows, **accuracy})
        return
    if not found:
        hint = "" if everyone else " --everyone adds others' runs, and imported ones."
        output.warn(f"No stored run matches. `nodescope run` records them.{hint}")
        return
    headers = ("time", "node", ">took", ">predicted", ">error", "outcome", "workload")
    output.print_table(headers, map(_cells, found))
    if count := accuracy["predicted_runs"]:
        output.say(
            f"\nOver {plural(count, 'predicted run')}, the median error is "
            f"{accuracy['median_error']:.0%}, and {accuracy['within_interval']:.0%} fell within "
            "their 90% interval."
        )


def _error(run: Run) -> float | None:
    if run.outcome == Outcome.OK and run.predicted and run.seconds:
        return run.predicted / run.seconds - 1
    return None


def _accuracy(found: Sequence[Run]) -> dict[str, Any]:
    errors = {index: e for index, run in enumerate(found) if (e := _error(run)) is not None}
    inside = [
        (r.low or 0) <= (r.seconds or 0) <= (r.high or 0) for r in map(found.__getitem__, errors)
    ]
    return {
        "predicted_runs": len(errors),
        "median_error": statistics.median(map(abs, errors.values())) if errors else None,
        "within_interval": statistics.fmean(inside) if errors else None,
    }


def _cells(run: Run) -> list[str]:
    took, predicted = (format_duration(s) if s else "-" for s in (run.seconds, run.predicted))
    error = "" if (found := _error(run)) is None else f"{found:+.0%}"
    when = format_when(run.time, False) if run.time else "-"
    return [when, run.node, took, predicted, error, run.outcome, run.workload]
