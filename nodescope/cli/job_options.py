"""The options that say how users' commands are started."""

import contextlib
import os
import re
from typing import Annotated

from typer import Option

from nodescope.inventory.errors import InputError, printable
from nodescope.scheduler.jobs.spec import Job

Env = Annotated[
    list[str] | None,
    Option("--env", metavar="NAME[=VALUE]", help="Set a variable, or pass on your own."),
]
SetupCommand = Annotated[
    str | None,
    Option("--setup", metavar="COMMAND", help="Run this first, as in 'module load gcc'."),
]
Nice = Annotated[bool, Option("--nice", help="Run at low priority, to spare the node's owner.")]
Detach = Annotated[
    bool, Option("--detach", help="Go on without this computer. Prints the job's number.")
]
RecordArguments = Annotated[
    bool, Option("--record-arguments", help="Store the command line in the history.")
]


def job_from(
    chdir: Annotated[
        str | None,
        Option("--chdir", metavar="DIR", help="Where to run. By default, this directory."),
    ] = None,
    env: Env = None,
    setup_command: SetupCommand = None,
    nice: Nice = False,
) -> Job:
    # A ~ that the shell has left alone is for the node to expand.
    folder = (
        chdir if chdir and chdir[0] == "~" else os.path.normpath(os.path.join(_here(), chdir or ""))
    )
    return Job(folder, dict(map(_variable, env or ())), setup_command, nice)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"--env: {printable(name, 40)!r} is not a variable's name.")
    if not equals and name not in os.environ:
        raise InputError(f"--env {name}: it is not set here. Give its value, as in {name}=1.")
    return name, value if equals else os.environ[name]


def _here() -> str:
    """The working directory as the shell spells it, since nodes may mount its target elsewhere."""
    with contextlib.suppress(KeyError, OSError):
        if os.path.isabs(os.environ["PWD"]) and os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    try:
        return os.getcwd()
    except OSError:
        raise InputError("the working directory is gone. Change to another.") from None
