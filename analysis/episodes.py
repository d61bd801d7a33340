"""Take a series apart into episodes and time-scale bands, with severities that add up."""

import itertools
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from nodescope.analysis.arrays import Floats
from nodescope.analysis.changes import find_changes
from nodescope.analysis.levels import Shift, find_shifts, level_of
from nodescope.analysis.periodic import find_cycle
from nodescope.analysis.wavelets import variability

SPIKE_SPREADS = 6
MIN_SPIKE = 0.02  # In a series with next to no noise, any rounding would be a spike.
MAX_SPIKES = 10  # The rest stay in the background.
NOISE_RISE = 2.0
MIN_NOISE_SAMPLES = 16

Kind = Literal["step", "drift", "spike", "periodic", "noise", "background"]


@dataclass
class Episode:
    kind: Kind
    start: int
    stop: int  # One past its last sample.
    size: float  # The relative change of speed or, for noise, of its spread.
    severity: float
    scale: float  # In the unit of the times.
    period: float | None = None


@dataclass
class Band:
    scale: float
    episodes: list[Episode] = field(default_factory=list)


def decompose(times: Floats, speeds: Floats) -> list[Band]:
    """Bands finest first, or none with too few samples. Higher is better; times are in order."""
    whole = variability(speeds, times=times)
    if whole.score is None:
        return []
    episodes: list[Episode] = []
    usual = float(np.median(speeds)) or 1.0
    if cycle := find_cycle(times, speeds):
        speeds = speeds + cycle.shortfall
        usual = float(np.median(speeds)) or 1.0
        lost, depth = max(0, cycle.shortfall.mean()) / usual, cycle.shortfall.max() / usual
        episodes.append(
            Episode(
                "periodic", cycle.start, cycle.stop, -depth, lost, cycle.period / 2, cycle.period
            )
        )
    shifts = find_shifts(speeds)
    episodes += _degradations(times, shifts)
    level = level_of(speeds, shifts)
    rest = (speeds - level) / np.maximum(level, 0.01 * usual)
    episodes += _disturbances(times, rest)

    # Only scales that the sampling resolves have a band, so none is invented across a gap.
    bands = [Band(float(scale)) for scale in whole.scales]
    for episode in episodes:
        distance = np.abs(np.log(whole.scales.clip(1e-12) / max(episode.scale, 1e-12)))
        bands[int(distance.argmin())].episodes.append(episode)
    energy = variability(rest + 1, times=times).bands
    shortfall = float(np.maximum(0, -rest).mean())
    for band, part in zip(bands, energy / (energy.sum() or 1), strict=True):
        spread = float(np.sqrt(part * rest.var()))
        band.episodes.append(
            Episode("background", 0, len(rest), spread, shortfall * part, band.scale)
        )
    return bands


def _degradations(times: Floats, shifts: list[Shift]) -> list[Episode]:
    """A fall weighs the share that it lost, less what later rises have given back since."""
    count = len(times)
    found: list[Episode] = []
    owed: list[list[float]] = []  # For each fall: where it is in `found`, and the speed still lost.
    for shift in shifts:
        change = shift.after - shift.before
        size = change / (abs(shift.before) or abs(change) or 1)
        kind: Kind = "step" if shift.start == shift.stop else "drift"
        end = shift.stop if kind == "drift" else count
        scale = float(times[end - 1] - times[shift.start]) / 2
        if change < 0:
            owed.append([len(found), -change, abs(shift.before) or 1])
            found.append(Episode(kind, shift.start, end, size, -size, scale))
            continue
        gain = change
        while owed and gain > 0:
            place, lost, base = owed[-1]
            fall, repaid = found[int(place)], min(gain, lost)
            fall.severity -= repaid / base * (count - shift.start) / (count - fall.start)
            gain, owed[-1][1] = gain - repaid, lost - repaid
            if owed[-1][1] <= 0.2 * -fall.size * base:  # As good as recovered.
                fall.severity -= owed.pop()[1] / base * (count - shift.start) / (count - fall.start)
                if fall.kind == "step":
                    fall.stop = shift.start
                    fall.scale = float(times[shift.start] - times[fall.start])
        found.append(Episode(kind, shift.start, end, size, 0, scale))
    return found


def _spread(values: Floats) -> float:
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def _disturbances(times: Floats, rest: Floats) -> list[Episode]:
    """Spikes and rises in noise. What they account for is taken out of `rest`."""
    count = len(rest)
    edges = [0, *(change.index for change in find_changes(np.sqrt(np.abs(rest)))), count]
    found, spikes = [], []
    calm = None
    for low, high in itertools.pairwise(edges):
        part = rest[low:high]
        spread = _spread(part if len(part) >= MIN_NOISE_SAMPLES else rest)
        deep = np.r_[False, part < -max(MIN_SPIKE, SPIKE_SPREADS * spread), False]
        for start, stop in (np.flatnonzero(np.diff(deep)) + low).reshape(-1, 2).tolist():
            dip, length = rest[start:stop], float(times[stop - 1] - times[start])
            spikes.append(
                Episode("spike", start, stop, float(dip.min()), float(-dip.sum()) / count, length)
            )
        if len(part) >= MIN_NOISE_SAMPLES:
            if calm and spread >= NOISE_RISE * calm:
                found.append(Episode("noise", low, high, spread / calm - 1, 0, 0))
            else:
                calm = spread
    spikes = sorted(spikes, key=lambda spike: -spike.severity)[:MAX_SPIKES]
    for spike in spikes:
        rest[spike.start : spike.stop] = 0
    for rise in found:
        part = rest[rise.start : rise.stop]
        extra = rise.size / (1 + rise.size)
        rise.severity = float(np.maximum(0, -part).sum()) * extra / count
        noise = variability(part + 1, times=times[rise.start : rise.stop])
        rise.scale = float(noise.scales[noise.bands.argmax()])
        part *= 1 - extra
    return found + spikes
