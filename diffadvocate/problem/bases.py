"""Functions of the features, of which an explicit map is a linear combination."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Protocol

import numpy as np
import scipy.sparse

from diffadvocate._util.arrays import Array, added, gathered, namespace
from diffadvocate._util.precise import dot
from diffadvocate._util.pytrees import Pytree


@dataclass(frozen=True, eq=False)
class Corners(Pytree):
    """A sparse (events, functions) matrix with equally many entries for each event."""

    indices: Sequence[Array]
    """For each entry, an array over the events. Stacked, they would compile to slower code."""
    shares: Sequence[Array]
    size: int

    leaves = ("indices", "shares")
    # NumPy then leaves `vector @ corners` to this class.
    __array_priority__ = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.shares[0]), self.size

    def __matmul__(self, coefficients: Array) -> Array:
        pairs = zip(self.indices, self.shares, strict=True)
        return reduce(iadd, (gathered(coefficients, index) * share for index, share in pairs))

    def __rmatmul__(self, entries: Array) -> Array:
        return self.in_rows(entries, 0, 1)[0]

    def in_rows(self, entries: Array, rows: Array, count: int) -> Array:
        """As `entries @ corners`, with each event added to its own of `count` rows."""
        places = self.indices if count == 1 else (rows * self.size + i for i in self.indices)
        pairs = zip(places, self.shares, strict=True)
        total = namespace(entries, self.shares).zeros(count * self.size, entries.dtype)
        for place, share in pairs:
            total = added(total, place, entries * share)
        return total.reshape(count, self.size)

    def tocsr(self) -> scipy.sparse.csr_array:
        starts = len(self.shares) * np.arange(self.shape[0] + 1)
        entries = np.ravel(self.shares, "F"), np.ravel(self.indices, "F"), starts
        return scipy.sparse.csr_array(entries, self.shape)


Matrix = Array | Corners


class Basis(Protocol):
    """Functions h_j of the features. It is a pytree."""

    @property
    def size(self) -> int:
        """The number of functions."""

    def matrix(self, features: Array) -> Matrix:
        """h_j of each of (events, features), in NumPy or in JAX as the features are."""


class Constant(Pytree):
    """The basis of the one function 1."""

    size = 1

    def matrix(self, features: Array) -> Array:
        return namespace(features).ones((len(features), 1))


def product(left: Matrix, right: Matrix) -> Array:
    """left @ right, at full precision."""
    if isinstance(right, Corners):
        return right.__rmatmul__(left)
    return (
        left @ right
        if isinstance(left, Corners) or namespace(left, right) is np
        else dot(left, right)
    )
