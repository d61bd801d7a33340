"""`nodes` on many real SSH servers, and behind one bastion.

python -m benchmarks.scale
"""

import sys
from functools import partial

from benchmarks.harness import Target, interleave, output_of, report, temporary_cluster, wall_s
from benchmarks.overhead import clush

NODES, BEHIND, TRIES = 250, 64, 20


def main():
    with temporary_cluster(NODES, distinct=True) as cluster:
        peak = cluster.root / "peak"
        command = ("time", "-a", "-o", peak, "-f", "%M", sys.executable, "-m", "nodescope", "nodes")
        ours = partial(output_of, *command, "-F", cluster.ssh_config, "-w", f"node[1-{NODES}]")
        found = interleave(partial(wall_s, ours), partial(wall_s, partial(clush, cluster)), 5)
        megabytes = max(map(int, peak.read_text().split())) * 1024 / 1e6
        config = cluster.root / "through_bastion"
        config.write_text(f"Host * !node1\n ProxyJump node1\n{cluster.ssh_config.read_text()}")
        successes = 0
        for _ in range(TRIES):
            try:
                output_of(*command, "-F", config, "-w", f"node[2-{BEHIND + 1}]")
                successes += 1
            except SystemExit as failure:
                print(failure, file=sys.stderr)
    return report(
        [
            Target(f"nodes on {NODES} / clush", found, at_most=1.25, unit="s"),
            Target("its peak memory", megabytes, at_most=200, unit="MB"),
            Target(
                f"{BEHIND} behind a bastion, of {TRIES}", successes, at_least=TRIES, unit="times"
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
