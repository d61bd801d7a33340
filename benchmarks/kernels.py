"""The compute and memory probes beside likwid-bench, on this machine.

python -m benchmarks.kernels [PROBE...]
"""

import re
import subprocess
import sys
from functools import partial

from benchmarks.harness import (
    Target,
    interleave,
    need,
    nodescope_json,
    report,
    temporary_history,
)

PAIRS = 9
SECONDS = 0.5
# Every likwid kernel that does the same job. Its "stream" is our triad.
RIVALS = {"flops": "peakflops", "triad": "stream", "copy": "copy", "read": "load"}
CASES = [
    *((probe, threads, 0.97) for probe in ("flops", "triad") for threads in (1, 2)),
    *((f"{kind}-l{level}", 1, 0.90) for kind in ("read", "copy", "triad") for level in (1, 2, 3)),
]


def ours(probe, threads):
    words = ("--transport", "local", "--probes", probe, "--threads", threads, "--seconds", SECONDS)
    return nodescope_json("probe", *words)["nodes"][0]["results"][0]


def likwid(kernel, size_bytes, threads, passes):
    """GFLOP/s or GB/s, and the seconds taken; None where this CPU cannot run the kernel."""
    argv = ["likwid-bench", "-t", kernel, "-W", f"N:{size_bytes}B:{threads}", "-i", str(passes)]
    output = subprocess.run(argv, capture_output=True, text=True).stdout
    name = "MFlops/s" if kernel.startswith("peakflops") else "MByte/s"
    rate, took = (re.search(rf"^{key}:\s+(\S+)", output, re.M) for key in (name, "Time"))
    return (float(rate[1]) / 1000, float(took[1])) if rate and took else None


def best_rival(probe, size_bytes, threads):
    """likwid's fastest kernel for the job, with the passes that make its run as long as ours."""
    family = RIVALS[probe.partition("-")[0]]
    listed = subprocess.run(["likwid-bench", "-a"], capture_output=True, text=True).stdout
    kernels = re.findall(
        rf"^({family}(?:_mem)?_(?:sse|avx|avx512|neon|sve)(?:_fma)?) ", listed, re.M
    )
    trial = max(3, int(1e9 / size_bytes))
    found = {k: f for k in kernels if (f := likwid(k, size_bytes, threads, trial))}
    passes = {k: max(1, round(trial * SECONDS / took)) for k, (_, took) in found.items()}
    # Each at its best of three, since one noisy run would let a weaker kernel stand in.
    finalists = sorted(found, key=found.get)[-3:]
    best = max(finalists * 3, key=lambda k: likwid(k, size_bytes, threads, passes[k]))
    return best, passes[best]


def compare(probe, threads, at_least):
    first = ours(probe, threads)
    size_bytes = first["size_bytes"] or 16384 * threads
    kernel, passes = best_rival(probe, size_bytes, threads)
    rival = partial(likwid, kernel, size_bytes, threads, passes)
    # Delivered, because likwid too divides by wall time.
    found = interleave(lambda: ours(probe, threads)["delivered"], lambda: rival()[0], PAIRS)
    return Target(f"{probe} x{threads} / {kernel}", found, at_least=at_least, unit=first["unit"])


def main():
    need("likwid-bench")
    with temporary_history():
        chosen = [case for case in CASES if case[0] in sys.argv[1:] or not sys.argv[1:]]
        return report([compare(*case) for case in chosen])


if __name__ == "__main__":
    sys.exit(main())
