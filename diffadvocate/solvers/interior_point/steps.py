"""The steps of Mehrotra's predictor–corrector method, as pure functions in NumPy or in JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diffadvocate._util.arrays import Array, namespace
from diffadvocate.solvers.interior_point.lattice import Lattice

# A row may be broken at this cost, which keeps every program solvable and its bound valid.
BREAKING_COST = 1e5
GAP, MOST_ITERATIONS = 1e-6, 120
# The barrier presses on an edge with at most this force, where the whole cost pulls with 1. On a
# very short edge it would otherwise be so stiff that the other terms are lost in rounding.
STRONGEST_BARRIER = 0.1


class Solution(NamedTuple):
    x: Array
    """w at the knots."""
    multipliers: Array
    flows: Array


class Iterate(NamedTuple):
    w: Array
    slack: Array
    dual: Array


class Errors(NamedTuple):
    primal: Array
    """By how much the rows' slacks are off."""
    dual: Array
    """By how much stationarity in w is off."""
    distance: Array
    """From the optimum, in units of the gap that is allowed."""
    is_final: Array


class System:
    """The inequalities in six groups: rising and falling slopes, floor, ceiling, rows, breakage.

    Args:
        across: gives the differences of some values across the edges.
        gather: its transpose.
        factorise: gives the `NormalEquations` for the diagonals `edges`, `knots` and `give`.
        softness: each row may be exceeded by any e, at the cost e²/(2·softness). By default none.
    """

    def __init__(
        self,
        lattice: Lattice,
        cost: Array,
        rows: Array,
        bounds: Array,
        across: Callable[[Array], Array],
        gather: Callable[[Array], Array],
        factorise: Callable[[Array, Array, Array], Any],
        softness: Array | None = None,
    ) -> None:
        self.is_soft, self.softness = softness is not None, 0.0 if softness is None else softness
        self.lattice, self.cost, self.rows, self.bounds = lattice, cost, rows, bounds
        self.across, self.gather, self.factorise = across, gather, factorise
        self.xp = xp = namespace(cost)
        ends = np.cumsum([0, *np.repeat([len(lattice.steps), len(cost), len(bounds)], 2)])
        self.slices = list(map(slice, ends[:-1], ends[1:]))
        on_edges = STRONGEST_BARRIER * xp.tile(lattice.relative_steps, 2)
        self.largest_products = xp.append(on_edges, xp.full(ends[-1] - ends[2], np.inf))
        """Of slack and dual, for the barrier to aim at."""

    def groups(self, stacked: Array) -> list[Array]:
        return [stacked[part] for part in self.slices]

    def start(self) -> Iterate:
        lattice, xp = self.lattice, self.xp
        w = lattice.low + lattice.usual_span / 2
        product = 1 / len(w)
        inside = lattice.steps, lattice.steps, w - lattice.low, lattice.high - w
        row_slack = xp.maximum(self.bounds - self.rows @ w, 0.01)
        slack = xp.concatenate([*inside, row_slack, 0 * row_slack + product / BREAKING_COST])
        duals = self.groups(xp.minimum(product, self.largest_products) / slack)
        reduced = self.cost + duals[4] @ self.rows
        duals[2:4] = duals[2] + xp.maximum(reduced, 0), duals[3] + xp.maximum(-reduced, 0)
        return Iterate(w, slack, xp.concatenate(duals))

    def errors(self, point: Iterate, gap: float) -> Errors:
        *_, row_slack, breakage = self.groups(point.slack)
        rising, falling, floor, ceiling, multipliers, _ = self.groups(point.dual)
        primal = (
            self.rows @ point.w + row_slack - breakage - self.softness * multipliers - self.bounds
        )
        force = self.gather(rising - falling) + ceiling - floor + multipliers @ self.rows
        dual, complementarity = self.cost + force, (point.slack * point.dual).sum()
        span, missed = self.lattice.high - self.lattice.low, abs(primal).max(initial=0)
        allowed = gap * (1 + BREAKING_COST * breakage.sum())
        distance = (complementarity + abs(dual) @ span + 1e3 * missed) / allowed
        # Past the second point further steps only amplify rounding.
        return Errors(primal, dual, distance, (distance < 1) | (complementarity < 1e-4 * allowed))

    def advanced(self, point: Iterate, errors: Errors) -> Iterate:
        (w, slack, dual), xp = point, self.xp

        def length(value: Array, change: Array, share: float = 1.0) -> Array:
            """The longest step, up to 1, that uses at most `share` of the way to zero."""
            return share / xp.maximum(-(change / value).min(), share)

        newton, complementarity = self._newton(point, errors), slack * dual
        _, d_slack, d_dual = newton(-complementarity)
        reach = (slack + length(slack, d_slack) * d_slack) @ (dual + length(dual, d_dual) * d_dual)
        centring = xp.maximum((reach / complementarity.sum()) ** 2, 1e-3) * complementarity.mean()
        aim = xp.minimum(centring, self.largest_products)
        d_w, d_slack, d_dual = newton(aim - complementarity - d_slack * d_dual)
        forward, backward = length(slack, d_slack, 0.99), length(dual, d_dual, 0.99)
        if self.is_soft:  # The multipliers then enter the rows, and must keep in step with w.
            forward = backward = xp.minimum(forward, backward)
        return Iterate(w + forward * d_w, slack + forward * d_slack, dual + backward * d_dual)

    def solution(self, point: Iterate) -> Solution:
        rising, falling, _, _, multipliers, _ = self.groups(point.dual)
        return Solution(point.w, multipliers, rising - falling)

    def _newton(self, point: Iterate, errors: Errors) -> Callable[[Array], Iterate]:
        """After one factorisation, the changes that alter slack·dual by any given amount."""
        stiffness = point.dual / point.slack
        *_, multipliers, unbroken = self.groups(point.dual)
        breakage_error = BREAKING_COST - multipliers - unbroken
        rising, falling, floor, ceiling, row, breakage = self.groups(stiffness)
        give = 1 / row + 1 / breakage + self.softness
        equations = self.factorise(rising + falling, floor + ceiling, give)

        def step(product_change: Array) -> Iterate:
            push = product_change / point.slack
            rising, falling, floor, ceiling, row_push, breakage_push = self.groups(push)
            force = -errors.dual - self.gather(rising - falling) - ceiling + floor
            offset = errors.primal + row_push / row - (breakage_push - breakage_error) / breakage
            d_w, d_multipliers = equations.solve(force, offset)
            d_edges, d_row = self.across(d_w), (row_push - d_multipliers) / row
            d_breakage = (breakage_push - breakage_error + d_multipliers) / breakage
            d_slack = self.xp.concatenate([-d_edges, d_edges, d_w, -d_w, d_row, d_breakage])
            return Iterate(d_w, d_slack, push - stiffness * d_slack)

        return step
