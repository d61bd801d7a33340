"""Embarrassingly parallel: Gaussian pairs by the polar method, and one sum at the end."""

import math
from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.messages import RESERVED, adder
from nodescope.probes.suite.program import Program, scrambler
from nodescope.probes.targets import Target

PAIRS = 1 << 18
LOG_2, ROOT_HALF = math.log(2), math.sqrt(0.5)


def _ep(ops: Any, target: Target) -> Body:
    scramble, add_up = scrambler(ops), adder(ops)

    @ops.inline  # type: ignore[untyped-decorator]
    def log(x: float) -> float:
        """For x up to 1, by the series of artanh, since kernels have no libm."""
        doublings = 0
        while x < ROOT_HALF:
            x, doublings = 2 * x, doublings + 1
        z = (x - 1) / (x + 1)
        series = 0.0
        for k in range(13, 0, -2):
            series = series * z * z + 1 / k
        return 2 * z * series - doublings * LOG_2

    def ep(loops: int, data: Any, state: Any) -> int:
        if not loops:
            return 0
        rank, ranks = state[abi.RANK], state[abi.RANKS]
        total = 0.0
        for i in range(PAIRS * rank // ranks, PAIRS * (rank + 1) // ranks):
            x, y = scramble(2 * i) / (1 << 30) - 1, scramble(2 * i + 1) / (1 << 30) - 1
            square = x * x + y * y
            if 0 < square <= 1:
                total += max(abs(x), abs(y)) * math.sqrt(-2 * log(square) / square)
        return int(1e6 * add_up(data, state, total))

    return ep


PROGRAM = Program(
    "ep", Kernel("suite-ep", _ep, "float64"), RESERVED, 231_985_544_153, "compute", parallel=True
)
