"""95% confidence intervals from a few independent units, by Student's t."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BATCHES = 5  # Few and long, so that neighbours hardly depend on each other.
MIN_BATCH = 4


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # One unit gives no interval.
    high: float | None = None


def _margin(values: np.ndarray) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def mean(values: Sequence[float]) -> Estimate:
    units = np.asarray(values, float)
    middle = float(units.mean())
    if len(units) < 2:
        return Estimate(middle)
    return Estimate(middle, middle - _margin(units), middle + _margin(units))


def ratio(tops: Sequence[float], bottoms: Sequence[float]) -> Estimate:
    """The ratio of the means of paired, positive units, by the delta method on its logarithm."""
    top, bottom = np.asarray(tops, float), np.asarray(bottoms, float)
    value = float(top.mean() / bottom.mean())
    if len(top) < 2:
        return Estimate(value)
    factor = math.exp(_margin(top / top.mean() - bottom / bottom.mean()))
    return Estimate(value, value / factor, value * factor)


def batch_means(series: Sequence[float]) -> list[float]:
    """Nearly independent units from one dependent series. Their mean is the series' own."""
    count = max(1, min(BATCHES, len(series) // MIN_BATCH))
    batches = np.array_split(np.asarray(series, float), count)
    whole = float(np.mean(series))
    # A batch with one value more than another weighs that much more.
    return [whole + float(np.sum(batch - whole)) * count / len(series) for batch in batches]
