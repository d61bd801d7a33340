"""The nodes that a command was asked to work on."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nodescope.inventory.errors import InputError
from nodescope.inventory.names import check_name, expand


@dataclass(frozen=True)
class Host:
    """A node's name, and what an inventory says about reaching it, over ssh's own settings."""

    name: str
    address: str | None = None
    port: int | None = None
    user: str | None = None


def select_hosts(
    include: Sequence[str], exclude: Sequence[str], remembered: Callable[[], Sequence[str]]
) -> list[Host]:
    """Those named, else those remembered, else this machine; less those excluded."""
    if include:
        names = [name for pattern in include for name in expand(pattern)]
    else:
        names = [check_name(name) for name in remembered()] or [socket.gethostname()]
    unwanted = {name for pattern in exclude for name in expand(pattern)}
    hosts = [Host(name) for name in dict.fromkeys(names) if name not in unwanted]
    if not hosts:
        raise InputError("no node is left to work on. Check -w and -x.")
    return hosts
