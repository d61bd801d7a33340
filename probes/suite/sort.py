"""Integer sort: every rank sends most of its keys to the others, and counts those it gets."""

from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.messages import RESERVED, adder, swapper
from nodescope.probes.suite.program import Program, scrambler
from nodescope.probes.targets import Target

KEYS, KEY_BITS = 1 << 19, 11
VALUES = 1 << KEY_BITS
# Where the arrays start. A header is a bucket's size, and the keys in the buckets below it.
HEADERS = RESERVED
HEARD = HEADERS + 2 * abi.MAX_RANKS
COUNTS = HEARD + 2
OWN = COUNTS + VALUES
INBOX = OWN + KEYS
BUCKETS = INBOX + KEYS


def _sort(ops: Any, target: Target) -> Body:
    scramble, swap, add_up = scrambler(ops), swapper(ops), adder(ops)

    def sort(loops: int, data: Any, state: Any) -> int:
        rank, ranks = state[abi.RANK], state[abi.RANKS]
        first, end = KEYS * rank // ranks, KEYS * (rank + 1) // ranks
        if not loops:
            for i in range(first, end):
                data[OWN + i] = scramble(i) % VALUES
            return 0
        for i in range(HEADERS, OWN):
            data[i] = ops.opaque(0)  # A plain zero would become a call to memset.
        for i in range(first, end):
            key = data[OWN + i]
            peer = key * ranks >> KEY_BITS
            data[BUCKETS + peer * KEYS + data[HEADERS + 2 * peer]] = key
            data[HEADERS + 2 * peer] += 1
        below = place = 0
        for peer in range(ranks):
            header, keys = HEADERS + 2 * peer, BUCKETS + peer * KEYS
            size, before = data[header], below
            data[header + 1], below = below, below + size
            if peer != rank:
                swap(data, state, peer, header, 2, HEARD, 2)
                # No number from the network may lead outside the arrays.
                size, before = max(0, min(KEYS, data[HEARD])), data[HEARD + 1]
                swap(data, state, peer, keys, data[header], INBOX, size)
                keys = INBOX
            place += before
            for at in range(keys, keys + size):
                data[COUNTS + (data[at] & (VALUES - 1))] += 1
        total = 0  # Of each key times its place in the sorted whole.
        for key in range(VALUES):
            count = data[COUNTS + key]
            total += key * (count * place + count * (count - 1) // 2)
            place += count
        return int(add_up(data, state, total))

    return sort


PROGRAM = Program(
    "is",
    Kernel("suite-is", _sort),
    BUCKETS + abi.MAX_RANKS * KEYS,
    187_662_250_610_028,
    "balanced",
    parallel=True,
)
