"""TCP connections between all the ranks of one of the study's parallel jobs."""

import contextlib
import socket
import time
from typing import Any, Dict, List, Tuple

CONNECT_S = 5
GATHER_S = 30  # A rank on a crowded node is slow to start.

_listeners: Dict[Tuple[str, int], socket.socket] = {}


def _socket(address: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)


def listen(token: str, rank: int, address: str) -> int:
    listener = _socket(address)
    _listeners[token, rank] = listener
    listener.bind((address, 0))
    listener.listen(64)
    return int(listener.getsockname()[1])


def close(token: str, rank: int) -> None:
    listener = _listeners.pop((token, rank), None)
    if listener:
        with contextlib.suppress(OSError):  # This wakes a thread that waits in `accept`.
            listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def join(token: str, rank: int, peers: List[Any], held: contextlib.ExitStack) -> Dict[int, int]:
    """Call the lower ranks and answer the higher. Returns a descriptor for each of them."""
    links: Dict[int, socket.socket] = {}
    listener, deadline = _listeners[token, rank], time.monotonic() + GATHER_S
    try:
        for peer, (address, port) in enumerate(peers[:rank]):
            links[peer] = held.enter_context(_socket(address))
            links[peer].settimeout(CONNECT_S)
            try:
                links[peer].connect((address, port))
            except OSError as error:
                raise OSError(f"cannot connect to {address} ({error})") from None
            links[peer].sendall(token.encode() + bytes([rank]))
        while len(links) < len(peers) - 1:
            listener.settimeout(max(0.001, deadline - time.monotonic()))
            caller = held.enter_context(listener.accept()[0])
            greeting = _greeting(caller, len(token) + 1, deadline)
            if greeting[:-1] == token.encode() and rank < greeting[-1] < len(peers):
                links[greeting[-1]] = caller
            else:
                caller.close()
    finally:
        close(token, rank)
    for link in links.values():
        link.settimeout(None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return {peer: link.fileno() for peer, link in links.items()}


def _greeting(caller: socket.socket, size: int, deadline: float) -> bytes:
    heard = b""
    with contextlib.suppress(OSError):
        while len(heard) < size:
            caller.settimeout(max(0.001, min(CONNECT_S, deadline - time.monotonic())))
            part = caller.recv(size - len(heard))
            if not part:
                break
            heard += part
    return heard
