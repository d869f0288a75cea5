"""Values on a graph, which keep to a range and differ across each edge by at most its step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, reverse_cuthill_mckee

from diffadvocate._util.arrays import Array, namespace

# Knots whose w can differ by less than this share of its span are one knot.
NEGLIGIBLE_STEP = 1e-10


@dataclass(frozen=True, eq=False)
class Lattice:
    """All w with low ≤ w ≤ high and |w[heads] − w[tails]| ≤ steps. Linked knots share a range."""

    low: Array
    high: Array
    heads: Array
    tails: Array
    steps: Array

    def part(self, is_kept: np.ndarray) -> "Lattice":
        """Of some knots, which no edge links to the others."""
        numbers, edges = np.cumsum(is_kept) - 1, is_kept[self.heads]
        links = numbers[self.heads[edges]], numbers[self.tails[edges]], self.steps[edges]
        return Lattice(self.low[is_kept], self.high[is_kept], *links)

    @cached_property
    def usual_span(self) -> np.ndarray:
        """The checks hold w near 1, however high its ceiling is. A shift is in any unit."""
        xp = namespace(self.low)
        return xp.minimum(self.high - self.low, xp.where(self.low < 0, np.inf, 2))

    @cached_property
    def relative_steps(self) -> np.ndarray:
        return self.steps / self.usual_span[self.heads]

    @cached_property
    def differences(self) -> scipy.sparse.csr_array:
        edges = np.arange(len(self.steps))
        entries = (
            np.repeat([1.0, -1.0], len(edges)),
            (np.tile(edges, 2), np.r_[self.heads, self.tails]),
        )
        return scipy.sparse.csr_array(entries, shape=(len(edges), len(self.low)))

    @cached_property
    def links(self) -> scipy.sparse.csr_array:
        return (self.differences.T @ self.differences).tocsr()

    @cached_property
    def order(self) -> np.ndarray:
        """The knots in an order that keeps neighbours close."""
        return reverse_cuthill_mckee(self.links, symmetric_mode=True)

    @cached_property
    def contraction(self) -> "Contraction | None":
        """None if no edge is negligible, endless, or a loop."""
        is_sound = (self.relative_steps > NEGLIGIBLE_STEP) & np.isfinite(self.steps)
        return None if np.all(is_sound & (self.heads != self.tails)) else Contraction(self)


class Contraction:
    """A lattice with the ends of each negligible edge made one knot, and the way back."""

    def __init__(self, whole: Lattice) -> None:
        self._whole, size = whole, len(whole.low)
        self._tree = _spanning_forest(
            whole, np.flatnonzero(whole.relative_steps <= NEGLIGIBLE_STEP)
        )
        forest = whole.differences[self._tree]
        count, groups = connected_components(forest.T @ forest, directed=False)
        self.members = scipy.sparse.csr_array(
            (np.ones(size), (np.arange(size), groups)), shape=(size, count)
        )
        """(knots, groups)."""
        _, self._roots = np.unique(groups, return_index=True)
        heads, tails = groups[whole.heads], groups[whole.tails]
        self._kept = kept = np.flatnonzero((heads != tails) & np.isfinite(whole.steps))
        low, high = whole.low[self._roots], whole.high[self._roots]
        self.lattice = Lattice(low, high, heads[kept], tails[kept], whole.steps[kept])

    def flows(self, between: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """On all edges. Those within a group gather what is left of its knots' pull at its root."""
        differences, flows = self._whole.differences, np.zeros(len(self._whole.steps))
        flows[self._kept] = between
        if len(self._tree):
            others = np.delete(np.arange(len(pull)), self._roots)
            incidence = differences[self._tree][:, others].T.tocsc()
            left = (pull + flows @ differences)[others]
            flows[self._tree] = scipy.sparse.linalg.spsolve(incidence, -left)
        return flows


def _spanning_forest(lattice: Lattice, edges: np.ndarray) -> np.ndarray:
    """The shortest of these edges that still link all that they do."""
    size = len(lattice.low)
    edges = edges[np.argsort(lattice.steps[edges], kind="stable")]
    ends = np.sort([lattice.heads[edges], lattice.tails[edges]], axis=0).astype(np.int64)
    _, firsts = np.unique(ends[0] * size + ends[1], return_index=True)
    # Weighted by rank, the forest's entries name their edges.
    ranks = scipy.sparse.csr_array((firsts + 1.0, ends[:, firsts].astype(np.int32)), (size, size))
    return edges[minimum_spanning_tree(ranks).data.astype(int) - 1]
