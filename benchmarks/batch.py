"""`batch` beside GNU parallel, on the study's nodes, owners and jobs.

python -m benchmarks.batch
"""

import contextlib
import itertools
import random
import sys
import threading
from functools import partial

from benchmarks.harness import (
    MIN_PAIRS,
    Target,
    interleave,
    need,
    nodescope,
    output_of,
    report,
    temporary_cluster,
    wall_s,
)

QUOTAS = (70, 50, 30, 10)
JOBS, CPU_S, OWNERS, SPELL_S = 30, (0.5, 2), 3, 20


@contextlib.contextmanager
def owners(cluster, seed):
    """On each node, 0 to 3 busy processes for random spells."""
    done = threading.Event()

    def come_and_go(node):
        rng = random.Random(f"{seed} {node}")
        while not done.is_set():
            count = rng.randint(0, OWNERS)
            with cluster.rivals(node, count) if count else contextlib.nullcontext():
                done.wait(rng.expovariate(1 / SPELL_S))

    threads = [threading.Thread(target=come_and_go, args=(node,)) for node in cluster.names]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


def main():
    need("parallel")
    with temporary_cluster(len(QUOTAS)) as cluster:
        where = ("-F", cluster.ssh_config, "-w", ",".join(cluster.names))
        for node, percent in zip(cluster.names, QUOTAS, strict=True):
            cluster.throttle(node, percent)
        nodescope("rank", *where)  # From here on the nodes are known.
        (burn := cluster.root / "burn").write_text(
            "#!/usr/bin/python3 -S\nimport sys, time\n"
            "while time.process_time() < float(sys.argv[1]):\n    pass\n"
        )
        burn.chmod(0o755)

        def ours(file):
            nodescope("batch", *where, "-o", f"{file}.results", file)

        def rival(file):
            logins = ",".join(f"1/{node}" for node in cluster.names)
            ssh = f"ssh -F {cluster.ssh_config}"
            output_of("parallel", "--will-cite", "--ssh", ssh, "--sshlogin", logins, "-a", file)

        def timed(tool, seeds):
            rng = random.Random(seed := next(seeds))
            file = cluster.root / f"tasks-{seed}"
            file.write_text("".join(f"{burn} {rng.uniform(*CPU_S):.3f}\n" for _ in range(JOBS)))
            with owners(cluster, seed):
                seconds = wall_s(partial(tool, file))
            print(f"seed {seed}: {tool.__name__} {seconds:.1f} s", flush=True)
            return seconds

        sides = (partial(timed, tool, itertools.count(1)) for tool in (ours, rival))
        found = interleave(*sides, MIN_PAIRS)
    return report([Target("batch / GNU parallel", found, at_most=1, unit="s")])


if __name__ == "__main__":
    sys.exit(main())
