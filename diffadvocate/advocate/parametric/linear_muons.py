"""The paper's mismodelling of the two muons (Eq. 26 to 28), at a cost that no sample size raises.

Each muon's weight is a constant plus one ramp in pT. So a table of the sums for every pair of
ramps with their kinks at knots gives the sums for any parameters, from a few entries.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from diffadvocate.advocate.parametric.hypothesis import Hypothesis
from diffadvocate.advocate.parametric.reweighting import MeasuredEvents, Numbers, reweighting
from diffadvocate.errors import InputError
from diffadvocate.events.survey import pooled_feature
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.measurement import Measurement

FLOOR = 0.1
KNOTS = 512
# A table takes 4 MB for each sum. Beyond this many, the sums come from the events each time.
MOST_SUMS = 50


def linear_muon_weights(k: Array, pt_same: Array, pt_opposite: Array, pt_scale: float) -> Array:
    """Weight events as the paper does: by w⁺·w⁻, where w± = max(0.1, 1 − k± + 2k±·pT/pt_scale).

    Args:
        k: the two slopes (k₊, k₋).
        pt_same: the pT of the muon with the kaon's charge, which w⁺ reads.
        pt_opposite: the pT of the other muon, which w⁻ reads.
        pt_scale: either factor is 1 at half of this pT.

    Returns:
        Each event's true over simulated efficiency.
    """
    same, opposite = (
        jnp.maximum(FLOOR, 1 - slope + 2 * slope * pt / pt_scale)
        for slope, pt in zip(k, (pt_same, pt_opposite), strict=True)
    )
    return same * opposite


def linear_muons(
    channels: Mapping[str, Any],
    measurements: Measurement | Sequence[Measurement],
    measured: Numbers,
    *,
    pt_scale: float,
    error: Numbers | None = None,
    covariance: Numbers | None = None,
    bounds: Numbers = ((-3, 3), (-3, 3)),
    expected: Numbers | None = None,
    columns: tuple[str, str] = ("pt_same", "pt_opposite"),
) -> Hypothesis:
    """State the hypothesis that the paper's `linear_muon_weights` explain `measured`.

    The other arguments are those of `reweighting`.

    Args:
        pt_scale: in the units of the columns. The paper does not give its own.
        columns: the pT of the muon with the kaon's charge, and of the other.

    Returns:
        A `Hypothesis` of (k₊, k₋). It reads a summary of the events, so their number costs nothing.
    """
    if not 0 < pt_scale < np.inf:
        raise InputError(f"pt_scale must be a number above 0, not {pt_scale}.")
    if len(bounds) != 2 or len(columns) != 2:  # type: ignore[arg-type]
        raise InputError("bounds and columns each need two entries, one for either muon.")
    options: dict[str, Any] = {"error": error, "covariance": covariance, "bounds": bounds}
    events = MeasuredEvents(channels, measurements, columns)
    if events.size > MOST_SUMS:
        return reweighting(
            lambda k, each: linear_muon_weights(k, each[columns[0]], each[columns[1]], pt_scale),
            channels,
            measurements,
            measured,
            expected=expected,
            **options,
        )
    grid = Grid(tuple(_knots(events, column) for column in columns))
    shares = np.zeros((events.size, grid.size))
    for name in events.channels:
        for part, terms in events.terms(name):
            corners = grid.matrix(np.column_stack([part[column] for column in columns]))
            shares += terms.sums(functions=corners)
    knots = [each / pt_scale for each in grid.knots]
    table = _ramps(knots[0]) @ shares.reshape(-1, *grid.shape) @ _ramps(knots[1]).T
    sums = Partial(_sums, jnp.asarray(table.transpose(1, 2, 0)), list(map(jnp.asarray, knots)))
    return events.hypothesis(sums, shares.sum(axis=1), measured, expected, **options)


def _knots(events: MeasuredEvents, column: str) -> np.ndarray:
    """Quantiles for the bulk, and geometric steps for the tail, where quantiles lie far apart."""
    spread = pooled_feature(
        column, [(n, s.distributions[column]) for n, s in events.surveys.items()]
    )
    bulk = spread.quantiles(np.linspace(0, 1, KNOTS // 2)[1:-1])
    tail = spread.low + np.geomspace(spread.width / 10, spread.high - spread.low, KNOTS // 2)
    knots = np.unique(np.r_[spread.low, bulk, tail])
    # Knots that float32 cannot tell apart would leave a cell of no width.
    return knots[np.r_[True, np.diff(knots) > 1e-5 * np.abs(knots[1:])]]


def _ramps(knots: np.ndarray) -> np.ndarray:
    """At the knots: a ramp that rises from each knot, one that falls to each, and 1."""
    beyond = knots - knots[:, None]
    return np.vstack([np.maximum(beyond, 0), np.maximum(-beyond, 0), np.ones_like(knots)])


def _rows(k: Array, knots: Array) -> tuple[Array, Array]:
    """The three rows of `_ramps` that make one muon's weight, and their coefficients."""
    rising, count = k >= 0, len(knots)
    low_end = jnp.where(rising, knots[0], knots[-1])
    lowest = 1 - k + 2 * k * low_end
    is_floored = lowest < FLOOR
    kink = jnp.where(is_floored, 0.5 + (FLOOR - 1) / (2 * jnp.where(is_floored, k, 1)), low_end)
    cell = jnp.sum(knots[1:-1] <= kink)
    right = (kink - knots[cell]) / (knots[cell + 1] - knots[cell])
    right = jnp.where(right < 0, 0, jnp.where(right > 1, 1, right))
    first, slope = jnp.where(rising, cell, count + cell), jnp.where(rising, 2 * k, -2 * k)
    constant = jnp.where(is_floored, FLOOR, lowest)
    rows = jnp.stack([first, first + 1, 2 * count])
    return rows, jnp.stack([slope * (1 - right), slope * right, constant])


def _sums(table: Array, knots: Sequence[Array], k: Array) -> Array:
    (rows, same), (columns, opposite) = _rows(k[0], knots[0]), _rows(k[1], knots[1])
    products = same[:, None, None] * opposite[:, None]
    return jnp.sum(table[rows[:, None], columns] * products, axis=(0, 1))
