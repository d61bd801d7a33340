"""Accept a host's key only where ssh would."""

import functools
from pathlib import Path

import paramiko

from nodescope.inventory.errors import NodeError
from nodescope.inventory.transports.ssh_config import SshConfig


@functools.cache
def _read(path: Path) -> paramiko.HostKeys:
    try:
        return paramiko.HostKeys(str(path))
    except OSError:
        return paramiko.HostKeys()
    except paramiko.hostkeys.InvalidHostKey:
        raise NodeError("host-key", f"paramiko cannot read {path}") from None


def known_keys(config: SshConfig) -> list[paramiko.PKey]:
    host = config.hostname if config.port == 22 else f"[{config.hostname}]:{config.port}"
    files = f"{config.get('userknownhostsfile')} {config.get('globalknownhostsfile')}".split()
    entries = (
        _read(Path(f).expanduser()).lookup(config.get("hostkeyalias") or host) for f in files
    )
    return [key for entry in entries if entry for key in entry.values()]


def verify(config: SshConfig, key: paramiko.PKey) -> None:
    known = known_keys(config)
    if key in known:
        return
    if known:
        remedy = "If the node was reinstalled, remove its old key with `ssh-keygen -R`."
        raise NodeError("host-key", "its host key has changed", remedy)
    if config.get("stricthostkeychecking") not in ("false", "accept-new"):
        remedy = "Connect once with ssh, and check the fingerprint."
        raise NodeError("host-key", "its host key is unknown", remedy)
