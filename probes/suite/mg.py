"""A multigrid V-cycle for Poisson's equation in a cube. Ranks own slabs, and trade their faces."""

from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.messages import RESERVED, adder, swapper
from nodescope.probes.suite.program import Program, scrambler
from nodescope.probes.targets import Target

SIDE, LEVELS = 64, 4
COARSEST = SIDE >> (LEVELS - 1)  # It has a plane for each of the most ranks.
DAMPING = 0.8 / 6  # Jacobi's weight, over the diagonal.
# Each level has a solution, a spare and a right-hand side, all with a border of zeros.
GRID = (SIDE + 2) ** 3
SPARE, RIGHT, LEVEL = GRID, 2 * GRID, 3 * GRID


def _mg(ops: Any, target: Target) -> Body:
    scramble, swap, add_up = scrambler(ops), swapper(ops), adder(ops)

    @ops.inline  # type: ignore[untyped-decorator]
    def defect(data: Any, at: int, right: int, row: int) -> Any:
        near = data[at - 1] + data[at + 1] + data[at - row] + data[at + row]
        return data[right] - 6 * data[at] + near + data[at - row * row] + data[at + row * row]

    @ops.inline  # type: ignore[untyped-decorator]
    def trade_faces(data: Any, state: Any, grid: int, first: int, end: int, plane: int) -> None:
        rank = state[abi.RANK]
        for turn in range(2):  # Odd and even ranks start on opposite sides, so pairs go at once.
            peer = rank + 1 if (rank + turn) % 2 == 0 else rank - 1
            own, border = (end - 1, end) if peer > rank else (first, first - 1)
            if 0 <= peer < state[abi.RANKS]:
                swap(data, state, peer, grid + own * plane, plane, grid + border * plane, plane)

    def mg(loops: int, data: Any, state: Any) -> int:
        rank, ranks = state[abi.RANK], state[abi.RANKS]
        total = 0.0
        for step in range(2 * LEVELS - 1):
            level, descending = LEVELS - 1 - abs(step - LEVELS + 1), step < LEVELS
            side = SIDE >> level
            row, coarse_row, planes = side + 2, side // 2 + 2, side // COARSEST
            first = 1 + COARSEST * rank // ranks * planes
            end = 1 + COARSEST * (rank + 1) // ranks * planes
            grid = RESERVED + level * LEVEL
            # Start from nothing or from the coarser answer, smooth twice, and pass on the rest.
            for stage in range(4):
                for z in range(first, end):
                    for y in range(1, side + 1):
                        line = grid + (z * row + y) * row + 1
                        coarse_line = ((z + 1) // 2 * coarse_row + (y + 1) // 2) * coarse_row
                        coarse = grid + LEVEL + coarse_line + 1
                        if not loops:
                            for x in range(side):
                                cell = ((z - 1) * side + y - 1) * side + x
                                data[line + RIGHT + x] = scramble(cell) / (1 << 30) - 1
                        elif stage == 0 and descending:
                            for at in range(line, line + side):
                                data[at] = DAMPING * data[at + RIGHT]
                        elif stage == 0:
                            for x in range(side):
                                data[line + x] += data[coarse + (x >> 1)]
                        elif stage < 3:
                            old, new = (0, SPARE) if stage == 1 else (SPARE, 0)
                            for at in range(line, line + side):
                                change = DAMPING * defect(data, at + old, at + RIGHT, row)
                                data[at + new] = data[at + old] + change
                        elif step < LEVELS - 1:
                            for x in range(side):
                                at, goal = line + x, coarse + RIGHT + (x >> 1)
                                so_far = 0.0 if z & y & ~x & 1 else data[goal]
                                data[goal] = so_far + defect(data, at, at + RIGHT, row) / 2
                        elif level == 0:
                            for at in range(line, line + side):
                                left = defect(data, at, at + RIGHT, row)
                                total += left * left
                if not loops:
                    return 0
                if stage < 3:
                    trade_faces(data, state, grid + SPARE * (stage == 1), first, end, row * row)
        return int(1e9 * add_up(data, state, total))

    return mg


PROGRAM = Program(
    "mg",
    Kernel("suite-mg", _mg, "float64"),
    RESERVED + LEVELS * LEVEL,
    782_647_434_974,
    "balanced",
    parallel=True,
)
