"""Arcs between nodes that lie close together."""

import numpy as np


def nearest_arcs(distances: np.ndarray, count: int) -> np.ndarray:
    """The (2, arcs) ends of the arcs from each node to its `count` nearest, each pair once."""
    size = len(distances)
    nearest = np.argpartition(distances, min(count, size - 1), axis=1)[:, : count + 1]
    return distinct_arcs(np.stack([np.arange(size).repeat(nearest.shape[1]), nearest.ravel()]))


def distinct_arcs(ends: np.ndarray) -> np.ndarray:
    lower, upper = np.sort(ends[:, ends[0] != ends[1]], axis=0)
    size = upper.max(initial=0) + 1
    return np.stack(np.divmod(np.unique(lower * size + upper), size))
