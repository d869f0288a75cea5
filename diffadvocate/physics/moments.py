"""Angular observables by the method of moments."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate._util.inputs import event_weights, is_traced
from diffadvocate._util.precise import dot
from diffadvocate._util.sizes import with_room
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.physics.acceptance_weights import AcceptanceWeights
from diffadvocate.physics.angles import Angles
from diffadvocate.physics.angular_model import (
    AngularModel,
    Trigonometry,
    estimator,
    relative_density,
)


class Definition(NamedTuple):
    """An observable is `factor` times a coefficient, over one of three functions of FL."""

    coefficient: str
    factor: float = 1.0
    over: Literal["1", "1 - FL", "sqrt(FL (1 - FL))"] = "1"


OBSERVABLES = {
    **{name: Definition(name) for name in AngularModel._fields},
    "S6": Definition("AFB", 4 / 3),
    "P1": Definition("S3", 2.0, "1 - FL"),
    "P2": Definition("AFB", 2 / 3, "1 - FL"),
    "P3": Definition("S9", -1.0, "1 - FL"),
    "P4p": Definition("S4", over="sqrt(FL (1 - FL))"),
    "P5p": Definition("S5", over="sqrt(FL (1 - FL))"),
    "P6p": Definition("S7", over="sqrt(FL (1 - FL))"),
    "P8p": Definition("S8", over="sqrt(FL (1 - FL))"),
}
"""Each angular observable by name, with its definition in terms of the coefficients."""


def definition(name: str) -> Definition:
    if name not in OBSERVABLES:
        raise unknown_name("observable", str(name).replace("'", "p").replace("′", "p"), OBSERVABLES)
    return OBSERVABLES[name]


def observable_of(model: AngularModel, name: str) -> Any:
    """Return the value in `model` of the observable `name`, such as "FL" or "P5p"."""
    coefficient, factor, over = definition(name)
    value = factor * getattr(model, coefficient)
    if over == "1":
        return value
    return value / (1 - model.FL if over == "1 - FL" else jnp.sqrt(model.FL * (1 - model.FL)))


class Moments(NamedTuple):
    """Estimates of the coefficients, and their covariance in the order of `AngularModel`."""

    model: AngularModel
    model_covariance: Array

    def value(self, name: str) -> Array:
        """Return the estimate of an observable, such as "P5p"."""
        return observable_of(self.model, name)

    def error(self, name: str) -> Array:
        """Return the statistical error of an observable."""
        return jnp.sqrt(self.covariance(name)[..., 0, 0])

    def covariance(self, *names: str) -> Array:
        """Return the covariance matrix of these observables, to first order."""

        def observables(coefficients: Array) -> Array:
            return jnp.stack([observable_of(AngularModel(*coefficients), name) for name in names])

        slopes_at = jnp.vectorize(jax.jacfwd(observables), signature="(n)->(m,n)")
        slopes = slopes_at(jnp.stack(self.model, axis=-1))
        operands = slopes, self.model_covariance, slopes
        return jnp.einsum("...ai,...ij,...bj->...ab", *operands, precision=lax.Precision.HIGHEST)


def unit_weights(weights: ArrayLike | AcceptanceWeights | None, size: int) -> Any:
    """One weight for each event, with a mean size of 1 so that no square overflows."""
    if weights is None:
        return np.ones(size)
    values = event_weights(weights, size).astype(float)
    if not is_traced(values) and not values.sum() > 0:
        raise InputError(f"The weights must sum to above 0, not {values.sum():g}.")
    return values / abs(values).mean()


def angular_moments(
    angles: Angles | Mapping[str, ArrayLike], weights: ArrayLike | AcceptanceWeights | None = None
) -> Moments:
    """Estimate every angular observable of a sample by the method of moments.

    Args:
        angles: an `Angles`, or a table with its three columns.
        weights: of any sign. After cuts they must hold 1/acceptance, from `fit_acceptance`.
            With its `AcceptanceWeights`, the fit's bias is removed and its error is included.

    Returns:
        The `Moments`, which are differentiable in the angles and the weights.
    """
    angles = Angles.of(angles)
    flaws = (weights.bias, weights.noise) if isinstance(weights, AcceptanceWeights) else ()
    return _moments(*with_room(unit_weights(weights, len(angles.phi)), angles, *flaws))


@jax.jit
def _moments(weights: Array, angles: Angles, bias: Any = 0.0, noise: Any = 0.0) -> Moments:
    trigonometry = Trigonometry(angles)
    each = jnp.stack([estimator(name, trigonometry) for name in AngularModel._fields])
    weights /= 1 + jnp.ravel(bias)
    shares = weights / weights.sum()
    means = jnp.sum(each * shares, axis=1)
    model, departures = AngularModel(*means), each - means[:, None]
    # The acceptance's sample counts as if it had been weighted to the measured model.
    simulated = jnp.ravel(noise) * jnp.maximum(relative_density(model, trigonometry), 0)
    return Moments(model, dot(departures * shares * (shares + simulated), departures.T))
