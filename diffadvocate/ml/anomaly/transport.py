"""The earth mover's distance between weighted events and a model's samples."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.host import on_host
from diffadvocate._util.precise import dot
from diffadvocate.solvers.network_simplex import network_simplex


def earth_movers_distance(
    first: Array, second: Array, first_weights: Array, second_weights: Array
) -> Array:
    """The least mean Euclidean distance over which `first` can be moved onto `second`.

    Both are (dimensions, events). The plan is POT's exact one, found on the host and held fixed
    in gradients. An event of negative weight in `first` counts as one of `second`, which is exact
    for this distance. It is NaN unless both sets of weights have a positive sum.

    >>> line, ones = jnp.array([[0.0, 1.0, 2.0]]), jnp.ones(3)
    >>> round(float(earth_movers_distance(line, line + 5, ones, ones)), 3)
    5.0
    """
    points = jnp.concatenate([first, second], axis=1)
    points -= lax.stop_gradient(first.mean(axis=1, keepdims=True))
    count, lengths = first.shape[1], (points**2).sum(axis=0)
    products = dot(points[:, :count].T, points)
    costs = jnp.sqrt(jnp.maximum(lengths[:count, None] + lengths - 2 * products, 1e-12))
    plan = on_host(
        partial(_plan, network_simplex()),
        costs,
        *lax.stop_gradient((costs, first_weights, second_weights)),
    )
    return (plan * costs).sum()


def _plan(
    emd: Callable[..., np.ndarray], costs: Array, first_weights: Array, second_weights: Array
) -> np.ndarray:
    table, first, second = (
        np.asarray(each).astype(float) for each in (costs, first_weights, second_weights)
    )
    plan = np.zeros(costs.shape, costs.dtype)
    if not (first.sum() > 0 and second.sum() > 0 and np.isfinite(table).all()):
        return plan + np.nan
    masses = np.concatenate([first / first.sum(), -second / second.sum()])
    sources, sinks = np.flatnonzero(masses > 0), np.flatnonzero(masses < 0)
    used = np.ix_(sources, sinks)
    plan[used] = emd(masses[sources], -masses[sinks], table[used])
    return plan
