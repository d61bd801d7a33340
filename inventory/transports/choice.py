"""When a host has to be left to the system's ssh."""

import functools
import subprocess

from nodescope.inventory.transports.known_hosts import entries_for
from nodescope.inventory.transports.ssh_config import SshConfig

TRUST_OPTIONS = ("revokedhostkeys", "knownhostscommand", "verifyhostkeydns", "checkhostip")
LOGIN_OPTIONS = (
    "controlpath",
    "pkcs11provider",
    "hostbasedauthentication",
    "proxyusefdpass",
    "bindaddress",
    "bindinterface",
    "setenv",
)


def _lenient(config: SshConfig) -> bool:
    return config.get("stricthostkeychecking") in ("false", "accept-new")


def accepts_any_key(config: SshConfig) -> bool:
    """Whether ssh would take an unknown key, and record it nowhere."""
    return _lenient(config) and config.get("userknownhostsfile") in ("/dev/null", "")


def trust_needs_ssh(config: SshConfig) -> bool:
    """Certificates, revocations and new keys. Deciding these ourselves could be less strict."""
    for hop in config.route():
        entries = entries_for(hop)
        if any(e.marker for e in entries) or any(map(hop.says_yes, TRUST_OPTIONS)):
            return True
        if hop.get("certificatefile") or (
            _lenient(hop) and not entries and not accepts_any_key(hop)
        ):
            return True
    return False


def login_needs_ssh(config: SshConfig) -> bool:
    return any(
        any(map(hop.says_yes, LOGIN_OPTIONS))
        or not hop.says_yes("pubkeyauthentication")
        # Debian switches GSSAPI on for everyone, so that alone says nothing.
        or (hop.says_yes("gssapiauthentication") and _has_kerberos_ticket())
        for hop in config.route()
    )


@functools.cache
def _has_kerberos_ticket() -> bool:
    try:
        return subprocess.run(["klist", "-s"], capture_output=True, timeout=5).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
