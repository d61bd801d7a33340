"""What `study` prints."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nodescope.cli import output
from nodescope.inventory.names import fold
from nodescope.inventory.units import (
    format_duration,
    format_number,
    format_size,
)

if TYPE_CHECKING:
    from nodescope.scheduler.study.replay import Run


def run_figures(run: "Run", runs: Sequence["Run"]) -> dict[str, float | None]:
    from nodescope.scheduler.study import summary

    return {
        "mean_completion_s": summary.mean_completion_s(run),
        "mean_placing_s": summary.mean_placing_s(run),
        "utilisation": summary.utilisation(run),
        "owner_slowdown": summary.owner_slowdown(run, runs) if run.policy else None,
    }


def run_line(run: "Run", runs: Sequence["Run"]) -> str:
    completion_s, _, used, slowdown = run_figures(run, runs).values()
    parts = [f"jobs {format_number(completion_s)} s"] if completion_s else []
    parts.append(f"utilisation {used:.0%}")
    parts += [] if slowdown is None else [f"owners {slowdown:+z.0%}"]
    return f"seed {run.seed}, {run.policy or 'owners alone'}: {', '.join(parts)}"


def print_suite(suite: Sequence[dict[str, Any]]) -> None:
    def row(found: dict[str, Any]) -> list[str]:
        moved = found["sent_bytes_per_round"] + found["disk_bytes_per_round"]
        return [
            found["program"],
            f"{format_number(1e3 * found['round_s'])} ms",
            *(f"{found[f'{part}_share']:.0%}" for part in ("cpu", "communication", "io")),
            format_size(found["memory_bytes"]),
            format_number(found["messages_per_round"]),
            format_size(moved),
            fold(found["nodes"]),
        ]

    headers = ("program", ">round", ">CPU", ">comm", ">I/O", ">memory", ">messages", ">bytes", "on")
    output.print_table(headers, map(row, suite))
    output.say("Memory is for each rank. Messages and bytes are for each rank and round.\n")


def _short(end: float) -> str:
    return format_number(round(end, 2))


def print_policies(figures: Sequence[dict[str, Any]], runs: Sequence["Run"]) -> None:
    from nodescope.scheduler.study.policies import BLIND

    def cell(found: dict[str, float] | None, percent: bool) -> str:
        if not found:
            return "-"
        value, low, high = found.values()
        shown = f"{value:z.0%}" if percent else format_number(value)
        if low is None:
            return shown
        return (
            f"{shown} ± {100 * (high - value):.0f}"
            if percent
            else f"{shown} ({_short(low)}-{_short(high)})"
        )

    columns = {
        "completion_s": "completion (s)",
        "completion_ratio": "vs nodescope",
        "utilisation": "utilisation",
        "owner_slowdown": "owners",
    }
    columns = {key: title for key, title in columns.items() if any(f[key] for f in figures)}
    rows = [[f["policy"], *(cell(f[k], "completion" not in k) for k in columns)] for f in figures]
    output.print_table(["policy", *columns.values()], rows)
    if waits_s := [job.placing_s for run in runs if run.policy not in BLIND for job in run.jobs]:
        wait = format_duration(sum(waits_s) / len(waits_s))
        output.say(f"Where a policy reads the load, completion includes about {wait} for that.")
    if "owner_slowdown" in columns:
        output.say("The last column is how much the owners were slowed.")
    seeds = len({run.seed for run in runs})
    output.say(
        f"Means, with 95% intervals over {seeds} seeds."
        if seeds > 1
        else "Any 95% intervals are over batches of one seed's jobs. More seeds are safer."
    )
