"""Keeps a replay from spoiling the program's real files. This runs on nodes, on Python 3.6."""
# ruff: noqa: UP006, UP035

import builtins
import errno
import io
import os
import sys
from typing import Any, Dict, Tuple

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, and which of their arguments name what they change.
CHANGES = {"os.remove": (0,), "os.rename": (0, 1), "os.truncate": (0,), "shutil.rmtree": (0,)}


def put_up(folder: str) -> None:
    """Files that `open` would write elsewhere go into the folder, and other changes are refused."""
    temporary = os.path.join(folder, ".nodescope", "elsewhere")
    os.makedirs(temporary, exist_ok=True)
    os.environ["TMPDIR"] = temporary
    allowed = (os.path.join(os.path.realpath(folder), ""), "/dev/", "/proc/")
    moved: Dict[str, str] = {}
    plain_open, plain_replace = io.open, os.replace

    def outside(file: Any) -> str:
        path = "" if isinstance(file, int) else os.path.realpath(os.fsdecode(file))
        return "" if (path + "/").startswith(allowed) else path

    def stand_in(file: Any, writes: bool) -> Any:
        path = outside(file)
        if path and writes:
            moved.setdefault(path, os.path.join(temporary, str(len(moved))))
        return moved.get(path, file)

    def redirected(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        return plain_open(stand_in(file, bool(set(mode) & set("wax"))), mode, *args, **options)

    def replace(source: Any, target: Any) -> None:
        source = stand_in(source, False)
        if outside(source):
            refuse(source)
        plain_replace(source, stand_in(target, True))

    def refuse(file: Any) -> None:
        raise PermissionError(errno.EACCES, "a replay may change only its scratch folder", file)

    def audit(event: str, arguments: Tuple[Any, ...]) -> None:
        places = (0,) if event == "open" and arguments[2] & WRITING else CHANGES.get(event, ())
        for place in places:
            if outside(arguments[place]):
                refuse(arguments[place])

    builtins.open = io.open = redirected
    os.replace = os.rename = replace  # type: ignore[assignment]
    if hasattr(sys, "addaudithook"):  # From Python 3.8.
        sys.addaudithook(audit)
