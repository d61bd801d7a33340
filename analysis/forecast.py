"""Forecast each node's load by a blend of its past means, with weights learned from the history."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from nodescope.analysis.arrays import Floats, Indices, as_floats, as_series

STEP_S = 300  # The spacing that is assumed without times. It only says how long a day is.
DAY_S = 86400
DAYS = 7
WINDOWS = (1, 3, 12, 48, 288, np.inf)  # In steps.
MAX_ORIGINS = 400
POOL = 30.0
NODE = 30.0
FLOOR = 0.01
ROUNDS = 2
POWER = 0.5
KAPPA = 1.0
WIDTH = 1.5


def forecast_load(history: ArrayLike, steps: int, *, times: ArrayLike | None = None) -> Floats:
    """Map (n_nodes, n_samples) busy shares to each node's expected mean over the next steps.

    NaN is a missing sample. `times` are (n_samples,) seconds, and a step is their median spacing.
    """
    busy, steps = _checked(history, steps)
    clock, step_s = _clock(times, busy.shape[1])
    order = np.argsort(clock, kind="stable")
    past = _Past(busy[:, order], clock[order])

    starts = past.origins(steps)
    base, terms = past.terms(np.append(past.clock[starts], past.clock[-1]), steps, DAY_S / step_s)
    total, count = past.between(past.clock[starts] + 0.5, past.clock[starts] + steps + 0.5)
    usable = (count > 0) & past.known[:, starts]
    outcomes = total / count.clip(1) - base[:, :-1]
    overlap = (np.diff(past.clock[starts], prepend=-np.inf) / steps).clip(max=1) ** 0.5
    weights = _learn(terms[:, :-1], outcomes, usable * overlap, _prior(steps, terms.shape[2]))
    return np.asarray((base[:, -1] + (terms[:, -1] * weights).sum(1)).clip(0, 1))


def _checked(history: ArrayLike, steps: int) -> tuple[Floats, int]:
    busy = as_floats(history, "history")
    if busy.ndim != 2 or not busy.size:
        raise ValueError(f"history must be (nodes, samples), but has the shape {busy.shape}")
    if ((busy < 0) | (busy > 1)).any():
        raise ValueError("history must hold busy shares from 0 to 1")
    if (unseen := np.isnan(busy).all(1)).any():
        raise ValueError(f"row {unseen.argmax()} of history has no samples")
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise ValueError(f"steps must be a whole number above zero, not {steps!r}")
    return busy, operator.index(steps)


def _clock(times: ArrayLike | None, n_samples: int) -> tuple[Floats, float]:
    """Each sample's time in steps, and the seconds in a step."""
    if times is None:
        return np.arange(n_samples, dtype=float), STEP_S
    seconds = as_series(times, "times")
    if len(seconds) != n_samples:
        raise ValueError(f"there are {len(seconds)} times for {n_samples} samples")
    if np.isnan(seconds).any():
        raise ValueError("times must not be missing")
    gaps = np.diff(np.unique(seconds))
    step_s = float(np.median(gaps)) if len(gaps) else STEP_S
    return (seconds - seconds.min()) / step_s, step_s


class _Past:
    def __init__(self, busy: Floats, clock: Floats) -> None:
        self.clock, self.known = clock, ~np.isnan(busy)
        self.sums = np.zeros((2, len(busy), len(clock) + 1))
        np.cumsum([np.nan_to_num(busy), self.known], axis=2, out=self.sums[:, :, 1:])

    def between(self, start: Floats, end: Floats) -> Floats:
        first, last = np.searchsorted(self.clock, start), np.searchsorted(self.clock, end)
        return self.sums.take(last, 2) - self.sums.take(first, 2)

    def origins(self, steps: int) -> Indices:
        found = np.flatnonzero(self.known.any(0) & (self.clock <= self.clock[-1] - steps / 2))
        return found[np.linspace(0, len(found) - 1, min(len(found), MAX_ORIGINS)).astype(np.intp)]

    def terms(self, now: Floats, steps: int, day: float) -> tuple[Floats, Floats]:
        now = now + 0.5
        total, count = self.between(now - np.inf, now)
        levels = [total / count.clip(1)]
        for width in WINDOWS[-2::-1]:
            total, count = self.between(now - width, now)
            pull = KAPPA * (1 - count / np.minimum(width, now + 0.5)).clip(0)
            levels.append((total + pull * levels[-1]) / (count + pull))
        terms = [level - levels[0] for level in levels[:0:-1]]
        ahead = behind = seen = seen_behind = np.zeros_like(total)
        for days in range(1, DAYS + 1):
            then = now - days * day
            total, count = self.between(then - day / 2, then + day / 2)
            usual = total / count.clip(1)
            total, count = self.between(then, then + min(steps, day))
            ahead, seen = ahead + total - count * usual, seen + count
            if days == 1:
                terms.append(ahead / seen.clip(1))
            total, count = self.between(then - 12, then)
            behind, seen_behind = behind + total - count * usual, seen_behind + count
        terms += [ahead / seen.clip(1), behind / seen_behind.clip(1)]
        return levels[0], np.stack(terms, -1)


def _prior(steps: int, n_terms: int) -> Floats:
    widths = np.minimum(WINDOWS, 1000)
    share = np.exp(-np.abs(np.log(widths / steps)) / WIDTH / 3)
    return np.pad(share[:-1] / share.sum(), (0, n_terms - len(share) + 1))


def _learn(terms: Floats, outcomes: Floats, worth: Floats, prior: Floats) -> Floats:
    weights = np.tile(prior, (len(terms), 1))
    eye = np.eye(len(prior))
    for _ in range(ROUNDS):
        errors = outcomes - (terms @ weights[:, :, None])[:, :, 0]
        variance = (worth * errors**2).sum(1) / worth.sum(1).clip(1e-9) + FLOOR**2
        scale = variance[:, None] ** (1 - POWER) * (variance[:, None] + errors**2) ** POWER
        weighted = (terms * (worth / scale)[:, :, None]).transpose(0, 2, 1)
        gram, evidence = weighted @ terms, weighted @ outcomes[:, :, None]
        own = np.linalg.inv(gram + NODE * eye)
        pooled = np.linalg.solve(
            POOL * eye + NODE * (own @ gram).sum(0),
            POOL * prior + NODE * (own @ evidence).sum(0)[:, 0],
        )
        weights = (own @ (evidence + NODE * pooled[:, None]))[:, :, 0]
    return weights
