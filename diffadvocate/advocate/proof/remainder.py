"""What a product of maps adds beyond first order.

Each map is written as α·(1 + v), where its level α is its mean over some anchors. An event's w is
then a product of levels times 1 + Σv + Σvv + …, and this module bounds Σ c·(Σvv + …).

With events rounded to the anchors, the second order is a quadratic form vᵀQv. The rounding and
the higher orders are bounded by squares of v, which join Q. If Q lies under a weighted sum of
squared steps of v and of squared distances from the middle of the range, then slopes and range
bound it (Shor's relaxation).

Several patterns can share one Q, in which each is weighted by its product of levels at the point of
expansion. Elsewhere those products differ from that of the leading pattern, and each pattern pays
for the difference at the largest that its Σ c·(Σvv + …) can be.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from diffadvocate._util.arrays import namespace
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.proof.space import Space
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.events.multiplicities import Pattern
from diffadvocate.events.reducer import Entry, single


@dataclass(frozen=True, eq=False)
class Anchors(Pytree):
    """Nodes at which a map's values, times `shares`, add up to its level."""

    tree: Tree
    weights: np.ndarray

    leaves = ("tree", "weights")

    @cached_property
    def shares(self) -> np.ndarray:
        return np.abs(self.weights) / np.abs(self.weights).sum()

    @cached_property
    def distances(self) -> np.ndarray:
        return cdist(self.tree.nodes.T, self.tree.nodes.T, "cityblock")

    def reach(self, span: float) -> np.ndarray:
        """How far the map can lie from its level at each node."""
        return self.distances.clip(max=span) @ self.shares


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """Weights for the squared steps along some arcs, and for the squares at the nodes."""

    tails: np.ndarray
    heads: np.ndarray
    on_arcs: np.ndarray
    on_nodes: np.ndarray

    def matrix(self) -> scipy.sparse.csc_array:
        nodes = scipy.sparse.eye_array(len(self.on_nodes), format="csr")
        steps = nodes[self.heads] - nodes[self.tails]
        laplacian = steps.T @ scipy.sparse.diags_array(self.on_arcs) @ steps
        return (laplacian + scipy.sparse.diags_array(self.on_nodes)).tocsc()


class Remainder(Pytree):
    """Of a pool of patterns. Its nodes are their maps' anchors, map after map."""

    leaves = ("spaces", "anchors", "lowest", "reach", "scales")

    def __init__(
        self,
        scales: Mapping[Pattern, float],
        spaces: Mapping[str, Space],
        anchors: Mapping[str, Anchors],
        lowest: Mapping[str, float],
        reaches: Mapping[str, np.ndarray],
    ) -> None:
        """
        Args:
            scales: each pattern's product of levels, at the point of expansion.
            lowest: each map's lowest level, which must be above 0.
            reaches: how far each map can lie from its level, at each of its anchors.
        """
        self.pool, self.spaces, self.lowest = tuple(scales), spaces, lowest
        self.scales = np.array(list(scales.values()))
        self.scales = self.scales / self.scales[0]
        self.anchors = {name: anchors[name] for pattern in self.pool for name in pattern}
        ends = np.cumsum([each.tree.size for each in self.anchors.values()])
        self.size = int(ends[-1])
        self.blocks = dict(zip(self.anchors, map(slice, [0, *ends], ends), strict=False))
        self.reach = np.concatenate([reaches[name] / lowest[name] for name in self.anchors])
        """The largest |v| at each node."""

    @property
    def tally_sizes(self) -> dict[tuple[Any, str], int]:
        sizes = {(self.pool, "form"): self.size**2, (self.pool, "rest"): 1}
        return sizes | {(pattern, "largest"): 1 for pattern in self.pool}

    def entries(
        self,
        pattern: Pattern,
        rounded: Sequence[tuple[np.ndarray, np.ndarray]],
        weights: np.ndarray,
    ) -> Iterator[Entry]:
        """For events with, for each factor, their anchors and their distances from them."""
        xp = namespace(weights)
        pairs = list(zip(pattern, rounded, strict=True))
        nodes = xp.stack([self.blocks[name].start + at for name, (at, _) in pairs])
        errors = xp.stack([distances / self.lowest[name] for name, (_, distances) in pairs])
        reach = self.reach[nodes]
        largest = reach + errors
        other_errors = errors.sum(axis=0) - errors
        product, total = (1 + largest).prod(axis=0), largest.sum(axis=0)
        yield single((pattern, "largest"), abs(product - 1 - total) @ abs(weights))
        weights = weights * self.scales[self.pool.index(pattern)]
        # What the other factors give together, from second order on.
        others = product / (1 + largest) - 1 - (total - largest)
        # With y = |v|/reach ≤ 1 at the node: y ≤ y² + ¼, and a product of three or more such
        # shares is at most the mean of their squares.
        rest = other_errors * (reach / 4 + errors / 2) + errors * others / 3
        squares = (other_errors + others / 3) / xp.where(reach > 0, reach, np.inf)
        yield single((self.pool, "rest"), rest.sum(axis=0) @ abs(weights))
        for first, at in enumerate(nodes):
            yield (self.pool, "form"), at * (self.size + 1), squares[first] * abs(weights)
            for second in nodes[:first]:
                yield (self.pool, "form"), at * self.size + second, weights

    def is_felt(self, tally: Mapping[object, np.ndarray]) -> bool:
        return bool(tally[self.pool, "form"].any())

    def form(self, tally: Mapping[object, np.ndarray]) -> np.ndarray:
        """Q as a form in the maps' values over their levels, of which v lacks the mean."""
        form = tally[self.pool, "form"].reshape(self.size, self.size)
        form = (form + form.T) / 2
        for name, block in self.blocks.items():
            shares = self.anchors[name].shares
            form[block] -= np.outer(shares, form[block].sum(axis=0))
            form[:, block] -= np.outer(form[:, block].sum(axis=1), shares)
        return form

    def largest_squares(self, tails: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of each arc's step, and of each node's distance from its map's level or mid-range."""
        steps, halves = np.full(len(tails), math.inf), np.empty(self.size)
        for name, block in self.blocks.items():
            span, lowest = self.spaces[name].span, self.lowest[name]
            own = (np.minimum(tails, heads) >= block.start) & (
                np.maximum(tails, heads) < block.stop
            )
            ends = heads[own] - block.start, tails[own] - block.start
            steps[own] = self.anchors[name].tree.lengths(*ends).clip(max=span) / lowest
            # The form does not feel a constant, so each map may take either origin.
            half, reach = span / 2 / lowest, self.reach[block]
            is_nearer = self.anchors[name].shares @ reach**2 < half**2
            halves[block] = reach.clip(min=1e-3 * half) if is_nearer else half
        return steps**2, halves**2

    def leading(self, tally: Mapping[object, np.ndarray]) -> int:
        """The place of the pattern that matters most. Any other would give a true bound too."""
        return int(np.argmax(self.scales * [tally[each, "largest"][0] for each in self.pool]))

    def priced(
        self, ellipsoid: Ellipsoid, tally: Mapping[object, np.ndarray]
    ) -> tuple[Pattern, float]:
        """The leading pattern, and the cost of the whole pool in units of its product of levels."""
        leading = self.leading(tally)
        return self.pool[leading], self._cost(ellipsoid, tally) / float(self.scales[leading])

    def differences(
        self, tally: Mapping[object, np.ndarray]
    ) -> Iterator[list[tuple[float, Pattern]]]:
        """For each other pattern, the multiples of products of levels whose |sum| it pays."""
        leading = self.leading(tally)
        for place, pattern in enumerate(self.pool):
            size, ratio = tally[pattern, "largest"][0], self.scales[place] / self.scales[leading]
            if place != leading:
                yield [(size, pattern), (-size * ratio, self.pool[leading])]

    def _cost(self, ellipsoid: Ellipsoid, tally: Mapping[object, np.ndarray]) -> float:
        if not self.is_felt(tally):
            return float(tally[self.pool, "rest"][0])
        weights = ellipsoid.on_arcs, ellipsoid.on_nodes
        if any((each < 0).any() for each in weights) or not covers(ellipsoid, self.form(tally)):
            return math.inf
        squares = self.largest_squares(ellipsoid.tails, ellipsoid.heads)
        return float(sum(map(np.dot, weights, squares)) + tally[self.pool, "rest"][0])


def covers(ellipsoid: Ellipsoid, form: np.ndarray) -> bool:
    """Whether its matrix less the form is positive definite, as a Cholesky factor shows."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(ellipsoid.matrix() - form)).all())
    except np.linalg.LinAlgError:
        return False
