"""Cells of space, each with a node that stands for its events."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Tree:
    """A k-d tree. It gives an event its node whatever file, row or process it comes from."""

    axes: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """For each fork its lower child, which the upper one follows; for a leaf, −1 − its node."""
    nodes: np.ndarray
    """(axes, nodes)."""

    @property
    def size(self) -> int:
        return self.nodes.shape[1]

    def locate(self, points: np.ndarray) -> np.ndarray:
        """The node of each of (axes, points)."""
        count = points.shape[1]
        flat, rows, found = points.ravel(), np.arange(count), np.empty(count, np.intp)
        forks = np.zeros(count, np.intp)
        while rows.size:
            children = self.children.take(forks)
            if (is_leaf := children < 0).any():
                found[rows[is_leaf]] = -1 - children[is_leaf]
                rows, forks, children = rows[~is_leaf], forks[~is_leaf], children[~is_leaf]
            along = flat.take(self.axes.take(forks) * np.intp(count) + rows)
            forks = children + (along > self.thresholds.take(forks)).astype(np.intp)
        return found

    def rounded(self, points: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
        """Each point's node, and the most by which a map can differ between the two."""
        nodes = self.locate(points)
        return nodes, np.abs(points - self.nodes.take(nodes, axis=1)).sum(axis=0).clip(max=span)

    def lengths(self, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return np.abs(self.nodes.take(heads, axis=1) - self.nodes.take(tails, axis=1)).sum(axis=0)
