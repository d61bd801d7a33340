"""Writing the files that users ask for."""

import contextlib
import gzip
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from nodescope.inventory.errors import InputError, NodescopeError

if TYPE_CHECKING:
    from nodescope.inventory.history.database import History


@contextlib.contextmanager
def destination(path: Path | None, history: "History") -> Iterator[IO[bytes]]:
    """A failure leaves an existing file as it was."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    if history.path and path.exists() and path.samefile(history.path):
        raise InputError(f"{path} is the history itself.")
    special = path.exists() and not path.is_file()
    draft = path if special else path.resolve().with_name(f".{path.name}.{os.getpid()}")
    try:
        with gzip.open(draft, "wb") if path.suffix.lower() == ".gz" else draft.open("wb") as file:
            yield cast("IO[bytes]", file)
        if not special:
            draft.replace(path.resolve())
    except OSError as error:
        raise NodescopeError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        if not special:
            with contextlib.suppress(OSError):
                draft.unlink()
