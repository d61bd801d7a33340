"""Findings in words."""

from nodescope.inventory.names import fold
from nodescope.inventory.units import format_number, format_when
from nodescope.scheduler.health.blame import ClusterChange
from nodescope.scheduler.health.findings import Finding


def _since(finding: Finding) -> str:
    when = format_when(finding.onset_time or 0, finding.trace.stepped)
    return f"gradually since {when}" if finding.shape == "drift" else f"at {when}"


def _coinciding(finding: Finding) -> str:
    return f". At that time: {'; '.join(finding.coincides)}" if finding.coincides else ""


def describe(finding: Finding) -> str:
    trace = finding.trace
    what = (
        f"{trace.key.probe} from {trace.node} to {trace.key.peer}"
        if trace.key.peer
        else trace.key.title
    )
    if finding.against == "answer":
        return f"{what} gave a wrong answer at {format_when(trace.times[-1], trace.stepped)}"
    usual, now = (
        format_number(finding.usual or 0),
        f"{format_number(finding.now or 0)} {trace.unit}".strip(),
    )
    if finding.against == "twins":
        return f"{what} is {finding.loss:.0%} slower than on its twins ({now} against {usual})"
    fall = f"slowed by {_share(finding.loss or 0)} {_since(finding)} ({usual} to {now})"
    return f"{what} {fall}{_coinciding(finding)}"


def _share(loss: float) -> str:
    return f"{loss:.0%}" if 0.095 < loss < 0.99 else f"{loss:.1%}"


def describe_change(change: ClusterChange) -> str:
    typical = change.typical
    what = f"{typical.trace.key.probe} slowed by {_share(change.loss)} {_since(typical)}"
    return f"{what} across {fold(change.nodes)}{_coinciding(typical)}"


def next_step(finding: Finding) -> str:
    if finding.against == "answer":
        return "Drain it, and have its CPU and memory tested."
    if finding.coincides:
        return "Undo that change, or accept the new level with --accept."
    probe = finding.trace.key.probe
    if finding.trace.key.peer:
        check = "its cable, switch port and link speed"
    elif probe.startswith("disk"):
        check = "the drive's health and free space"
    elif probe in ("triad", "copy", "read", "latency"):
        check = "for a failed DIMM and for changed firmware settings"
    elif finding.trace.key.kernel_version:
        check = "its cooling, power limit and governor"
    else:
        check = "what changed on it then"
    return f"Check {check}, or accept the level with --accept."
