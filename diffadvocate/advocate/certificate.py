"""The sparse linear program over a grid, and the bound that any multipliers prove for it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Certificate:
    """Multipliers for the program

        minimise  cost·w + constant
        with      rows @ w ≤ bounds,  |w[heads] − w[tails]| ≤ steps,  low ≤ w ≤ high,

    where w holds the maps' values at the knots.
    """

    cost: np.ndarray
    constant: float
    rows: np.ndarray
    bounds: np.ndarray
    heads: np.ndarray
    tails: np.ndarray
    steps: np.ndarray
    low: np.ndarray
    high: np.ndarray
    multipliers: np.ndarray
    flows: np.ndarray

    def lower_bound(self) -> float:
        """A value that the minimum cannot lie under, by weak duality: it needs no solver."""
        multipliers, size = np.maximum(self.multipliers, 0), len(self.cost)
        reduced = self.cost + multipliers @ self.rows
        reduced = reduced + np.bincount(self.heads, self.flows, size)
        reduced = reduced - np.bincount(self.tails, self.flows, size)
        at_best_end = self.constant + np.minimum(reduced * self.low, reduced * self.high).sum()
        return float(at_best_end - multipliers @ self.bounds - np.abs(self.flows) @ self.steps)


@dataclass(frozen=True, eq=False)
class GridBound:
    """The shift N/D of a target that no map on one grid exceeds, in the direction `sign`."""

    sign: int
    pivot: float
    """A shift at or near the optimum."""
    excess: Certificate
    """For the minimum of sign·(pivot·D − N)."""
    denominator: Certificate | None
    """For the minimum of D; None where D is 1."""

    def shift(self) -> float:
        beyond = -self.excess.lower_bound()
        if self.denominator is not None:
            beyond = max(beyond, 0) / self.denominator.lower_bound()
        return self.pivot + self.sign * beyond
