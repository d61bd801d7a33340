"""Threads whose bugs reach the caller."""

import threading
from collections.abc import Callable


class Threads:
    """Daemons, and not an executor, so that Ctrl-C never waits for a node."""

    def __init__(self, on_bug: Callable[[], object] = lambda: None) -> None:
        self.bugs: list[BaseException] = []
        self._on_bug = on_bug

    def guarded(self, work: Callable[..., object], *arguments: object) -> None:
        try:
            work(*arguments)
        except BaseException as error:
            self.bugs.append(error)
            self._on_bug()

    def start(self, work: Callable[..., object], *arguments: object) -> threading.Thread:
        thread = threading.Thread(target=self.guarded, args=(work, *arguments), daemon=True)
        thread.start()
        return thread

    def finish(self, *threads: threading.Thread) -> None:
        """Wait for these, and raise the first bug of any."""
        for thread in threads:
            thread.join()
        if self.bugs:
            raise self.bugs[0]
