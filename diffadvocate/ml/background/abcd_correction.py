"""ABCD on learnt scores, corrected by the non-closure of background that training did not fit."""

from typing import Any, NamedTuple

import numpy as np

from diffadvocate._util.inputs import event_weights
from diffadvocate._util.settings import FRACTION
from diffadvocate.errors import InputError
from diffadvocate.ml.background.abcd_estimate import ABCDEstimate, abcd, closure_scan

# Below this many effective events in a region, a Gaussian error no longer describes its count.
FEWEST_EVENTS = 10
# The mapped plane is taken to close within 50%, which is worth four events. Without them a count
# that is low by chance would give a small estimate with a small error.
_PRIOR_EVENTS = 4


class HeldOut(NamedTuple):
    """Background events on the two axes, before the map. Some are padding of weight zero."""

    x: Any
    y: Any
    weights: Any


def abcd_at_efficiency(
    x: np.ndarray, y: np.ndarray, weights: Any, efficiency: Any, held_out: HeldOut | None
) -> ABCDEstimate:
    """`abcd` with cuts that pass these shares, corrected by events on the same axes if given."""
    if np.shape(efficiency) not in ((), (2,)):
        raise InputError(f"efficiency is one share, or one for each axis, not {efficiency}.")
    shares = np.broadcast_to(efficiency, 2).tolist()
    for share in shares:
        FRACTION.check(efficiency=share)
    weights = event_weights(weights, len(x))
    if not weights.sum() > 0:
        raise InputError("ABCD needs events, whose weights sum to more than 0.")
    cuts = [_cut(axis, weights, share) for axis, share in zip((x, y), shares, strict=True)]
    if held_out is None:
        return abcd(x, y, cuts, weights)
    factor, factor_error = _correction(held_out, cuts)
    plain = abcd(x, y, cuts, weights)
    ratio = (1 + plain.non_closure) / factor
    return plain._replace(
        estimate=factor * plain.estimate,
        error=np.hypot(factor * plain.error, factor_error * plain.estimate),
        non_closure=ratio - 1,
        non_closure_error=np.hypot(plain.non_closure_error, ratio * factor_error) / factor,
        correction=factor,
        correction_error=factor_error,
    )


def _cut(values: np.ndarray, weights: np.ndarray, efficiency: float) -> float:
    # np.quantile refuses negative weights.
    order = np.argsort(-values)
    passing = np.cumsum(weights[order])
    return values[order[np.argmax(passing > efficiency * passing[-1])]]


def _correction(held_out: HeldOut, cuts: list[float]) -> tuple[float, float]:
    """A·D/(B·C) of the held-out events, and its error."""
    scan = closure_scan(held_out.x, held_out.y, cuts, held_out.weights)
    yields, variances = np.ravel(scan.yields), np.ravel(scan.yield_errors) ** 2
    predicted = scan.estimate.item()
    expected = fewest = 0.0
    if np.isfinite(predicted):
        # Effective counts. That of A is predicted, so that its luck does not decide on a refusal.
        expected = predicted * yields[1:3].sum() / variances[1:3].sum()
        fewest = min(expected, *(yields[1:] ** 2 / variances[1:]))
    if fewest < FEWEST_EVENTS or yields[0] < 0:
        raise InputError(
            f"The background that training held out cannot vouch for these cuts: it has about "
            f"{fewest:.1f} effective events in its emptiest region, and needs {FEWEST_EVENTS} and "
            "a yield that is not negative in each. Choose an efficiency nearer to 0.5, or train "
            "with more events or a larger `validation`."
        )
    trust = expected / (expected + _PRIOR_EVENTS)
    factor = 1 + trust * (yields[0] / predicted - 1)
    counted = trust**2 * variances[0] / predicted**2
    # A low count is no reason for a small error, and what the prior held back stays in doubt.
    in_a = max(counted, trust / expected) + (yields[0] / predicted - factor) ** 2
    return factor, np.sqrt(in_a + (factor * scan.error.item() / predicted) ** 2)
