"""Distance correlation (DisCo): zero only if two variables are independent."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from diffadvocate._util.float64 import with_float64
from diffadvocate.ml.disco.all_pairs import quotient
from diffadvocate.ml.disco.concordance import take, totals_by
from diffadvocate.ml.disco.distance_sums import (
    Ranks,
    Wanted,
    by_variable,
    distance_sums,
    rank_events,
)
from diffadvocate.ml.disco.paired_events import filled_up, paired_events

# A sum that is this small beside its terms is only their rounding.
_ROUNDING = 1e-13
# In spans of all other events.
_FAR = 100


def distance_correlation(x: Any, y: Any, weights: Any = None, *, unbiased: bool = False) -> Array:
    """Measure any dependence between x and y. The arguments are those of `disco_loss`.

    Returns:
        dCor, which is 0 for independent variables and 1 if one is a linear function of the other.
        It is the root of `disco_loss`, or 0 where an unbiased estimate of that is negative.

    >>> round(float(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4])), 4)
    0.7627
    """
    return _root(disco_loss(x, y, weights, unbiased=unbiased))


def disco_loss(x: Any, y: Any, weights: Any = None, *, unbiased: bool = False) -> Array:
    """Compute the squared distance correlation of x and y, as a penalty on their dependence.

    The distance covariance dCov² is the mean product of the doubly centred distances between events
    in x and in y. It takes O(n log n) time for n scalars and O(n²) for vectors, in O(n) memory. It
    works under `jit` and `vmap`, and has first and second derivatives in x, y and the weights.

    Args:
        x: of shape (events,) or (events, features), like y.
        weights: of any sign and scale. An event of weight zero counts for nothing, even if it
            holds NaN, so a mask can select the background.
        unbiased: estimate each dCov² from sets of four distinct events. For independent variables
            the result then scatters about 0, and not about 3/n.

    Returns:
        dCor² = dCov²(x, y) / √(dCov²(x, x)·dCov²(y, y)), or 0 if x or y is constant.
    """
    events = paired_events(x, y, weights, fewest=4 if unbiased else 1)
    return _squared(unbiased, *filled_up(*events))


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
    value, *slopes = with_float64(_ValueAndSlopes(unbiased, wanted), *_given(*primals), smooth=True)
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
        z, p, ranks = arranged(x, y, weights, self.wanted, self.unbiased)
        split, dtype = x.shape[1], jnp.result_type(x, y)

        def square(z: Array, p: Array) -> Array:
            return squared_correlation(
                z, split, p, ranks, self.wanted, self.unbiased, equal=weights is None
            )

        if not any(self.wanted):
            return [square(z, p).astype(dtype)]
        value, moved = jax.value_and_grad(square, (0, 1) if self.wanted.weights else (0,))(z, p)
        slopes = [moved[0][:split]] * self.wanted.x + [moved[0][split:]] * self.wanted.y
        if weights is not None and self.wanted.weights:
            slopes.append((moved[1] - p @ moved[1]) * _per_total(weights))
        if ranks is not None:
            slopes = [totals_by(slope, ranks.order, len(x)) for slope in slopes]
        inputs = itertools.compress(_given(x, y, weights), self.wanted)
        slopes = [slope.T.astype(each.dtype) for slope, each in zip(slopes, inputs, strict=True)]
        return [value.astype(dtype), *slopes]


def arranged(
    x: Array, y: Array, weights: Array | None, wanted: Wanted, unbiased: bool = False
) -> tuple[Array, Array, Ranks | None]:
    """The centred features, weights that sum to one, and the ranks, for `distance_sums`."""
    if weights is not None:
        x, y = (jnp.where((weights == 0)[:, None] & ~jnp.isfinite(z), 0, z) for z in (x, y))
    ranks = rank_events(x, y, wanted)
    z = jnp.concatenate([x.T, y.T])
    if ranks is not None:
        z, weights = jax.tree.map(lambda each: take(each, ranks.order), (z, weights))
    p = jnp.full(len(x), 1 / len(x)) if weights is None else weights * _per_total(weights)
    z = z.astype(float)
    if unbiased and len(z) == 2:
        z = _without_lone_outliers(z, p != 0)
    mean = z @ jnp.abs(p) / jnp.maximum(jnp.abs(p).sum(), 0.5)
    # Rounded, or XLA may fuse the division into some subtractions only, and so part equal events.
    return z - lax.reduce_precision(mean, 11, 50)[:, None], p, ranks


def _without_lone_outliers(z: Array, live: Array) -> Array:
    """How far out the last event lies cancels in the unbiased form, but would take its digits."""
    ends = jnp.where(live, jnp.stack([z, -z]), -jnp.inf)
    is_last = ends == ends.max(-1, keepdims=True)
    is_lone = is_last & (is_last.sum(-1, keepdims=True) == 1)
    next_to_last = jnp.where(is_lone, -jnp.inf, ends).max(-1, keepdims=True)
    span = next_to_last[0] + next_to_last[1]
    high, low = next_to_last + _FAR * span
    return jnp.where(live & (span >= 0), jnp.clip(z, -low, high), z)


def _per_total(weights: Array) -> Array:
    """1/Σw, or zero if there is no sum to divide by."""
    total, size = weights.astype(float).sum(), jnp.abs(weights.astype(float)).sum()
    return quotient(1.0, jnp.where(jnp.abs(total) <= _ROUNDING * size, 0, total))


def squared_correlation(
    z: Array, split: int, p: Array, ranks: Ranks | None, wanted: Wanted, unbiased: bool, equal: bool
) -> Array:
    """dCor² of what `arranged` gave. `equal` says that the weights are. It needs x64.

    Each dCov² is the sum of p_i p_j p_k p_l·a_ij·(b_ij + b_kl − 2 b_ik) over all events i, j, k, l
    or, if unbiased, over distinct ones. The number of such sets cancels in dCor².
    """
    v = jnp.stack([p, p * p]) if unbiased and not equal else p[None]
    rows, cross, squares = distance_sums(z, split, v, ranks, wanted)
    means, pair_terms, row_terms = rows[:, 0] @ p, np.ones((1, 1)), -rows[:, 0]
    if unbiased:
        # Equal weights are their own squares, but for a factor.
        powers = np.array([[1], [1 / len(p)]]) if equal else np.eye(2)
        terms = np.array([[1, -1], [-1, 2]]) - (p @ p) * np.diag([1, 0])
        pair_terms = powers.T @ terms @ powers
        row_terms = 2 * powers[1, -1] * rows[:, -1] - (1 + p) * rows[:, 0]
    half = (p * row_terms) @ rows[:, 0].T
    pairs = jnp.stack([squares[0], cross, cross, squares[1]]).reshape(2, 2, -1) @ pair_terms.ravel()
    covariances = pairs + half + half.T + jnp.outer(means, means)
    scales = inverse_roots((covariances * np.eye(2)).sum(0), z, split, p)
    square = scales @ (covariances * np.eye(2, k=1)) @ scales
    return square if unbiased else jnp.where(square < 0, 0, square)


def inverse_roots(variances: Array, z: Array, split: int, p: Array) -> Array:
    """1/√dCov² of x and of y with itself, or zero for a constant."""
    flat = variances <= _ROUNDING * by_variable((z * z) @ jnp.abs(p), split)
    return jnp.where(flat, 0, lax.rsqrt(jnp.where(flat, 1, variances)))
