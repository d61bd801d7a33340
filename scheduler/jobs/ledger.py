"""A folder with each task's output, and a journal of its state that survives any interruption."""

import contextlib
import fcntl
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO

from nodescope.inventory.errors import NodescopeError
from nodescope.inventory.records import Run
from nodescope.inventory.text import mistake

FORMAT = 1
JOURNAL = "tasks.jsonl"
STREAMS = {"stdout": "out", "stderr": "err"}
LOCK_WAIT_S = 5


class State(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"  # On a node, in a detached job.
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    LOST = "lost"


@dataclass
class Task:
    number: int
    command: str
    state: State = State.WAITING
    job: str | None = None  # The token of the detached job that it was given to.
    run: Run | None = None

    @property
    def away(self) -> bool:
        """Whether a node holds it, with or without us."""
        return self.job is not None and self.state in (State.QUEUED, State.RUNNING)


class Ledger:
    def __init__(self, folder: Path, journal: IO[bytes] | None = None) -> None:
        """Without the journal, which `open_ledger` gives, it can only be read."""
        self.folder, self._journal = folder, journal
        self.tasks: dict[int, Task] = {}
        self._whole_bytes = 0
        path = folder / JOURNAL
        with explained(folder):
            lines = path.read_bytes().split(b"\n")[:-1]  # A crash may have cut the last one short.
        for line, text in enumerate(lines, 1):
            self._whole_bytes += len(text) + 1
            try:
                record = json.loads(text)
                if record.pop("format") != FORMAT:
                    raise mistake(path, line, "a newer nodescope wrote this. Upgrade nodescope.")
                run, state = record.pop("run"), State(record.pop("state"))
                task = Task(**record, state=state, run=run and Run(**run))
                self.tasks[int(task.number)] = task
            except (ValueError, LookupError, TypeError, AttributeError):
                raise mistake(path, line, "this is not a task's record. Remove it.") from None
        if journal:
            journal.truncate(self._whole_bytes)

    def enrol(self, commands: Sequence[str]) -> list[Task]:
        """A task for each command. They go by their text, so that the file may be edited."""
        seen: Counter[str] = Counter()
        known = {}
        for task in self.tasks.values():
            seen[task.command] += 1
            known[task.command, seen[task.command]] = task
        new: list[Task] = []
        seen, found, last = Counter(), [], max(self.tasks, default=0)
        for command in commands:
            seen[command] += 1
            if not (same := known.get((command, seen[command]))):
                new.append(same := Task(last + len(new) + 1, command))
            found.append(same)
        self.save(new)
        return found

    def save(self, tasks: Iterable[Task]) -> None:
        assert self._journal
        with explained(self.folder):
            for task in tasks:
                self.tasks[task.number] = task
                self._journal.write(json.dumps({"format": FORMAT} | asdict(task)).encode() + b"\n")
            self._journal.flush()

    def output(self, number: int, stream: str) -> Path:
        return self.folder.absolute() / f"{number}.{STREAMS[stream]}"

    def append(self, number: int, stream: str, data: bytes) -> None:
        with explained(self.folder), self.output(number, stream).open("ab") as file:
            file.write(data)

    def clear_output(self, number: int) -> None:
        with explained(self.folder):
            for stream in STREAMS:
                self.output(number, stream).write_bytes(b"")


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NodescopeError(f"cannot use {folder}: {error.strerror}.") from None


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        journal = (folder / JOURNAL).open("ab")
    with journal:
        deadline = time.monotonic() + LOCK_WAIT_S
        with explained(folder):
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise NodescopeError(f"another nodescope is working in {folder}.")
                time.sleep(0.1)
        yield Ledger(folder, journal)
