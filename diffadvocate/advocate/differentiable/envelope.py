"""The derivatives of a limit, by the envelope theorem.

At the optimum, the worst case and the prices need not follow a small change of the problem: the
limit changes as the Lagrangian does with both held fixed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from diffadvocate._util.arrays import Array, change
from diffadvocate.advocate.differentiable.traced import TracedChannel
from diffadvocate.events.readout import Readout


class Saddle(NamedTuple):
    """The worst case and its prices, for a target that has been turned to point upwards."""

    limit: Array
    denominator: Array
    """The target's, at the worst case."""
    multipliers: Array
    """(2, rows of the checks): each end's price, over its row's denominator."""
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
) -> Array:
    """The saddle's limit, with the Lagrangian's derivatives by the last three arguments."""
    sums: Array = 0
    for (terms, features), *own in zip(channels, saddle.w, saddle.gradients, strict=True):
        uses = zip(features, *own, strict=True)
        sums += terms.sums(math.prod(w + (g * change(x)).sum(axis=1) for x, w, g in uses))
    above, below = readout.fractions(sums, nominal_sums)
    ends = jnp.where(jnp.isfinite(intervals), intervals, 0)
    at_low, at_high = saddle.multipliers * (above[1:] - ends * below[1:])
    target = (sign * above[0] - saddle.limit * below[0]) / saddle.denominator
    lagrangian = target + (at_low - at_high).sum()
    # Where there is no limit, there is no gradient either.
    return sign * (saddle.limit + (1 + 0 * saddle.limit) * change(lagrangian))
