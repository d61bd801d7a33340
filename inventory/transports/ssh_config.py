"""What ssh would do for a host, asked of ssh itself: paramiko's parser misreads real configs."""

import getpass
import os
import re
import subprocess
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nodescope.inventory.errors import NodeError
from nodescope.inventory.hosts import Host

RESOLVE_TIMEOUT_S = 20  # `Match exec` and name canonicalisation can take a while.
_resolving = threading.Semaphore(2 * (os.cpu_count() or 1))


@dataclass(frozen=True)
class SshConfig:
    alias: str
    options: dict[str, list[str]]  # Lower-case names, as `ssh -G` prints them.

    def get(self, name: str) -> str:
        value = self.options.get(name, [""])[0]
        return "" if value == "none" else value

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    def is_plain(self, name: str) -> bool:
        """Whether the config leaves this name as it is."""
        direct = not (self.get("proxyjump") or self.get("proxycommand"))
        return direct and (self.hostname, self.port) == (name.lower(), 22)

    def expand(self, text: str) -> str:
        """Fill in the tokens that `ssh -G` leaves as they are."""
        tokens = {"%": "%", "h": self.hostname, "n": self.alias, "p": str(self.port)}
        tokens |= {"r": self.user, "u": getpass.getuser(), "d": os.path.expanduser("~")}
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def paths(self, name: str) -> list[Path]:
        return [Path(os.path.expanduser(self.expand(text))) for text in self.options.get(name, [])]


def resolve(host: Host, config_file: Path | None) -> SshConfig:
    argv = ["ssh", "-G", "-T", *(["-F", str(config_file)] if config_file else []), "--", host.name]
    try:
        with _resolving:
            done = subprocess.run(
                argv, input="", capture_output=True, errors="replace", timeout=RESOLVE_TIMEOUT_S
            )
    except FileNotFoundError:
        raise NodeError(
            "config", "ssh is not installed here", "Install OpenSSH's client."
        ) from None
    except subprocess.TimeoutExpired:
        raise NodeError("config", "`ssh -G` hung", "Check your Match exec lines.") from None
    if done.returncode:
        raise NodeError("config", done.stderr, "Mend your ssh_config.")
    options = defaultdict(list)
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        options[name].append(value)
    return SshConfig(host.name, dict(options))
