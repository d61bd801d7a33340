"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nodescope.inventory.transports import Transport

Include = Annotated[
    list[str] | None,
    Option(
        "-w",
        "--nodes",
        metavar="NODES",
        help="Nodes, as in 'node[01-16],@gpu'. By default those in the config or the history.",
    ),
]
Exclude = Annotated[
    list[str] | None, Option("-x", "--exclude", metavar="NODES", help="Nodes to leave out.")
]
InventoryFile = Annotated[
    Path | None,
    Option(
        "-i",
        "--inventory",
        metavar="FILE",
        help="A host list, hostfile, Ansible inventory, slurm.conf, genders file or CSV.",
    ),
]
SshConfig = Annotated[
    Path | None, Option("-F", "--ssh-config", metavar="FILE", help="An ssh_config, as in ssh.")
]
Via = Annotated[
    Transport | None, Option("--transport", help="How to reach nodes. By default auto.")
]
Python = Annotated[
    str | None, Option("--python", metavar="PATH", help="Python 3.6 or later on the nodes.")
]
Db = Annotated[
    str | None,
    Option("--db", metavar="PATH|URL", envvar="NODESCOPE_DB", help="The history to use."),
]
Cluster = Annotated[
    str | None,
    Option(
        "--cluster", metavar="NAME", envvar="NODESCOPE_CLUSTER", help="Within a shared history."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Partition = Annotated[
    str | None, Option("-p", "--partition", metavar="NAME", help="Slurm's partition.")
]
Account = Annotated[str | None, Option("-A", "--account", metavar="NAME", help="Slurm's account.")]
TimeLimit = Annotated[
    str | None, Option("--time", metavar="TIME", help="The limit of a Slurm job.")
]
QueueWait = Annotated[
    str | None, Option("--queue-wait", metavar="TIME", help="How long a probe may queue in Slurm.")
]
IdleOnly = Annotated[bool, Option("--idle-only", help="Probe only nodes with no Slurm job.")]
Exclusive = Annotated[bool, Option("--exclusive", help="Ask Slurm for whole nodes.")]

Everything = Annotated[bool, Option("--all", help="In a terminal too, show every row.")]

Probes = Annotated[
    list[str] | None,
    Option("--probes", metavar="A,B", help="Only these probes, groups or metrics."),
]
Since = Annotated[
    str | None,
    Option("--since", metavar="TIME", help="A date and time, an age such as 2h, or a step."),
]
Until = Annotated[str | None, Option("--until", metavar="TIME", help="As --since.")]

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
Arch = Annotated[str | None, Option("--arch", metavar="NAME", help="Only x86_64, aarch64, ...")]
Isa = Annotated[
    list[str] | None,
    Option("--isa", metavar="A,B", help="Instruction sets it needs, as in avx512."),
]
Gpus = Annotated[int, Option("--gpus", min=0, metavar="N", help="GPUs that it needs.")]
GpuMemory = Annotated[
    str | None, Option("--gpu-memory", metavar="SIZE", help="Free memory it needs on each GPU.")
]

# Commands that connect to nothing accept these too, so that one set of options serves a script.
IgnoredSshConfig = Annotated[Path | None, Option("-F", "--ssh-config", hidden=True)]
IgnoredVia = Annotated[Transport | None, Option("--transport", hidden=True)]
IgnoredPython = Annotated[str | None, Option("--python", hidden=True)]
IgnoredDb = Annotated[str | None, Option("--db", hidden=True)]

Command = Callable[..., None]


def gathered(**makers: Callable[..., object]) -> Callable[[Command], Command]:
    """Replace a command's parameters by the options of the functions that make them.

    Typer reads options only from a command's own signature, and many commands share these.
    """

    def decorate(command: Command) -> Command:
        parts = {name: inspect.signature(maker).parameters for name, maker in makers.items()}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            made = {
                name: makers[name](**{option: given.pop(option) for option in options})
                for name, options in parts.items()
            }
            command(**made, **given)

        own = inspect.signature(command).parameters
        flat = [p for name in own for p in parts.get(name, {name: own[name]}).values()]
        run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in flat}
        return run

    return decorate
