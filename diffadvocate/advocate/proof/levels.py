"""The largest value of a polynomial in the maps' levels, over a box of them."""

import math
from collections.abc import Sequence

import numpy as np

MOST_POINTS, MOST_POINTS_ON_AN_AXIS = 2**17, 2**10

Term = tuple[float, np.ndarray]
"""A coefficient, and each level's power, which is a whole number from 0."""


def highest(terms: Sequence[Term], absolutes: Sequence[Sequence[Term]], box: np.ndarray) -> float:
    """A bound on Σ terms + Σ |each of the absolutes' sums|, over a (levels, 2) box above zero.

    Between the points of a grid, a function exceeds its values at them by at most Σ h²/8 times its
    largest second derivatives. That holds for either sign of each absolute value.
    """
    count = min(int(MOST_POINTS ** (1 / max(len(box), 1))), MOST_POINTS_ON_AN_AXIS)
    if count < 2:
        return math.inf
    axes = np.ix_(*(np.linspace(low, high, count) for low, high in box))

    def on_grid(some: Sequence[Term]) -> np.ndarray:
        return np.asarray(sum(c * math.prod(map(np.power, axes, powers)) for c, powers in some))

    values = on_grid(terms) + sum(np.abs(on_grid(each)) for each in absolutes)
    steps = (1 - box[:, 0] / box[:, 1]) / (count - 1)
    bend = sum(
        abs(coefficient) * np.prod(box[:, 1] ** powers) * (powers * (powers - 1)) @ steps**2 / 8
        for each in (terms, *absolutes)
        for coefficient, powers in each
    )
    return float(values.max() + bend)
