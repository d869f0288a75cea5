"""Cells of space, each with a node that stands for its events."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import gathered
from diffadvocate._util.pytrees import Pytree


@dataclass(frozen=True, eq=False)
class Tree(Pytree):
    """A k-d tree. It gives an event its node whatever file, row or process it comes from."""

    axes: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """For each fork its lower child, which the upper one follows; for a leaf, −1 − its node."""
    nodes: np.ndarray
    """(axes, nodes)."""

    leaves = ("axes", "thresholds", "children", "nodes")

    @property
    def size(self) -> int:
        return self.nodes.shape[1]

    def locate(self, points: Any) -> Any:
        """The node of each of (axes, points)."""
        count, flat = points.shape[1], points.ravel()

        def descended(forks: Any, rows: Any) -> Any:
            along = gathered(flat, gathered(self.axes, forks).astype(int) * count + rows)
            return gathered(self.children, forks) + (along > gathered(self.thresholds, forks))

        if isinstance(points, jax.Array):
            ends = jax.lax.while_loop(
                lambda at: (self.children[at] >= 0).any(),
                lambda at: jnp.where(self.children[at] < 0, at, descended(at, jnp.arange(count))),
                jnp.zeros(count, self.children.dtype),
            )
            return -1 - self.children[ends]
        rows, forks, found = np.arange(count), np.zeros(count, np.intp), np.empty(count, np.intp)
        while rows.size:
            children = self.children.take(forks)
            if (is_leaf := children < 0).any():
                found[rows[is_leaf]] = -1 - children[is_leaf]
                rows, forks = rows[~is_leaf], forks[~is_leaf]
            forks = descended(forks, rows).astype(np.intp)
        return found

    def rounded(self, points: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
        """Each point's node, and the most by which a map can differ between the two."""
        nodes = self.locate(points)
        return nodes, abs(points - self.nodes.take(nodes, axis=1)).sum(axis=0).clip(max=span)

    def lengths(self, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return np.abs(self.nodes.take(heads, axis=1) - self.nodes.take(tails, axis=1)).sum(axis=0)
