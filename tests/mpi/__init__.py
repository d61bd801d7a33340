"""Small MPI programs, and the words that start them on a testbed."""

import os
from pathlib import Path

from tests.testbed import run

HERE = Path(__file__).parent
PROGRAMS = ("mpirun.openmpi", "mpirun.mpich", "mpicxx.openmpi", "mpif90.mpich", "otf2-print")
_COMPILERS = {".c": "mpicc", ".cpp": "mpicxx", ".f90": "mpif90"}


def build(source, mpi, folder):
    source = HERE / source
    if not (program := folder / f"{source.stem}-{mpi}").exists():
        run(f"{_COMPILERS[source.suffix]}.{mpi}", "-O1", "-o", program, source)
    return program


def mpirun(cluster, nodes, mpi="openmpi"):
    """One rank for each name in `nodes`."""
    hosts = ["-n", str(len(nodes))]
    if mpi == "mpich":
        ssh = cluster.root / "ssh"
        ssh.write_text(f'#!/bin/sh\nexec ssh -F {cluster.ssh_config} "$@"\n')
        ssh.chmod(0o755)
        # Over TCP its MPI_Finalize often hangs. Shared memory needs nodes with one boot id.
        how = ["-launcher", "ssh", "-launcher-exec", str(ssh), "-genv", "UCX_TLS", "sysv,self"]
        return ["mpirun.mpich", *how, "-hosts", ",".join(nodes), *hosts]
    settings = {"plm_rsh_args": f"-F {cluster.ssh_config}", "plm_rsh_no_tree_spawn": "1"} | OPEN_MPI
    words = [word for pair in settings.items() for word in ("--mca", *pair)]
    root = ["--allow-run-as-root"] * (os.geteuid() == 0)
    return ["mpirun.openmpi", *root, "--bind-to", "none", *words, "-H", ",".join(nodes), *hosts]


# Ranks share the machine's cores, so a waiting one must give way.
OPEN_MPI = {"mpi_yield_when_idle": "1", "pml": "ob1", "btl": "tcp,self", "rtc": "^hwloc"}
