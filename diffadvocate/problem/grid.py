"""Multilinear maps on a grid of knots."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffadvocate._util.arrays import Array, Locator, gathered, namespace
from diffadvocate._util.pytrees import Pytree
from diffadvocate.problem.bases import Corners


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

    def matrix(self, features: Array) -> Corners:
        """The knots around each event, and its shares in them."""
        xp = namespace(features, self.knots)
        corners = [(xp.zeros(len(features), int), xp.ones(len(features)))]
        for axis, (locate, marks) in enumerate(zip(self._locators, self.knots, strict=True)):
            if len(marks) > 1:
                cell, stride = locate(features[:, axis]), math.prod(self.shape[axis + 1 :])
                widths = gathered(marks[1:] - marks[:-1], cell)
                right = ((features[:, axis] - gathered(marks, cell)) / widths).clip(0, 1)
                sides = [(cell * stride, 1 - right), (cell * stride + stride, right)]
                is_first = len(corners) == 1
                corners = (
                    sides if is_first else [(i + j, a * b) for i, a in corners for j, b in sides]
                )
        indices, shares = zip(*corners, strict=True)
        return Corners(indices, shares, self.size)

    @cached_property
    def _locators(self) -> list[Locator]:
        return [Locator(axis[1:-1]) for axis in self.knots]
