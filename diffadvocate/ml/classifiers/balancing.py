"""Weights that let every hypothesis or process be learnt, whatever its cross-section."""

import numpy as np

_NEIGHBOURS = 50
_MOST_REPEATS = 32


def neighbourhoods(parameter: np.ndarray) -> np.ndarray:
    """Each event's group, from (events, parameters).

    A simulated hypothesis is a group by itself. Values with few events each, as those of a
    continuous parameter are, share a group with their neighbours.
    """
    groups, pending = np.zeros(len(parameter), int), [(np.arange(len(parameter)), 0)]
    count = 0
    while pending:
        events, depth = pending.pop()
        values = parameter[events]
        varying = np.flatnonzero(np.ptp(values, axis=0))
        if len(events) < 2 * _NEIGHBOURS or not len(varying):
            groups[events], count = count, count + 1
            continue
        column = values[:, varying[depth % len(varying)]]
        middle = np.median(column)
        below = column < middle if middle > column.min() else column <= middle
        pending += [(events[below], depth + 1), (events[~below], depth + 1)]
    return groups


def evened(weights: np.ndarray, groups: np.ndarray, enough: int = _NEIGHBOURS) -> np.ndarray:
    """With one factor for each group, so that the groups' sums have the same size.

    A group with fewer than `enough` effective events gets less in proportion, or its few events
    would be learnt by heart.
    """
    totals, squares = abs(np.bincount(groups, weights)), np.bincount(groups, weights**2)
    divisors = np.maximum(totals**2, enough * squares)
    return weights * (totals / np.where(divisors > 0, divisors, 1))[groups]


def repeats(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """How many copies of each event bring its group's mean weight down to the lightest group's."""
    means = np.bincount(groups, weights) / np.bincount(groups)
    return np.minimum(means / means.min(), _MOST_REPEATS).astype(int)[groups]
