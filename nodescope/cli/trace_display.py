"""What `trace` prints: lines while the job runs, and tables at its end."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nodescope.cli import output
from nodescope.inventory.history.applications import ShareWriter
from nodescope.inventory.units import format_brief, format_duration, format_size, plural
from nodescope.scheduler.recorder import Recorder
from nodescope.scheduler.tracing.profile import Profile, Stretch, holding_back
from nodescope.scheduler.tracing.recording import Recording
from nodescope.scheduler.tracing.summary import WAITS

LEAST_EVERY_S, USUAL_EVERY_S = 0.2, 1.0
SHOW_EVERY_S = (2, 60)  # Between these, a fifth of the time so far.
ROWS_A_SECOND, INTERVALS = 40, 50  # So that a wide or long job does not flood the history.
LIVE_RANKS = 16
MATRIX_RANKS = 8
CALLS_SHOWN = 6


class Live:
    """Plain lines, since the job writes to the same terminal."""

    def __init__(
        self, recording: Recording, name: str, recorder: Recorder, every_s: float | None
    ) -> None:
        self._recording, self._name, self._recorder = recording, name, recorder
        self._stored, self._shown = Profile(recording), Profile(recording)
        self._writer = ShareWriter(recorder.history)
        self._every_s = every_s and max(LEAST_EVERY_S, every_s)
        self.report_every_s = min(self._every_s or USUAL_EVERY_S, USUAL_EVERY_S)
        self._show_at = every_s or SHOW_EVERY_S[0]

    def tick(self, elapsed_s: float) -> float:
        self.store()
        if elapsed_s >= self._show_at and (stretches := self._shown.advance()):
            with contextlib.suppress(OSError):  # A lost terminal must not end the trace.
                output.warn(_live_lines(stretches, elapsed_s))
            usual_s = min(max(SHOW_EVERY_S[0], elapsed_s / 5), SHOW_EVERY_S[1])
            self._show_at = elapsed_s + (self._every_s or usual_s)
        wide_s = 2 * self._recording.size / ROWS_A_SECOND
        return self._every_s or max(
            USUAL_EVERY_S, wide_s, min(SHOW_EVERY_S[1], elapsed_s / INTERVALS)
        )

    def store(self) -> None:
        if shares := [s for one in self._stored.advance() for s in one.shares(self._name)]:
            with self._recorder.tolerant():
                self._writer.write(shares, 2 * max(self._every_s or 0, SHOW_EVERY_S[1]))


def _live_lines(stretches: Sequence[Stretch], elapsed_s: float) -> str:
    head = f"nodescope: after {format_duration(round(elapsed_s))}"
    if found := holding_back(stretches):
        head += f", the others wait for rank {found[0].number} on {found[0].node}"
        head += ", which is short of CPU time" * found[1]
    ordered = sorted(stretches, key=lambda stretch: stretch.computing)
    if len(ordered) > LIVE_RANKS:
        head += f" (of {len(ordered):,} ranks, those that compute most and least)"
        del ordered[LIVE_RANKS // 2 : -LIVE_RANKS // 2]
    lines, width = [head], max(len(stretch.rank.node) for stretch in ordered)
    for one in sorted(ordered, key=lambda stretch: stretch.rank.number):
        share = round(100 * one.computing)
        stuck = f" in {one.rank.inside}" * (not share and bool(one.rank.inside))
        bar = f"{'#' * round(share / 5):.<20}"
        who = f"rank {one.rank.number:<3} {one.rank.node:<{width}}"
        shares = f"{share:3}% compute {100 - share:3}% waiting"
        lines.append(f"  {who} {bar} {shares}{stuck or f' ({one.queued:.0%} queued)'}")
    return "\n".join(lines)


def _time(seconds: float | None) -> str:
    return "-" if not seconds else format_brief(seconds)


def show_summary(summary: Mapping[str, Any], files: Sequence[Path], everything: bool) -> None:
    rows = summary["ranks"]
    nodes = plural(len({row["node"] for row in rows}), "node")
    about = f"{plural(summary['size'], 'rank')} on {nodes}, {format_brief(summary['seconds'])}"
    output.say(f"\n{summary['workload']}: {about}\n")
    worst = output.first_few(sorted(rows, key=lambda row: -row["caused_seconds"]), everything)
    headers = (
        ">rank",
        "node",
        ">compute",
        ">queued?",
        ">in MPI",
        ">waited",
        ">as sender",
        ">receiver?",
        ">collective",
    )
    output.print_table(headers, map(_rank_cells, sorted(worst, key=lambda row: row["rank"])))
    if hidden := len(rows) - len(worst):
        output.say(f"{hidden:,} more with --all.")
    output.say("The last columns are the others' waiting that each rank caused by being late.\n")
    _show_traffic(summary["traffic"], summary["size"], everything)
    _show_calls(summary["calls"])
    stuck = defaultdict(list)
    for row in rows:
        if row["cut_short"]:
            stuck[row["last_call"]].append(f"rank {row['rank']} on {row['node']}")
    for call, ranks in stuck.items():
        some = ", ".join(ranks[: output.FEW]) + ", ..." * (len(ranks) > output.FEW)
        doing = f"in {call}" if call else "computing"
        output.say(f"Last seen {doing}: {some}.")
    output.say(summary["verdict"])
    if files:
        output.say(f"Wrote {', '.join(map(str, files))}.")


def _rank_cells(row: Mapping[str, Any]) -> list[str]:
    own = (row[f"{what}_seconds"] for what in ("compute", "starved", "mpi", "waited"))
    caused = (row["caused"][kind] for kind in WAITS)
    return [str(row["rank"]), row["node"], *map(_time, (*own, *caused))]


def _show_traffic(flows: Sequence[Mapping[str, int]], size: int, everything: bool) -> None:
    if not flows:
        return
    count, total = (sum(flow[key] for flow in flows) for key in ("messages", "bytes"))
    output.say(f"{plural(count, 'message')}, {format_size(total)}:")
    if size <= MATRIX_RANKS:
        sent = {(flow["from"], flow["to"]): format_size(flow["bytes"]) for flow in flows}
        cells = ([str(a), *(sent.get((a, b), "-") for b in range(size))] for a in range(size))
        output.print_table([">from", *(f">to {b}" for b in range(size))], cells)
    else:
        heaviest = sorted(flows, key=lambda flow: -flow["bytes"])
        shown = heaviest if everything else heaviest[: output.FEW]
        output.print_table(
            (">from", ">to", ">messages", ">bytes"),
            (
                (str(f["from"]), str(f["to"]), f"{f['messages']:,}", format_size(f["bytes"]))
                for f in shown
            ),
        )
        if hidden := len(flows) - len(shown):
            output.say(f"{hidden:,} more pairs with --all.")
    output.say()


def _show_calls(calls: Sequence[Mapping[str, Any]]) -> None:
    shown = [call for call in calls if not call["region"]][:CALLS_SHOWN]
    shown += [call for call in calls if call["region"]][:CALLS_SHOWN]
    cells = ((f"{call['count']:,}", _time(call["seconds"]), call["name"]) for call in shown)
    output.print_table((">calls", ">time", "in"), cells)
    output.say()
