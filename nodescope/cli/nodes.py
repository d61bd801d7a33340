"""`nodescope nodes` and `nodescope forget`."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import InputError
from nodescope.inventory.names import fold
from nodescope.inventory.units import format_size, format_time, plural

MAX_ROWS = 32


@options.gathered(setup=Setup)
def nodes(
    setup: Setup,
    names_only: Annotated[
        bool, Option("--list", help="Print the names, one a line, without connecting.")
    ] = False,
    changes: Annotated[
        bool, Option("--changes", help="Show how stored facts have changed, without connecting.")
    ] = False,
    details: Annotated[
        bool, Option("--details", help="A row for each node, however many.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show the nodes' hardware, by class, and flag those unlike their twins.

    Example: nodescope nodes -i hosts.ini -w @gpu
    """
    if changes:
        _show_changes(setup, as_json)
    elif names_only and as_json:
        output.print_json({"nodes": [{"node": host.name} for host in setup.hosts()]})
    elif names_only:
        output.say("\n".join(host.name for host in setup.hosts()))
    else:
        _show_census(setup, details, as_json)


def _show_census(setup: Setup, details: bool, as_json: bool) -> None:
    from nodescope.scheduler.census import take_census
    from nodescope.scheduler.classes import classify
    from nodescope.scheduler.fleet import Fleet, Visit
    from nodescope.scheduler.recorder import Recorder

    visits, recorder = [Visit(host) for host in setup.hosts()], Recorder(setup.history)
    with Fleet(setup.access()) as fleet:
        found = take_census(fleet, recorder, visits)
    classes = classify(found)
    if as_json:
        unknown = dict.fromkeys(("arch", "cpus", "memory_bytes"))
        entries = [output.status_of(visit) | found.get(visit.name, unknown) for visit in visits]
        listed = [{"class": title, "nodes": names} for title, names in classes.items()]
        output.print_json({"nodes": entries, "classes": listed})
    elif found:
        for title, names in classes.items():
            output.say(f"{fold(names)}: {title}")
            _print_class([found[name] for name in names])
        if details or len(found) <= MAX_ROWS:
            _print_rows(found)
        flags = output.grouped(
            (name, flag) for name, node in found.items() for flag in node["flags"]
        )
        if flags:
            output.say("\n".join(["\nUnlike their twins:", *flags]))
    output.finish(visits, recorder.error)


def _facts_in_words(node: Mapping[str, Any]) -> dict[str, list[object]]:
    kinds = [f"{name} CPUs {cpus}" for name, cpus in node["core_classes"].items()]
    counts = [plural(node[f"{thing}s"], thing) for thing in ("socket", "core", "thread")]
    gpus = Counter((gpu["model"], gpu["memory_bytes"]) for gpu in node["gpus"])
    turbo = {None: None, True: "turbo on", False: "turbo off"}[node["turbo"]]
    memory, speed = node["memory_bytes"], node["link_mbit_s"]
    return {
        "cpu": [
            node["arch"],
            *counts,
            *kinds,
            node["governor"] and f"governor {node['governor']}",
            turbo,
        ],
        "isa": [" ".join(node["isa"]), not node["kernels"] and "kernels are unsupported here"],
        "caches": [
            f"L{c['level']} {c['count']} x {format_size(c['size_bytes'])}" for c in node["caches"]
        ],
        "memory": [memory and format_size(memory), plural(node["numa_nodes"], "NUMA node")],
        "gpus": [
            f"{n} x {model} {format_size(size) if size else ''}"
            for (model, size), n in gpus.items()
        ],
        "network": [speed and f"{speed / 1000:g} Gbit/s"],
        "system": [node["os"], f"Linux {node['kernel']}", node["virtualisation"]],
    }


def _print_class(members: list[Mapping[str, Any]]) -> None:
    """What most members have. The others are flagged further down."""
    described = [_facts_in_words(member) for member in members]
    for topic in described[0]:
        lines = Counter(
            ", ".join(str(word) for word in facts[topic] if word) for facts in described
        )
        if usual := lines.most_common(1)[0][0]:
            output.say(f"  {topic:9}{usual}")
    output.say()


def _gpu_state(gpu: Mapping[str, Any]) -> str:
    free = "?" if gpu["free_bytes"] is None else format_size(gpu["free_bytes"])
    return f"{free} free" + ("" if gpu["use"] is None else f" at {gpu['use']:.0%}")


def _print_rows(found: Mapping[str, Mapping[str, Any]]) -> None:
    columns = {
        ">cpus": lambda node: str(node["cpus"]),
        ">quota": lambda node: node["cpu_quota"] and f"{node['cpu_quota']:.3g}",
        ">busy": lambda node: f"{node['busy_cores']:.1f}",
        ">free memory": lambda node: format_size(node["free_memory_bytes"]),
        ">limit": lambda node: (
            node["memory_limit_bytes"] and format_size(node["memory_limit_bytes"])
        ),
        ">temp": lambda node: node["temperature_c"] and f"{node['temperature_c']:.0f} C",
        "gpus": lambda node: ", ".join(map(_gpu_state, node["gpus"])),
    }
    cells = {header: list(map(show, found.values())) for header, show in columns.items()}
    shown = {
        header: [cell or "-" for cell in column] for header, column in cells.items() if any(column)
    }
    output.print_table(["node", *shown], zip(found, *shown.values(), strict=True))


def _show_changes(setup: Setup, as_json: bool) -> None:
    from nodescope.inventory.history.nodes import fact_changes
    from nodescope.scheduler.classes import fact_differences, fact_label, show_fact

    names = setup.stored_names()
    found = [
        {"time": format_time(time), "node": node, "fact": key, "before": before, "after": after}
        for node, versions in fact_changes(setup.history).items()
        if node in names
        for time, key, before, after in fact_differences(versions)
    ]
    found.sort(key=lambda change: change["time"])
    if as_json:
        output.print_json({"changes": found})
    elif not found:
        output.say("No node's facts have changed since it was first seen.")
    else:
        rows = (
            (
                c["time"][:16],
                c["node"],
                fact_label(c["fact"]),
                " -> ".join(show_fact(c["fact"], c[k]) for k in ("before", "after")),
            )
            for c in found
        )
        output.print_table(("seen", "node", "fact", "change"), rows)


@options.gathered(setup=with_stored_nodes)
def forget(setup: Setup, as_json: options.Json = False) -> None:
    """Delete retired nodes from the history, with all their measurements and runs.

    Example: nodescope forget -w 'old[1-4]'
    """
    from nodescope.inventory.history.nodes import forget_nodes

    if not setup.include:
        raise InputError("name the nodes to forget with -w.")
    names = sorted(setup.stored_names())
    if not names:
        raise InputError("the history has none of those nodes.")
    forget_nodes(setup.history, names)
    if as_json:
        output.print_json({"forgotten": names})
    else:
        output.say(f"Forgot {fold(names)}.")
