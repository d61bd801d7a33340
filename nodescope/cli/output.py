"""Results to stdout, everything else to stderr. No text is ever taken as markup."""

import contextlib
import json
import os
import re
import select
import shutil
import sys
import textwrap
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, NoReturn, TypeVar

import typer

from nodescope.inventory.names import fold

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from nodescope.scheduler.fleet import Progress, Visit

SOME_FAILED = 3
MAX_BARS = 12
FEW = 15
Row = TypeVar("Row")
UNLIMITED, MIN_WRAPPED = 10_000, 12  # Columns.


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else UNLIMITED  # In a pipe, a row stays one line for grep.
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _fitted(text: str, stream: IO[str]) -> str:
    """In a terminal, lines break between words. In a pipe each stays whole, for grep."""
    if not stream.isatty():
        return text
    width = shutil.get_terminal_size().columns

    def fit(line: str) -> str:
        indent = " " * (2 + len(line) - len(line.lstrip()))
        # After a comma is where a long range of nodes breaks best.
        words = re.sub(r"(\S{%d,%d},)(?=\S)" % (width // 2, width - 20), "\\1 ", line)  # noqa: UP031
        return textwrap.fill(words, width, subsequent_indent=indent, break_on_hyphens=False)

    return "\n".join(fit(line) if len(line) > width else line for line in text.split("\n"))


def say(text: str = "") -> None:
    print(_fitted(text, sys.stdout), flush=True)


def warn(text: str) -> None:
    print(_fitted(text, sys.stderr), file=sys.stderr)


def first_few(rows: Sequence[Row], everything: bool) -> Sequence[Row]:
    """Of an ordered list, a terminal gets no more than can be read."""
    return rows if everything or not sys.stdout.isatty() or len(rows) <= 1.5 * FEW else rows[:FEW]


def exit_if_unread(wait_s: float) -> None:
    """Wait. A stream that has nothing to say would otherwise never notice a closed pipe."""
    watched = select.poll()
    watched.register(sys.stdout, select.POLLERR | select.POLLHUP)
    if watched.poll(1000 * wait_s):
        raise typer.Exit


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], wrap: bool = True) -> "Table":
    """A header that begins with ">" is right-aligned. Only the last column wraps willingly."""
    from rich.table import Table

    made = Table(
        box=None,
        pad_edge=False,
        header_style="" if os.environ.get("NO_COLOR") else "bold",
        expand=not wrap,
    )
    for header in headers:
        last = header is headers[-1]
        made.add_column(
            header.lstrip(">"),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not (last and wrap),
            overflow="fold" if wrap else "ellipsis",
            ratio=1 if last and not wrap else None,
        )
    for row in rows:
        made.add_row(*row)
    return made


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In a narrow terminal, columns whose header ends in "?" go first. Then words are wrapped."""
    columns = [[*column] for column in zip(headers, *rows, strict=True)]
    if not sys.stdout.isatty():
        _print_plain(columns)
        return
    screen = console()

    def widths() -> list[int]:
        return [max(len(line) for cell in cells for line in cell.split("\n")) for cells in columns]

    def least(gap: int) -> int:
        return sum(widths()[:-1]) + gap * (len(columns) - 1) + min(widths()[-1], MIN_WRAPPED)

    if least(1) > screen.width:
        columns = [column for column in columns if not column[0].endswith("?")]
    for column in columns:
        column[0] = column[0].removesuffix("?")
    names, *cells = zip(*columns, strict=True)
    made = table(names, cells)
    made.collapse_padding = least(2) > screen.width
    for each in made.columns if least(1) > screen.width else ():
        each.no_wrap = each.justify == "right"  # Rich would cut off what does not fit.
    with screen.capture() as captured:
        screen.print(made)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _print_plain(columns: Sequence[Sequence[str]]) -> None:
    """One line a row, for grep. Rich would take seconds over ten thousand."""
    padded = []
    for header, *cells in columns:
        cells.insert(0, header.strip(">?").replace("\n", " "))
        width, pad = max(map(len, cells)), str.rjust if header.startswith(">") else str.ljust
        padded.append([pad(cell, width) for cell in cells])
    print("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def grouped(texts: Iterable[tuple[str, str]]) -> list[str]:
    """One line for all the nodes that have the same text."""
    nodes = defaultdict(list)
    for node, text in texts:
        nodes[text].append(node)
    return [f"{fold(names)}: {text}" for text, names in nodes.items()]


def status_of(visit: "Visit") -> dict[str, object]:
    error = visit.error
    status, cause, remedy = (
        (error.status, error.cause, error.remedy) if error else ("ok", None, None)
    )
    return {"node": visit.name, "status": status, "error": cause, "next_step": remedy or None}


def warn_of_failures(visits: Sequence["Visit"]) -> None:
    notes = [(visit.name, note) for visit in visits for note in visit.notes]
    errors = [
        (v.name, f"{e.cause.rstrip('.')}. {e.remedy}".strip()) for v in visits if (e := v.error)
    ]
    for line in grouped(notes + errors):
        warn(line)


def finish(visits: Sequence["Visit"], error: Exception | None) -> NoReturn:
    """Say what went wrong, and exit by how many nodes failed."""
    warn_of_failures(visits)
    if error:
        raise error
    exit_by([visit.error is not None for visit in visits])


def exit_by(failed: Sequence[bool]) -> NoReturn:
    raise typer.Exit(0 if not any(failed) else 1 if all(failed) else SOME_FAILED)


@contextlib.contextmanager
def progress(total: int | None = None) -> Iterator["Progress"]:
    """Bars in a terminal, and plain lines elsewhere. Nothing shows until a node reports."""
    if not sys.stderr.isatty():
        yield _Log()
        return
    with contextlib.ExitStack() as stack:
        yield _Bars(stack, total)


@contextlib.contextmanager
def bar(total: int) -> Iterator[Callable[[int, str], None]]:
    """One bar in the terminal, to be told how many are done and what is going on."""
    from rich import progress as rich

    doing = rich.TextColumn("{task.description}", markup=False)
    columns = rich.BarColumn(30), rich.MofNCompleteColumn(), rich.TimeRemainingColumn(), doing
    with rich.Progress(
        *columns, console=console(stderr=True), transient=True, speed_estimate_period=3600
    ) as display:
        row = display.add_task("", total=total)
        yield lambda done, text: display.update(row, completed=done, description=text)


class _Log:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started = False

    def __call__(self, visit: "Visit", done: float, doing: str) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                warn("probing...")
            if done == 1 and not visit.error:
                warn(f"{visit.name}: probed")


class _Bars:
    def __init__(self, stack: contextlib.ExitStack, total: int | None) -> None:
        from rich import progress as rich

        self._stack, self._total, self._lock = stack, total, threading.Lock()
        self._done: dict[str, float] = {}
        self._rows: dict[str, rich.TaskID] = {}
        self._display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(30),
            rich.TextColumn("{task.fields[doing]}", markup=False),
            console=console(stderr=True),
            transient=True,
            refresh_per_second=2,  # Drawing takes CPU time from a probe of this machine.
        )

    def __call__(self, visit: "Visit", done: float, doing: str) -> None:
        with self._lock:
            if not self._done:
                self._stack.enter_context(self._display)
            self._done[visit.name] = done
            total = self._total or len(self._done)
            if total > 1:
                finished = sum(part == 1 for part in self._done.values())
                self._show("all nodes", sum(self._done.values()) / total, f"{finished} of {total}")
            if done == 1 and visit.name in self._rows:
                self._display.remove_task(self._rows.pop(visit.name))
            elif done < 1 and (visit.name in self._rows or len(self._rows) <= MAX_BARS):
                self._show(visit.name, done, doing)

    def _show(self, name: str, done: float, doing: str) -> None:
        if name not in self._rows:
            self._rows[name] = self._display.add_task(name, total=1, doing=doing)
        self._display.update(self._rows[name], completed=done, doing=doing)
