"""The saddle point for one map of one or two features, wholly in compiled code.

A linear program on a grid gives the multipliers. The limit is the cost of a flow for them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array, gathered
from diffadvocate._util.float64 import with_float64
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.traced import TracedChannel, TracedProblem
from diffadvocate.advocate.differentiable.transport import along_a_line, in_a_plane, lay_out
from diffadvocate.advocate.exact.grid_maps import edges_of
from diffadvocate.advocate.sequential_lp import MOST_STEPS, SMALLEST_DENOMINATOR
from diffadvocate.events.readout import Readout
from diffadvocate.problem.grid import Grid
from diffadvocate.solvers.interior_point.compiled import solve_compiled
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.steps import Solution

# By the number of features: the most rows of checks, and the fewest events. In a plane, a grid
# wastes too much on fewer events, and the host matches them in pairs.
MOST_ROWS, FEWEST_EVENTS = {1: 128, 2: 32}, {1: 0, 2: 10_000}
# The program's knots on a line, and along each side of a plane with few rows and with more.
KNOTS_ON_A_LINE, SIDES, FEW_ROWS = 2048, (32, 64), 4
# A plane's flow gets about this many knots for each event, up to this many along each side.
KNOTS_FOR_EACH_EVENT, LONGEST_SIDE = 5, 1024
SMALLEST_BLOCK = 16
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


def saddle_on_device(traced: TracedProblem, sign: int, assumptions: Array) -> Saddle:
    """`assumptions` holds the range and then the slopes."""
    channels = list(traced.channels.values())
    arguments = channels, traced.intervals, assumptions, jnp.asarray(traced.attention)
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient(arguments))
    body = _Body(traced.readout, sign, structure)
    limit, prices, w, gradients, by_assumptions = with_float64(body, *leaves)
    by_channel = (_by_channel(each, channels) for each in (w, gradients))
    return Saddle(limit, prices, *by_channel, [by_assumptions])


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
        results = _solved(self.readout, self.sign, *self.structure.unflatten(wide))
        return [each.astype(leaves[-1].dtype) for each in results]


def _solved(
    readout: Readout,
    sign: int,
    channels: list[TracedChannel],
    intervals: Array,
    assumptions: Array,
    attention: Array,
) -> tuple[Array, ...]:
    (low, high), slopes = assumptions[:2], assumptions[2:]
    mapped = [channel.terms for channel in channels if channel.features]
    features = jnp.concatenate([x for channel in channels for x in channel.features])

    def on_events(form: Array, parts: list[Any] = mapped) -> Array:
        """The c for which Σ c·w is the part of form·sums that depends on w."""
        own = [t.weights * (gathered(form, t.positions) * t.amounts).sum(axis=1) for t in parts]
        return jnp.concatenate(own)

    # The knots follow the events, with every bin of a sum counting alike.
    absolute = [replace(t, weights=abs(t.weights), amounts=abs(t.amounts)) for t in mapped]
    sizes = sum(each.sums() for each in absolute)
    masses = on_events(attention / jnp.where(sizes > 0, sizes, 1), absolute)
    side = fine_side = KNOTS_ON_A_LINE
    if len(slopes) == 2:
        side = SIDES[intervals.shape[1] > FEW_ROWS]
        fine_side = 2 ** round(math.log2(KNOTS_FOR_EACH_EVENT * len(features)) / 2)
        fine_side = min(fine_side, LONGEST_SIDE)
    points, orders, fine = lay_out(features, slopes, high - low, masses, fine_side)
    grid = Grid(tuple(knots.reshape(side, -1).mean(axis=1) for knots in fine))

    # Each row's numerator and denominator are linear in the sums, and so in w at the knots.
    nominal_sums = sum(channel.terms.sums() for channel in channels)
    own_points = (part for each in _by_channel(points, channels) for part in each)
    shares = sum(t.sums(1.0, grid.matrix(x)) for t, x in zip(mapped, own_points, strict=True))
    by_sums = jax.jacfwd(readout.fractions)(nominal_sums, nominal_sums)
    ends = jnp.where(jnp.isfinite(intervals), intervals, 0)
    outward = (np.array([[-1], [1]]) * jnp.isfinite(intervals))[..., None]
    forms = (outward * (by_sums[0, 1:] - ends[..., None] * by_sums[1, 1:])).reshape(-1, len(sizes))
    room = jnp.where(jnp.isfinite(intervals), outward[..., 0] * ends, 1).ravel()
    rows, (above, below) = forms @ shares, by_sums[:, 0] @ shares
    bounds = rows.sum(axis=1) + room

    heads, tails, steps = edges_of(grid.knots, [1.0] * len(slopes))
    floor, ceiling = (jnp.full(grid.size, end) for end in (low, high))
    lattice = Lattice(floor, ceiling, heads, tails, steps.clip(max=2 * (high - low)))
    block = max(grid.size // side, SMALLEST_BLOCK)

    def dinkelbach(state: tuple) -> tuple:
        _, pivot, gain, _, count, _ = state
        pivot += gain
        objective = sign * above - pivot * below
        solution = solve_compiled(lattice, -objective, rows, bounds, block, 1e-8)
        denominator = 1 + below @ (solution.x - 1)
        gain = (objective @ (solution.x - 1) - pivot) / denominator
        is_open = below.any() & (abs(gain) > PRECISION * abs(objective) @ abs(solution.x - 1))
        goes_on = is_open & (denominator > SMALLEST_DENOMINATOR) & (count < MOST_STEPS)
        return solution, pivot, gain, denominator, count + 1, goes_on

    start = Solution(floor, 0 * bounds, 0 * steps), 0.0, 0.0, 1.0, 0, True
    solution, pivot, _, denominator, count, _ = jax.lax.while_loop(
        lambda state: state[-1], dinkelbach, start
    )
    x, multipliers, _ = solution
    form = sign * by_sums[0, 0] - pivot * by_sums[1, 0] - multipliers @ forms
    weights = on_events(form)
    if len(slopes) == 1:
        transport = along_a_line(points, orders[0], weights, grid, lattice, solution)
    else:
        transport = in_a_plane(points, weights, fine, grid, solution, low, high)
    excess = transport.cost - weights.sum() + multipliers @ room - pivot

    denominators = 1 + by_sums[1, 1:] @ (shares @ (x - 1))
    prices = multipliers.reshape(2, -1) * abs(outward[..., 0]) * denominators / denominator
    by_slopes = jnp.where(slopes > 0, transport.by_axis / slopes, 0)
    is_sound = (
        (rows @ x - bounds <= BROKEN * abs(rows).sum(axis=1)).all()
        & (intervals[0] <= intervals[1]).all()
        & (denominator > SMALLEST_DENOMINATOR)
        & (count <= MOST_STEPS)
        & (jnp.array([0, low, 1, 0]) <= jnp.array([low, 1, high, slopes.min()])).all()
        & jnp.isfinite(features).all()
    )
    return (
        jnp.where(is_sound, pivot + excess / denominator, np.nan),
        prices,
        transport.w,
        transport.gradients * jnp.where(jnp.isfinite(slopes), slopes, 0),
        jnp.append(transport.by_range, by_slopes) / denominator,
    )
