"""The loop that times every other kernel."""

from typing import Any

from nodescope.probes.agent import abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.targets import Target

MONOTONIC, THREAD_CPU = 1, 3  # Linux's clock ids.


def _timer(ops: Any, target: Target) -> Body:
    @ops.inline  # type: ignore[untyped-decorator]
    def now(clock: int, plan: Any) -> int:
        ops.call(plan[abi.CLOCK], (clock, ops.address(plan, abi.TIMESPEC)))
        nanoseconds: int = plan[abi.TIMESPEC] * 1_000_000_000 + plan[abi.TIMESPEC + 1]
        return nanoseconds

    def timer(loops: int, table: Any, plan: Any) -> int:
        used, wall = now(THREAD_CPU, plan), now(MONOTONIC, plan)
        end = wall + plan[abi.TOTAL_NS] - plan[abi.WINDOW_NS] // 2
        count = 0
        while count < plan[abi.MAX_SAMPLES] and (wall < end or count < plan[abi.MIN_SAMPLES]):
            start, calls = wall, 0
            while wall - start < plan[abi.WINDOW_NS]:
                arguments = (loops, plan[abi.KERNEL_DATA], plan[abi.KERNEL_STATE])
                answer = ops.call(plan[abi.KERNEL], arguments)
                if answer < 0:
                    return -1
                if count == 0 and calls == 0:
                    plan[abi.ANSWER] = answer
                plan[abi.DISAGREED] += answer != plan[abi.ANSWER]
                calls += 1
                wall = now(MONOTONIC, plan)
            before, used = used, now(THREAD_CPU, plan)
            table[3 * count] = calls
            table[3 * count + 1] = wall - start
            table[3 * count + 2] = used - before
            count += 1
        return count

    return timer


TIMER = Kernel("timer", _timer)
