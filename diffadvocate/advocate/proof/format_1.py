"""What results of format 1 hold for their limit: a proof on one grid, and an estimated margin."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class GridDuals:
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
    excess: GridDuals
    """For the minimum of sign·(pivot·D − N)."""
    denominator: GridDuals | None
    """For the minimum of D; None where D is 1."""

    def shift(self) -> float:
        beyond = -self.excess.lower_bound()
        if self.denominator is not None:
            beyond = max(beyond, 0) / self.denominator.lower_bound()
        return self.pivot + self.sign * beyond


@dataclass(frozen=True, eq=False)
class GridProof:
    """The two parts of such a limit: `limit = proved + margin`."""

    proved: float
    """The shift that no map on the finest grid exceeds, by LP duality."""
    margin: float
    """The estimate of what finer grids could add, with the sign of the direction."""
    knots: tuple[int, ...]
    """The number of knots of each nested grid, coarsest first."""
    optima: tuple[float, ...]
    """The optimum on each."""
    bounds: tuple[GridBound, ...]
    """The programs and duals behind `proved`."""
    joined_as: Literal["product", "extreme"] = "product"
    """Whether several bounds are factors of a product of ratios, or cases of which one holds."""

    def verify(self) -> float:
        """`proved`, worked out again from the duals alone."""
        if self.joined_as == "extreme":
            return max(self.bounds, key=lambda bound: bound.sign * bound.shift()).shift()
        return math.prod(1 + bound.shift() for bound in self.bounds) - 1
