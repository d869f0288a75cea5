"""Weights that undo what the cuts do to the three decay angles.

A moment of a model is the integral of a product of two angular functions. The weights are fitted
so that a selected isotropic sample integrates every such product exactly. So they leave no bias
for any model, even where they follow the true acceptance only roughly. As the exponential of a
polynomial they are positive, and the fit is convex.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate._util.precise import dot
from diffadvocate._util.sizes import in_blocks, row_by_row, with_room
from diffadvocate.errors import InputError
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

    def weights(self, angles: Angles | Mapping[str, ArrayLike]) -> Array:
        """Return 1/acceptance for each event, with a mean of 1 in the sample that was fitted."""
        return row_by_row(lambda *columns: _weights(self, Angles(*columns)), *Angles.of(angles))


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
    acceptance = _fit(*with_room(unit_weights(weights, len(angles.phi)), angles))
    if not isinstance(acceptance.largest, jax.core.Tracer) and jnp.isnan(acceptance.largest):
        raise InputError(
            f"No weights make these {len(angles.phi):,} events isotropic: part of the angles' "
            "range is empty. Use more events, and no cut on an angle itself."
        )
    return acceptance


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
def _weights(acceptance: Acceptance, angles: Angles) -> Array:
    return jnp.exp(jnp.minimum(_exponents(acceptance.coefficients, angles), acceptance.largest))


@jax.jit
def _exponents(coefficients: Array, angles: Angles) -> Array:
    @jax.checkpoint
    def of_chunk(factors: Array) -> Array:
        return dot(coefficients, _basis(factors))

    return lax.map(of_chunk, _factors(angles)).ravel()[: len(angles.phi)]


class _Place(NamedTuple):
    parameters: Array
    objective: Array
    step: Array
    promise: Array
    """Twice the gain that Newton's `step` promises."""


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
    return _Place(coefficients, objective, step, promise)


@jax.jit
def _fit(weights: Array, angles: Angles) -> Acceptance:
    chunks = _factors(angles), _in_chunks(weights / weights.sum())
    zeros = jnp.zeros(TERMS)
    end, promise = damped_newton(
        lambda at: _place(at, lax.stop_gradient(chunks)),
        lambda place, damping: (place.step / damping, place.promise),
        _Place(zeros, zeros[0], zeros, zeros[0]),
        HALVING,
    )
    # One more step, outside the loop, carries the derivative of the optimum.
    coefficients = end.parameters + _place(end.parameters, chunks).step
    coefficients *= jnp.where(promise <= SETTLED, 1.0, jnp.nan)
    exponents = jnp.where(weights != 0, _exponents(coefficients, angles), -jnp.inf)
    return Acceptance(coefficients, exponents.max() + 0 * coefficients[0])
