"""What the probes say about nodes: how fast each is, and which are alike."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Matern

from nodescope.analysis.arrays import Floats

FAMILY_DISTANCE = 0.3  # Nodes whose probes differ by less than about 30% tend to behave alike.
UNPROBED_SPREAD = 0.5  # A node without probes is taken to be within about 1.6 times the average.
SPREAD_FLOOR = 0.2  # Keeps the noise in a nearly constant metric from being magnified.
FILL_ROUNDS = 20


class Likeness(NamedTuple):
    speed: Floats  # (n_nodes,) mean of the centred log probes.
    doubt: Floats  # (n_nodes,) variance of that mean from missing probes.
    kernels: Floats  # (4, n_nodes, n_nodes): overall speed, mix of metrics, family, the node alone.


def likeness(log_speeds: Floats) -> Likeness:
    """From a (n_nodes, n_metrics) table with NaN for missing values."""
    if not log_speeds.size:
        log_speeds = np.full((len(log_speeds), 1), np.nan)
    known = ~np.isnan(log_speeds)
    n_nodes, n_metrics = known.shape

    # Fit node + metric effects in turn: a metric that only fast nodes have must not slow them.
    speed = np.zeros(n_nodes)
    for _ in range(FILL_ROUNDS):
        typical = np.nansum(log_speeds - speed[:, None], 0) / known.sum(0).clip(1)
        speed = np.nansum(log_speeds - typical, 1) / known.sum(1).clip(1)
    filled = np.where(known, log_speeds - typical, speed[:, None])

    # Even out the metrics, or the most erratic one would decide which nodes are alike.
    weights = 1 / np.hypot(filled.std(0), SPREAD_FLOOR)
    features = filled * weights / weights.mean() / np.sqrt(n_metrics)
    mix = features - features.mean(1, keepdims=True)
    family = Matern(FAMILY_DISTANCE, nu=1.5)(features)
    kernels = np.stack([np.outer(speed, speed), mix @ mix.T, family, np.eye(n_nodes)])
    return Likeness(speed, (UNPROBED_SPREAD * (1 - known.mean(1))) ** 2, kernels)
