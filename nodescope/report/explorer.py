"""The dynamics of every series, thinned to fit in a page."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodescope.analysis.pictures import extremes, scalogram
from nodescope.analysis.wavelets import MIN_SAMPLES
from nodescope.inventory.history.traces import Trace
from nodescope.report.hardware import short
from nodescope.scheduler.dynamics import Entity, episode_label
from nodescope.scheduler.health.findings import Finding
from nodescope.scheduler.health.verdicts import Report

ALL_POINTS, POINTS = 600_000, (40, 1500)  # For the whole page, and for one series.
TIME_STEPS = 1 << 20
DROPPED_BITS = 11  # Of a 32-bit float. That leaves four digits, and zeros compress well.
SHADES, FULL_SHADE = 24, 0.5  # Shades go by the square root, up to so large a change.
MAX_EPISODES = 12
# Series resolve different bands, so the panes pool them under the names of units.
DATED = (
    ("under a minute", 60),
    ("minutes", 3600),
    ("hours", 86400),
    ("days", 604800),
    ("weeks", np.inf),
)
STEPPED = (("1 to 3 steps", 4), ("4 to 31 steps", 32), ("32 steps and more", np.inf))


class Explorer:
    def __init__(self, tree: Entity, traces: Sequence[Trace], health: Report) -> None:
        shared = [*health.links, *(f for change in health.changes for f in change.findings)]
        own = [finding for node in health.nodes.values() for finding in node.findings]
        findings = {finding.trace.id: finding for finding in (*shared, *own)}
        whole = {trace.id: trace for trace in traces}
        probes = [
            probe for kind in tree.children for node in kind.children for probe in node.children
        ]
        usual = int(np.clip(ALL_POINTS // max(1, len(probes)), *POINTS))
        self._blob, self._series = bytearray(), list[dict[str, Any]]()
        self._places: dict[int, int] = {}
        self._worst: dict[str, int] = {}
        for rank, probe in enumerate(sorted(probes, key=lambda probe: -probe.severity)):
            assert probe.trace
            # One visit has only its raw samples to show.
            trace = whole[probe.trace.id] if len(whole[probe.trace.id].times) > 1 else probe.trace
            finding = findings.get(trace.id)
            points = max(usual, POINTS[1] // 3) if rank < 100 or (finding and rank < 500) else usual
            if np.isfinite(trace.delivered).any():
                self._places[trace.id] = len(self._series)
                self._worst.setdefault(trace.node, len(self._series))
                self._series.append(_head(probe, trace, finding) | self._drawn(trace, points))

    def place_of(self, trace: Trace) -> int | None:
        return self._places.get(trace.id)

    def worst_of(self, node: str) -> int | None:
        return self._worst.get(node)

    def document(self) -> dict[str, Any]:
        steps = {"time": TIME_STEPS, "shades": SHADES, "full": FULL_SHADE}
        return {
            "scales": [name for name, _ in DATED + STEPPED],
            "series": self._series,
            "steps": steps,
        }

    def samples(self) -> bytes:
        """For each series: uint32 gaps, float32 capacities and delivered figures, uint8 shades."""
        return bytes(self._blob)

    def _drawn(self, trace: Trace, points: int) -> dict[str, Any]:
        right = np.isfinite(trace.delivered) & np.isfinite(trace.capacity)
        times, lines = trace.times[right], [trace.capacity[right], trace.delivered[right]]
        del lines[: int(np.allclose(lines[0], lines[1], rtol=0.02, atol=0))]
        kept = np.unique(np.concatenate([extremes(line, points // len(lines)) for line in lines]))
        low, high = float(np.min(lines)), float(np.max(lines))
        ticks = np.rint((times[kept] - times[0]) / ((times[-1] - times[0]) or 1) * TIME_STEPS)
        about: dict[str, Any] = {
            "at": len(self._blob),
            "points": len(kept),
            "lines": len(lines),
            "samples": len(times),
        }
        about |= {
            "span": [float(times[0]), float(times[-1])],
            "range": [float(f"{low:.7g}"), float(f"{high:.7g}")],
        }
        self._blob += np.diff(ticks, prepend=0).astype("<u4").tobytes()
        for line in lines:
            bits = line[kept].clip(-1e38, 1e38).astype("<f4").view("<u4")
            self._blob += (bits + (1 << DROPPED_BITS - 1) >> DROPPED_BITS << DROPPED_BITS).tobytes()
        regular = ~trace.extra[right]
        if regular.sum() < MIN_SAMPLES or times[0] == times[-1]:
            return about
        columns = max(16, min(points // 4, 2 * len(times)))
        # On the time axis of the whole series, so the ends are kept.
        regular[[0, -1]] = True
        scales, image = scalogram(times[regular], lines[-1][regular], columns)
        shades = np.rint(SHADES * np.sqrt(image.clip(max=FULL_SHADE) / FULL_SHADE))
        self._blob += np.nan_to_num(shades, nan=255).astype("u1").tobytes()
        return about | {"columns": columns, "levels": len(scales), "finest": short(scales[0])}


def _head(probe: Entity, trace: Trace, finding: Finding | None) -> dict[str, Any]:
    scales, first = (STEPPED, len(DATED)) if trace.stepped else (DATED, 0)
    severities: dict[int, float] = {}
    episodes = []
    for band in probe.children:
        place = first + bisect.bisect([limit for _, limit in scales], band.about["scale"])
        severities[place] = round(severities.get(place, 0) + band.severity, 4)
        episodes += [(episode, place) for episode in band.children if episode.name != "background"]
    episodes.sort(key=lambda entry: -entry[0].severity)
    quiet = trace.capacity[trace.quiet & ~trace.extra & np.isfinite(trace.capacity)]
    usual = (finding and finding.usual) or np.nanmedian(quiet if len(quiet) else trace.capacity)
    key = trace.key
    return {
        "node": trace.node,
        "metric": key.probe + f" x{key.threads}" * (key.threads > 1),
        "detail": " ".join(filter(None, (key.scope, key.peer and f"to {key.peer}"))),
        "unit": trace.unit,
        "higher": trace.higher_is_better,
        "stepped": trace.stepped,
        "baseline": short(usual),
        "twins": bool(finding and finding.against == "twins"),
        "onset": finding and finding.onset_time,
        "severities": severities,
        "episodes": [
            [place, e.name, round(e.severity, 4), *e.span, episode_label(e, trace.stepped)]
            for e, place in episodes[:MAX_EPISODES]
        ],
    }
