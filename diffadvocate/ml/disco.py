"""Distance correlation (DisCo): zero only if two variables are independent."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from diffadvocate.float64 import with_float64
from diffadvocate.ml.distance_sums import Ranks, Wanted, distance_sums, rank_events
from diffadvocate.ml.paired_events import paired_events

# A sum that is this small beside its terms is only their rounding.
_ROUNDING = 1e-13


def distance_correlation(x: Any, y: Any, weights: Any = None, *, unbiased: bool = False) -> Array:
    """dCor: 0 for independent variables, and 1 if one is a linear function of the other.

    It is the root of `disco_loss`, which see, or 0 where an unbiased estimate of that is negative.

    >>> round(float(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4])), 4)
    0.7627
    """
    return _root(disco_loss(x, y, weights, unbiased=unbiased))


def disco_loss(x: Any, y: Any, weights: Any = None, *, unbiased: bool = False) -> Array:
    """dCor² = dCov²(x, y) / √(dCov²(x, x)·dCov²(y, y)), or 0 if x or y is constant.

    It takes O(n log n) time for scalars and O(n²) for vectors, in O(n) memory. It works under
    `jit` and `vmap`, and has first derivatives in x, y and the weights.

    Args:
        x: of shape (events,) or (events, features), like y.
        weights: of any sign and scale. An event of weight zero counts for nothing, even if it
            holds NaN, so a mask can select the background.
        unbiased: estimate each dCov² from sets of four distinct events. For independent variables
            the result then scatters about 0, and not about 3/n.
    """
    return _squared(unbiased, *paired_events(x, y, weights, fewest=4 if unbiased else 1))


@jax.jit
def _root(square: Array) -> Array:
    flat = square <= 0
    return jnp.where(flat, 0, jnp.sqrt(jnp.where(flat, 1, square)))


def _given(*arrays: Array | None) -> list[Array]:
    return [array for array in arrays if array is not None]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _squared(unbiased: bool, x: Array, y: Array, weights: Array | None) -> Array:
    return with_float64(_ValueAndSlopes(unbiased, Wanted()), *_given(x, y, weights))[0]


@partial(_squared.defjvp, symbolic_zeros=True)
def _squared_jvp(unbiased: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    wanted = Wanted(*(not isinstance(each, SymbolicZero | None) for each in tangents))
    value, *slopes = with_float64(_ValueAndSlopes(unbiased, wanted), *_given(*primals))
    moves = [tangent for tangent, moved in zip(tangents, wanted, strict=True) if moved]
    change = sum((slope * move).sum() for slope, move in zip(slopes, moves, strict=True))
    return value, jnp.asarray(change, value.dtype)


@dataclass(frozen=True)
class _ValueAndSlopes:
    """In float64, since for independent variables dCov² is 1/n of the sums that it is made of."""

    unbiased: bool
    wanted: Wanted

    def __call__(self, x: Array, y: Array, weights: Array | None = None) -> list[Array]:
        if self.wanted.y and not self.wanted.x:
            swapped = _ValueAndSlopes(self.unbiased, Wanted(True, False, self.wanted.weights))
            return swapped(y, x, weights)
        x, y = without_void(x, weights), without_void(y, weights)
        ranks = rank_events(x, y, self.wanted)
        square = partial(
            squared_correlation, ranks=ranks, unbiased=self.unbiased, wanted=self.wanted
        )
        moved = tuple(index for index, moved in enumerate(self.wanted) if moved)
        value, slopes = (
            jax.value_and_grad(square, moved)(x, y, weights)
            if moved
            else (square(x, y, weights), ())
        )
        return [value.astype(jnp.result_type(x, y)), *slopes]


def without_void(values: Array, weights: Array | None) -> Array:
    """The values, with a finite stand-in for whatever else an event of no weight holds."""
    if weights is None:
        return values
    return jnp.where((weights == 0)[:, None] & ~jnp.isfinite(values), 0, values)


def shares(weights: Array | None, events: int) -> Array:
    """Weights that sum to one, or zeros if they have no sum to divide by."""
    if weights is None:
        return jnp.full(events, 1 / events)
    weights = weights.astype(float)
    void = jnp.abs(weights.sum()) < _ROUNDING * jnp.abs(weights).sum() + jnp.finfo(float).tiny
    return jnp.where(void, 0, weights / jnp.where(void, 1, weights.sum()))


def standardised(values: Array, share: Array) -> Array:
    """Centred and of unit spread. Neither changes dCor, so both are held fixed in derivatives."""
    fixed, mass = lax.stop_gradient((values.astype(float), jnp.abs(share)))
    # Taking off one event's value first leaves a constant at exactly zero.
    pivot = fixed[jnp.argmax(mass)]
    mean = mass @ (fixed - pivot) / jnp.maximum(mass.sum(), 1)
    spread = (mass @ jnp.abs(fixed - pivot - mean)).sum()
    return (values.astype(float) - pivot - mean) / jnp.where(spread == 0, 1, spread)


def squared_correlation(
    x: Array, y: Array, weights: Array | None, ranks: Ranks | None, unbiased: bool, wanted: Wanted
) -> Array:
    """dCor² of columns that have been ranked. It needs x64."""
    p = shares(weights, len(x))
    x, y = standardised(x, p), standardised(y, p)
    with_squares = unbiased and weights is not None
    sums = distance_sums(x, y, jnp.stack([p, p * p]) if with_squares else p[None], ranks, wanted)
    # Equal weights are their own squares, but for this factor.
    factor = 1 if with_squares else 1 / len(x)

    def covariance(a: Array, b: Array, pairs: Array) -> Array:
        """The sum over events i, j, k, l of p_i p_j p_k p_l·a_ij·(b_ij + b_kl − 2 b_ik)."""
        every = pairs[0, 0] + (p @ a[0]) * (p @ b[0]) - 2 * p @ (a[0] * b[0])
        if not unbiased:
            return every
        rows = p @ (factor * (a[-1] * b[0] + a[0] * b[-1]) - p * a[0] * b[0])
        repeated = (p @ p) * pairs[0, 0] + 2 * factor * (pairs[0, -1] - factor * pairs[-1, -1])
        return every - repeated + 2 * rows

    of_x, of_y = covariance(sums.a, sums.a, sums.aa), covariance(sums.b, sums.b, sums.bb)
    flat = (of_x <= _ROUNDING * jnp.abs(sums.aa[0, 0])) | (
        of_y <= _ROUNDING * jnp.abs(sums.bb[0, 0])
    )
    norm = jnp.sqrt(jnp.where(flat, 1, of_x * of_y))
    square = jnp.where(flat, 0, covariance(sums.a, sums.b, sums.ab) / norm)
    return square if unbiased else jnp.where(square < 0, 0, square)
