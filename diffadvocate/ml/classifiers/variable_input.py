"""Training a tagger that has the variable, such as a mass, among its inputs."""

import numpy as np

from diffadvocate.ml.background.quantile_map import NormalScores

# Rounding ties some values of a column that are distinct in the variable, or the reverse.
_LEAST_DISTINCT = 0.9
# Bins for each class. Both are resolved, however narrow the signal's peak is.
_BINS = 24


def same_order(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one is a rising function of the other, up to rounding."""
    if np.any(np.diff(first[np.lexsort((first, second))]) < 0):
        return False
    fewer, more = sorted(len(np.unique(each)) for each in (first, second))
    return fewer >= _LEAST_DISTINCT * more


def find_variable(inputs: np.ndarray, variable: np.ndarray) -> np.ndarray | None:
    """±1 for the input that rises or falls with the variable, and 0 for the others. Or None."""
    if inputs.ndim != 2:
        return None
    # A few events rule out nearly every column, and save sorting it.
    few = slice(None, None, max(len(variable) // 100, 1))
    for column, unit in zip(inputs.T, np.eye(inputs.shape[1], dtype=np.float32), strict=True):
        for sign in (1, -1):
            if all(same_order(sign * column[rows], variable[rows]) for rows in (few, slice(None))):
                return sign * unit
    return None


def log_odds(variable: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What the variable alone says of each event.

    Added to the logit in training, it leaves the network no reason to learn the signal's peak,
    which the map would have to take out again.
    """
    ranks = NormalScores.of(variable, weights)(variable)
    shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    edges = np.unique([np.quantile(ranks[labels == label], shares) for label in (0, 1)])
    _, bins = np.unique(np.searchsorted(edges, ranks), return_inverse=True)
    # Half an event keeps the odds of an empty bin finite.
    background, signal = (
        np.maximum(np.bincount(bins, weights * own), 0) + 0.5 * weights[own].mean()
        for own in (labels == 0, labels == 1)
    )
    centres = np.bincount(bins, ranks) / np.bincount(bins)
    return np.interp(ranks, centres, np.log(signal / background)).astype(np.float32)
