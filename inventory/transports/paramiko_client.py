"""SSH in our own process."""

import contextlib
import logging
import socket
import threading
import time

import paramiko

from nodescope.inventory.errors import NodeError
from nodescope.inventory.transports import host_keys
from nodescope.inventory.transports.pipe import CHUNK_BYTES, POLL_S, STDERR_BYTES
from nodescope.inventory.transports.ssh_config import SshConfig

LOGIN_TIMEOUT_S = 15  # A node that has answered may be heavily loaded.
HANDSHAKES = 16

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # We report failures ourselves.


class ChannelPipe:
    def __init__(self, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._transport, self._channel = transport, channel
        self._stderr = b""
        channel.settimeout(POLL_S)

    def send(self, data: bytes, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while data:
            try:
                sent = self._channel.send(data)
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise
                continue
            except (EOFError, paramiko.SSHException):
                sent = 0
            if not sent:
                raise BrokenPipeError
            data = data[sent:]

    def receive(self) -> bytes:
        self._read_errors()
        return self._channel.recv(CHUNK_BYTES)

    def _read_errors(self) -> None:
        if self._channel.recv_stderr_ready():
            self._stderr = (self._stderr + self._channel.recv_stderr(CHUNK_BYTES))[-STDERR_BYTES:]

    def diagnose(self) -> NodeError | str:
        self._channel.status_event.wait(0.5)
        self._read_errors()
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        self._transport.close()


class ParamikoClient:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._handshakes = threading.Semaphore(HANDSHAKES)
        self._transports: list[paramiko.Transport] = []

    def open(self, config: SshConfig, command: str) -> ChannelPipe:
        transport = paramiko.Transport(self._dial(config))
        self._transports.append(transport)
        try:
            with self._handshakes:
                self._log_in(transport, config)
            channel = transport.open_session(timeout=LOGIN_TIMEOUT_S)
            channel.exec_command(command)
        except (OSError, EOFError, paramiko.SSHException) as error:
            transport.close()
            raise NodeError("unreachable", f"SSH failed: {error}", "Try ssh -v.") from None
        except NodeError:
            transport.close()
            raise
        return ChannelPipe(transport, channel)

    def _dial(self, config: SshConfig) -> socket.socket:
        try:
            link = socket.create_connection((config.hostname, config.port), self._timeout_s)
            link.recv(1, socket.MSG_PEEK)  # A hung machine may still accept connections.
        except TimeoutError:
            cause = f"no answer within {self._timeout_s:g} s"
            raise NodeError("unreachable", cause, "Check that it is switched on.") from None
        except OSError as error:
            remedy = "Check the name, and that ssh reaches it."
            raise NodeError("unreachable", str(error.strerror or error).lower(), remedy) from None
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def _log_in(self, transport: paramiko.Transport, config: SshConfig) -> None:
        known = {
            key.get_name().replace("ssh-rsa", "rsa-sha2-512")
            for key in host_keys.known_keys(config)
        }
        options = transport.get_security_options()
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)
        transport.auth_timeout = LOGIN_TIMEOUT_S
        transport.start_client(timeout=LOGIN_TIMEOUT_S)
        host_keys.verify(config, transport.get_remote_server_key())
        keys: list[paramiko.PKey] = list(paramiko.Agent().get_keys())
        for path in config.paths("identityfile"):
            with contextlib.suppress(OSError, TypeError, ValueError, paramiko.SSHException):
                keys.append(paramiko.PKey.from_path(path))
        for key in keys:
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(config.user, key)
            if transport.is_authenticated():
                return
        raise NodeError("auth", f"no key was accepted for {config.user}", "Try ssh-copy-id.")

    def close(self) -> None:
        for transport in self._transports:
            transport.close()
