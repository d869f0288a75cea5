"""A last, small fit on top of a transfer factor's network, which gives the factor its error.

A network that stops early is biased towards the inclusive factor, and has no known covariance.
So T is multiplied by exp(θ·φ), with θ such that the fakes carried over from region D match those
of C in every function φ of a small basis. To first order the network then drops out of whatever
the basis can describe, and the error is that of θ, which follows from each event's influence.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from diffadvocate._util.inputs import traced_namespace
from diffadvocate._util.sizes import standard_size

# The knots of each feature reach far into the tails, where a network is at its least reliable.
_WIDEST_KNOT = 2.75
_MOST_RAMPS, _MOST_TERMS = 8, 80
# With fewer events than this for each ramp, the fit would follow single ones.
_EVENTS_PER_RAMP = 50
# Where no event measures a term, it is taken to be known to this much in log T. Along a feature
# that is a random walk, whose step is given for one standard deviation of the events.
_RAMP_PRIOR, _PRODUCT_PRIOR, _CONSTANT_PRIOR = 0.7, 0.5, 3.0
_MOST_STEPS, _SETTLED = 12, 1e-3
_BLOCK, _QUANTILE_EVENTS = 8192, 50_000


class CorrectionBasis(NamedTuple):
    """A constant, ramps between the knots of each direction, and as many products as fit.

    The directions are the network's log T, and then the features or their principal components.
    The products are those of pairs of features.
    """

    directions: Any
    """As (directions − 1, features)."""
    knots: Any
    """As (directions, knots)."""
    priors: Any
    """The height of each ramp."""

    @classmethod
    def of(cls, inputs: np.ndarray, logits: np.ndarray, events: int) -> "CorrectionBasis":
        """With knots at these rows' quantiles, and as many as so many `events` can measure."""
        step = -(-len(inputs) // _QUANTILE_EVENTS)
        rows = inputs[::step].reshape(len(logits[::step]), -1)
        directions = np.eye(rows.shape[1])
        if len(directions) > _MOST_TERMS - 2:
            directions = np.linalg.eigh(np.cov(rows.T))[1].T[::-1][: _MOST_TERMS - 2]
        # A quarter of the terms is kept for the products.
        room = min(3 * _MOST_TERMS // 4, standard_size(events) // _EVENTS_PER_RAMP)
        ramps = int(np.clip(room // (len(directions) + 1), 1, _MOST_RAMPS))
        normal = scipy.special.ndtr(np.linspace(-_WIDEST_KNOT, _WIDEST_KNOT, ramps + 1))
        levels = (normal + np.linspace(normal[0], normal[-1], ramps + 1)) / 2
        priors = _RAMP_PRIOR * np.sqrt(np.diff(scipy.special.ndtri(levels)))
        knots = np.quantile(np.vstack([logits[::step], directions @ rows.T]), levels, axis=1)
        # Each ramp adds noise to T, and three are enough to mend the network's overall contrast.
        kept = np.linspace(0, ramps, 4).round().astype(int)
        knots[:, 0] = knots[kept[4 * np.arange(ramps + 1) // (ramps + 1)], 0]
        return cls(*(each.astype(np.float32) for each in (directions, knots.T, priors)))

    def __call__(self, inputs: Any, logits: Any) -> Any:
        """(terms, events), each scaled so that its coefficient has a prior of width 1."""
        xp = traced_namespace(self, inputs, logits)
        directions, knots, priors, logits = map(xp.asarray, (*self, logits))
        rows = xp.asarray(inputs).reshape(len(logits), directions.shape[1])
        precision = {} if xp is np else {"precision": "highest"}
        values = xp.vstack([logits, xp.matmul(directions, rows.T, **precision)])
        # A discrete feature has knots that coincide, and a ramp between those stays flat.
        widths = xp.diff(knots)
        slopes = (widths > 0) / xp.where(widths > 0, widths, 1)
        ramps = xp.clip((values[:, None] - knots[:, :-1, None]) * slopes[..., None], 0, 1) - 0.5
        count, levels = widths.size, 2 * ramps[1:].mean(axis=1)
        first, second = (
            each[: _MOST_TERMS - 1 - count] for each in np.tril_indices(len(levels), -1)
        )
        return xp.vstack(
            [
                xp.full_like(logits, _CONSTANT_PRIOR),
                (priors[:, None] * ramps).reshape(count, len(logits)),
                _PRODUCT_PRIOR * levels[first] * levels[second],
            ]
        )


class Correction(NamedTuple):
    """The fitted θ, and how well it is known."""

    basis: CorrectionBasis
    coefficients: Any
    covariance: Any
    """From the statistics of all the samples of regions C and D."""
    by_normalisation: Any
    """The derivative of θ by the logarithm of the simulation's normalisation."""

    def shift(self, inputs: Any, logits: Any) -> Any:
        """What is added to the network's log T."""
        xp = traced_namespace(self, inputs, logits)
        return (xp.asarray(self.coefficients)[:, None] * self.basis(inputs, logits)).sum(axis=0)


def blocks(count: int) -> Iterator[slice]:
    """Of so many events that their terms stay in a CPU's cache."""
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def fit_correction(
    inputs: np.ndarray, outputs: np.ndarray, samples: np.ndarray, weights: np.ndarray
) -> Correction:
    """Solve for θ by Newton's method.

    Args:
        outputs: the networks' log T and, with simulation, log β and logit γ, as (outputs, events).
        samples: each event's index in `SAMPLES`.
        weights: normalised to the data.
    """
    in_d, simulated = samples % 2 == 1, samples >= 2
    logits = outputs[0].astype(np.float32)
    fewest = np.bincount(samples)[:2].min()
    basis = CorrectionBasis.of(inputs[samples == 1], logits[samples == 1], int(fewest))
    # Each event's part in the fakes of C, less those that the network carries over from D.
    parts = np.where(simulated, -weights, weights) * _emphasis(outputs, samples, weights)
    parts *= np.where(in_d, -np.exp(outputs[0]), 1)

    def terms_of(chosen: np.ndarray) -> list[_Block]:
        events = np.flatnonzero(chosen)
        return [
            _Block(basis(inputs[rows], logits[rows]), parts[rows], simulated[rows])
            for rows in (events[each] for each in blocks(len(events)))
        ]

    region_c, region_d = terms_of(~in_d), terms_of(in_d)
    fakes_in_c = _sum(region_c)
    coefficients, prior = np.zeros(len(fakes_in_c)), np.eye(len(fakes_in_c))
    carried = region_d
    for _ in range(_MOST_STEPS):
        # Where the simulation exceeds the data, the fakes' curvature would be negative.
        sizes, axes = np.linalg.eigh(-_products(carried, 1))
        inverse = (axes / (1 + np.maximum(sizes, 0))) @ axes.T
        imbalance = fakes_in_c + _sum(carried) - coefficients
        step = inverse @ imbalance
        reach = max(abs(step.astype(np.float32) @ block.terms).max() for block in region_d)
        coefficients += step / max(reach, 1)
        carried = [block.moved_by(coefficients) for block in region_d]
        if step @ imbalance < _SETTLED:
            break
    every = region_c + carried
    covariance = inverse @ (_products(every, 2) + prior) @ inverse
    subtracted = _sum([block._replace(parts=block.parts * block.simulated) for block in every])
    return Correction(basis, coefficients.astype(np.float32), covariance, inverse @ subtracted)


class _Block(NamedTuple):
    terms: np.ndarray
    parts: np.ndarray
    simulated: np.ndarray

    def moved_by(self, coefficients: np.ndarray) -> "_Block":
        shifts = coefficients.astype(np.float32) @ self.terms
        return self._replace(parts=self.parts * np.exp(shifts))


def _sum(events: list[_Block]) -> np.ndarray:
    sums = [block.terms @ block.parts.astype(np.float32) for block in events]
    return np.sum(sums, axis=0, dtype=float)


def _products(events: list[_Block], power: int) -> np.ndarray:
    sums = [(each.terms * (each.parts**power).astype(np.float32)) @ each.terms.T for each in events]
    return np.sum(sums, axis=0, dtype=float)


def _emphasis(outputs: np.ndarray, samples: np.ndarray, weights: np.ndarray) -> Any:
    """The fakes expected in C over the variance of their mismatch, which gives θ its least error.

    Any function of the features would do, so errors in β and γ cause no bias.
    """
    typical = np.bincount(samples, weights**2) / np.bincount(samples, weights)
    # T itself follows the fluctuations of region C, and would emphasise the upward ones.
    factor = np.exp(outputs[0, samples == 1]).mean()
    # For each fake in D.
    variance = typical[0] * factor + typical[1] * factor**2
    if len(outputs) > 1:
        beta, subtracted = np.exp(outputs[1:])
        variance += subtracted * (beta * typical[0::2].sum() + factor**2 * typical[1::2].sum())
    return factor / variance
