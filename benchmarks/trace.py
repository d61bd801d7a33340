"""`trace` on the testbed.

python -m benchmarks.trace lammps [PAIRS]   its cost to LAMMPS, beside EZTrace's
python -m benchmarks.trace hpcc [PAIRS]     the same for HPCC
python -m benchmarks.trace call             the time added to one call
python -m benchmarks.trace blame            whether it names the right cause
python -m benchmarks.trace memory           the controller's, at ten times the length
"""

import contextlib
import json
import re
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.harness import Target, interleave, need, output_of, report, temporary_cluster
from tests import mpi

HERE = Path(__file__).parent.absolute()
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
EZTRACE = "eztrace", "-t", "openmpi"
RUNS = 10


def argon(steps):
    quiet = "-log", "none", "-screen", "none"
    return "lmp", "-in", HERE / "argon.lmp", "-var", "steps", steps, *quiet


def challenge(size, ranks):
    lines = HPCC_INPUT.read_text().splitlines()
    lines[5], lines[10], lines[11] = f"{size} Ns", "1 Ps", f"{ranks} Qs"
    Path("hpccinf.txt").write_text("\n".join(lines) + "\n")
    return ["hpcc"]


class Jobs:
    """Times are the launcher's, from its start to its end."""

    def __init__(self, cluster):
        self.cluster, self.whole = cluster, []

    def _launch(self, count, program):
        timed = "/usr/bin/time", "-o", "seconds", "-f", "%e"
        return *timed, *mpi.mpirun(self.cluster, self.cluster.names[:count]), *program

    def plain(self, count, *program):
        self.said = output_of(*self._launch(count, program))
        for trace in Path().glob("*_trace"):  # EZTrace's.
            assert any(trace.rglob("*.evt")), "EZTrace wrote nothing"
            shutil.rmtree(trace)
        return float(Path("seconds").read_text())

    def traced(self, count, *program, options=()):
        ours = sys.executable, "-m", "nodescope", "trace", "-F", self.cluster.ssh_config
        measured = "/usr/bin/time", "-o", "whole", "-f", "%e %M"
        words = "-o", "out", "--overwrite", *options, "--", *self._launch(count, program)
        self.said = output_of(*measured, *ours, *words)
        self.summary = json.loads(Path("out/summary.json").read_text())
        self.events = sum(row["events"] for row in self.summary["ranks"])
        assert not self.summary["dropped"] and len(self.summary["ranks"]) == count
        seconds, (whole_s, kib) = (
            float(Path("seconds").read_text()),
            Path("whole").read_text().split(),
        )
        self.whole.append(float(whole_s) - seconds)
        self.megabytes = int(kib) * 1024 / 1e6
        return seconds


@contextlib.contextmanager
def jobs(count):
    need("mpirun.openmpi", "lmp", "hpcc", "eztrace", "/usr/bin/time")
    with temporary_cluster(count) as cluster, contextlib.chdir(cluster.root.parent):
        (made := Jobs(cluster)).traced(count, *argon(2))  # Builds the tracer.
        made.whole.clear()
        yield made


def _overhead(running, name, program, pairs, at_most):
    def ours():
        return running.traced(2, *program, options=["--no-probe"])

    found = interleave(ours, lambda: running.plain(2, *program), pairs)
    yield Target(f"{name}, traced / not", found, at_most=at_most, unit="s")
    found = interleave(ours, lambda: running.plain(2, *EZTRACE, *program), pairs)
    yield Target(f"{name}, traced / under EZTrace", found, at_most=1, unit="s")
    output_of("otf2-print", "-Werror", "--silent", "out/traces.otf2")
    beside_s = statistics.median(running.whole)
    yield Target(f"before and after the job, for {running.events:,} events", beside_s, unit="s")


def lammps(pairs=20):
    with jobs(2) as running:
        yield from _overhead(running, "LAMMPS", argon(6000), int(pairs), 1.03)


def hpcc(pairs=10):
    with jobs(2) as running:
        yield from _overhead(running, "HPCC", challenge(1000, 2), int(pairs), float("inf"))


def call():
    with jobs(1) as running:
        program = mpi.build(HERE / "calls.c", "openmpi", Path.cwd())

        def microseconds(run, *words, **options):
            run(1, *words, program, **options)
            return float(re.search(r"(\S+) us a call", running.said)[1])

        def ours():
            return microseconds(running.traced, options=["--buffer", "32M"])

        found = interleave(ours, lambda: microseconds(running.plain), 5)
        yield Target("a call, traced / not", found, unit="us")
        yield Target("added to a call", found.ours - found.rival, at_most=0.3, unit="us")
        found = interleave(ours, lambda: microseconds(running.plain, *EZTRACE), 5)
        yield Target("a call, traced / under EZTrace", found, at_most=1, unit="us")


def blame():
    with jobs(3) as running:
        cluster, steps = running.cluster, mpi.build("steps.cpp", "openmpi", Path.cwd())

        def blamed(*program):
            running.traced(3, *program)
            print(running.summary["verdict"], flush=True)
            found = running.summary["straggler"] or {}
            return found.get("node"), found.get("cause")

        for name, program in (("LAMMPS", argon(600)), ("HPCC", challenge(500, 3))):
            right = 0
            for turn in range(RUNS):
                cluster.throttle(node := cluster.names[turn % 3], 25)
                right += blamed(*program) == (node, "limited-node")
                cluster.throttle(node, 0)
            yield Target(f"{name}: the node at 25% is named, of {RUNS}", right, at_least=RUNS)
        heavy = (
            blamed(steps, f"heavy={n % 3}") == (f"node{n % 3 + 1}", "more-work")
            for n in range(RUNS)
        )
        yield Target(
            f"a rank with more work is named as such, of {RUNS}", sum(heavy), at_least=RUNS
        )


def memory():
    with jobs(2) as running:
        program, found = mpi.build("steps.cpp", "openmpi", Path.cwd()), []
        for steps in (50_000, 500_000):
            running.traced(2, program, f"steps={steps}", "work=1000", options=["--no-probe"])
            found.append(running.megabytes)
            name = f"{running.events:,} events, merged and written in {running.whole[-1]:.1f} s"
            yield Target(name, running.megabytes, unit="MB")
        yield Target("memory, long / short", found[1] / found[0], at_most=1.1)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (lammps, hpcc, call, blame, memory)}
    task = tasks.get("".join(sys.argv[1:2]))
    sys.exit(report(list(task(*sys.argv[2:]))) if task else __doc__)
