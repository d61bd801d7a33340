"""Weights, features and draining, from measurements. No I/O."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodescope.inventory.slurm import Node
from nodescope.scheduler.health.verdicts import NodeHealth, Verdict
from nodescope.scheduler.speeds import Speed

PREFIX, REASON = "ns_", "nodescope: "
TIER = 1.1  # Nodes within about a tenth share a weight, since Slurm is slowed by many weights.
DEGRADED_WEIGHT = 1000
STANDS_OUT = 1.2
STRENGTHS = {"flops": "fast_cpu", "triad": "fast_memory", "net-bandwidth": "fast_network"}
ISAS = ("avx2", "avx512f", "amx_tile", "sve")


@dataclass(frozen=True)
class Setting:
    weight: int
    features: tuple[str, ...]  # The site's own, and ours.


@dataclass
class Draining:
    drain: dict[str, str] = field(default_factory=dict)  # With the reasons.
    over_limit: dict[str, str] = field(default_factory=dict)
    resume: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # Drained by us, and not yet healthy.


def settings(
    speeds: Mapping[str, Mapping[str, Speed]],
    mix: Mapping[str, float],
    facts: Mapping[str, Mapping[str, Any]],
    health: Mapping[str, NodeHealth],
    nodes: Mapping[str, Node],
) -> dict[str, Setting]:
    """For each node that has been probed. Slurm fills the lowest weight first."""
    rates = {
        p: [own[p].rate for own in speeds.values() if p in own and own[p].rate]
        for p in (*mix, *STRENGTHS)
    }
    spans = {
        p: (min(found), statistics.median(found), max(found)) for p, found in rates.items() if found
    }
    times = {
        name: sum(
            share * spans[p][2] / (own[p].rate if p in own and own[p].rate else spans[p][0])
            for p, share in mix.items()
            if p in spans
        )
        for name, own in speeds.items()
        if any(p in own and own[p].rate for p in mix)
    }
    found, tier, leader = {}, 0, 0.0
    for name in sorted(times, key=times.__getitem__):
        if times[name] > TIER * leader:
            tier, leader = tier + 1, times[name]
        own = speeds[name]
        ours = [isa for isa in ISAS if isa in facts.get(name, {}).get("isa", ())]
        ours += [
            word
            for p, word in STRENGTHS.items()
            if p in own and p in spans and own[p].rate >= STANDS_OUT * spans[p][1]
        ]
        theirs = [
            f for f in (nodes[name].features if name in nodes else ()) if not f.startswith(PREFIX)
        ]
        degraded = name in health and health[name].verdict == Verdict.DEGRADED
        features = (*theirs, *(PREFIX + word for word in (f"tier{tier}", *ours)))
        found[name] = Setting(10 * tier + DEGRADED_WEIGHT * degraded, features)
    return found


def draining(
    health: Sequence[NodeHealth], nodes: Mapping[str, Node], most_share: float
) -> Draining:
    """`nodes` are all of Slurm's. Those that somebody else took out of service are left alone."""
    ours = {
        name
        for name, node in nodes.items()
        if "drain" in node.states and node.reason.startswith(REASON)
    }
    sound = {node.node for node in health if node.verdict == Verdict.HEALTHY}
    found = Draining(resume=sorted(n for n in ours & sound if "down" not in nodes[n].states))
    found.kept = sorted(ours - {*found.resume})
    room = math.floor(most_share * (len(nodes) or len(health)) + 1e-9) - len(found.kept)
    degraded = [node for node in health if node.verdict == Verdict.DEGRADED]
    for node in sorted(degraded, key=lambda node: -(node.findings[0].loss or 1)):
        if not nodes or (node.node in nodes and not nodes[node.node].trouble):
            (found.drain if len(found.drain) < room else found.over_limit)[node.node] = node.reason
    return found
