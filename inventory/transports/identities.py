"""The user's keys, in the order that ssh would offer them."""

import contextlib
import getpass
import os
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from nodescope.inventory.transports.ssh_config import SshConfig

AGENT_TIMEOUT_S = 10
UNUSABLE = (
    OSError,
    ValueError,
    UnsupportedAlgorithm,
    paramiko.SSHException,
    UnknownKeyType,
)


class Identities:
    def __init__(self) -> None:
        self._keys: dict[Path, paramiko.PKey | None] = {}
        self._locked: set[Path] = set()
        self._asked: set[Path] = set()
        self._lock = threading.Lock()

    def _load(self, path: Path) -> paramiko.PKey | None:
        with self._lock:
            if path not in self._keys:
                self._keys[path] = None
                try:
                    self._keys[path] = paramiko.PKey.from_path(path)
                except (TypeError, paramiko.PasswordRequiredException):
                    self._locked.add(path)
                except UNUSABLE:
                    pass
            return self._keys[path]

    @contextlib.contextmanager
    def offered(self, config: SshConfig) -> Iterator[list[paramiko.PKey]]:
        paths = config.paths("identityfile")
        loaded = [key for key in map(self._load, paths) if key]
        named = {key.get_base64() for key in loaded} | {_public_half(path) for path in paths}
        with _agent_keys(config) as held:
            first = [key for key in held if key.get_base64() in named]
            others = (
                [] if config.says_yes("identitiesonly") else [k for k in held if k not in first]
            )
            # A server allows few tries, so the keys that the config names go first.
            yield [*first, *loaded, *others]

    def locked(self, config: SshConfig) -> list[Path]:
        return [p for p in config.paths("identityfile") if not self._load(p) and p in self._locked]

    def unlock(self, config: SshConfig, paths: list[Path]) -> bool:
        """Ask for each passphrase once, and only if someone is there. True if a key is now open."""
        if config.says_yes("batchmode") or not (
            sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
        ):
            return False
        with self._lock:
            for path in paths:
                if path not in self._asked:
                    self._asked.add(path)
                    with contextlib.suppress(EOFError, TypeError, *UNUSABLE):
                        secret = getpass.getpass(f"Enter passphrase for key '{path}': ")
                        self._keys[path] = paramiko.PKey.from_path(path, secret.encode())  # type: ignore[arg-type]
                        self._locked.discard(path)
                if self._keys[path]:
                    return True
        return False


def _public_half(path: Path) -> str:
    with contextlib.suppress(OSError, IndexError, ValueError):
        return Path(f"{path}".removesuffix(".pub") + ".pub").read_text().split()[1]
    return ""


@contextlib.contextmanager
def _agent_keys(config: SshConfig) -> Iterator[list[paramiko.PKey]]:
    # paramiko's own Agent cannot be pointed at an IdentityAgent.
    if config.options.get("identityagent", ["SSH_AUTH_SOCK"]) == ["SSH_AUTH_SOCK"]:
        address = os.environ.get("SSH_AUTH_SOCK", "")
    else:
        address = "".join(map(str, config.paths("identityagent")))
    agent = AgentSSH()
    with socket.socket(socket.AF_UNIX) as link:
        with contextlib.suppress(*UNUSABLE):
            link.settimeout(AGENT_TIMEOUT_S)
            link.connect(address)
            agent._connect(link)  # type: ignore[attr-defined]
        yield list(agent.get_keys())
