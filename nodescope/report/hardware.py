"""What the cluster has: its classes, each node's figures, and its links."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nodescope.inventory.history.traces import Trace
from nodescope.inventory.names import fold
from nodescope.inventory.units import format_size, plural
from nodescope.probes.catalogue import PROBES
from nodescope.scheduler import classes
from nodescope.scheduler.speeds import WHOLE_NODE

RECENT = 3
MAX_COLUMNS = 60
# The caches have their curves instead.
MAPPED = ("flops", "integer", "branch", "triad", "latency", "net-bandwidth", "net-latency")
MAPPED_GROUPS = ("disk",)

Facts = Mapping[str, Mapping[str, Any]]


def short(value: float) -> float:
    return float(f"{value:.4g}")


def _now(trace: Trace) -> tuple[float, float] | None:
    """Its capacity and its delivered figure. Capacity is best taken from quiet samples."""
    right = np.flatnonzero(~np.isnan(trace.delivered))
    if not len(right):
        return None
    recent = right[-RECENT:]
    quiet = right[trace.quiet[right]][-RECENT:]
    capacity = trace.capacity[quiet if len(quiet) else recent]
    return statistics.median(capacity.tolist()), statistics.median(trace.delivered[recent].tolist())


def _is_ours(trace: Trace) -> bool:
    return bool(trace.key.kernel_version) and trace.key.probe in PROBES


def _current(traces: Iterable[Trace]) -> list[tuple[Trace, tuple[float, float]]]:
    """The newest series of each kind that speaks for a whole node."""
    newest = {}
    for trace in sorted(traces, key=lambda trace: trace.times[-1]):
        key, ours = trace.key, _is_ours(trace)
        if not ours or PROBES[key.probe].waits or key.scope in WHOLE_NODE:
            newest[trace.node, key.probe, key.threads, key.peer, "" if ours else key.scope] = trace
    return [(trace, figures) for trace in newest.values() if (figures := _now(trace))]


def heat_map(traces: Sequence[Trace], facts: Facts, verdicts: Mapping[str, str]) -> dict[str, Any]:
    found: dict[tuple[Any, ...], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for trace, figures in _current(traces):
        key = trace.key
        if not _is_ours(trace):
            column = len(MAPPED) + 1, key.title, "", trace.unit, trace.higher_is_better
        elif key.probe in MAPPED or PROBES[key.probe].group in MAPPED_GROUPS:
            place = MAPPED.index(key.probe) if key.probe in MAPPED else len(MAPPED)
            width = "" if PROBES[key.probe].waits else "all cores" if key.threads > 1 else "1 core"
            column = place, key.probe, width, trace.unit, trace.higher_is_better
        else:
            continue
        found[column][trace.node].append((key.threads, *figures))
    columns = sorted(sorted(found, key=lambda column: -len(found[column]))[:MAX_COLUMNS])

    def cell(entries: list[Any]) -> list[float] | None:
        """Of the widest run, and of the middle peer."""
        widest = [figures for threads, *figures in entries if threads == max(entries)[0]]
        return [short(statistics.median(x)) for x in zip(*widest, strict=True)] or None

    titles = {node: classes.class_name(known) for node, known in facts.items()}
    return {
        "columns": [
            dict(zip(("name", "width", "unit", "higher"), c[1:], strict=True)) for c in columns
        ],
        "rows": [
            {"node": node, "class": titles.get(node, ""), "verdict": verdict}
            | {"cells": [cell(found[column].get(node, [])) for column in columns]}
            for node, verdict in verdicts.items()
        ],
    }


def _summary(known: Mapping[str, Any]) -> list[tuple[str, str]]:
    caches = ", ".join(f"L{c['level']} {format_size(c['size_bytes'])}" for c in known["caches"])
    gpus = Counter(gpu["model"] for gpu in known.get("gpus") or ())
    facts = {
        "CPU": ", ".join([known["arch"], plural(known["threads"], "thread"), *known["isa"][-3:]]),
        "Caches": caches,
        "Memory": format_size(known["memory_bytes"]) if known["memory_bytes"] else "",
        "GPUs": ", ".join(f"{count} x {model}" for model, count in gpus.items()),
        "System": known["os"],
    }
    return [(name, text) for name, text in facts.items() if text]


def describe_classes(facts: Facts, traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """With the median capacity of each of our compute and memory probes."""
    by_node = defaultdict(list)
    for trace, (capacity, _) in _current(filter(_is_ours, traces)):
        if not PROBES[trace.key.probe].waits:
            by_node[trace.node].append((trace.key, capacity))
    described = []
    for title, names in classes.classify(facts).items():
        measured = defaultdict(list)
        for key, capacity in (entry for name in names for entry in by_node[name]):
            measured[key.probe, key.threads].append((key.size_bytes, capacity))
        figures = [
            {"probe": probe, "threads": threads}
            | {"bytes": statistics.median_low(size for size, _ in entries)}
            | {"value": short(statistics.median(value for _, value in entries))}
            for (probe, threads), entries in measured.items()
        ]
        described.append(
            {
                "title": title,
                "nodes": fold(names),
                "count": len(names),
                "facts": _summary(facts[names[0]]),
                "caches": [[f"L{c['level']}", c["size_bytes"]] for c in facts[names[0]]["caches"]],
                "figures": figures,
            }
        )
    return described


def links(traces: Sequence[Trace]) -> dict[str, list[tuple[str, str, float]]]:
    found: dict[str, list[tuple[str, str, float]]] = {"net-latency": [], "net-bandwidth": []}
    for trace, (_, delivered) in _current(t for t in traces if t.key.peer and t.key.probe in found):
        found[trace.key.probe].append((trace.node, trace.key.peer, short(delivered)))
    return found
