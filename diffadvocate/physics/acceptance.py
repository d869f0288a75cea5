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
from diffadvocate._util.sizes import row_by_row, with_room
from diffadvocate.errors import InputError
from diffadvocate.physics.angles import Angles
from diffadvocate.physics.angular_model import Trigonometry
from diffadvocate.physics.moments import unit_weights

# Each angular function has a degree of at most 2 in either polar angle.
DEGREE = 4
TERMS = (DEGREE + 1) ** 2 + 2 * sum(n**2 for n in range(1, DEGREE + 1))
CHUNK, MOST_STEPS, SETTLED = 1024, 60, 1e-7


class Acceptance(NamedTuple):
    """What `fit_acceptance` returns."""

    coefficients: Array
    largest: Array
    """The logarithm of the largest weight in the fit. No event gets more."""

    def weights(self, angles: Angles | Mapping[str, ArrayLike]) -> Array:
        """1/acceptance for each event, with a mean of 1 in the sample that was fitted."""
        return row_by_row(lambda *columns: _weights(self, Angles(*columns)), *Angles.of(angles))


def fit_acceptance(
    angles: Angles | Mapping[str, ArrayLike], weights: ArrayLike | None = None
) -> Acceptance:
    """The acceptance of one q² bin, from selected events that were generated isotropically.

    For events generated with a model, pass `1 / model_weights(model, angles)` as the weights.
    A fit that fails raises an `InputError` or, under `jit`, gives NaN.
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
    return jnp.pad(values.astype(float), (0, -len(values) % CHUNK)).reshape(-1, CHUNK)


@jax.jit
def _weights(acceptance: Acceptance, angles: Angles) -> Array:
    return jnp.exp(jnp.minimum(_exponents(acceptance.coefficients, angles), acceptance.largest))


@jax.jit
def _exponents(coefficients: Array, angles: Angles) -> Array:
    @jax.checkpoint
    def of_chunk(factors: Array) -> Array:
        return dot(coefficients, _basis(factors))

    return lax.map(of_chunk, _factors(angles)).ravel()[: len(angles.phi)]


def _newton(coefficients: Array, chunks: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """The convex objective, the step to its minimum, and twice the gain that the step promises."""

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
    return gradient[0] - coefficients[0], step, -jnp.sum(gradient * step)


class _Descent(NamedTuple):
    coefficients: Array
    objective: Array
    step: Array
    promise: Array
    tries: Array


@jax.jit
def _fit(weights: Array, angles: Angles) -> Acceptance:
    chunks = _factors(angles), _in_chunks(weights / weights.sum())

    def advance(state: _Descent) -> _Descent:
        trial = state.coefficients + state.step
        objective, step, promise = _newton(trial, lax.stop_gradient(chunks))
        better = (objective < state.objective + 1e-5) & (promise > -SETTLED)
        moved = _Descent(trial, objective, step, promise, state.tries + 1)
        halved = state._replace(step=state.step / 2, tries=state.tries + 1)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), moved, halved)

    zeros, far = jnp.zeros(TERMS), jnp.full((), jnp.inf, float)
    end = lax.while_loop(
        lambda state: (state.promise > SETTLED) & (state.tries < MOST_STEPS),
        advance,
        _Descent(zeros, far, zeros, far, jnp.zeros((), int)),
    )
    # One more step, outside the loop, carries the derivative of the optimum.
    coefficients = end.coefficients + _newton(end.coefficients, chunks)[1]
    coefficients *= jnp.where(end.promise <= SETTLED, 1.0, jnp.nan)
    exponents = jnp.where(weights != 0, _exponents(coefficients, angles), -jnp.inf)
    return Acceptance(coefficients, exponents.max() + 0 * coefficients[0])
