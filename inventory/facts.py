"""What a node is: the agent's raw files, parsed."""

import hashlib
import ipaddress
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodescope.inventory.errors import number, printable
from nodescope.inventory.load import Load
from nodescope.inventory.topology import MAX_CPUS, Topology, format_cpu_list, parse_topology


@dataclass(frozen=True)
class Interface:
    name: str
    addresses: tuple[str, ...]
    mbit_s: int | None


@dataclass(frozen=True)
class Facts:
    hostname: str
    identity: str
    boot_id: str
    arch: str
    pointer_bits: int  # Of the node's Python, which is what kernels are called from.
    kernel: str
    os: str
    topology: Topology
    allowed: tuple[int, ...]
    memory_bytes: int | None
    interfaces: tuple[Interface, ...]
    ssh_address: str | None  # The node's end of our connection.

    def describe(self, load: Load) -> dict[str, Any]:
        """The lasting facts, as the history stores them and `nodes` shows them."""
        cpus = self.topology.cpus.values()
        classes = self.topology.core_classes()
        caches = Counter((c.level, c.size_bytes) for c in {c for cpu in cpus for c in cpu.caches})
        models = dict.fromkeys(self.topology.cpus[ids[0]].model for ids in classes.values())
        return {
            "arch": self.arch,
            "cpu_model": " + ".join(models),
            "cpus": load.threads,
            "cpus_allowed": format_cpu_list(self.allowed),
            "cpu_quota": load.quota,
            "sockets": len({cpu.socket for cpu in cpus}),
            "cores": len({cpu.core for cpu in cpus}),
            "threads": len(cpus),
            "caches": [
                {"level": level, "size_bytes": size, "count": count}
                for (level, size), count in sorted(caches.items())
            ],
            "memory_bytes": self.memory_bytes,
            "memory_limit_bytes": load.memory_limit_bytes,
            "os": self.os,
            "kernel": self.kernel,
        }


def parse_facts(reply: Mapping[str, Any]) -> Facts:
    files = reply["files"]
    allowed = tuple(int(number(cpu, MAX_CPUS)) for cpu in reply["allowed"])
    if not allowed:
        raise ValueError("no CPU is allowed")
    connection = reply["ssh_connection"].split()
    address, port = connection[2:4] if len(connection) == 4 else (None, "22")
    # Containers and cloned images repeat a machine id, so it is not enough alone.
    identity = f"{files.get('/etc/machine-id', '')} {reply['hostname']} {port}"
    memory = re.search(r"MemTotal:\s+(\d{1,15}) kB", files.get("/proc/meminfo", ""))
    system = re.search(r"^PRETTY_NAME=(.*)", files.get("/etc/os-release", ""), re.MULTILINE)
    return Facts(
        hostname=printable(reply["hostname"]),
        identity=hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32],
        boot_id=printable(files.get("/proc/sys/kernel/random/boot_id", reply["hostname"]), 64),
        arch=printable(reply["arch"], 32),
        pointer_bits=int(number(reply["pointer_bits"])),
        kernel=printable(reply["kernel"], 80),
        os=printable(system[1].strip("\"'") if system else "Linux", 80),
        topology=parse_topology(files, allowed),
        allowed=allowed,
        memory_bytes=int(memory[1]) * 1024 if memory else None,
        interfaces=tuple(map(_interface, reply["interfaces"])),
        ssh_address=address,
    )


def _interface(reply: Mapping[str, Any]) -> Interface:
    addresses = tuple(str(ipaddress.ip_address(text)) for text in reply["addresses"])
    speed = int(number(reply["mbit_s"] or 0)) or None
    return Interface(printable(reply["name"], 32), addresses, speed)
