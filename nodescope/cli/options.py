"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nodescope.inventory.transports import Transport

Include = Annotated[
    list[str] | None,
    Option(
        "-w",
        "--nodes",
        metavar="NODES",
        help="Nodes, as in 'node[01-16],gpu1'. By default those in the history, else this machine.",
    ),
]
Exclude = Annotated[
    list[str] | None, Option("-x", "--exclude", metavar="NODES", help="Nodes to leave out.")
]
SshConfig = Annotated[
    Path | None, Option("-F", "--ssh-config", metavar="FILE", help="An ssh_config, as in ssh.")
]
Via = Annotated[Transport, Option("--transport", help="How to reach nodes.")]
Python = Annotated[
    str | None, Option("--python", metavar="PATH", help="Python 3.6 or later on the nodes.")
]
Db = Annotated[
    str | None, Option("--db", metavar="PATH", envvar="NODESCOPE_DB", help="The history to use.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]

Workload = Annotated[
    str | None,
    Option(
        "--workload",
        metavar="NAME",
        help="balanced, compute, memory, latency, network, io, or a program that you have run.",
    ),
]
Cores = Annotated[int, Option("--cores", min=1, metavar="N", help="Cores that the job needs.")]
Memory = Annotated[
    str | None, Option("--memory", metavar="SIZE", help="Free memory that it needs, as in 16G.")
]
Duration = Annotated[
    str | None, Option("--duration", metavar="TIME", help="About how long it runs, as in 2h.")
]
Size = Annotated[
    float | None,
    Option("--size", metavar="X", help="The size of its input, in any unit that you keep to."),
]

# Commands that connect to nothing accept these too, so that one set of options serves a script.
IgnoredSshConfig = Annotated[Path | None, Option("-F", "--ssh-config", hidden=True)]
IgnoredVia = Annotated[Transport | None, Option("--transport", hidden=True)]
IgnoredPython = Annotated[str | None, Option("--python", hidden=True)]
