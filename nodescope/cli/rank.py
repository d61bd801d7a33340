"""`nodescope rank` and `nodescope best`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodescope.cli import options, output
from nodescope.cli.choosing import needs_from, ranked, require_nodes
from nodescope.cli.setup import Setup
from nodescope.inventory.names import fold
from nodescope.inventory.units import format_duration
from nodescope.scheduler.needs import Needs

if TYPE_CHECKING:
    from nodescope.scheduler.placement import Ranking
    from nodescope.scheduler.ranking import Ranked


@options.gathered(setup=Setup, needs=needs_from)
def rank(
    setup: Setup,
    needs: Needs,
    as_json: options.Json = False,
) -> None:
    """Order nodes for a job, best first, with reasons.

    Example: nodescope rank --workload memory --cores 4
    """
    with ranked(setup, needs) as (ranking, _, _):
        for warning in ranking.warnings:
            output.warn(warning)
    if as_json:
        output.print_json(_document(ranking, len(ranking.nodes)))
    require_nodes(ranking)
    if not as_json:
        _print(ranking)


@options.gathered(setup=Setup, needs=needs_from)
def best(
    setup: Setup,
    needs: Needs,
    count: Annotated[
        int, typer.Option("-n", "--count", min=1, metavar="K", help="How many nodes to name.")
    ] = 1,
    as_json: options.Json = False,
) -> None:
    """Print only the name of the best node.

    Example: ssh $(nodescope best)
    """
    with ranked(setup, needs) as (ranking, _, visits):
        for warning in ranking.warnings:
            output.warn(warning)
    if as_json:
        output.print_json(_document(ranking, count))
    require_nodes(ranking, count)
    output.warn_of_failures(visits)
    if not as_json:
        print("\n".join(entry.name for entry in ranking.nodes[:count]))


def _document(ranking: "Ranking", count: int) -> dict[str, Any]:
    def entry(node: "Ranked") -> dict[str, Any]:
        seconds, low, high = node.candidate.predicted or (None, None, None)
        return {
            "node": node.name,
            "rank": node.place,
            "tied": bool(node.ties),
            "relative_time": node.cost if node.candidate.speeds else None,
            "degraded": bool(node.candidate.degradation),
            "share": node.share,
            "swing": node.swing,
            "seconds": seconds,
            "low": low,
            "high": high,
            "reasons": node.reasons,
        }

    return {
        "workload": ranking.needs.workload,
        "basis": "runs" if ranking.runs else "probes",
        "runs": ranking.runs,
        "nodes": [entry(node) for node in ranking.nodes[:count]],
        "excluded": [{"node": node, "reason": why} for node, why in ranking.excluded.items()],
    }


def _expected(node: "Ranked") -> str:
    if node.candidate.predicted:
        return "{} ({} to {})".format(*map(format_duration, node.candidate.predicted))
    return f"{node.cost:.2f}x" if node.candidate.speeds else "unknown"


def _print(ranking: "Ranking") -> None:
    rows = (
        (
            f"{node.place}{'=' if node.ties else ' '}",
            node.name,
            _expected(node),
            "; ".join(node.reasons),
        )
        for node in ranking.nodes
    )
    output.print_table((">#", "node", ">time", "why"), rows)
    print()
    for node in ranking.nodes:
        if node.ties and node.name == node.ties[0]:
            print(f"{fold(node.ties)}: too close to order")
    for line in output.grouped(
        (node, f"excluded: {why}") for node, why in ranking.excluded.items()
    ):
        print(line)
    if ranking.runs:
        runs = f"{ranking.runs} finished run{'s' * (ranking.runs > 1)} of {ranking.needs.workload}"
        print(f"Based on {runs}, the probes and the load now.\nIntervals are 90%.")
    else:
        print(f"Based on the probes, the {ranking.profile} mix and the load now.")
        print("Times are relative to the best node's.")
