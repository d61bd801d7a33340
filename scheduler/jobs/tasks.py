"""A file of commands, one a line."""

import re
import shlex
from pathlib import Path

from nodescope.inventory.errors import InputError, printable
from nodescope.inventory.text import mistake, read_text
from nodescope.scheduler.profiles import workload_name

MAX_BYTES = 64 << 20
MAX_TASKS = 100_000
MAX_COMMAND_BYTES = 128_000  # Linux passes no longer word to a shell.


def read_commands(path: Path) -> list[str]:
    commands, unfinished = [], ""
    for line, text in enumerate([*read_text(path, MAX_BYTES).split("\n"), ""], 1):
        if not unfinished and text.lstrip().startswith("#"):
            continue
        if (len(text) - len(text.rstrip("\\"))) % 2:
            unfinished += text[:-1]
            continue
        command, unfinished = (unfinished + text).strip(), ""
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise mistake(path, line, f"a command may have up to {MAX_COMMAND_BYTES:,} bytes.")
        if command:
            commands.append(command)
        if len(commands) > MAX_TASKS:
            raise mistake(path, line, f"a batch may have up to {MAX_TASKS:,} commands.")
    if not commands:
        raise InputError(f"{path} has no commands. Write one on each line.")
    return commands


def program_of(command: str) -> str:
    """The workload that a shell command is recorded under."""
    rest = re.sub(r"^(cd\s[^;&]*(&&|;)\s*)+", "", command[:1000])
    try:
        words = shlex.split(rest)
    except ValueError:
        words = rest.split()
    return printable(workload_name(["env", *words])).strip(";&") or "command"
