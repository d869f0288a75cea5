"""A sparse graph on the nodes of a map, which grows towards the slopes that w breaks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from diffadvocate.advocate.proof.flows import TreeFlow
from diffadvocate.advocate.proof.tree import Tree

# Each node keeps arcs to so many of its nearest, and tries so many further ones in each round.
NEAREST, TRIED = 8, 12


class Arcs(NamedTuple):
    """The first `lasting` arcs link near neighbours, and are never dropped."""

    flow: TreeFlow
    lasting: int

    @classmethod
    def around(cls, tree: Tree) -> "Arcs":
        points, count = tree.nodes.T, min(NEAREST + 1, tree.size)
        nearest = KDTree(points).query(points, np.arange(count) + 1, eps=1, p=1)[1]
        near = _idle(tree, np.arange(tree.size).repeat(count), nearest.ravel())
        return cls(near, len(near.flows))

    def carrying(self, flows: np.ndarray) -> "Arcs":
        return self._replace(flow=replace(self.flow, flows=flows))

    def renewed(self, w: np.ndarray, rng: np.random.Generator) -> "Arcs":
        """Without the idle arcs, and with each node's steepest to a neighbour's neighbour."""
        flow, size = self.flow, self.flow.tree.size
        if not len(flow.flows):
            return self
        ends = np.r_[flow.tails, flow.heads], np.r_[flow.heads, flow.tails]
        links = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
        own = others = np.tile(np.arange(size), TRIED)
        for _ in range(2):
            steps = (rng.random(len(own)) * np.diff(links.indptr)[others]).astype(int)
            others = links.indices[links.indptr[others] + steps]
        excess = (abs(w[own] - w[others]) - flow.tree.lengths(own, others)).reshape(TRIED, size)
        worst = (excess.argmax(axis=0) * size + own[:size])[excess.max(axis=0) > 0]
        is_kept = (flow.flows != 0) | (np.arange(len(flow.flows)) < self.lasting)
        kept = TreeFlow(flow.tree, flow.tails[is_kept], flow.heads[is_kept], flow.flows[is_kept])
        return self._replace(flow=joined(kept, _idle(flow.tree, own[worst], others[worst], kept)))


def joined(first: TreeFlow, second: TreeFlow) -> TreeFlow:
    arcs = ((each.tails, each.heads, each.flows) for each in (first, second))
    return TreeFlow(first.tree, *map(np.append, *arcs))


def outflows(flows: Sequence[TreeFlow]) -> scipy.sparse.csc_array:
    """The (nodes, arcs) matrix that gives what leaves each node, for one map after another."""
    starts = np.cumsum([0, *(each.tree.size for each in flows)])
    ends = np.vstack([s + np.c_[f.tails, f.heads] for s, f in zip(starts, flows, strict=False)])
    places = np.int32(ends.ravel()), 2 * np.arange(len(ends) + 1, dtype=np.int32)
    return scipy.sparse.csc_array(
        (np.tile([1.0, -1.0], len(ends)), *places), (starts[-1], len(ends))
    )


def _idle(
    tree: Tree, tails: np.ndarray, heads: np.ndarray, known: TreeFlow | None = None
) -> TreeFlow:
    """Arcs without a flow: each pair of nodes once, and none that is known."""

    def keys(tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
        return 2 * (
            np.minimum(tails, heads).astype(np.int64) * tree.size + np.maximum(tails, heads)
        )

    # The last bit marks a new arc, and sorts it after a known one between the same nodes.
    marked = keys(tails, heads)[tails != heads] + 1
    marked = np.sort(np.r_[marked, keys(known.tails, known.heads)] if known else marked)
    pairs = marked // 2
    new = pairs[(np.diff(pairs, prepend=-1) > 0) & (marked % 2 == 1)]
    return TreeFlow(tree, new // tree.size, new % tree.size, np.zeros(len(new)))
