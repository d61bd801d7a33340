"""From the shared options and the config file to the history, the hosts and the way to them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from nodescope.cli import options, output
from nodescope.inventory.config import Config, read_config
from nodescope.inventory.errors import InputError, printable
from nodescope.inventory.history.location import ALL_CLUSTERS, DEFAULT_CLUSTER
from nodescope.inventory.hosts import Host, Inventory, select_hosts
from nodescope.inventory.names import expand, fold, is_name, natural
from nodescope.inventory.transports import Access, Transport
from nodescope.inventory.transports.pacing import CONNECT_TIMEOUT_S
from nodescope.inventory.transports.request import QUEUE_WAIT_S, Request
from nodescope.inventory.units import parse_duration

if TYPE_CHECKING:
    from nodescope.inventory.history.database import History


@dataclass
class Setup:
    include: options.Include = None
    exclude: options.Exclude = None
    inventory_file: options.InventoryFile = None
    ssh_config: options.SshConfig = None
    transport: options.Via = None
    python: options.Python = None
    db: options.Db = None
    cluster: options.Cluster = None
    partition: options.Partition = None
    account: options.Account = None
    time_limit: options.TimeLimit = None
    queue_wait: options.QueueWait = None
    idle_only: options.IdleOnly = False
    exclusive: options.Exclusive = False
    _told_of_clusters = False

    @cached_property
    def config(self) -> Config:
        return read_config()

    @property
    def across(self) -> bool:
        return (self.cluster or self.config.cluster) == ALL_CLUSTERS

    @cached_property
    def database(self) -> "History":
        from nodescope.inventory.history.database import History

        return History(self.db or self.config.db)

    @cached_property
    def history(self) -> "History":
        name = self.cluster or self.config.cluster or DEFAULT_CLUSTER
        if self.across:
            raise InputError(
                "this works on one cluster. --cluster all is for history, rank and best."
            )
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError("a cluster's name is made of letters, digits, dots and dashes.")
        return self.database.of(name)

    def each_cluster(self) -> list["Setup"]:
        if not self.across:
            return [self]
        parts = [replace(self, cluster=name) for name in self.database.clusters()]
        for part in parts:
            part.database = self.database
        return parts

    @property
    def through_slurm(self) -> bool:
        return (self.transport or self.config.transport) == Transport.SLURM

    @property
    def queues(self) -> bool:
        """Whether work must wait for Slurm. Within an allocation, nodes are as good as ours."""
        return self.through_slurm and "SLURM_JOB_ID" not in os.environ

    def check_detach(self, detach: bool) -> None:
        if detach and self.through_slurm and not self.queues:
            raise InputError("nothing outlives an allocation, so use --detach outside it.")

    @cached_property
    def _inventory(self) -> Inventory | None:
        if not (path := self.inventory_file or self.config.inventory):
            return self._from_slurm() if self.through_slurm else None
        from nodescope.inventory.formats import read_inventory

        inventory = read_inventory(path)
        for warning in inventory.warnings:
            output.warn(warning)
        return inventory

    def _from_slurm(self) -> Inventory:
        from nodescope.inventory import slurm

        inventory, inside, wanted = Inventory(), slurm.allocation(), self.access().slurm.partition
        for node in slurm.read_nodes().values():
            listed = not wanted or {*wanted.split(",")} & {*node.partitions}
            if node.name in inside if inside else listed and "future" not in node.states:
                inventory.add(node.name)
                for group in (
                    *node.partitions,
                    *node.features,
                    *node.states,
                    *["gpu"] * bool(node.gpus),
                ):
                    inventory.group(group, [node.name])
        if not inventory.hosts:
            raise InputError(
                f"Slurm has no nodes{f' in the partition {wanted}' if wanted else ''}."
            )
        return inventory

    def hosts(self) -> list[Host]:
        include, exclude = self.include or [], self.exclude or []
        if not (include or self.inventory_file):
            if self.access().transport == Transport.LOCAL:  # It reaches only this machine.
                return select_hosts([], exclude, None, list)
            include, exclude = [*self.config.nodes], [*exclude, *self.config.exclude]
        return select_hosts(include, exclude, self._inventory, self._remembered)

    def _remembered(self) -> Sequence[str]:
        from nodescope.inventory.history.nodes import reachable_names

        return sorted(reachable_names(self.history), key=natural)

    def _named(self, main: Mapping[str, str]) -> tuple[list[str] | None, list[str]]:
        """The names given to include, if any, and to exclude."""
        groups = (
            self._inventory.all_groups if self._inventory else {"all": [*filter(is_name, main)]}
        )

        def names(patterns: Sequence[str]) -> list[str]:
            # An imported name need not be one that a pattern can spell.
            return [n for p in patterns for n in ([p] if p in main else expand(p, groups))]

        named = self.include or (["@all"] if self.inventory_file else None)
        return names(named) if named else None, names(self.exclude or [])

    def stored_names(self, warn: bool = True) -> set[str]:
        """The main names of the chosen nodes that the history knows: by default, all of them."""
        from nodescope.inventory.history.nodes import main_names

        main = main_names(self.history)
        include, exclude = self._named(main)
        if not (main or self._told_of_clusters) and (others := self.database.clusters()):
            self._told_of_clusters = True
            output.warn(
                f"The cluster {self.history.cluster} has no nodes. "
                f"--cluster chooses among {printable(', '.join(others))}."
            )
        if warn and (unknown := _unknown(main, include, exclude)):
            output.warn(f"{fold(unknown)}: not in the history")
        chosen = {main[name] for name in (main if include is None else include) if name in main}
        return chosen - {main.get(name, name) for name in exclude}

    def unknown_names(self) -> list[str]:
        """Those named that the history does not know."""
        from nodescope.inventory.history.nodes import main_names

        main = main_names(self.history)
        return _unknown(main, *self._named(main))

    def stored_probes(self, words: Sequence[str] | None) -> list[str] | None:
        """Imported metrics, probes and groups of probes, by name."""
        from nodescope.inventory.history.bursts import stored_probes
        from nodescope.probes.catalogue import select_probes

        if not words:
            return None
        stored = stored_probes(self.history)
        names = [n for word in words for n in ([word] if word in stored else word.split(","))]
        own = [name for name in names if name not in stored]
        return names + [probe.name for probe in (select_probes(own, stored) if own else ())]

    def access(self, timeout_s: float = CONNECT_TIMEOUT_S) -> Access:
        config = self.config
        transport = self.transport or config.transport or Transport.AUTO
        ssh_config, python = self.ssh_config or config.ssh_config, self.python or config.python
        given = (
            self.partition,
            self.account,
            self.time_limit,
            self.queue_wait,
            self.idle_only,
            self.exclusive,
        )
        if any(given) and transport != Transport.SLURM:
            raise InputError("Slurm's options need --transport slurm.")
        request = Request(
            self.partition or config.partition,
            self.account or config.account,
            parse_duration(self.time_limit) if self.time_limit else None,
            max(1, parse_duration(self.queue_wait)) if self.queue_wait else QUEUE_WAIT_S,
            self.idle_only,
            self.exclusive,
        )
        return Access(transport, ssh_config, python, timeout_s, request)


def _unknown(main: Mapping[str, str], include: list[str] | None, exclude: list[str]) -> list[str]:
    return [
        name for name in dict.fromkeys(include or ()) if name not in main and name not in exclude
    ]


def with_stored_nodes(
    include: options.Include = None,
    exclude: options.Exclude = None,
    inventory_file: options.InventoryFile = None,
    db: options.Db = None,
    cluster: options.Cluster = None,
    ssh_config: options.IgnoredSshConfig = None,
    transport: options.IgnoredVia = None,
    python: options.IgnoredPython = None,
) -> Setup:
    """For commands that connect to nothing."""
    return Setup(include, exclude, inventory_file, transport=Transport.AUTO, db=db, cluster=cluster)
