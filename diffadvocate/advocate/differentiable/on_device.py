"""The saddle point for one map of one or two features, wholly in compiled code.

A linear program on a grid starts the search. The limit is the cost of a flow.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.float64 import with_float64
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.plane import in_a_plane
from diffadvocate.advocate.differentiable.traced import TracedChannel, TracedProblem
from diffadvocate.advocate.differentiable.transport import (
    Lagrangian,
    along_a_line,
    by_channel,
    lay_out,
    on_events,
)
from diffadvocate.advocate.exact.grid_maps import edges_of
from diffadvocate.advocate.proof.search.anchors import MOST_OWN_NODES
from diffadvocate.advocate.sequential_lp import MOST_STEPS, SMALLEST_DENOMINATOR
from diffadvocate.events.readout import Readout
from diffadvocate.problem.grid import Grid
from diffadvocate.solvers.interior_point.compiled import solve_compiled
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.steps import Solution

# By the number of features: the most rows of checks, and the fewest events. For fewer events in a
# plane, the host solves the exact program on the events themselves.
MOST_ROWS, FEWEST_EVENTS = {1: 128, 2: 32}, {1: 0, 2: MOST_OWN_NODES + 1}
# The program's knots on a line, and along each side of a plane with few rows and with more.
KNOTS_ON_A_LINE, SIDES, FEW_ROWS = 2048, (32, 64), 4
# A plane's flow gets about this many knots for each event, within these numbers along each side.
KNOTS_FOR_EACH_EVENT, SHORTEST_SIDE, LONGEST_SIDE = 3, 256, 1024
SMALLEST_BLOCK, GAP = 16, 1e-8
# As shares of what w can do to them: the gain that ends Dinkelbach's method, and a broken row.
PRECISION, BROKEN = 1e-5, 1e-5


def is_compiled(traced: TracedProblem) -> bool:
    """It depends on the problem's structure and sizes alone, and never on its numbers."""
    problem, readout = traced.problem, traced.readout
    assumed, *others = problem.allowed.values()
    uses = [len(channel.features) for channel in traced.channels.values()]
    events = sum(len(x) for channel in traced.channels.values() for x in channel.features)
    dimensions = len(assumed.features)
    return (
        not (others or assumed.resolution or problem.backgrounds)
        and max(uses) == 1
        and len(assumed.max_slope) == dimensions
        and not any(isinstance(slope, float) and slope == math.inf for slope in assumed.slopes)
        and traced.intervals.shape[1] <= MOST_ROWS.get(dimensions, -1)
        and events >= FEWEST_EVENTS[dimensions]
        and all(map(readout.is_fractional, range(len(readout.formulas))))
    )


def saddle_on_device(traced: TracedProblem, sign: int) -> Saddle:
    channels, (assumed,) = list(traced.channels.values()), traced.problem.allowed.values()
    assumptions = jnp.array([*assumed.range, *assumed.slopes], float)
    arguments = channels, traced.intervals, assumptions, jnp.asarray(traced.attention)
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient(arguments))
    saddle = Saddle._make(with_float64(_Body(traced.readout, sign, structure), *leaves))
    return saddle._replace(
        w=_by_channel(saddle.w, channels),
        gradients=_by_channel(saddle.gradients, channels),
        by_assumptions=[saddle.by_assumptions],
    )


def _by_channel(values: Array, channels: list[TracedChannel]) -> list[list[Array]]:
    ends = np.cumsum([sum(map(len, channel.features)) for channel in channels])
    parts = jnp.split(values, ends[:-1])
    return [[part] * len(channel.features) for part, channel in zip(parts, channels, strict=True)]


@dataclass(frozen=True)
class _Body:
    readout: Readout
    sign: int
    structure: Any

    def __call__(self, *leaves: Array) -> list[Array]:
        wide = [a.astype(float) if jnp.issubdtype(a.dtype, jnp.floating) else a for a in leaves]
        saddle = _Program(self.readout, self.sign, *self.structure.unflatten(wide)).saddle()
        return [each.astype(leaves[-1].dtype) for each in jax.tree.leaves(saddle)]


class _Optimum(NamedTuple):
    """Of the grid's program for numerator − pivot·denominator."""

    solution: Solution
    pivot: Array
    gain: Array
    denominator: Array
    count: Array
    is_open: Array
    passes: Array


class _Proved(NamedTuple):
    saddle: Saddle
    """With the pivot as its limit, and prices that are not yet divided by the denominator."""
    excess: Array


class _Program:
    """The problem on a grid. Each row's numerator and denominator are linear in w at the knots."""

    def __init__(
        self,
        readout: Readout,
        sign: int,
        channels: list[TracedChannel],
        intervals: Array,
        assumptions: Array,
        attention: Array,
    ) -> None:
        (low, high), self.slopes = assumptions[:2], assumptions[2:]
        self.terms = [channel.terms for channel in channels if channel.features]
        features = jnp.concatenate([x for channel in channels for x in channel.features])
        order = jnp.array([0, low, 1, high]), jnp.append(self.slopes, intervals[1] - intervals[0])
        self.is_sound = (
            (jnp.diff(order[0]) >= 0).all() & (order[1] >= 0).all() & jnp.isfinite(features).all()
        )

        # The knots follow the events, with every bin of a sum counting alike.
        absolute = [replace(t, weights=abs(t.weights), amounts=abs(t.amounts)) for t in self.terms]
        sizes = sum(each.sums() for each in absolute)
        masses = on_events(attention / jnp.where(sizes > 0, sizes, 1), absolute)
        side = finest = KNOTS_ON_A_LINE
        if len(self.slopes) == 2:
            side = SIDES[intervals.shape[1] > FEW_ROWS]
            finest = 2 ** round(math.log2(KNOTS_FOR_EACH_EVENT * len(features)) / 2)
            finest = min(max(finest, SHORTEST_SIDE), LONGEST_SIDE)
        self.layout = lay_out(features, self.slopes, high - low, masses, finest)
        self.grid = grid = Grid(
            tuple(self.layout.knots.reshape(len(self.slopes), side, -1).mean(2))
        )
        heads, tails, steps = edges_of(grid.knots, [1.0] * len(self.slopes))
        floor, ceiling = (jnp.full(grid.size, end) for end in (low, high))
        self.lattice = Lattice(floor, ceiling, heads, tails, steps.clip(max=2 * (high - low)))

        pairs = by_channel(self.terms, self.layout.points)
        self.shares: Array = sum(terms.sums(1.0, grid.matrix(x)) for terms, x in pairs)
        nominal_sums = sum(channel.terms.sums() for channel in channels)
        above, self.below = jax.jacfwd(readout.fractions)(nominal_sums, nominal_sums)
        self.target, self.is_closed = sign * above[0], jnp.isfinite(intervals)
        ends, outward = jnp.where(self.is_closed, intervals, 0), self.is_closed * np.c_[[-1, 1]]
        self.forms = jnp.vstack(outward[..., None] * (above[1:] - ends[..., None] * self.below[1:]))
        self.room = jnp.where(self.is_closed, outward * ends, 1).ravel()
        """The checks pass while the forms of the sums rise by no more than this."""

    def saddle(self) -> Saddle:
        """The events of all channels are in one array.

        A flow shows that numerator − pivot·denominator is at most some excess. For a ratio, the
        pivot rises until the excess is negative. The mixture of the last two proofs that has no
        excess then bounds the ratio, whatever its denominator.
        """

        def onward(state: tuple[_Proved, _Proved, Array]) -> tuple[_Proved, _Proved, Array]:
            _, last, count = state
            pivot = last.saddle.limit + 2 * last.excess / last.saddle.denominator
            return last, self._proved(pivot, count == 0), count + 1

        def goes_on(state: tuple[_Proved, _Proved, Array]) -> Array:
            _, last, count = state
            return (count == 0) | (is_ratio & (last.excess > 0) & (count < MOST_STEPS))

        is_ratio, events = self.below[0].any(), self.layout.points
        prices, stated = 0.0 * self.is_closed, jnp.zeros(2 + len(self.slopes))
        nothing = _Proved(Saddle(0.0, 1.0, prices, events[:, 0], events, [stated]), 0.0)
        before, (saddle, excess), count = jax.lax.while_loop(goes_on, onward, (nothing, nothing, 0))
        share = jnp.where(count > 1, excess / (excess - before.excess), 0)
        saddle = jax.tree.map(lambda a, b: share * a + (1 - share) * b, before.saddle, saddle)
        beyond = jnp.where(is_ratio, jnp.where(excess <= 0, 0, np.nan), excess)
        return saddle._replace(
            limit=saddle.limit + beyond,
            multipliers=saddle.multipliers / saddle.denominator,
            by_assumptions=[saddle.by_assumptions[0] / saddle.denominator],
        )

    def _proved(self, pivot: Array, may_move: Array) -> _Proved:
        optimum, slopes = self._solved(pivot, may_move), self.slopes
        form, at_one = self.target - optimum.pivot * self.below[0], self.shares.sum(axis=1)
        lagrangian = Lagrangian(self.terms, form, self.forms, self.forms @ at_one + self.room)
        transported = along_a_line if len(slopes) == 1 else in_a_plane
        cost, multipliers, w, gradients, by_range, by_axis = transported(
            self.layout, lagrangian, self.grid, self.lattice, optimum.solution
        )
        excess = cost - form @ at_one + multipliers @ lagrangian.bounds - optimum.pivot
        sums = sum(terms.sums(own) for terms, own in by_channel(self.terms, w))
        saddle = Saddle(
            optimum.pivot,
            1 + self.below[0] @ (sums - at_one),
            multipliers.reshape(2, -1) * self.is_closed,
            w,
            gradients * jnp.where(jnp.isfinite(slopes), slopes, 0),
            [jnp.append(by_range, jnp.where(slopes > 0, by_axis / slopes, 0))],
        )
        is_solved = self.is_sound & optimum.passes & ~optimum.is_open
        return _Proved(saddle, jnp.where(is_solved, excess, np.nan))

    def _solved(self, pivot: Array, may_move: Array) -> _Optimum:
        """By Dinkelbach's method, which takes one step unless the target is a ratio."""
        above, below, rows = (f @ self.shares for f in (self.target, self.below[0], self.forms))
        bounds = rows.sum(axis=1) + self.room
        block = max(self.grid.size // self.grid.shape[0], SMALLEST_BLOCK)

        def step(last: _Optimum) -> _Optimum:
            objective = above - (pivot := last.pivot + last.gain) * below
            solution = solve_compiled(self.lattice, -objective, rows, bounds, block, GAP)
            denominator = 1 + below @ (change := solution.x - 1)
            gain = (objective @ change - pivot) / denominator
            is_open = (
                may_move & below.any() & (abs(gain) > PRECISION * abs(objective) @ abs(change))
            )
            is_open |= denominator < SMALLEST_DENOMINATOR
            passes = (rows @ change - self.room <= BROKEN * abs(rows).sum(axis=1)).all()
            return _Optimum(solution, pivot, gain, denominator, last.count + 1, is_open, passes)

        def goes_on(last: _Optimum) -> Array:
            is_defined = last.denominator > SMALLEST_DENOMINATOR
            return last.is_open & is_defined & (last.count < MOST_STEPS)

        nothing = Solution(self.lattice.low, bounds, self.lattice.steps)
        return jax.lax.while_loop(goes_on, step, _Optimum(nothing, pivot, 0.0, 1.0, 0, True, False))
