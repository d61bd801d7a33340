"""`nodescope rank` and `nodescope best`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodescope.cli import options, output
from nodescope.cli.choosing import needs_from, ranked, ranked_from_history, require_nodes
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import InputError
from nodescope.inventory.hosts import Host
from nodescope.inventory.names import fold
from nodescope.inventory.units import format_duration, plural
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.needs import Needs

if TYPE_CHECKING:
    from nodescope.inventory.records import Placed
    from nodescope.scheduler.placement import Ranking
    from nodescope.scheduler.ranking import Ranked


class Format(StrEnum):
    NAMES = "names"
    HOSTFILE = "hostfile"
    MPICH = "mpich"
    SLURM = "slurm"
    PARALLEL = "parallel"


@options.gathered(setup=Setup, needs=needs_from)
def rank(
    setup: Setup,
    needs: Needs,
    stored: Annotated[
        bool, typer.Option("--stored", help="Connect to nothing: use the load as last seen.")
    ] = False,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """Order nodes for a job, best first, with reasons.

    Example: nodescope rank --workload memory --cores 4
    """
    if stored or setup.across:
        ranking = ranked_from_history(setup, needs)
    else:
        with ranked(setup, needs, recalling=True) as (ranking, _, _):
            pass
    for warning in ranking.warnings:
        output.warn(warning)
    if as_json:
        output.print_json(_document(ranking, ranking.nodes))
    require_nodes(ranking)
    if not as_json:
        _print(ranking, output.first_few(ranking.nodes, everything))


@options.gathered(setup=Setup, needs=needs_from)
def best(
    setup: Setup,
    needs: Needs,
    count: Annotated[
        int, typer.Option("-n", "--count", min=1, metavar="K", help="Nodes for one parallel job.")
    ] = 1,
    kind: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="How to write them.")
    ] = Format.NAMES,
    as_json: options.Json = False,
) -> None:
    """Print only the name of the best node, or the best set for a parallel job.

    Example: nodescope best -n 4 --cores 8 --format hostfile > hosts
    """

    def taking(ranking: "Ranking", now: float) -> dict[str, "Placed"]:
        chosen = ranking.chosen if len(ranking.nodes) >= count else ()
        return {entry.name: entry.placed(now, needs.gpus) for entry in chosen}

    needs = replace(needs, nodes=count)
    if setup.across:
        if count > 1 or kind != Format.NAMES:
            raise InputError("a parallel job needs one cluster, and not --cluster all.")
        ranking, visits = ranked_from_history(setup, needs), list[Visit]()
    else:
        with ranked(setup, needs, taking, fleeting=True, recalling=True) as (ranking, _, visits):
            pass
    for warning in ranking.warnings:
        output.warn(warning)
    if as_json:
        output.print_json(_document(ranking, ranking.chosen))
    require_nodes(ranking, count)
    output.warn_of_failures(visits)
    if not as_json:
        hosts = {visit.name: visit.host for visit in visits}
        chosen = [hosts.get(entry.name, Host(entry.name)) for entry in ranking.chosen]
        traced = ranking.team.ranks if ranking.team and needs.cores == 1 else ()
        print(_written(chosen, kind, traced or [needs.cores] * len(chosen)))


def _written(hosts: Sequence["Host"], kind: Format, each: Sequence[int]) -> str:
    if kind == Format.SLURM:
        return fold(host.name for host in hosts)

    def line(host: "Host", slots: int) -> str:
        address = host.address or host.name  # Other programs do not read our inventory.
        login = f"{host.user}@{address}" if host.user else address
        return {
            Format.NAMES: host.name,
            Format.HOSTFILE: f"{login} slots={slots}",
            Format.MPICH: f"{address}:{slots}",
            Format.PARALLEL: f"{slots}/" + (f"ssh -p {host.port} {login}" if host.port else login),
        }[kind]

    return "\n".join(map(line, hosts, each))


def _document(ranking: "Ranking", nodes: Sequence["Ranked"]) -> dict[str, Any]:
    def entry(node: "Ranked") -> dict[str, Any]:
        seconds, low, high = node.predicted or (None, None, None)
        return {
            "node": node.name,
            "rank": node.place,
            "tied": bool(node.ties),
            "relative_time": node.cost if node.candidate.speeds else None,
            "degraded": bool(node.candidate.degradation),
            "share": node.share,
            "wait_seconds": node.candidate.wait_s,
            "swing": node.swing,
            "seconds": seconds,
            "low": low,
            "high": high,
            "reasons": node.reasons,
        }

    return {
        "workload": ranking.needs.workload,
        "basis": "runs" if ranking.runs or ranking.estimates else "probes",
        "runs": ranking.runs,
        "estimates": ranking.estimates,
        "traced": ranking.traced,
        "check": ranking.check and asdict(ranking.check),
        "nodes": [entry(node) for node in nodes],
        "excluded": [{"node": node, "reason": why} for node, why in ranking.excluded.items()],
    }


def _expected(node: "Ranked") -> str:
    if node.predicted:
        return "{} ({} to {})".format(*map(format_duration, node.predicted))
    return f"{node.cost:.2f}x" if node.candidate.speeds else "unknown"


def _print(ranking: "Ranking", shown: Sequence["Ranked"]) -> None:
    rows = (
        (
            f"{node.place}{'=' if node.ties else ' '}",
            node.name,
            _expected(node),
            "; ".join(node.reasons),
        )
        for node in shown
    )
    output.print_table((">#", "node", ">time", "why"), rows)
    output.say()
    if hidden := len(ranking.nodes) - len(shown):
        output.say(f"{hidden:,} more with --all.")
    for node in shown:
        if node.ties and node.name == node.ties[0]:
            tied = fold(node.ties) if len(node.ties) < 50 else plural(len(node.ties), "node")
            output.say(f"{tied}: too close to order")
    for line in output.grouped(
        (node, f"excluded: {why}") for node, why in ranking.excluded.items()
    ):
        output.say(line)
    if ranking.runs or ranking.estimates:
        counts = {"finished run": ranking.runs, "application probe": ranking.estimates}
        rows_used = " and ".join(plural(count, what) for what, count in counts.items() if count)
        output.say(f"Based on {rows_used} of {ranking.needs.workload}, the probes and the load.")
        output.say("Intervals are 90%.")
        if check := ranking.check:
            output.say(
                f"In cross-validation the model misorders {check.model:.0%} of pairs, and the "
                f"probes alone {check.probes:.0%}."
                + "\nSo nodes are ordered by their probes."
                * (not check.trusted)
            )
    else:
        output.say(f"Based on the probes, the {ranking.profile} mix and the load.")
        output.say("Times are relative to the best node's.")
