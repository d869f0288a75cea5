"""The derivatives of a limit, by the envelope theorem.

At the optimum, the worst case and the prices need not follow a small change of the problem: the
limit changes as the Lagrangian does with both held fixed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from diffadvocate._util.arrays import Array
from diffadvocate.advocate.differentiable.traced import TracedChannel
from diffadvocate.events.readout import Readout


class Saddle(NamedTuple):
    """The worst case and its prices, for a target that has been turned to point upwards."""

    limit: Array
    prices: Array
    """(2, rows of the checks): the gain for each unit that the low or the high end yields."""
    w: list[list[Array]]
    """For each channel and each of its applications, the map's value at the events."""
    gradients: list[list[Array]]
    """Likewise its (events, features) derivative."""
    by_assumptions: list[Array]
    """For each map, the limit's derivative by its low end, its high end and its slopes."""


@jax.jit(static_argnums=(0, 1))
def enveloped(
    readout: Readout,
    sign: int,
    saddle: Saddle,
    channels: Sequence[TracedChannel],
    nominal_sums: Array,
    intervals: Array,
    assumptions: Sequence[Array],
) -> Array:
    """The saddle's limit, with the Lagrangian's derivatives by the last four arguments."""
    sums: Array = 0
    for (terms, features), *own in zip(channels, saddle.w, saddle.gradients, strict=True):
        uses = zip(features, *own, strict=True)
        sums += terms.sums(math.prod(w + (g * _change(x)).sum(axis=1) for x, w, g in uses))
    above, below = readout.fractions(sums, nominal_sums)
    # A check without a price may be undefined at the worst case.
    shifts = above / jnp.where(jnp.append(True, saddle.prices.sum(axis=0) > 0), below, 1)
    beyond = shifts[1:] - _change(intervals)
    lagrangian = (
        sign * shifts[0] + (saddle.prices[0] * beyond[0] - saddle.prices[1] * beyond[1]).sum()
    )
    for derivatives, numbers in zip(saddle.by_assumptions, assumptions, strict=True):
        lagrangian += (derivatives * _change(numbers)).sum()
    # Where there is no limit, there is no gradient either.
    return sign * (saddle.limit + (1 + 0 * saddle.limit) * _change(lagrangian))


@jax.custom_jvp
def _change(values: Any) -> Array:
    """Zero, even for an infinite value, with a derivative of 1."""
    return jnp.zeros_like(values)


_change.defjvp(lambda values, tangents: (_change(*values), *tangents))
