"""What one of the study's programs declares, and the helpers that they all compile in."""

from dataclasses import dataclass
from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Kernel

MONOTONIC = 1  # Linux's clock id.
ROUNDING = 1e-7  # Sums of floats depend a little on how the ranks divide them.


@dataclass(frozen=True)
class Program:
    name: str
    kernel: Kernel
    elements: int  # Of eight bytes. A rank maps them all, and touches only those that it needs.
    answer: int  # The tests work it out independently.
    profile: str  # The workload that a user would name when placing it.
    parallel: bool = False
    uses_disk: bool = False

    def accepts(self, answer: int) -> bool:
        slack = ROUNDING * self.answer if self.kernel.element == "float64" else 0
        return abs(answer - self.answer) <= slack


def scrambler(ops: Any) -> Any:
    """`scramble(i)`: 31 random bits that depend on `i` alone, so any rank can make any part."""

    def scramble(i: int) -> Any:
        x = ops.mul(i + 1, 0x2545F4914F6CDD1D)
        x = ops.mul(x ^ (x >> 32), 0x5851F42D4C957F2D)
        return (x >> 32) & 0x7FFFFFFF

    return ops.inline(scramble)


def clock(ops: Any) -> Any:
    def now_ns(state: Any) -> Any:
        ops.call(state[abi.CLOCK], (MONOTONIC, ops.address(state, abi.TIMESPEC)))
        return state[abi.TIMESPEC] * 1_000_000_000 + state[abi.TIMESPEC + 1]

    return ops.inline(now_ns)
