"""Ways to get a pipe to a command on a node."""

import socket
import threading
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from nodescope.inventory.errors import InputError
from nodescope.inventory.hosts import Host
from nodescope.inventory.transports.pipe import Pipe, ProcessPipe
from nodescope.inventory.transports.ssh_config import resolve

if TYPE_CHECKING:
    from nodescope.inventory.transports.paramiko_client import ParamikoClient

CONNECT_TIMEOUT_S = 10.0


class Transport(StrEnum):
    AUTO = "auto"
    PARAMIKO = "paramiko"
    LOCAL = "local"


@dataclass(frozen=True)
class Access:
    """How to reach nodes."""

    transport: Transport = Transport.AUTO
    ssh_config: Path | None = None
    python: str | None = None
    timeout_s: float = CONNECT_TIMEOUT_S  # For a node to show that it is switched on.


def is_this_machine(name: str) -> bool:
    own = socket.gethostname()
    return name in ("localhost", own, own.partition(".")[0])


class Connector:
    """Opens pipes from any thread, and holds what they share."""

    def __init__(self, access: Access) -> None:
        if access.ssh_config and not access.ssh_config.exists():
            raise InputError(f"{access.ssh_config}: no such ssh_config file.")
        self.access = access
        self._lock = threading.Lock()
        self._paramiko: ParamikoClient | None = None

    def open(self, host: Host, command: str) -> Pipe:
        """Start a shell command on a node. Raises NodeError."""
        transport = self.access.transport
        here = (
            transport == Transport.AUTO and is_this_machine(host.name) and host == Host(host.name)
        )
        if transport == Transport.LOCAL or (here and not self.access.ssh_config):
            return ProcessPipe(["/bin/sh", "-c", f"exec {command}"])
        config = resolve(host, self.access.ssh_config)
        if here and config.is_plain(host.name):
            return ProcessPipe(["/bin/sh", "-c", f"exec {command}"])
        return self._client().open(config, command)

    def _client(self) -> "ParamikoClient":
        with self._lock:
            if not self._paramiko:
                # Imported late, since paramiko takes 0.2 s and a local probe has no use for it.
                from nodescope.inventory.transports.paramiko_client import ParamikoClient

                self._paramiko = ParamikoClient(self.access.timeout_s)
            return self._paramiko

    def close(self) -> None:
        if self._paramiko:
            self._paramiko.close()
