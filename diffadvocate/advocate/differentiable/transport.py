"""Knots and flows of static size, in units in which w changes by at most the L1 distance."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array, Locator, added, histogram
from diffadvocate._util.lapack import unbatched_on_cpu
from diffadvocate.advocate.proof.costs import arc_cost, grid_cost, outflow, padded
from diffadvocate.advocate.proof.flows import GridFlow
from diffadvocate.advocate.proof.search.grid_flow import primal_dual
from diffadvocate.advocate.proof.space import Space
from diffadvocate.problem.grid import Grid
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.steps import Solution

# Primal–dual steps converge slowly in cells that are longer than this many times their width.
MOST_ASPECT = 3
# As a share of the range: no cell is narrower, so that the knots rise even at a slope of zero.
NARROWEST = 1e-9
# Knots × steps on one grid, and the most steps. Fewer would leave a cost that jitters.
WORK, MOST_STEPS = 2**28, 2000
# An unfinished w is too steep here and too flat there, which must be left to cancel.
STEEPEST = 10

_eigh = unbatched_on_cpu(lambda matrix: tuple(jnp.linalg.eigh(matrix)))


class Transport(NamedTuple):
    """A bound on Σ c·w over the events, the w that comes closest to it, and its derivatives."""

    cost: Array
    w: Array
    gradients: Array
    by_range: Array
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


def on_the_grid(
    layout: Layout, weights: Array, grid: Grid, lattice: Lattice, solution: Solution
) -> Transport:
    """The program's own optimum, which bounds only the maps on its grid."""
    w, _, flows = solution
    left = added(weights @ grid.matrix(layout.points), lattice.heads, -flows)
    by_axis = (abs(flows) * lattice.steps).reshape(len(grid.knots), -1).sum(axis=1)
    values, gradients = _at(grid, w, layout.points)
    by_range = _by_range(added(left, lattice.tails, flows))
    return Transport(weights @ values, values, gradients, by_range, by_axis)


def along_a_line(
    layout: Layout, weights: Array, grid: Grid, lattice: Lattice, solution: Solution
) -> Transport:
    """The events take over what the program leaves at their knots, and the rest flows in turn."""
    points, (order,), _ = layout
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
    return Transport(cost, corners @ solution.x, gradients, _by_range(kept), by_axis)


def in_a_plane(
    layout: Layout, weights: Array, coarse: Grid, lattice: Lattice, solution: Solution
) -> Transport:
    """The program's flow, refined by primal–dual steps on grids that double up to the layout's."""
    (points, _, knots), low, high = layout, lattice.low[0], lattice.high[0]
    side, finest = coarse.shape[0], knots.shape[1]
    rounding = GridFlow(tuple(knots), ())
    space = Space(low, high, np.ones(2), np.zeros(2), np.zeros(2))
    tally: Array = jnp.zeros(rounding.tally_size)
    for places, entries in rounding.entries(space, points.T, weights):
        tally = added(tally, places, entries)
    masses = rounding.masses(tally)
    offsets = tally[masses.size : -1].reshape(2, 2, 2, finest, finest)

    def joined(side: int) -> tuple[Array, list[Array], Array]:
        own = knots.reshape(2, side, -1).mean(axis=2)
        gaps = [jnp.diff(own[0])[:, None], jnp.diff(own[1])[None]]
        return own, gaps, masses.reshape(2, side, -1, side, finest // side).sum(axis=(2, 4))

    w, first = solution.x.reshape(side, side), side * (side - 1)
    flows = [-solution.flows[:first].reshape(side, -1).T, -solution.flows[first:].reshape(side, -1)]
    centre = jnp.average(w, weights=joined(side)[2].sum(axis=0) + 1e-30)
    while side < finest:
        before, side = joined(side)[0], 2 * side
        own, gaps, (positive, negative) = joined(side)
        for axis in (0, 1):
            w, flows = _doubled(w, flows, before[axis], own[axis], axis)
        # Near its mean and in units of a cell, w keeps its precision in float32.
        unit, scale = jnp.median(jnp.diff(own)), (positive + negative).mean() + 1e-30
        window = (5, 5), (1, 1), "SAME"
        nearby = jax.lax.reduce_window((positive + negative) / scale, 0.0, jax.lax.add, *window)
        arguments = (
            (positive - negative) / scale,
            nearby / 25 + 0.01,
            [jnp.where(gap < high - low, gap / unit, 0) for gap in gaps],
            (jnp.stack([low, high]) - centre) / unit,
            (w - centre) / unit,
            [flow / scale for flow in flows],
        )
        steps = min(WORK // side**2, MOST_STEPS)
        w, flows = primal_dual(*jax.tree.map(jnp.float32, arguments), np.int32(steps))
        w, flows = centre + unit * w.astype(float), [scale * f.astype(float) for f in flows]

    # What the unfinished steps leave over is carried off, as a current would be.
    left, near = masses[0] - masses[1] - outflow(flows), 1e-4 * jnp.ptp(w)
    stays = ((w > high - near) & (left > 0)) | ((w < low + near) & (left < 0))
    currents = _currents(jnp.where(stays, 0, left), jnp.diff(knots) / unit)
    flows = [flow + current for flow, current in zip(flows, currents, strict=True)]
    cost = grid_cost(masses, offsets, flows, gaps, low, high) + tally[-1]

    left = masses[0] - masses[1] - outflow(flows)
    by_range = _by_range(jnp.where(stays, left, 0))
    by_axis = jnp.stack([(abs(flow) * gap).sum() for flow, gap in zip(flows, gaps, strict=True)])
    # Rounding is paid for by the distance, as the flows are.
    by_axis *= (
        cost - by_range @ jnp.stack([low, high]) - (w * jnp.where(stays, 0, left)).sum()
    ) / (by_axis.sum() + 1e-30)
    return Transport(cost, *_at(Grid(tuple(knots)), w.ravel(), points), by_range, by_axis)


def _at(grid: Grid, w: Array, points: Array) -> tuple[Array, Array]:
    """A map's values and its gradients."""
    values, pull = jax.vjp(lambda x: grid.matrix(x) @ w, points)
    return values, pull(jnp.ones_like(values))[0].clip(-STEEPEST, STEEPEST)


def _by_range(left: Array) -> Array:
    return jnp.stack([left.clip(max=0).sum(), left.clip(min=0).sum()])


def _doubled(
    w: Array, flows: Sequence[Array], coarse: Array, fine: Array, axis: int
) -> tuple[Array, list[Array]]:
    def between(values: Array, places: Array, marks: Array) -> Array:
        return jnp.apply_along_axis(lambda line: jnp.interp(places, marks, line), axis, values)

    halves = np.arange(1, len(fine)) / 2, np.arange(len(coarse) + 1.0)
    return between(w, fine, coarse), [
        between(padded(flow, axis, 1, 1), *halves) if along == axis else flow.repeat(2, axis) / 2
        for along, flow in enumerate(flows)
    ]


def _currents(sources: Array, gaps: Array) -> list[Array]:
    """Poisson's equation on a square grid, in the eigenvectors of its two axes."""
    conductances = 1 / gaps.clip(min=1).astype(np.float32)
    laplacians = [
        jnp.diag(padded(c, 0, 1, 0) + padded(c, 0, 0, 1)) - jnp.diag(c, 1) - jnp.diag(c, -1)
        for c in conductances
    ]
    (down, rows), (across, columns) = (map(jnp.float64, _eigh(m)) for m in laplacians)
    # The constant mode is the net weight, which no flow can carry off.
    rates = (down[:, None] + across).clip(min=1e-7).at[0, 0].set(np.inf)
    potential = rows @ (rows.T @ sources @ columns / rates) @ columns.T
    pairs = enumerate((conductances[0][:, None], conductances[1]))
    return [-conductance * jnp.diff(potential, axis=axis) for axis, conductance in pairs]
