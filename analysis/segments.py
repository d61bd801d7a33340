"""Cut a series into flat or sloping segments by penalised least squares, in linear time."""

import numpy as np

from nodescope.analysis.arrays import Floats, Indices
from nodescope.analysis.samples import BATCH

MIN_LENGTH = 3  # Anything shorter is a spike.
BLOCK = 8  # Each block of samples offers one candidate cut.
GROUP = 24  # Candidates weighed together while thinning a long series.
ALL_AT_ONCE = 128  # The search is quadratic in the candidates, which is cheap up to here.
SLOPE_PRICE = 0.5  # Of a cut's penalty: a cut adds a place and a level, a slope one number.


class Segmenter:
    """Edges are ascending indices from 0 to n; a segment runs from one edge to before the next."""

    def __init__(self, values: Floats) -> None:
        self._values = values
        self._sums = np.append(0, np.cumsum(values))
        self._moments = np.append(0, np.cumsum(values * np.arange(len(values))))

    def candidates(self) -> Indices:
        """Edges at the sharpest jump of each block."""
        count, sums, reach = len(self._values), self._sums, MIN_LENGTH
        block = min(BLOCK, -(-count // 64))
        jumps = np.zeros(-(-count // block) * block)
        jumps[reach : count - reach + 1] = np.abs(
            sums[2 * reach :] - 2 * sums[reach:-reach] + sums[: -2 * reach]
        )
        cuts = jumps.reshape(-1, block).argmax(1) + np.arange(0, count, block)
        return np.concatenate([[0], cuts[(cuts >= reach) & (cuts <= count - reach)], [count]])

    def choose(self, edges: Indices, penalty: float) -> Indices:
        """The edges that are worth their penalty, each moved to its best place."""
        return self._refine(self._select(edges, penalty), penalty)

    def residuals(self, edges: Indices, penalty: float) -> Floats:
        starts, lengths = edges[:-1], np.diff(edges)
        total, moment, leverage = self._fit(starts, edges[1:])
        slopes = np.where(moment**2 / leverage > SLOPE_PRICE * penalty, moment / leverage, 0)
        offsets = np.arange(len(self._values)) - np.repeat(starts + (lengths - 1) / 2, lengths)
        offsets *= np.repeat(slopes, lengths)
        offsets += np.repeat(total / lengths, lengths)
        return self._values - offsets

    def _fit(self, starts: Indices, ends: Indices) -> tuple[Floats, Floats, Floats]:
        """Sums of y, of y t and of t t, with t centred in each segment."""
        lengths = np.maximum(ends - starts, 2.0)
        total = self._sums[ends] - self._sums[starts]
        moment = self._moments[ends] - self._moments[starts] - total * ((starts + ends - 1) / 2)
        return total, moment, lengths * (lengths * lengths - 1) / 12

    def _gain(self, starts: Indices, ends: Indices, penalty: float) -> Floats:
        """The sum of squares that each segment explains, less the price of a slope."""
        total, moment, leverage = self._fit(starts, ends)
        lengths = ends - starts
        gain = total * total / np.maximum(lengths, 1)
        gain += np.maximum(moment * moment / leverage - SLOPE_PRICE * penalty, 0)
        return np.where(lengths < MIN_LENGTH, -np.inf, gain)

    def _select(self, edges: Indices, penalty: float) -> Indices:
        idle_rounds, shift = 0, 0
        while len(edges) > ALL_AT_ONCE and idle_rounds < 2:
            # Groups keep their borders, so borders move each round to face judgement in turn.
            firsts = np.arange(-shift, len(edges) - 1, GROUP)
            groups = edges[np.clip(firsts[:, None] + np.arange(GROUP + 1), 0, len(edges) - 1)]
            rows = BATCH // GROUP**2
            batches = (groups[row : row + rows] for row in range(0, len(groups), rows))
            kept = np.unique(np.concatenate([self._best(batch, penalty) for batch in batches]))
            idle_rounds = idle_rounds + 1 if len(kept) == len(edges) else 0
            edges, shift = kept, GROUP // 2 - shift
        return edges if idle_rounds == 2 else np.unique(self._best(edges[None], penalty))

    def _best(self, groups: Indices, penalty: float) -> Indices:
        """Optimal partitioning of each row of edges. Returns those kept, in no order."""
        count, width = groups.shape
        gains = self._gain(groups[:, None, :], groups[:, :, None], penalty) - penalty
        best = np.zeros((count, width))
        for end in range(1, width):
            paths = gains[:, end, :end]
            paths += best[:, :end]
            paths.max(1, out=best[:, end])
            if count > 1:  # A short group repeats its first edge, and may start at any repeat.
                best[groups[:, end] == groups[:, 0], end] = 0
        previous = gains.argmax(2)
        rows, at = np.arange(count), np.full(count, width - 1)
        kept = [groups[:, -1]]
        while at.any():
            at = previous[rows, at]
            kept.append(groups[rows, at])
        return np.concatenate(kept)

    def _refine(self, edges: Indices, penalty: float) -> Indices:
        edges = edges.copy()
        for place in range(1, len(edges) - 1):
            start, end = edges[place - 1 : place], edges[place + 1 : place + 2]
            cuts = np.arange(start[0] + 1, end[0])
            gains = np.concatenate(
                [
                    self._gain(start, part, penalty) + self._gain(part, end, penalty)
                    for part in (cuts[at : at + BATCH] for at in range(0, len(cuts), BATCH))
                ]
            )
            edges[place] = cuts[gains.argmax()]
        return edges
