"""Message passing between ranks, over blocking TCP sockets.

Of a pair, the lower rank sends first. So ranks that each visit their peers in ascending order
cannot deadlock, however large the messages.
"""

from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.kernels.tcp import MSG_NOSIGNAL
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.program import clock
from nodescope.probes.targets import Target

RESERVED = abi.MAX_RANKS  # The first elements of `data` hold each rank's part of a sum.


def _swap(ops: Any, target: Target) -> Body:
    now_ns = clock(ops)

    def swap(peer: int, data: Any, state: Any) -> int:
        start = now_ns(state)
        for turn in range(2):
            sending = (turn == 0) == (state[abi.RANK] < peer)
            at = state[abi.OUT_ADDRESS if sending else abi.IN_ADDRESS]
            left = state[abi.OUT_BYTES if sending else abi.IN_BYTES]
            while left > 0 and not state[abi.BROKEN]:
                arguments = (state[abi.SOCKETS + peer], at, left, MSG_NOSIGNAL if sending else 0)
                moved = ops.call(state[abi.SEND if sending else abi.RECV], arguments)
                state[abi.BROKEN] = moved <= 0
                at, left = at + moved, left - moved
        state[abi.MESSAGES] += 1
        state[abi.SENT_BYTES] += state[abi.OUT_BYTES]
        state[abi.TALK_NS] += now_ns(state) - start
        return 0

    return swap


SWAP = Kernel("suite-swap", _swap)


def swapper(ops: Any) -> Any:
    """`swap(...)`: send `sent` elements from `source`, and receive `wanted` at `goal`."""

    def swap(
        data: Any, state: Any, peer: int, source: int, sent: int, goal: int, wanted: int
    ) -> None:
        state[abi.OUT_ADDRESS], state[abi.OUT_BYTES] = ops.address(data, source), 8 * sent
        state[abi.IN_ADDRESS], state[abi.IN_BYTES] = ops.address(data, goal), 8 * wanted
        ops.call(state[abi.SWAP], (peer, ops.address(data, 0), ops.address(state, 0)))

    return ops.inline(swap)


def adder(ops: Any) -> Any:
    """`add_up(data, state, part)`: the sum of every rank's part, to the same bit on each."""
    swap = swapper(ops)

    def add_up(data: Any, state: Any, part: Any) -> Any:
        rank = state[abi.RANK]
        data[rank] = part
        for peer in range(state[abi.RANKS]):
            if peer != rank:
                swap(data, state, peer, rank, 1, peer, 1)
        total = data[0]
        for peer in range(1, state[abi.RANKS]):
            total += data[peer]
        return total

    return ops.inline(add_up)
