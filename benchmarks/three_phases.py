"""A program with three unlike phases: `python three_phases.py ROUNDS`."""

import sys
from itertools import pairwise

import numpy as np

from nodescope import phase


@phase
def tally(words):
    """Bound by the interpreter."""
    counts = {}
    for word in words:
        for pair in pairwise(word):
            counts[pair] = counts.get(pair, 0) + 1
    return counts


@phase
def multiply(matrix):
    """Bound by arithmetic."""
    product = matrix
    for _ in range(12):
        product = np.tanh(product @ matrix)
    return product


@phase
def diffuse(row, rows):
    """Bound by memory."""
    grid = np.outer(np.ones(rows), row)
    for _ in range(2):
        grid[1:] += grid[:-1]
    return grid.sum()


if __name__ == "__main__":
    random = np.random.default_rng(0)
    vocabulary = [f"{number:x}" for number in random.integers(1 << 60, size=3000)]
    for step in range(int(sys.argv[1])):
        tally(vocabulary)
        multiply(random.normal(size=(160, 160)) / 12)
        if step % 2:
            diffuse(random.random(2000), 1200)
