"""The weights on the observed bins that estimate the target with the shortest interval."""

import math
from typing import NamedTuple

import numpy as np

from diffadvocate.advocate.interval.figures import critical_value, half_length
from diffadvocate.advocate.interval.fit import Fit
from diffadvocate.advocate.interval.tangent import Tangent
from diffadvocate.problem.covariance import whitening

# The price of variance rises by at least this factor a step, until the interval gains this little.
GROWTH, GAIN, MOST_STEPS = 2.5, 0.003, 14


class Estimate(NamedTuple):
    """Of the target's shift, in the problem as linearised about the best fit."""

    weights: np.ndarray
    ends: np.ndarray
    """The lowest and the highest shift, were the data free of noise."""
    data_error: float
    simulation_error: float
    spread: float
    """Of the weighted residuals, with the simulation's noise in the checks."""
    z: float
    """How many spreads beyond those ends the limits reach."""
    risk: float
    """The chance that the true shift lies further out."""


def estimate(fit: Fit, risk: float) -> Estimate:
    sample, observed = fit.sample, fit.sample.observed
    # A tolerance belongs to one bin, so whitening across such bins would multiply it.
    is_free = observed.tolerances == 0
    searched = np.where(
        np.outer(is_free, is_free) | np.eye(len(is_free), dtype=bool), fit.covariance, 0
    )
    tangent = Tangent(fit.maps, fit.point, whitening(searched))
    response = np.eye(1, len(tangent.shifts))[0]
    weights = _best_weights(tangent, response, fit.covariance, risk)
    response[observed.rows] = -weights
    hidden = [response @ tangent.shifts_at(tangent.extreme(sign * response)) for sign in (-1, 1)]
    ends = (
        weights @ observed.shifts + hidden + abs(weights) @ observed.tolerances * np.array([-1, 1])
    )
    error = math.sqrt(max(weights @ observed.covariance @ weights, 0))
    spread = fit.spread(weights)
    z = critical_value(max(np.diff(ends)[0] / 2, 0), spread, risk)
    figures = weights, ends, error, fit.noise.error(response)[0], spread, z, risk
    return Estimate(*sample.reducer.agreed("weighting the data", figures))


def _best_weights(
    tangent: Tangent, response: np.ndarray, covariance: np.ndarray, risk: float
) -> np.ndarray:
    """Along the path from ignoring the data to following them, the length has one minimum."""
    at = tangent.modulus(response)
    unchecked = abs(tangent.gradient(response)) @ tangent.lattice.usual_span
    if not unchecked:
        return np.zeros(len(covariance))
    price = 1 / unchecked
    tried: list[tuple[float, np.ndarray]] = []
    # Weights that gain next to nothing on ignoring the data would point anywhere.
    ignoring = (1 - GAIN) * tangent.unchecked_bias(response), np.zeros(len(covariance))
    for _ in range(MOST_STEPS):
        weights, bias = at(price)
        error = math.sqrt(max(weights @ covariance @ weights, 0))
        length = half_length(bias, error, risk)
        # At the minimum price × error is at least the z of the interval, which is above a half.
        is_past = price * error > 0.5 or error < 1e-4 * bias
        is_stalled = any(length > (1 - GAIN) * earlier for earlier, _ in tried)
        tried.append((length, weights))
        if is_past and is_stalled:
            break
        leap = critical_value(bias, error, risk) / max(error, 1e-2 * length, 1e-300)
        price = max(GROWTH * price, leap)
    return min(ignoring, *tried, key=lambda each: each[0])[1]
