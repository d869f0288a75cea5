"""The weighted sums of distances from which distance covariances are made. They need x64."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from diffadvocate.ml.concordance import (
    concordance_sums,
    inverse,
    signed_sums,
    stable_order,
    take,
    totals_by,
)

# For vectors: the most differences between events that are held at once.
_BLOCK_SIZE = 2**19


class Wanted(NamedTuple):
    """Which derivatives will be taken. Each but that in x costs extra."""

    x: bool = False
    y: bool = False
    weights: bool = False


class DistanceSums(NamedTuple):
    """With a_ij = |x_i − x_j|, b_ij = |y_i − y_j|, and one or more sets of weights v[r]."""

    a: Array
    """a[r, i] = Σ_j a_ij·v[r, j]."""
    b: Array
    ab: Array
    """ab[r, s] = Σ_ij v[r, i]·a_ij·b_ij·v[s, j]."""
    aa: Array
    bb: Array


class Ranks(NamedTuple):
    """How scalar events are ordered. Tied events are ordered by the other variable."""

    x_order: Array
    x_rank: Array
    y_order: Array
    """Of the events as `x_order` lists them, like `y_rank`."""
    y_rank: Array
    x_group: Array
    """A rising number for each distinct value."""
    y_group: Array


def rank_events(x: Array, y: Array, wanted: Wanted) -> Ranks | None:
    """The ranks of columns of scalars; None for vectors."""
    if x.shape[1] > 1 or y.shape[1] > 1:
        return None
    x, y = x[:, 0], y[:, 0]
    by_y = stable_order(y)
    y_rank = stable_order(take(x, by_y))
    x_order, y_order, sorted_y = take(by_y, y_rank), inverse(y_rank), take(y, by_y)
    if wanted.y:
        y_order = stable_order(sorted_y, y_order)
        y_rank = inverse(y_order)
    x_rank = inverse(x_order)
    ordered = jnp.stack([take(x, x_order), sorted_y])
    new = (ordered != jnp.roll(ordered, 1, axis=1)).at[:, 0].set(False).astype(float)
    groups = ((signed_sums(new) + new + new.sum(1, keepdims=True)) / 2).astype(jnp.int32)
    y_group = take(groups[1], take(y_rank, x_rank))
    return Ranks(x_order, x_rank, y_order, y_rank, take(groups[0], x_rank), y_group)


def distance_sums(
    x: Array, y: Array, v: Array, ranks: Ranks | None, wanted: Wanted
) -> DistanceSums:
    """For x and y of shape (events, features), near the origin, and v of (sets, events).

    They can be differentiated once, in reverse mode. At a tie, |x_i − x_j| has a slope of zero.
    """
    if ranks is None:
        return _block_by_block(x, y, v)
    x, y = x[:, 0], y[:, 0]
    return DistanceSums(
        _row_sums(x, v, ranks.x_group),
        _row_sums(y, v, ranks.y_group),
        _products(wanted, x, y, v, ranks),
        _squares(x, v),
        _squares(y, v),
    )


def _below_less_above(values: Array, group: Array) -> Array:
    return take(signed_sums(totals_by(values, group, len(group))), group)


def _row_sums_forward(x: Array, v: Array, group: Array) -> tuple[Array, Any]:
    count, moment = _below_less_above(jnp.stack([v, v * x]), group)
    return x * count - moment, (x, v, group, count)


def _row_sums_backward(saved: Any, slope: Array) -> tuple[Array, Array, None]:
    x, v, group, count = saved
    x_slope = (slope * count + v * _below_less_above(slope, group)).sum(0)
    return x_slope, _row_sums(x, slope, group), None


@jax.custom_vjp
def _row_sums(x: Array, v: Array, group: Array) -> Array:
    return _row_sums_forward(x, v, group)[0]


_row_sums.defvjp(_row_sums_forward, _row_sums_backward)


def _products_forward(
    wanted: Wanted, x: Array, y: Array, v: Array, ranks: Ranks
) -> tuple[Array, Any]:
    # a_ij·b_ij = ±(x_i − x_j)(y_i − y_j), with + for a concordant pair.
    needed = 4 if wanted.weights else 3 if wanted.y else 2
    moments = jnp.stack([v, v * y, v * x, v * x * y][:needed])
    flat = take(moments.reshape(-1, len(x)), ranks.x_order)
    sums = concordance_sums(flat, ranks.y_rank, ranks.y_order)
    sums = take(sums, ranks.x_rank).reshape(moments.shape)
    half = (v * x) @ (y * sums[0] - sums[1]).T
    return half + half.T, (x, y, v, ranks, moments, sums)


def _products_backward(wanted: Wanted, saved: Any, slope: Array) -> tuple[Any, ...]:
    x, y, v, ranks, moments, sums = saved
    slope += slope.T

    def slope_along(group: Array, other: Array, which: int) -> Array:
        # The sums count a tied pair as concordant, where its slope is zero.
        tied = take(totals_by(jnp.stack([v, moments[which]]), group, len(x)), group)
        return (slope @ v * (other * (sums[0] - tied[0]) - (sums[which] - tied[1]))).sum(0)

    return (
        slope_along(ranks.x_group, y, 1) if wanted.x else None,
        slope_along(ranks.y_group, x, 2) if wanted.y else None,
        slope @ (x * (y * sums[0] - sums[1]) - y * sums[2] + sums[3]) if wanted.weights else None,
        None,
    )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _products(wanted: Wanted, x: Array, y: Array, v: Array, ranks: Ranks) -> Array:
    return _products_forward(wanted, x, y, v, ranks)[0]


_products.defvjp(_products_forward, _products_backward)


def _squares(x: Array, v: Array) -> Array:
    total, first, second = jnp.stack([jnp.ones_like(x), x, x * x]) @ v.T
    return jnp.outer(total, second) + jnp.outer(second, total) - 2 * jnp.outer(first, first)


def _block_by_block(x: Array, y: Array, v: Array) -> DistanceSums:
    events = len(x)
    blocks = min(events, math.ceil(events**2 * (x.shape[1] + y.shape[1]) / _BLOCK_SIZE))

    # Without the checkpoint, the gradient would keep the distances of every block.
    @partial(jax.checkpoint, prevent_cse=False)
    def block(rows: Array) -> Array:
        a, b = _distances(x[rows], x), _distances(y[rows], y)
        return jnp.stack([v @ each.T for each in (a, b, a * b, a * a, b * b)], axis=1).T

    rows = jnp.arange(blocks * math.ceil(events / blocks)).reshape(blocks, -1) % events
    a, b, *products = lax.map(block, rows).reshape(-1, 5, len(v))[:events].transpose(1, 2, 0)
    return DistanceSums(a, b, *(v @ each.T for each in products))


def _distances(some: Array, every: Array) -> Array:
    squares = jnp.square(some.T[:, :, None] - every.T[:, None]).sum(0)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
