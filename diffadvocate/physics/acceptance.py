"""Weights that undo what the cuts do to the three decay angles.

A moment of a model is the integral of a product of two angular functions. The weights are fitted
so that a selected isotropic sample integrates every such product exactly. So they leave no bias
for any model, even where they follow the true acceptance only roughly. As the exponential of a
polynomial they are positive, and the fit is convex.

The fit's noise is worked out to second order. Let s be a fitted event's share of the weighted sum,
b its basis, and H = Σ s b bᵀ. The mean of a function g in the basis's span then gets the variance
Σ s² g² and, since the weights invert a noisy acceptance, the bias Σ s² (bᵀ H⁻¹ b) g.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate._util.inputs import traced_namespace
from diffadvocate._util.precise import dot
from diffadvocate._util.sizes import in_blocks, row_by_row, with_room
from diffadvocate.errors import InputError
from diffadvocate.physics.acceptance_weights import AcceptanceWeights
from diffadvocate.physics.angles import Angles
from diffadvocate.physics.angular_model import Trigonometry
from diffadvocate.physics.moments import unit_weights
from diffadvocate.solvers.newton import Search, damped_newton

# Each angular function has a degree of at most 2 in either polar angle.
DEGREE = 4
TERMS = (DEGREE + 1) ** 2 + 2 * sum(n**2 for n in range(1, DEGREE + 1))
CHUNK, SETTLED = 1024, 1e-7
# The damping divides the step, which is thus halved until it leads downhill.
HALVING = Search(1, 1, relief=0, growth=2, rounding=1e-5, settled=SETTLED, most_steps=60)


class Acceptance(NamedTuple):
    """The fitted acceptance of one q² bin, as the coefficients of the logarithm of its inverse."""

    coefficients: Array
    largest: Array
    """The logarithm of the largest weight in the fit. No event gets more."""
    bias: Any = None
    """The coefficients of the fraction by which a weight is too large, on average over fits."""
    noise: Any = None
    """The coefficients of Σu² / Σu among the fitted events nearby, whose weights u sum to 1."""
    fingerprint: Any = None
    """The fitted sample's size and first event, by which it is recognised."""

    def weights(self, angles: Angles | Mapping[str, ArrayLike]) -> AcceptanceWeights:
        """Return 1/acceptance for each event, with a mean of 1 in the sample that was fitted.

        The weights serve as an array, and bring the fit's bias and error to `angular_moments`.
        """
        angles = Angles.of(angles)
        fingerprint, fitted = _fingerprint(angles), self
        if self.noise is None:
            warnings.warn(
                "This acceptance lacks its bias and noise, so the errors of moments will be too "
                "small. Keep all the fields that fit_acceptance returns.",
                stacklevel=2,
            )
            fitted = Acceptance(*self[:2], np.zeros(TERMS), np.zeros(TERMS), fingerprint)
        return row_by_row(lambda *columns: _weights(fitted, Angles(*columns), fingerprint), *angles)


def fit_acceptance(
    angles: Angles | Mapping[str, ArrayLike], weights: ArrayLike | None = None
) -> Acceptance:
    """Fit the acceptance of one q² bin, from selected events that were generated isotropically.

    For events generated with a model, pass `1 / model_weights(model, angles)` as the weights.
    A fit that fails raises an `InputError` or, under `jit`, gives NaN.

    Returns:
        An `Acceptance`, whose `weights` undo what the cuts do to the decay angles.
    """
    angles = Angles.of(angles)
    filled = with_room(unit_weights(weights, len(angles.phi)), angles)
    acceptance = _fit(*filled, _fingerprint(angles))
    if not isinstance(acceptance.largest, jax.core.Tracer) and jnp.isnan(acceptance.largest):
        raise InputError(
            f"No weights make these {len(angles.phi):,} events isotropic: part of the angles' "
            "range is empty. Use more events, and no cut on an angle itself."
        )
    return acceptance


def _fingerprint(angles: Angles) -> Array:
    xp = traced_namespace(angles)
    return xp.asarray([len(angles.phi), *(each[0] for each in angles)], xp.float32)


def _legendre(x: Array) -> Array:
    polynomials = [jnp.ones_like(x), x]
    for n in range(1, DEGREE):
        polynomials.append(((2 * n + 1) * x * polynomials[n] - n * polynomials[n - 1]) / (n + 1))
    return jnp.stack(polynomials)


def _factors(angles: Angles) -> Array:
    """(chunks, 4, events): both cosines, and sin θ_K sin θ_l times cos φ and sin φ."""
    t = Trigonometry(angles)
    factors = t.cos_k, t.cos_l, t.sin_k * t.sin_l * t.cos_phi, t.sin_k * t.sin_l * t.sin_phi
    return jnp.stack(list(map(_in_chunks, factors)), axis=1)


def _basis(factors: Array) -> Array:
    """(terms, events), spanning the products of spherical harmonics. Only the first has a mean."""
    cos_k, cos_l, x, y = factors
    kaon, muon = _legendre(cos_k), _legendre(cos_l)
    blocks, phases = [], [jnp.ones_like(x), jnp.zeros_like(x)]
    for m in range(DEGREE + 1):
        count = DEGREE + 1 - m
        polar = (kaon[:count, None] * muon[:count]).reshape(count**2, -1)
        blocks += [polar * phase for phase in phases[: 2 if m else 1]]
        phases = [phases[0] * x - phases[1] * y, phases[0] * y + phases[1] * x]
    return jnp.concatenate(blocks)


def _in_chunks(values: Array) -> Array:
    return in_blocks(values.astype(float), CHUNK)


@jax.jit
def _weights(acceptance: Acceptance, angles: Angles, fingerprint: Array) -> AcceptanceWeights:
    coefficients = jnp.stack([acceptance.coefficients, acceptance.bias, acceptance.noise])
    exponents, bias, noise = _polynomials(coefficients, angles)
    weights = jnp.exp(jnp.minimum(exponents, acceptance.largest))
    # The fit's noise is the fitted sample's own fluctuation, which the weights take out of it.
    is_new = (fingerprint != acceptance.fingerprint).any()
    # Both are regressions of positive numbers, and can undershoot where events are few.
    bias, noise = is_new * jnp.maximum(jnp.stack([bias, noise]), 0)
    return AcceptanceWeights(weights, bias, weights * noise)


def _polynomials(coefficients: Array, angles: Angles) -> Array:
    """(polynomials, events), from coefficients as (polynomials, terms)."""

    @jax.checkpoint
    def of_chunk(factors: Array) -> Array:
        return dot(coefficients, _basis(factors))

    values = lax.map(of_chunk, _factors(angles)).swapaxes(0, 1)
    return values.reshape(len(coefficients), -1)[:, : len(angles.phi)]


class _Place(NamedTuple):
    parameters: Array
    objective: Array
    step: Array
    promise: Array
    """Twice the gain that Newton's `step` promises."""
    curvature: Array


def _place(coefficients: Array, chunks: tuple[Array, Array]) -> _Place:
    """The objective is convex, unless negative weights prevail. Then it is NaN."""

    @jax.checkpoint
    def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        basis = _basis(chunk[0])
        weighted = basis * (chunk[1] * jnp.exp(dot(coefficients, basis)))
        products = dot(weighted, basis.T)
        return total + products, products[0]

    curvature, means = lax.scan(add, jnp.zeros((TERMS, TERMS)), chunks)
    # Summed as a tree, the means keep digits that the running total loses.
    gradient = means.sum(axis=0).at[0].add(-1)
    step = -jnp.linalg.solve(lax.stop_gradient(curvature), gradient)
    promise = -jnp.sum(gradient * step)
    objective = jnp.where(promise > -SETTLED, gradient[0] - coefficients[0], jnp.nan)
    return _Place(coefficients, objective, step, promise, curvature)


def _bias_and_noise(coefficients: Array, curvature: Array, chunks: tuple[Array, Array]) -> Array:
    """The coefficients of both, from a regression on the basis over the fitted events."""
    inverse = jnp.linalg.inv(curvature)

    @jax.checkpoint
    def of_chunk(chunk: tuple[Array, Array]) -> Array:
        basis = _basis(chunk[0])
        shares = chunk[1] * jnp.exp(dot(coefficients, basis))
        leverage = shares * jnp.sum(basis * dot(inverse, basis), axis=0)
        return dot(shares * jnp.stack([leverage, chunk[1]]), basis.T)

    return dot(lax.map(of_chunk, chunks).sum(axis=0), inverse)


@jax.jit
def _fit(weights: Array, angles: Angles, fingerprint: Array) -> Acceptance:
    chunks = _factors(angles), _in_chunks(weights / weights.sum())
    zeros = jnp.zeros(TERMS)
    end, promise = damped_newton(
        lambda at: _place(at, lax.stop_gradient(chunks)),
        lambda place, damping: (place.step / damping, place.promise),
        _Place(zeros, zeros[0], zeros, zeros[0], jnp.eye(TERMS)),
        HALVING,
    )
    # One more step, outside the loop, carries the derivative of the optimum.
    coefficients = end.parameters + _place(end.parameters, chunks).step
    coefficients *= jnp.where(promise <= SETTLED, 1.0, jnp.nan)
    exponents = jnp.where(weights != 0, _polynomials(coefficients[None], angles)[0], -jnp.inf)
    largest = exponents.max() + 0 * coefficients[0]
    # The curvature at the optimum itself, so that the bias too has the right derivative.
    bias, noise = _bias_and_noise(coefficients, _place(coefficients, chunks).curvature, chunks)
    return Acceptance(coefficients, largest, bias, noise, fingerprint)
