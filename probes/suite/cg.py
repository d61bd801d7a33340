"""Conjugate gradients on a sparse matrix. Each step gathers a vector and adds up two sums."""

from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.messages import RESERVED, adder, swapper
from nodescope.probes.suite.program import Program, scrambler
from nodescope.probes.targets import Target

ROWS, ROW_ENTRIES, STEPS = 1 << 14, 12, 15
DIAGONAL = ROW_ENTRIES + 1.0  # Above the sum of a row's other entries, so it is positive definite.
# Where the arrays start: the solution, residual, direction, its product, and the matrix.
X, R, P, Q, COLUMNS = (RESERVED + i * ROWS for i in range(5))
VALUES = COLUMNS + ROWS * ROW_ENTRIES


def _cg(ops: Any, target: Target) -> Body:
    scramble, swap, add_up = scrambler(ops), swapper(ops), adder(ops)

    def cg(loops: int, data: Any, state: Any) -> int:
        rank, ranks = state[abi.RANK], state[abi.RANKS]
        first, end = ROWS * rank // ranks, ROWS * (rank + 1) // ranks
        if not loops:
            for i in range(first, end):
                for k in range(ROW_ENTRIES):
                    j = i ^ (scramble(k) % ROWS)  # So that row j has an equal entry in column i.
                    data[COLUMNS + i * ROW_ENTRIES + k] = j
                    data[VALUES + i * ROW_ENTRIES + k] = -scramble(i * j) / (1 << 31)
            return 0
        part = 0.0
        for i in range(first, end):
            data[X + i] = ops.opaque(0)  # A plain zero would become a call to memset.
            data[R + i] = data[P + i] = scramble(i) / (1 << 31)
            part += data[R + i] * data[R + i]
        residual = add_up(data, state, part)
        for _ in range(STEPS):
            for peer in range(ranks):
                if peer != rank:
                    low, high = ROWS * peer // ranks, ROWS * (peer + 1) // ranks
                    swap(data, state, peer, P + first, end - first, P + low, high - low)
            part = 0.0
            for i in range(first, end):
                product = DIAGONAL * data[P + i]
                for at in range(i * ROW_ENTRIES, (i + 1) * ROW_ENTRIES):
                    product += data[VALUES + at] * data[P + int(data[COLUMNS + at])]
                data[Q + i] = product
                part += product * data[P + i]
            length = residual / add_up(data, state, part)
            part = 0.0
            for i in range(first, end):
                data[X + i] += length * data[P + i]
                data[R + i] -= length * data[Q + i]
                part += data[R + i] * data[R + i]
            before, residual = residual, add_up(data, state, part)
            for i in range(first, end):
                data[P + i] = data[R + i] + residual / before * data[P + i]
        part = 0.0
        for i in range(first, end):
            part += data[X + i] * data[X + i]
        return int(1e9 * add_up(data, state, part))

    return cg


PROGRAM = Program(
    "cg",
    Kernel("suite-cg", _cg, "float64"),
    VALUES + ROWS * ROW_ENTRIES,
    95_648_674_138,
    "balanced",
    parallel=True,
)
