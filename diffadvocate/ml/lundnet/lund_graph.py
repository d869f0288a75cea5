"""Lund trees packed end to end into arrays of one size, and sums over their nodes and edges."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate.jets.lund_tree import LundTrees


class LundGraph(NamedTuple):
    """A batch of jets, as a network sees it. Nodes are splittings; some nodes are padding.

    Attributes:
        features: (nodes, coordinates), standardised, and 0 for padding.
        parent: (nodes,), the row of the splitting before, or −1.
        branches: (nodes, 2), the rows of the next splittings, harder and softer, or −1.
        jet: (nodes,), the jet that a node belongs to, or −1 for padding.
        real_jets: (jets,), False for the jets that only fill the batch up.
    """

    features: Any
    parent: Any
    branches: Any
    jet: Any
    real_jets: Any

    @property
    def real(self) -> Array:
        """(nodes,), False for padding."""
        return self.jet >= 0

    def from_parent(self, values: Array) -> Array:
        """For each node its parent's row of `values`, or 0."""
        return _gathered(values, self.parent[:, None], self.branches)

    def from_branches(self, values: Array) -> Array:
        """For each node the sum of its branches' rows of `values`."""
        return _gathered(values, self.branches, self.parent[:, None])

    def mean(self, values: Array) -> Array:
        """For each jet the mean of its nodes' rows of `values`, or 0 if it has no node."""
        jets = len(self.real_jets)
        counts = jax.ops.segment_sum(jnp.ones_like(values[:, :1]), self.jet, jets)
        return jax.ops.segment_sum(values, self.jet, jets) / jnp.maximum(counts, 1)


@jax.custom_vjp
def _gathered(values: Array, sources: Array, readers: Array) -> Array:
    """`readers` inverts `sources`, so the gradient is a gather too, and no slower scatter."""
    parts = [
        jnp.where(rows[:, None] >= 0, jnp.take(values, rows, axis=0, mode="clip"), 0)
        for rows in sources.T
    ]
    return sum(parts[1:], parts[0])


_gathered.defvjp(
    lambda values, sources, readers: (_gathered(values, sources, readers), (readers, sources)),
    lambda links, slope: (_gathered(slope, *links), None, None),
)


def deal(counts: np.ndarray, per_pack: int, rng: np.random.Generator) -> np.ndarray:
    """Jet numbers as (packs, per_pack), or −1, so that all packs have about as many nodes.

    In each round the largest jets that are left go to the emptiest packs.
    """
    packs = -(-len(counts) // per_pack)
    shuffled = rng.permutation(len(counts))
    falling = shuffled[np.argsort(-counts[shuffled], kind="stable")]
    members, loads = np.full((packs, per_pack), -1), np.zeros(packs, int)
    for place in range(per_pack):
        jets = falling[place * packs : (place + 1) * packs]
        emptiest = np.argsort(loads, kind="stable")[: len(jets)]
        members[emptiest, place] = jets
        loads[emptiest] += counts[jets]
    return members


def pack(trees: LundTrees, features: np.ndarray, members: np.ndarray, multiple: int) -> LundGraph:
    """One graph for each row of `members`, stacked. Their size is a multiple of `multiple`."""
    counts = np.where(members < 0, 0, trees.counts[members])
    size = -(-max(counts.sum(axis=1).max(), 1) // multiple) * multiple
    packs, places = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    real = np.arange(size) < counts.sum(axis=1, keepdims=True)
    slots = np.nonzero(real)[1]
    moves = (trees.starts[members] - (np.cumsum(counts, axis=1) - counts))[packs, places]
    branches = trees.branches[slots + moves]
    branches = np.where(branches < 0, -1, branches - moves[:, None])
    nowhere = np.full(real.shape, -1, np.int32)
    graph = LundGraph(
        np.zeros((*real.shape, features.shape[1]), np.float32),
        nowhere.copy(),
        np.stack([nowhere, nowhere], axis=-1),
        nowhere,
        members >= 0,
    )
    graph.features[real] = features[slots + moves]
    graph.branches[real], graph.jet[real] = branches, places
    for branch in branches.T:
        splits = branch >= 0
        graph.parent[packs[splits], branch[splits]] = slots[splits]
    return graph


def joined(packs: LundGraph) -> LundGraph:
    """Stacked graphs as one."""
    count, nodes = packs.jet.shape

    def renumbered(numbers: Array, step: int) -> Array:
        offsets = step * jnp.arange(count).reshape(count, *[1] * (numbers.ndim - 1))
        return jnp.where(numbers < 0, -1, numbers + offsets)

    arrays: Sequence[Array] = (
        packs.features,
        renumbered(packs.parent, nodes),
        renumbered(packs.branches, nodes),
        renumbered(packs.jet, packs.real_jets.shape[1]),
        packs.real_jets,
    )
    return LundGraph(*(array.reshape(-1, *array.shape[2:]) for array in arrays))
