"""The last trace of each workload."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from nodescope.inventory.history.applications import read_jobs
from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import main_names
from nodescope.inventory.units import format_brief, plural, shorten_stamp

MAX_JOBS = 6
MAX_SIDE = 64  # Of the traffic matrix. More ranks are joined in blocks.


def describe(history: History, names: Collection[str]) -> list[dict[str, Any]]:
    """Without those that ran only on nodes that were left out."""
    main = main_names(history)
    return [
        _job(summary, timeline)
        for summary, timeline in read_jobs(history, MAX_JOBS)
        if any(row["node"] not in main or main[row["node"]] in names for row in summary["ranks"])
    ]


def _job(summary: Mapping[str, Any], timeline: Mapping[str, Any]) -> dict[str, Any]:
    size, rows = summary["size"], {row["rank"]: row for row in summary["ranks"]}
    block = -(-size // MAX_SIDE)
    messages, sizes = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for flow in summary["traffic"]:
        messages[pair := (flow["from"] // block, flow["to"] // block)] += flow["messages"]
        sizes[pair] += flow["bytes"]
    nodes = plural(len({row["node"] for row in rows.values()}), "node")
    about = f"{plural(size, 'rank')} on {nodes}, for {format_brief(summary['seconds'])}"
    return {
        "workload": summary["workload"],
        "verdict": summary["verdict"],
        "notes": [f"{about}, at {shorten_stamp(summary['time'])} UTC", *summary["notes"]],
        "size": size,
        "ranks": [rows[rank] for rank in timeline["ranks"]],
        "timeline": timeline,
        "block": block,
        "traffic": [[*pair, count, sizes[pair]] for pair, count in messages.items()],
    }
