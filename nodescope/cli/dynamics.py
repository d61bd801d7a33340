"""`nodescope dynamics`."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import NodescopeError
from nodescope.inventory.records import Moment

if TYPE_CHECKING:
    from nodescope.scheduler.dynamics import Entity

BARS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH, TOP = 20, 4
MIN_RANGE = 0.1  # Of the top speed, so that a steady series looks flat.


@options.gathered(setup=with_stored_nodes)
def dynamics(
    setup: Setup,
    probes: options.Probes = None,
    since: options.Since = None,
    until: options.Until = None,
    top: Annotated[
        int | None,
        Option("--top", min=1, metavar="N", help=f"Children to show of each: {TOP} without --all."),
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Open every branch, not only the worst.")
    ] = False,
    raw: Annotated[bool, Option("--raw", help="Use raw samples, for the shortest scales.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show where performance is lost: by node, probe, time scale and episode.

    Example: nodescope dynamics -w node3 --probes triad
    """
    tree = tree_of(setup, probes, since, until, raw)
    if as_json:
        output.print_json(_document(tree))
        return
    rows = _rows(
        tree, 0, top or (sys.maxsize if everything else TOP), everything, opened=True, stepped=False
    )
    output.print_table((">severity", "speed", "where"), rows)
    output.say("\nA severity is a share of performance lost, and a parent's is its children's sum.")
    if not everything:
        output.say("Drill down with -w NODE and --probes NAME, or open every branch with --all.")


def tree_of(
    setup: Setup,
    probes: Sequence[str] | None,
    since: str | None,
    until: str | None,
    raw: bool = False,
) -> "Entity":
    from nodescope.inventory.history.traces import read_traces
    from nodescope.scheduler.dynamics import build_tree

    at, wanted = Moment.parse(until) or Moment.now(), setup.stored_probes(probes)
    traces = read_traces(setup.history, at, Moment.parse(since), setup.stored_names(), wanted)
    if not traces:
        raise NodescopeError("nothing stored matches. `probe` and `import` add measurements.")
    return build_tree(setup.history, traces, at, raw)


def _document(entity: "Entity") -> dict[str, Any]:
    head = {"kind": entity.kind, "name": entity.name, "severity": entity.severity}
    return head | entity.about | {"children": [_document(child) for child in entity.children]}


def sparkline(speeds: Any) -> str:
    import numpy as np

    parts = np.array_split(speeds, min(SPARK_WIDTH, len(speeds)))
    heights = np.array([part.mean() for part in parts])
    span = max(np.ptp(heights), MIN_RANGE * abs(heights.max())) or 1
    return "".join(BARS[round(7 * (1 - (heights.max() - height) / span))] for height in heights)


def _label(entity: "Entity", stepped: bool) -> str:
    about = entity.about
    if entity.kind == "probe" and not about["enough"]:
        return f"{entity.name}: not enough data"
    if entity.kind != "episode":
        return {"cluster": "cluster", "band": f"scale {entity.name}"}.get(entity.kind, entity.name)
    from nodescope.scheduler.dynamics import episode_label

    return episode_label(entity, stepped)


def _rows(
    entity: "Entity", depth: int, top: int, everything: bool, opened: bool, stepped: bool
) -> Iterator[tuple[str, str, str]]:
    stepped = entity.about.get("time_unit", "step" if stepped else "s") == "step"
    worst = entity
    while worst.speeds is None and worst.kind == "node" and worst.children:
        worst = worst.children[0]
    spark = sparkline(worst.speeds) if worst.speeds is not None and len(worst.speeds) else ""
    severity = f"{entity.severity:.1%}" if entity.about.get("enough", True) else "-"
    yield severity, spark, " " * depth + _label(entity, stepped)
    if not opened:
        return
    for place, child in enumerate(entity.children[:top]):
        # A band says little without its episodes, and a class without its nodes.
        follow = everything or place == 0 or child.kind in ("band", "class")
        yield from _rows(child, depth + 1, top, everything, follow, stepped)
    if rest := entity.children[top:]:
        yield (
            f"{sum(child.severity for child in rest):.1%}",
            "",
            f"{' ' * (depth + 1)}{len(rest)} more",
        )
