"""Growing a k-d tree where rounding events to its nodes would cost most."""

import numpy as np

from diffadvocate._util.progress import heed
from diffadvocate.advocate.proof.tree import Tree


def grow_tree(points: np.ndarray, masses: np.ndarray, span: float, most: int) -> Tree:
    """With up to `most` nodes, each the mean of its points. If that many suffice, none is moved.

    Args:
        points: (axes, points).
        masses: all above zero.
        span: distances beyond this cost no more.
    """
    count = len(masses)
    capacity = 2 * min(most, count)
    axes, thresholds = np.zeros(capacity, np.int16), np.zeros(capacity)
    children, centres = np.full(capacity, -1, np.int32), np.zeros((len(points), capacity))
    forks, cells, used = np.zeros(1, int), np.zeros(count, np.intp), 1
    while forks.size:
        heed()
        size = len(forks)
        # Measured from one of its own points, a cell of equal points has exactly their place.
        member = np.zeros(size, np.intp)
        member[cells] = np.arange(len(cells))
        base, weights = points[:, member], np.bincount(cells, masses, size)
        offsets = points - base.take(cells, axis=1)
        means = np.stack([np.bincount(cells, masses * each, size) for each in offsets]) / weights
        gaps = np.abs(offsets - means.take(cells, axis=1)).clip(max=span)
        spreads = np.stack([np.bincount(cells, masses * each, size) for each in gaps])
        centres[:, forks] = base + means
        axis, costs = spreads.argmax(axis=0), spreads.sum(axis=0)
        threshold = centres[axis, forks]
        along = points[axis.take(cells), np.arange(len(cells))]
        is_above = along > threshold.take(cells)
        # Rounding can put the mean on the highest point.
        is_stuck = np.bincount(cells, is_above, size) == 0
        threshold = np.where(is_stuck, np.nextafter(threshold, -np.inf), threshold)
        is_above = along > threshold.take(cells)
        above = np.bincount(cells, is_above, size)
        is_open = (costs > 0) & (above > 0) & (above < np.bincount(cells, minlength=size))
        room = most - (used + 1) // 2
        costs = np.where(is_open, costs, 0)
        is_split = is_open if most >= count else costs > costs.max() / 2
        if is_split.sum() > room:
            is_split = is_open = np.isin(np.arange(size), np.argsort(-costs, kind="stable")[:room])
        split, waiting = forks[is_split], is_open & ~is_split
        axes[split], thresholds[split] = axis[is_split], threshold[is_split]
        children[split] = used + 2 * np.arange(len(split))
        forks = np.r_[used : used + 2 * len(split), forks[waiting]]
        used += 2 * len(split)
        first = np.where(
            is_split, 2 * np.cumsum(is_split) - 2, 2 * len(split) + np.cumsum(waiting) - 1
        )
        goes_on = is_open.take(cells)
        cells = (first.take(cells) + (is_above & is_split.take(cells)))[goes_on]
        points, masses = points[:, goes_on], masses[goes_on]
    leaves = np.flatnonzero(children[:used] < 0)
    children[leaves] = -1 - np.arange(len(leaves))
    return Tree(axes[:used], thresholds[:used], children[:used], centres[:, leaves])
