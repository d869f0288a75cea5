"""Sums of distances between vectors, by visiting every pair, a block at a time. They need x64."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# About this many distances are held at once, which keeps them in the cache.
_BLOCK_SIZE = 2**17
# With more features than this, distances come from a matrix product.
_FEW_FEATURES = 12


def total(terms: Iterable[Array]) -> Array:
    """For a few terms. XLA fuses this sum with its neighbours, where it would not a reduction."""
    return reduce(operator.add, terms)


def quotient(above: Any, below: Array) -> Array:
    """Zero where `below` is, with finite derivatives there."""
    return jnp.where(below == 0, 0, above / jnp.where(below == 0, 1, below))


_root = jax.custom_jvp(jnp.sqrt)
_root.defjvps(lambda tangent, root, _: tangent * quotient(0.5, root))


def _forward(split: int, z: Array, v: Array) -> tuple[tuple[Array, Array], Any]:
    def block(some: Array) -> Array:
        a, b = _distances(some[:split], z[:split]), _distances(some[split:], z[split:])
        return jnp.stack([(each @ v.T).T for each in (a, b, a * b)])

    sums = _by_blocks(block, z)
    return (sums[:2], v @ sums[2].T), (z, v, sums[2])


def _backward(split: int, saved: Any, slopes: tuple[Array, Array]) -> tuple[Array, Array]:
    z, v, products = saved
    row_slopes, cross_slope = slopes[0], slopes[1] + slopes[1].T
    parts = slice(split), slice(split, None)

    def block(some: Array, own_v: Array, own_slopes: Array) -> Array:
        distances = [_distances(some[part], z[part]) for part in parts]
        of_product, of_z, of_v = _outer(cross_slope @ own_v, v), [], []
        for k, part in enumerate(parts):
            pull = _outer(own_slopes[k], v) + _outer(own_v, row_slopes[k])
            pull += of_product * distances[1 - k]
            pull = quotient(pull, distances[k])
            sums = (pull @ jnp.concatenate([jnp.ones_like(z[:1]), z[part]]).T).T
            of_z.append(some[part] * sums[0] - sums[1:])
            of_v.append((distances[k] @ row_slopes[k].T).T)
        return jnp.concatenate([*of_z, total(of_v)])

    sums = _by_blocks(block, z, v, row_slopes)
    return sums[: len(z)], sums[len(z) :] + cross_slope @ products


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def sums_over_all_pairs(split: int, z: Array, v: Array) -> tuple[Array, Array]:
    """`rows` and `cross` of `DistanceSums`. The gradient works the distances out again."""
    return _forward(split, z, v)[0]


sums_over_all_pairs.defvjp(_forward, _backward)


def _by_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, for slices of the events, which lie along each last axis."""
    events = arrays[0].shape[-1]
    size = max(_BLOCK_SIZE // events, 16)
    if size >= events:
        return function(*arrays)
    index = jnp.arange(math.ceil(events / size) * size).reshape(-1, size) % events
    # A second derivative would otherwise keep the distances of every block.
    block = jax.checkpoint(
        lambda some: function(*(a[..., some] for a in arrays)), prevent_cse=False
    )
    results = lax.map(block, index)
    return jnp.moveaxis(results, 0, -2).reshape(*results.shape[1:-1], -1)[..., :events]


def _outer(left: Array, right: Array) -> Array:
    return total(a[:, None] * b for a, b in zip(left, right, strict=True))


def _distances(some: Array, every: Array) -> Array:
    if len(some) == 1:
        return jnp.abs(some.T - every)
    if len(some) <= _FEW_FEATURES:
        return _root(total((a[:, None] - b) ** 2 for a, b in zip(some, every, strict=True)))
    lengths = (some**2).sum(0)[:, None] + (every**2).sum(0)
    squares = lengths - 2 * some.T @ every
    # Equal events must come out at exactly zero, whatever the rounding.
    return _root(jnp.where(squares < 1e-14 * lengths, 0, squares))
