"""Knots and flows of static size, in units in which w changes by at most the L1 distance."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array, Locator, added, gathered, histogram
from diffadvocate.advocate.proof.costs import arc_cost, outflow
from diffadvocate.events.terms import Terms
from diffadvocate.problem.grid import Grid
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.steps import Solution

# Primal–dual steps converge slowly in cells that are longer than this many times their width.
MOST_ASPECT = 3
# As a share of the range: no cell is narrower, so that the knots rise even at a slope of zero.
NARROWEST = 1e-9


class Lagrangian(NamedTuple):
    """form·sums, to be made largest while `rows`·sums stay below `bounds`."""

    terms: list[Terms]
    form: Array
    rows: Array
    bounds: Array

    def weights(self, multipliers: Array) -> Array:
        """The events' c, with the rows folded in."""
        return on_events(self.form - multipliers @ self.rows, self.terms)


class Transport(NamedTuple):
    """A bound on Σ c·w over the events for some multipliers, and its derivatives."""

    cost: Array
    multipliers: Array
    w: Array
    """The derivative by each event's c."""
    gradients: Array
    left: Array
    """The weight that is left to the low end of the range, and to the high end."""
    by_axis: Array
    """The part of the cost that is paid for moving along each axis."""


class Layout(NamedTuple):
    points: Array
    """The events' (events, axes) places."""
    orders: Array
    """Their order along each axis."""
    knots: Array
    """(axes, knots)."""


def lay_out(features: Array, slopes: Array, span: Array, masses: Array, count: int) -> Layout:
    """With `count` knots on each axis."""
    levels = np.r_[0, 1 / (1 + np.exp(-np.linspace(-9, 9, 91))), 1]

    def ruler(values: Array, slope: Array) -> tuple[Array, ...]:
        """Marks by ∫√density, as `ruler_of` has them, but continuous in the data."""
        values, order = jax.lax.sort_key_val(values, jnp.arange(len(values)))
        gaps = jnp.diff(values, prepend=values[0])
        # Across a wider gap w is free anyway, and an outlier would draw the knots into it.
        places = jnp.cumsum(jnp.where(gaps > 0, slope * gaps, 0).clip(max=2 * span))
        filled = jnp.cumsum(masses[order])
        stations = jnp.interp(levels.clip(1e-12, 1 - 1e-12) * filled[-1], filled, places)
        marks = jnp.r_[0, jnp.cumsum(jnp.sqrt(np.diff(levels) * jnp.diff(stations).clip(0)))]
        return jnp.zeros_like(places).at[order].set(places), order, stations, marks

    def knots(places: Array, stations: Array, marks: Array, longest: Array) -> Array:
        # A short axis leaves some of its knots unused, beyond its last event.
        along = jnp.linspace(0, jnp.maximum(marks[-1], longest / MOST_ASPECT**0.5), count)
        even = jnp.interp(along, marks, stations) + (along - marks[-1]).clip(0) * along[-1]
        even += (ramp := NARROWEST * span * np.arange(count))
        # One step of Lloyd's algorithm puts a knot on each value of a discrete feature.
        nearest = Locator((even[1:] + even[:-1]) / 2)(places)
        held, moment = (histogram(nearest, masses * f, count) for f in (1, places - even[nearest]))
        moved = even + moment / jnp.where(held > 0, held, 1)
        return jax.lax.cummax(moved - ramp) + ramp

    places, orders, stations, marks = jax.vmap(ruler)(features.T, slopes)
    axes = zip(places, stations, marks, strict=True)
    return Layout(places.T, orders, jnp.stack([knots(*each, marks.max()) for each in axes]))


def along_a_line(
    layout: Layout, lagrangian: Lagrangian, grid: Grid, lattice: Lattice, solution: Solution
) -> Transport:
    """The events take over what the program leaves at their knots, and the rest flows in turn."""
    (points, (order,), _), weights = layout, lagrangian.weights(solution.multipliers)
    corners, (low, high) = grid.matrix(points), (lattice.low[0], lattice.high[0])
    left, held = weights @ corners + outflow([solution.flows]), abs(weights) @ corners
    kept = abs(weights) * (corners @ (left / jnp.where(held > 0, held, 1)))
    flows, lengths = jnp.cumsum((weights - kept)[order])[:-1], jnp.diff(points[order, 0])
    arcs = jnp.arange(len(flows))
    cost = arc_cost(weights[order], arcs, arcs + 1, flows, lengths, low, high)
    # The grid's w has its kinks on events, where only the flows know which way these are pulled.
    pulls = added(jnp.zeros_like(weights), order, -outflow([abs(flows)]))
    gradients = (pulls / jnp.where(weights == 0, 1, weights)).clip(-1, 1)[:, None]
    by_axis = (abs(flows) @ lengths)[None]
    w = corners @ solution.x
    return Transport(cost, solution.multipliers, w, gradients, by_sign(kept), by_axis)


def by_sign(left: Array) -> Array:
    return jnp.stack([left.clip(max=0).sum(), left.clip(min=0).sum()])


def on_events(form: Array, terms: list[Terms]) -> Array:
    """The c for which Σ c·w over the events is form·sums."""
    own = [t.weights * (gathered(form, t.positions) * t.amounts).sum(axis=1) for t in terms]
    return jnp.concatenate(own)


def by_channel(terms: list[Terms], values: Array) -> Iterator[tuple[Terms, Array]]:
    """Each channel's part of one array over the events of all."""
    ends = np.cumsum([len(each.weights) for each in terms])
    return zip(terms, jnp.split(values, ends[:-1]), strict=True)
