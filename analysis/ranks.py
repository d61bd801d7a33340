"""Tests for a fall that use ranks alone, so that their error rates hold for any distribution."""

import math

import numpy as np

from nodescope.analysis.arrays import Floats, Indices

MIN_BASELINE = 5  # With fewer, the spread is mostly guesswork.
MIN_RUN = 3  # Shared machines dip for a sample or two.
GRID_STEP = 0.4  # In log-odds of the onset's place. A step between points keeps 90% of its score.


def centred_ranks(values: Floats) -> Floats:
    """Ranks with a mean of zero. Ties share their mean rank."""
    order = np.argsort(values)
    ordered = values[order]
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    ranks = np.empty(len(values))
    ranks[order] = np.repeat((edges[:-1] + edges[1:] - len(values)) / 2, np.diff(edges))
    return ranks


def fall_scores(centred: Floats) -> tuple[Floats, Floats]:
    """Projections on a unit step down, and on a unit ramp down, over the last 1 to n-1 samples."""
    count = len(centred)
    lengths = np.arange(1.0, count)
    steps = -np.cumsum(centred[:0:-1])
    ramps = np.cumsum(steps)
    steps /= np.sqrt(lengths * (1 - lengths / count))
    ramps /= np.sqrt(_ramp_products(lengths, lengths, count))
    return steps, ramps


def fall_chance(ranks: Floats, inflation: float) -> float:
    """The chance that shuffled samples would fit some step or ramp down as well as these do."""
    count = len(ranks)
    # The variance is that of untied ranks. Ties only shrink the scores, which errs on the safe side.
    scale = math.sqrt(count * (count + 1) / 12 * inflation)
    odds = np.exp(np.arange(-math.log(count), math.log(count), GRID_STEP))
    grid = np.unique(np.rint(count * odds / (1 + odds)).clip(MIN_RUN, count - MIN_BASELINE))
    short, long = grid[:-1], grid[1:]
    step_cosines = np.sqrt(short * (count - long) / (long * (count - short)))
    norms = np.sqrt(_ramp_products(grid, grid, count))
    ramp_cosines = _ramp_products(short, long, count) / (norms[:-1] * norms[1:])
    chances = [
        _chance_of_maximum(float(scores[grid.astype(np.intp) - 1].max()) / scale, cosines)
        for scores, cosines in zip(fall_scores(ranks), (step_cosines, ramp_cosines), strict=True)
    ]
    return min(1.0, 2 * min(chances))


def low_runs(values: Floats, rate: float) -> Indices:
    """The lengths of the final runs that lie too low for chance, the least likely first.

    If m last samples are all among the r lowest of n, the chance of that is C(r, m) / C(n, m).
    A short series cannot reach a small rate, so a run as rare as the lowest three always counts.
    """
    count = len(values)
    tops = np.maximum.accumulate(values[: MIN_BASELINE - 1 : -1])[MIN_RUN - 1 :]
    lengths = np.arange(MIN_RUN, MIN_RUN + len(tops))
    lows = np.searchsorted(np.sort(values), tops, side="right")
    log_factorial = np.append(0, np.cumsum(np.log(np.arange(1, count + 1))))
    log_chances = log_factorial[lows] - log_factorial[lows - lengths]
    log_chances -= log_factorial[count] - log_factorial[count - lengths]
    limit = max(rate, 1.001 / math.comb(count, MIN_RUN))
    # Lengths share the limit as 1, 1/2, 3/10 and so on, which add up to 3.
    allowed = np.log(limit * MIN_RUN * (MIN_RUN - 1) / (lengths * (lengths - 1.0)))
    rare = np.flatnonzero(log_chances <= allowed)
    return lengths[rare[np.argsort(log_chances[rare])]]


def _ramp_products(short: Floats, long: Floats, count: int) -> Floats:
    """Inner products of centred ramps 1, 2, ... over the last `short` and `long` samples."""
    total = short * (short + 1) / 2
    return total * ((2 * short + 1) / 3 + long - short - long * (long + 1) / (2 * count))


def _chance_of_maximum(score: float, cosines: Floats) -> float:
    """Hunter's bound for a chain of normal scores: the first is high, or the chain crosses up."""
    if score <= 0:
        return 1.0
    half_angles = np.arccos(cosines.clip(-1, 1)) / 2
    # Each crossing is twice Owen's T function, here by Simpson's rule.
    heights = np.exp(-score * score / 2 / np.cos(np.outer(half_angles, (0, 0.5, 1))) ** 2)
    crossings = float(half_angles @ heights @ (1, 4, 1)) / (6 * math.pi)
    return math.erfc(score / math.sqrt(2)) / 2 + crossings
