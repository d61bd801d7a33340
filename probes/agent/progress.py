"""Reading a program's progress from its output. The controller reads a reference run with it."""

import math
import os
import re
import termios
from typing import List, Optional, Tuple

MAX_LINE_BYTES = 1 << 16
MAX_MARKS = 4096
COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def terminal() -> Tuple[int, int]:
    """Our end and the program's. Into a pipe, most programs would print only every few kB."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


def read_terminal(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, MAX_LINE_BYTES)
    except OSError:  # How Linux says that the other end is closed.
        return b""


class Marks:
    """When the program reached each position. A position counts steps from the first match.

    The pattern's first group is the step's number. Without one, each matching line is a step.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._rest = b""
        self._number: Optional[float] = None
        self._stride = 1.0
        self._kept: List[Tuple[float, float]] = []
        self._every = 1
        self.count = 0
        self.latest = (0.0, 0.0)

    def feed(self, data: bytes, seconds: float) -> None:
        *lines, rest = re.split(b"[\r\n]", self._rest + data)
        self._rest = rest[-MAX_LINE_BYTES:]
        for line in lines:
            found = self._pattern.search(COLOURS.sub("", line.decode(errors="replace")))
            if found:
                self._step(found.group(1) if self._pattern.groups else self.count, seconds)

    def _step(self, word: object, seconds: float) -> None:
        try:
            number = float(str(word).replace(",", ""))
        except ValueError:
            return
        if number == self._number or not math.isfinite(number):
            return
        if self._number is not None and number > self._number:
            self._stride = number - self._number  # Else a new epoch began, or it counts down.
        self.latest = (self.latest[0] + self._stride if self.count else 0.0, seconds)
        if self.count % self._every == 0:
            self._kept.append(self.latest)
            if len(self._kept) > MAX_MARKS:
                self._kept, self._every = self._kept[::2], 2 * self._every
        self._number, self.count = number, self.count + 1

    def all(self) -> List[Tuple[float, float]]:
        """Positions with their times, thinned evenly if there were very many."""
        late = self.count and self._kept[-1] != self.latest
        return [*self._kept, self.latest] if late else self._kept
