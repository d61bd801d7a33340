"""`nodescope slurm`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.files import destination
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import InputError, NodescopeError, printable
from nodescope.inventory.names import fold, is_name
from nodescope.inventory.units import parse_duration, parse_percent
from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES

if TYPE_CHECKING:
    from nodescope.scheduler.health.verdicts import NodeHealth
    from nodescope.scheduler.slurm.advice import Draining, Setting


@options.gathered(setup=with_stored_nodes)
def slurm(
    setup: Setup,
    workload: Annotated[
        str, Option("--workload", metavar="MIX", help="The built-in mix to weigh nodes by.")
    ] = DEFAULT_PROFILE,
    apply: Annotated[bool, Option("--apply", help="Set the weights and features now.")] = False,
    drain: Annotated[
        bool, Option("--drain", help="Drain degraded nodes, and resume ours that have recovered.")
    ] = False,
    most: Annotated[
        str, Option("--max-drain", metavar="PERCENT", help="The most of the cluster that we drain.")
    ] = "10%",
    publish: Annotated[
        Path | None, Option("--publish", metavar="FILE", help="Write verdicts for nodescope-check.")
    ] = None,
    valid: Annotated[
        str, Option("--valid-for", metavar="TIME", help="When the published file goes stale.")
    ] = "2h",
    as_json: options.Json = False,
) -> None:
    """Print Slurm weights, features and drain advice from the measurements.

    Example: nodescope slurm > measured.conf
    """
    from nodescope.inventory import slurm as site
    from nodescope.inventory.history.bursts import latest_states
    from nodescope.inventory.history.nodes import facts_at
    from nodescope.inventory.records import Moment
    from nodescope.scheduler.health.verdicts import judge
    from nodescope.scheduler.slurm import advice
    from nodescope.scheduler.speeds import speed_of

    if not (mix := PROFILES.get(workload.lower())):
        raise InputError(f"--workload takes one of {', '.join(PROFILES)} here.")
    share, valid_s = parse_percent(most, "--max-drain"), parse_duration(valid)
    nodes = site.read_nodes() if apply or drain or site.is_present() else {}
    names = {name for name in setup.stored_names() if (name in nodes if nodes else is_name(name))}
    probes = {*mix, *advice.STRENGTHS}
    speeds = {
        name: {p: speed for p in probes if (speed := speed_of(states, p, 1, since=0))}
        for name, states in latest_states(setup.history, probes).items()
        if name in names
    }
    health = {n: node for n, node in judge(setup.history, Moment.now()).nodes.items() if n in names}
    if not health:
        raise NodescopeError(
            "no node of Slurm's has been measured. Try `nodescope probe --transport slurm`."
        )
    alike = defaultdict(list)
    for name, setting in advice.settings(
        speeds, mix, facts_at(setup.history, time.time()), health, nodes
    ).items():
        alike[setting].append(name)
    plan = advice.draining([*health.values()], nodes, share)
    if as_json:
        rows = [
            {"node": name, **asdict(setting)} for setting, group in alike.items() for name in group
        ]
        output.print_json({"nodes": rows, **asdict(plan)})
    else:
        print("\n".join(_lines(alike, plan, sorted(nodes.keys() - speeds.keys()))))
    if publish:
        with destination(publish, setup.history) as file:
            file.write(_verdicts([*health.values()], plan, time.time() + valid_s).encode())
    for setting, group in alike.items() if apply else ():
        listed = ",".join(setting.features)
        features = f"AvailableFeatures={listed}", f"ActiveFeatures={listed}"
        site.ask(
            "scontrol", "update", f"NodeName={fold(group)}", f"Weight={setting.weight}", *features
        )
        output.warn(f"{fold(group)}: set until the next `scontrol reconfigure`")
    for name, why in plan.drain.items() if drain else ():
        site.ask(
            "scontrol",
            "update",
            f"NodeName={name}",
            "State=DRAIN",
            f"Reason={advice.REASON}{_safe(why)}",
        )
        output.warn(f"{name}: drained")
    for name in plan.resume if drain else ():
        site.ask("scontrol", "update", f"NodeName={name}", "State=RESUME")
        output.warn(f"{name}: resumed")


def _safe(reason: str) -> str:
    return printable(reason).replace('"', "'").replace("\\", "/")


def _lines(
    alike: Mapping["Setting", Sequence[str]], plan: "Draining", unmeasured: Sequence[str]
) -> Iterator[str]:
    yield "# Merge these into your NodeName lines. Slurm fills the lowest weight first."
    for setting, group in alike.items():
        features = ",".join(setting.features)
        yield f"NodeName={fold(group)} Weight={setting.weight} Features={features}"
    if unmeasured:
        yield f"# Not measured: {fold(unmeasured)}"
    yield from (f"# Drain {name}: {_safe(why)}" for name, why in plan.drain.items())
    yield from (
        f"# Past --max-drain, {name}: {_safe(why)}" for name, why in plan.over_limit.items()
    )
    if plan.resume:
        yield f"# Resume {fold(plan.resume)}: recovered"
    if plan.kept:
        yield f"# Keep {fold(plan.kept)} drained: no recovery has been measured"


def _verdicts(health: Sequence["NodeHealth"], plan: "Draining", until: float) -> str:
    drained = {*plan.drain, *plan.kept}
    rows = (
        f"{n.node} {n.verdict} {'drain' if n.node in drained else 'keep'} {_safe(n.reason)}\n"
        for n in health
    )
    return f"nodescope-verdicts 1 {until:.0f}\n{''.join(rows)}"
