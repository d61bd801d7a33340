"""What nodescope costs, and whether it tells a busy node from a slow one.

python -m benchmarks.overhead
"""

import contextlib
import re
import sys
import threading
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    Target,
    interleave,
    nodescope,
    nodescope_json,
    output_of,
    report,
    temporary_cluster,
    wall_s,
)


def clush(cluster):
    """Connect to every node and start the Python that our agent starts."""
    program = Path(sys.executable).with_name("clush")
    nodes = f"node[1-{len(cluster.names)}]"
    output_of(program, "-S", "-o", f"-F {cluster.ssh_config}", "-w", nodes, "/usr/bin/python3 -c 0")


def rivals(cluster, where):
    def flops(figure, count):
        with cluster.rivals("node1", count, cpu=0) if count else contextlib.nullcontext():
            words = ("-w", "node1", "--probes", "flops", "--threads", 1, "--seconds", 0.5)
            return nodescope_json("probe", *where, *words)["nodes"][0]["results"][0][figure]

    for figure, low, high in (("capacity", 0.95, 1.05), ("delivered", 0.2, 0.3)):
        found = interleave(partial(flops, figure, 3), partial(flops, figure, 0), 7)
        yield Target(f"flops {figure}, 3 rivals / none", found, low, high, "GFLOP/s")


def agent_megabytes(cluster, where):
    """The peak resident size through every probe that has no large arrays."""
    peaks, done = [], threading.Event()

    def watch():
        while not done.wait(0.05):
            for pid in cluster.pids("node1", "nodescope-agent"):
                with contextlib.suppress(OSError, TypeError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks.append(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    nodescope("probe", *where, "-w", "node[1-2]", "--probes", "compute,cores,network,disk")
    done.set()
    watcher.join()
    return max(peaks)


def main():
    with temporary_cluster(8) as cluster:
        where = ("-F", cluster.ssh_config)
        best = partial(nodescope, "best", *where, "-w", "node[1-8]")
        best()  # From here on the nodes are known.
        found = interleave(partial(wall_s, best), lambda: wall_s(partial(clush, cluster)), 11)
        targets = [Target("best on 8 nodes / clush", found, at_most=2.5, unit="s")]
        targets += rivals(cluster, where)
        targets.append(Target("agent", agent_megabytes(cluster, where), at_most=20, unit="MB"))
        for percent in (0, 10):
            cluster.throttle("node1", percent)
            took = wall_s(partial(nodescope, "probe", *where, "-w", "node1"))
            name = f"default probe, quota {percent}%" if percent else "default probe"
            targets.append(Target(name, took, at_most=20, unit="s"))
    return report(targets)


if __name__ == "__main__":
    sys.exit(main())
