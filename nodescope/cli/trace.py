"""`nodescope trace`."""

import contextlib
import os
import socket
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup
from nodescope.inventory.errors import InputError, NodescopeError, printable
from nodescope.inventory.transports import Transport
from nodescope.inventory.units import parse_duration, parse_size
from nodescope.scheduler.profiles import PROFILES, workload_name

if TYPE_CHECKING:
    from nodescope.scheduler.tracing.launcher import Launcher

BUFFER_BYTES = (1 << 10, 1 << 30)
MANY_EVENTS = 300_000  # These take some seconds to merge.
CANNOT_RUN = (126, 127)  # A shell's exit statuses.
NOTHING_TRACED = (
    "no rank was traced. The program may not have reached MPI_Init, may be linked statically or "
    "be Fortran under Open MPI or with mpi_f08, or may have run on nodes that -w should name"
)


def _reach(
    include: Annotated[
        list[str] | None,
        Option(
            "-w", "--nodes", metavar="NODES", help="The job's nodes, if the command hides them."
        ),
    ] = None,
    exclude: options.Exclude = None,
    inventory_file: options.InventoryFile = None,
    ssh_config: options.SshConfig = None,
    transport: options.Via = None,
    python: options.Python = None,
    db: options.Db = None,
    cluster: options.Cluster = None,
) -> Setup:
    return Setup(include, exclude, inventory_file, ssh_config, transport, python, db, cluster)


@dataclass(frozen=True)
class _Choices:
    folder: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Where to write the trace.")
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a trace there.")] = False
    workload: Annotated[
        str | None, Option("--workload", metavar="NAME", help="By default the program's name.")
    ] = None
    mpicc: Annotated[
        str | None, Option("--mpicc", metavar="PATH", help="The program's own, on the nodes.")
    ] = None
    buffer: Annotated[
        str, Option("--buffer", metavar="SIZE", help="Shared memory for each rank.")
    ] = "8M"
    every: Annotated[
        str | None, Option("--every", metavar="TIME", help="How often to show and store shares.")
    ] = None
    no_probe: Annotated[
        bool, Option("--no-probe", help="Explain a straggler from stored probes alone.")
    ] = False


@options.gathered(setup=_reach, choices=_Choices)
def trace(
    command: Annotated[list[str], Argument(metavar="-- MPIRUN... | TRACE", show_default=False)],
    choices: _Choices,
    setup: Setup,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """Trace an MPI job and name the node that holds it back, or analyse an OTF2 trace.

    Example: nodescope trace -o run1 -- mpirun --hostfile hosts ./app
    """
    from nodescope.cli import trace_display

    name = printable(choices.workload or "")
    if name.lower() in PROFILES:
        raise InputError(f"{name} is a built-in profile. Choose another name with --workload.")
    path, status = Path(command[0]), 0
    if path.is_dir() or path.suffix.lower() == ".otf2":
        if command[1:]:
            raise InputError(f"put options before the trace's name, and not {command[1]} after it.")
        summary, files = _read(path, name, choices, setup)
    else:
        summary, files, status = _record(command, name, choices, setup, as_json)
    if as_json:
        output.print_json(summary)
    else:
        trace_display.show_summary(summary, files, everything)
    for note in summary["notes"]:
        output.warn(f"nodescope: {note}.")
    raise typer.Exit(status)


def _summary_of(anchor: Path) -> Any:
    """The one beside it, if that is sound and was made from this archive."""
    from nodescope.exports.trace_folder import SUMMARY, fingerprint
    from nodescope.scheduler.tracing.saved import read_summary

    if not (path := anchor.with_name(SUMMARY)).exists():
        return None
    wanted = fingerprint(anchor)
    try:
        if (found := read_summary(path))["archive"] == wanted:
            return found
        trouble = f"{path} is another trace's."
    except InputError as error:
        trouble = str(error)
    output.warn(f"nodescope: {trouble} Reading {anchor.name} alone.")
    return None


def _read(path: Path, name: str, choices: _Choices, setup: Setup) -> tuple[Any, list[Path]]:
    from nodescope.exports import trace_folder
    from nodescope.inventory.history.applications import record_job
    from nodescope.scheduler.tracing import summary, verdict
    from nodescope.scheduler.tracing.otf2_reader import read_otf2
    from nodescope.scheduler.tracing.saved import read_summary

    anchors = sorted(path.glob("*.otf2")) if path.is_dir() else [path]
    only_showing = not (name or choices.folder)
    if only_showing and not anchors and (path / trace_folder.SUMMARY).exists():
        return read_summary(path / trace_folder.SUMMARY), []
    if len(anchors) != 1 or not anchors[0].exists():
        found = "several traces: name one" if anchors[1:] else "no OTF2 trace"
        raise InputError(f"{path} has {found}." if path.is_dir() else f"{path}: no such file.")
    if (own := _summary_of(anchors[0])) and only_showing:
        return own, []
    if not trace_folder.has_otf2():
        raise NodescopeError(f"{trace_folder.NO_OTF2}.")
    title = name or printable(own["workload"] if own else anchors[0].resolve().parent.name)
    folder = choices.folder and trace_folder.TraceFolder(
        choices.folder, choices.overwrite, anchors[0]
    )
    with folder.opened() if folder else tempfile.TemporaryDirectory(prefix="nodescope-") as raw:
        recording = read_otf2(anchors[0], Path(raw))
        merged = folder.merge(recording, title) if folder else summary.merge(recording, title, [])
        if own:  # It has what OTF2 lacks: the queueing, and a verdict that saw the nodes.
            summary.adopt(merged.summary, own)
        else:
            verdict.judge(merged.summary, None)
        files = folder.finish(merged.summary) if folder else []
    if name:
        record_job(setup.history, merged.summary, merged.timeline)
    return merged.summary, files


def _on_its_nodes(setup: Setup, launcher: "Launcher") -> Setup:
    inside = "SLURM_JOB_ID" in os.environ
    if setup.through_slurm and not inside:
        raise InputError("with --transport slurm, start the job with srun, or inside salloc.")
    # Sites that have Slurm often forbid SSH.
    by_slurm = inside and not (
        setup.ssh_config or setup.config.ssh_config or setup.config.transport
    )
    transport = setup.transport or (Transport.SLURM if by_slurm else None)
    named = setup.include or launcher.nodes()
    if not (named or setup.inventory_file):
        named = [socket.gethostname()]
    return replace(setup, include=named, transport=transport)


def _record(
    command: Sequence[str], name: str, choices: _Choices, setup: Setup, as_json: bool
) -> tuple[Any, list[Path], int]:
    from nodescope.analysis.events import EVENT
    from nodescope.cli.trace_display import Live
    from nodescope.exports.trace_folder import TraceFolder
    from nodescope.inventory.history.applications import record_job
    from nodescope.probes import tracer
    from nodescope.probes.tracer.calls import NAMES
    from nodescope.scheduler.fleet import Fleet, Visit
    from nodescope.scheduler.recorder import Recorder
    from nodescope.scheduler.tracing import running, verdict
    from nodescope.scheduler.tracing.collector import Collector
    from nodescope.scheduler.tracing.evidence import NodeEvidence
    from nodescope.scheduler.tracing.launcher import Launcher
    from nodescope.scheduler.tracing.recording import Recording

    launcher = Launcher(command)
    if not choices.folder:
        raise InputError("name a folder for the trace with -o, before the command.")
    if not BUFFER_BYTES[0] <= (size := parse_size(choices.buffer)) <= BUFFER_BYTES[1]:
        raise InputError("--buffer must be from 1K to 1G.")
    every_s = parse_duration(choices.every) if choices.every else None
    folder = TraceFolder(choices.folder, choices.overwrite)
    if launcher.is_srun and "SLURM_JOB_ID" not in os.environ:
        running.restart_in_allocation(launcher.salloc_options())
    setup, name = _on_its_nodes(setup, launcher), name or printable(workload_name(launcher.program))
    visits, recorder = [Visit(host) for host in setup.hosts()], Recorder(setup.history)
    compilers = [choices.mpicc] if choices.mpicc else launcher.compilers()
    with folder.opened() as raw, Fleet(setup.access()) as fleet:
        recording = Recording(raw, dict(enumerate(NAMES)))
        collector = Collector(fleet, visits, recording)
        ready = collector.prepare(compilers, events=1 << (size // EVENT.itemsize).bit_length() - 1)
        recorder.sightings(visits)
        output.warn_of_failures(visits)
        if not ready:
            raise NodescopeError("no node can be traced, so the job was not started.")
        said = {visit: (len(visit.notes), visit.error) for visit in visits}
        live, recording.time = Live(recording, name, recorder, every_s), time.time()
        with collector.collecting(live.report_every_s):
            argv = launcher.wrapped(tracer.wrapper(collector.folder))
            status = running.run(argv, 2 if as_json else None, live.tick)
        live.store()
        troubles = [(v.name, note) for v in visits for note in v.notes[said[v][0] :]]
        troubles += [(v.name, v.error.cause) for v in visits if v.error and not said[v][1]]
        recording.notes += output.grouped(troubles)
        if not recording.traced:
            guess = "the program could not be started" if status in CANNOT_RUN else NOTHING_TRACED
            for note in recording.notes or [guess]:
                output.warn(f"nodescope: {note}.")
            raise typer.Exit(status)
        if (events := sum(rank.events for rank in recording.traced)) > MANY_EVENTS:
            output.warn(f"nodescope: merging {events:,} events. Ctrl-C would discard them.")
        with contextlib.nullcontext() if choices.no_probe else output.progress() as progress:
            evidence = NodeEvidence(fleet, visits, recorder, progress)
            merged = folder.merge(recording, name)
            verdict.judge(merged.summary, evidence, merged.collectives)
        merged.summary["exit_status"] = status
        files = folder.finish(merged.summary)
    with recorder.tolerant():
        record_job(recorder.history, merged.summary, merged.timeline)
    if recorder.error:
        output.warn(f"nodescope: {recorder.error}")
    return merged.summary, files, status
