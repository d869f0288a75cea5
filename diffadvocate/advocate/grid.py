"""Multilinear maps on a grid of knots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from diffadvocate.pytrees import Pytree

TABLE_SIZE = 2**15


@dataclass(frozen=True, eq=False)
class Grid(Pytree):
    """The basis of maps that are multilinear between knots, and flat beyond the outermost ones.

    Coefficients are the map's values at the knots, the last feature running fastest.
    """

    knots: tuple[np.ndarray, ...]

    leaves = ("knots",)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.knots))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def points(self) -> np.ndarray:
        """All knots, as (knots, features)."""
        return np.stack([axis.ravel() for axis in np.meshgrid(*self.knots, indexing="ij")], axis=1)

    def cells(self, features: np.ndarray) -> list[np.ndarray]:
        """Along each feature, the knot below each event, or the last but one."""
        return [locate(values) for locate, values in zip(self._locators, features.T, strict=True)]

    def matrix(self, features: np.ndarray) -> scipy.sparse.coo_array:
        cells = self.cells(features)
        indices, shares = zip(*self._corners(features, cells, self.knots), strict=True)
        events = np.tile(np.arange(len(features), dtype=np.int32), len(shares))
        entries = np.concatenate(shares), (events, np.concatenate(indices))
        return scipy.sparse.coo_array(entries, shape=(len(features), self.size))

    def interpolate(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """`matrix(features) @ coefficients`, without the matrix."""
        cells = [cell.astype(np.intp) for cell in self.cells(features)]
        corners = self._corners(features, cells, self.knots)
        return np.sum([coefficients.take(index) * share for index, share in corners], axis=0)

    def combine(self, features: jax.Array, coefficients: np.ndarray) -> jax.Array:
        knots = list(map(jnp.asarray, self.knots))
        pairs = zip(knots, features.T, strict=True)
        cells = [jnp.searchsorted(axis[1:-1], values, side="right") for axis, values in pairs]
        corners = self._corners(features, cells, knots)
        values = jnp.asarray(coefficients)
        return jnp.stack([values[index] * share for index, share in corners]).sum(axis=0)

    @cached_property
    def _locators(self) -> list["Locator"]:
        return [Locator(axis[1:-1]) for axis in self.knots]

    def _corners(
        self, features: Any, cells: Sequence[Any], knots: Sequence[Any]
    ) -> list[tuple[Any, Any]]:
        """The knots around each event and its shares in them, for NumPy or JAX arrays."""
        corners: list[tuple[Any, Any]] = [(0 * cells[0], np.ones(len(features)))]
        for axis, (cell, marks) in enumerate(zip(cells, knots, strict=True)):
            if len(marks) > 1:
                stride = math.prod(self.shape[axis + 1 :])
                right = (features[:, axis] - marks.take(cell)) / (marks[1:] - marks[:-1]).take(cell)
                right, left = right.clip(0, 1), cell * stride
                sides = [(left, 1 - right), (left + stride, right)]
                corners = (
                    sides
                    if len(corners) == 1
                    else [(i + j, a * b) for i, a in corners for j, b in sides]
                )
        return corners


class Locator:
    """`searchsorted`, several times faster: a table answers for all but the values near an edge."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges = edges
        if len(edges) > 1:
            self.scale = (TABLE_SIZE - 4) / (edges[-1] - edges[0])
            own = self._slot(edges)
            self.table = np.searchsorted(own, np.arange(TABLE_SIZE)).astype(np.int32)
            self.table[own] = -1

    def _slot(self, values: np.ndarray) -> np.ndarray:
        # Rounding never reverses an order, so only a value in an edge's own slot is in doubt.
        slots = (values - self.edges[0]) * self.scale + 2
        return np.fmin(np.fmax(slots, 0, out=slots), TABLE_SIZE - 1, out=slots).astype(np.intp)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if len(self.edges) <= 1:
            return np.searchsorted(self.edges, values, side="right").astype(np.int32)
        cells = self.table.take(self._slot(values))
        doubtful = np.flatnonzero(cells < 0)
        cells[doubtful] = np.searchsorted(self.edges, values[doubtful], side="right")
        return cells
