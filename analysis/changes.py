"""Find the points at which a series changes its level or its trend."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nodescope.analysis.samples import in_time_order, inflation, median, without_spikes
from nodescope.analysis.segments import MIN_LENGTH, Segmenter

A, B, R, IT = 1.5, 3, 5, 1


@dataclass(frozen=True)
class Change:
    """`index` is the first sample after the change. The levels are the two segments' medians."""

    index: int
    before: float
    after: float


def find_changes(values: ArrayLike, *, times: ArrayLike | None = None) -> list[Change]:
    """The changes in (n_samples,) values, oldest first. NaN is a missing sample."""
    series, places = in_time_order(values, times)
    count = len(series)
    if count < 2 * MIN_LENGTH:
        return []
    calm = without_spikes(series / (np.abs(series).max() or 1), min(R, max(2, count // 20)))
    if calm.min() == calm.max():
        return []
    calm -= calm.mean()
    calm /= calm.std()
    segmenter = Segmenter(calm)
    penalty = A * math.log(count)
    edges = segmenter.choose(segmenter.candidates(), penalty)
    for _ in range(IT):
        residuals = segmenter.residuals(edges, penalty)
        needed = B * math.log(count) * float(residuals.var()) * inflation(residuals)
        if needed <= penalty:
            break
        penalty = needed
        edges = segmenter.choose(edges, penalty)
    levels = [median(series[start:end]) for start, end in pairwise(edges)]
    return [
        Change(int(places[cut]), before, after)
        for cut, (before, after) in zip(edges[1:-1], pairwise(levels), strict=True)
    ]
