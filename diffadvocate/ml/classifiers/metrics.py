"""A tagger's figures of merit, with weights of any sign and scale. They run on the host."""

from typing import Any

import numpy as np
import scipy.special

from diffadvocate._util.inputs import event_values, event_weights, require_concrete
from diffadvocate._util.settings import EFFICIENCY
from diffadvocate.errors import InputError
from diffadvocate.ml.training.features import class_weights
from diffadvocate.ml.training.signal_inputs import binary_labels

# Sums of weights that are meant to be equal differ by their rounding.
_ROUNDING = 1e-12


def auc(scores: Any, labels: Any, weights: Any = None) -> float:
    """Compute the area under a tagger's ROC curve.

    Args:
        scores: each event's score. Higher is more like signal.
        labels: 0 for background and 1 for signal.
        weights: one for each event, of any scale and sign. By default all are 1.

    Returns:
        The chance that a signal event outscores a background event. A tie counts half.

    >>> auc([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1])
    0.875
    """
    require_concrete("auc", scores, labels, weights)
    _, background, signal = _roc(scores, labels, weights)
    return float(np.trapezoid(signal, background))


def rejection(scores: Any, labels: Any, weights: Any = None, *, efficiency: float = 0.5) -> float:
    """Compute the background rejection of the cut that keeps `efficiency` of the signal.

    Events tied at the cut pass in part, as if drawn at random. The other arguments are those of
    `auc`.

    Returns:
        1 over the share of the background that passes, or infinity if none does.

    >>> rejection([1, 2, 3, 5, 4, 6], [0, 0, 0, 0, 1, 1], efficiency=1.0)
    4.0
    """
    require_concrete("rejection", scores, labels, weights, efficiency)
    _, background, signal = _roc(scores, labels, weights)
    last = _first_reaching(signal, efficiency)
    passing = float(np.interp(efficiency, signal[[last - 1, last]], background[[last - 1, last]]))
    if passing < -_ROUNDING:
        raise InputError(
            f"The weights of the background that passes sum to less than 0 at an efficiency of "
            f"{efficiency}. Raise the efficiency, or give more events."
        )
    return 1 / passing if passing > 0 else np.inf


def cut_at_efficiency(
    scores: Any, labels: Any, weights: Any = None, *, efficiency: float = 0.5
) -> float:
    """Find a tagger's working point. The arguments are those of `rejection`.

    Returns:
        The highest cut for which `scores >= cut` keeps at least `efficiency` of the signal.
    """
    require_concrete("cut_at_efficiency", scores, labels, weights, efficiency)
    cuts, _, signal = _roc(scores, labels, weights)
    return float(cuts[_first_reaching(signal, efficiency)])


def jensen_shannon(values: Any, passed: Any, weights: Any = None, *, bins: Any = 50) -> float:
    """Measure how much a cut sculpts a distribution.

    A bin whose weights sum to less than 0 counts as empty.

    Args:
        values: the observable, such as the background's mass.
        passed: a boolean for each event.
        bins: their edges, or how many of equal width span `values`.

    Returns:
        The Jensen–Shannon divergence, in bits, between the shapes of the events that pass and that
        fail. It is 0 for equal shapes and 1 for disjoint ones.

    >>> jensen_shannon([1, 1, 2, 2], [True, True, False, False])
    1.0
    """
    require_concrete("jensen_shannon", values, passed, weights, bins)
    values = event_values(values, np.size(values), "values")
    passed = event_values(passed, len(values), "passed")
    weights = event_weights(weights, len(values))
    if not np.isin(passed, (0, 1)).all():
        raise InputError("passed must be True or False for each event, such as scores >= cut.")
    edges = _edges(values, bins)
    shapes = []
    for side, chosen in (("pass", passed == 1), ("fail", passed == 0)):
        content = np.histogram(values[chosen], edges, weights=weights[chosen])[0]
        if not content.sum() > 0:
            raise InputError(
                f"The events that {side} have no positive weight within the bins. "
                "Move the cut, or widen the bins."
            )
        shapes.append(content.clip(0) / content.clip(0).sum())
    entropy = scipy.special.rel_entr(shapes, np.mean(shapes, axis=0)).sum()
    return max(float(entropy / (2 * np.log(2))), 0.0)


def _edges(values: np.ndarray, bins: Any) -> np.ndarray:
    try:
        edges = np.histogram_bin_edges(values, bins)
    except (TypeError, ValueError) as error:
        raise InputError(f"bins must be a count or rising edges: {error}") from error
    if len(edges) < 3:
        raise InputError("Shapes can differ only in two or more bins.")
    return edges


def _roc(scores: Any, labels: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling cuts from ∞, and the shares of the background and the signal at or above each."""
    labels = binary_labels(labels)
    scores = event_values(scores, len(labels), "scores")
    weights = class_weights(weights, labels)
    cuts, rank = np.unique(-scores, return_inverse=True)
    background, signal = (np.bincount(rank + 1, weights * (labels == c)).cumsum() for c in (0, 1))
    return np.append(np.inf, -cuts), background / background[-1], signal / signal[-1]


def _first_reaching(signal: np.ndarray, efficiency: float) -> int:
    """With negative weights the efficiency can fall again, so a binary search would not do."""
    EFFICIENCY.check(efficiency=efficiency)
    return int(np.argmax(signal >= efficiency * (1 - _ROUNDING)))
