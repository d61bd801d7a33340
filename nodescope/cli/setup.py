"""From the shared options to the history, the hosts and the way to reach them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nodescope.inventory.hosts import Host, select_hosts
from nodescope.inventory.transports import CONNECT_TIMEOUT_S, Access, Transport

if TYPE_CHECKING:
    from nodescope.inventory.history.database import History


@dataclass
class Setup:
    include: Sequence[str] | None
    exclude: Sequence[str] | None
    db: str | None
    ssh_config: Path | None = None
    transport: Transport = Transport.AUTO
    python: str | None = None

    @cached_property
    def history(self) -> "History":
        from nodescope.inventory.history.database import History

        return History(self.db)

    def hosts(self) -> list[Host]:
        return select_hosts(self.include or (), self.exclude or (), self._remembered)

    def _remembered(self) -> Sequence[str]:
        from nodescope.inventory.history.nodes import reachable_names

        # The local transport would measure this machine under every remembered name.
        return () if self.transport == Transport.LOCAL else reachable_names(self.history)

    def access(self, timeout_s: float = CONNECT_TIMEOUT_S) -> Access:
        return Access(self.transport, self.ssh_config, self.python, timeout_s)
