"""One-core programs, each bound by one thing. They play the owners, and the plainest jobs."""

from typing import Any

from nodescope.probes.agent import suite_abi as abi
from nodescope.probes.probe import Body, Kernel
from nodescope.probes.suite.program import Program, clock, scrambler
from nodescope.probes.targets import Target

STARTS = 15_000
TABLE = 1 << 23  # 64 MiB, which is more than one core's part of most caches.
RECORD, RECORDS = 1024, 4  # Small, since an owner may write for an hour to somebody's SSD.
RECORD_BYTES = 8 * RECORD
DONT_NEED = 4  # POSIX_FADV_DONTNEED


def _cpu(ops: Any, target: Target) -> Body:
    def collatz(loops: int, data: Any, state: Any) -> int:
        steps = 0
        for start in range(1, loops * STARTS):
            n = start
            while n != 1:
                n = 3 * n + 1 if n & 1 else n >> 1
                steps += 1
        return steps

    return collatz


def _memory(ops: Any, target: Target) -> Body:
    scramble = scrambler(ops)

    def reverse(loops: int, data: Any, state: Any) -> int:
        total = 0
        if not loops:
            for i in range(TABLE):
                data[i] = scramble(i)
            return 0
        for i in range(TABLE // 2):
            front, back = data[i], data[TABLE - 1 - i]
            data[i], data[TABLE - 1 - i] = back, front
            total += (front + back) ^ i
        return total

    return reverse


def _io(ops: Any, target: Target) -> Body:
    scramble, now_ns = scrambler(ops), clock(ops)

    def journal(loops: int, data: Any, state: Any) -> int:
        """Commit records one by one, and read each back from the disk."""
        total, file = 0, state[abi.FILE]
        for record in range(loops * RECORDS):
            for i in range(RECORD):
                data[i] = scramble(record * RECORD + i)
            start, at = now_ns(state), record * RECORD_BYTES
            put = ops.call(state[abi.PWRITE], (file, ops.address(data, 0), RECORD_BYTES, at))
            failed = ops.call(state[abi.FDATASYNC], (file,)) & 0xFFFFFFFF  # It returns an int.
            ops.call(state[abi.FADVISE], (file, 0, 0, DONT_NEED))
            got = ops.call(state[abi.PREAD], (file, ops.address(data, RECORD), RECORD_BYTES, at))
            state[abi.DISK_NS] += now_ns(state) - start
            state[abi.DISK_BYTES] += 2 * RECORD_BYTES
            if failed or put != RECORD_BYTES or got != RECORD_BYTES:
                state[abi.BROKEN] = 1
            for i in range(RECORD):
                total += data[RECORD + i] ^ i
        return total

    return journal


PROGRAMS = (
    Program("cpu", Kernel("suite-cpu", _cpu), 1, 1_332_718, "compute"),
    Program("memory", Kernel("suite-memory", _memory), TABLE, 9_006_933_521_518_460, "memory"),
    Program("io", Kernel("suite-io", _io), 2 * RECORD, 4_436_589_749_074, "io", uses_disk=True),
)
