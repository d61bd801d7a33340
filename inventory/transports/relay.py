"""Runs as each task of a Slurm step, on Python 3.6, and gives one command a pipe of its own.

srun sends its input to every task and merges their output by lines. So each line names its node,
and is short enough for Slurm to keep whole. Large blocks are sent once, since all nodes get most.
"""
# ruff: noqa: UP006, UP035

import binascii
import os
import subprocess
import sys
import threading
from typing import IO, Dict

PIECE_BYTES = 570
KEPT_BLOCKS = 64


def main(command: str, megabytes: str) -> None:
    if megabytes:  # Slurm says so only where it schedules by memory.
        os.environ["SLURM_MEM_PER_NODE"] = megabytes
    node, lock = os.environ["SLURMD_NODENAME"].encode(), threading.Lock()
    # Without Slurm's affinity plug-in, nothing else would keep us to the CPUs granted.
    granted = int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-granted:])

    def say(kind: bytes, data: bytes = b"") -> None:
        with lock:
            for at in range(0, len(data) or 1, PIECE_BYTES):
                piece = binascii.b2a_base64(data[at : at + PIECE_BYTES])
                sys.stdout.buffer.write(b"\n@ " + node + b" " + kind + b" " + piece)
            sys.stdout.buffer.flush()

    def pass_on(stream: IO[bytes], kind: bytes) -> None:
        for data in iter(lambda: os.read(stream.fileno(), 1 << 16), b""):
            say(kind, data)

    def listen(sink: IO[bytes]) -> None:
        blocks: Dict[bytes, bytes] = {}
        try:
            for line in sys.stdin.buffer:
                kind, name, rest = line.rstrip(b"\n").split(b" ")
                if kind == b"keep":
                    blocks[name] = rest
                elif name == node and kind == b"close":
                    break
                elif name == node:
                    sink.write(binascii.a2b_base64(blocks[rest] if kind == b"kept" else rest))
                    sink.flush()
        finally:
            sink.close()

    pipe = subprocess.PIPE
    child = subprocess.Popen(["/bin/sh", "-c", command], stdin=pipe, stdout=pipe, stderr=pipe)
    assert child.stdin and child.stdout and child.stderr
    errors = threading.Thread(target=pass_on, args=(child.stderr, b"err"), daemon=True)
    errors.start()
    threading.Thread(target=listen, args=(child.stdin,), daemon=True).start()
    say(b"up")
    pass_on(child.stdout, b"out")
    errors.join(1)
    say(b"end")
    os._exit(0)
