"""Multilinear maps on a grid of knots."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse


@dataclass(frozen=True, eq=False)
class Grid:
    """The basis of maps that are multilinear between knots, and flat beyond the outermost ones.

    Coefficients are the map's values at the knots, the last feature running fastest.
    """

    knots: tuple[np.ndarray, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.knots))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def points(self) -> np.ndarray:
        """All knots, as (knots, features)."""
        return np.stack([axis.ravel() for axis in np.meshgrid(*self.knots, indexing="ij")], axis=1)

    def matrix(self, features: np.ndarray) -> scipy.sparse.csr_array:
        indices, shares = self._corners(np, features)
        starts = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
        return scipy.sparse.csr_array(
            (shares.ravel(), indices.ravel(), starts), shape=(len(features), self.size)
        )

    def combine(self, features: jax.Array, coefficients: np.ndarray) -> jax.Array:
        indices, shares = self._corners(jnp, features)
        return (jnp.asarray(coefficients)[indices] * shares).sum(axis=1)

    def _corners(self, xp: Any, features: Any) -> tuple[Any, Any]:
        """The knots around each event, and its shares in them."""
        corners = [(xp.zeros(len(features), np.int32), xp.ones(len(features)))]
        for axis, knots in enumerate(self.knots):
            if len(knots) == 1:
                continue
            stride = math.prod(self.shape[axis + 1 :])
            place = xp.interp(features[:, axis], knots, np.arange(len(knots), dtype=float))
            left = xp.minimum(place.astype(np.int32), len(knots) - 2)
            right_share = place - left
            sides = [(left * stride, 1 - right_share), ((left + 1) * stride, right_share)]
            corners = [(i + j, a * b) for i, a in corners for j, b in sides]
        indices, shares = zip(*corners, strict=True)
        return xp.stack(indices, axis=1), xp.stack(shares, axis=1)
