"""The linear program over a grid, by an interior-point method that uses its structure.

Slopes couple only neighbouring knots, so Newton's equations are a band matrix with a border for the
checks. A band Cholesky factor solves them in milliseconds, where a simplex method needs a pivot for
each of thousands of knots.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from diffadvocate._util.progress import heed
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.normal_equations import (
    Layout,
    NormalEquations,
    dense_equivalent,
    quickest_plan,
)
from diffadvocate.solvers.interior_point.screening import CrowdedError, Screen
from diffadvocate.solvers.sparse_rows import Rows, SparseRows

__all__ = ["Lattice", "Solution", "solve_on_lattice"]

# A row may be broken at this cost, which keeps every program solvable and its bound valid.
BREAKING_COST = 1e5
MOST_ITERATIONS = 120
# With no more rows than this, looking for their structure costs more than it saves.
FEW_ROWS = 32
# Rows are screened if all together would cost more than this many dense ones.
WORTH_SCREENING = 300
# The barrier presses on an edge with at most this force, where the whole cost pulls with 1. On a
# very short edge it would otherwise be so stiff that the other terms are lost in rounding.
STRONGEST_BARRIER = 0.1


class Solution(NamedTuple):
    x: np.ndarray
    """w at the knots."""
    multipliers: np.ndarray
    flows: np.ndarray


def solve_on_lattice(
    lattice: Lattice, cost: np.ndarray, rows: Rows, bounds: np.ndarray, gap: float = 1e-6
) -> Solution:
    """Minimise cost·w over the lattice with rows @ w ≤ bounds, by Mehrotra's method.

    The solution always lies within the lattice. `gap` is the duality gap to reach, as a fraction
    of how far the cost can vary. The caller checks the rows, and proves the value by
    other means.
    """
    if isinstance(rows, np.ndarray) and len(rows) > FEW_ROWS:
        rows = SparseRows.of(rows)
    cost_scale = np.abs(cost) @ lattice.usual_span or 1.0
    row_scales = abs(rows) @ lattice.usual_span
    row_scales[row_scales == 0] = 1.0
    rows = rows.divided(row_scales) if isinstance(rows, SparseRows) else rows / row_scales[:, None]
    w, multipliers, flows = _contracted(lattice, cost / cost_scale, rows, bounds / row_scales, gap)
    return Solution(w, multipliers * cost_scale / row_scales, flows * cost_scale)


def _contracted(
    lattice: Lattice, cost: np.ndarray, rows: Rows, bounds: np.ndarray, gap: float
) -> Solution:
    if (contraction := lattice.contraction) is None:
        return _solve(lattice, cost, rows, bounds, gap)
    members = contraction.members
    merged = rows.merged(members) if isinstance(rows, SparseRows) else rows @ members
    w, multipliers, flows = _solve(contraction.lattice, cost @ members, merged, bounds, gap)
    return Solution(members @ w, multipliers, contraction.flows(flows, cost + multipliers @ rows))


def _solve(
    lattice: Lattice, cost: np.ndarray, rows: Rows, bounds: np.ndarray, gap: float
) -> Solution:
    """For a cost and rows of size 1."""
    if not isinstance(rows, SparseRows):
        return _iterate(_System(Layout(lattice, rows), cost, bounds), gap)
    plan = quickest_plan(lattice, rows)
    if (most := dense_equivalent(lattice, plan, len(rows))) > WORTH_SCREENING:
        screen = Screen(rows, bounds, most)
        bare = _System(Layout(lattice, np.empty((0, len(cost)))), cost, np.empty(0))
        with suppress(CrowdedError):
            w, heeded, flows = _iterate(bare, gap, screen)
            multipliers = np.zeros(len(bounds))
            multipliers[screen.heeded[: len(heeded)]] = heeded
            return Solution(w, multipliers, flows)
    return _iterate(_System(Layout(lattice, rows, plan), cost, bounds), gap)


def _iterate(system: "_System", gap: float, screen: Screen | None = None) -> Solution:
    span = system.lattice.high - system.lattice.low
    w, slack, dual = system.start()
    best, steps = (np.inf, w, dual, system), 0
    while steps < MOST_ITERATIONS:
        heed()
        primal_error, dual_error = system.errors(w, slack, dual)
        complementarity = slack * dual
        missed = np.abs(primal_error).max(initial=0)
        allowed = gap * (1 + BREAKING_COST * system.groups(slack)[-1].sum())
        doubt = complementarity.sum() + np.abs(dual_error) @ span + 1e3 * missed
        if doubt / allowed < best[0]:
            best = doubt / allowed, w, dual, system
        # Past the second point further steps only amplify rounding.
        if doubt < allowed or complementarity.sum() < 1e-4 * allowed:
            break
        try:
            newton = _Newton(system, slack, dual, primal_error, dual_error)
        except np.linalg.LinAlgError:
            break  # Rounding has ended the progress.
        _, d_slack, d_dual = newton.step(-complementarity)
        reach = (slack + _length(slack, d_slack) * d_slack) @ (
            dual + _length(dual, d_dual) * d_dual
        )
        centring = max((reach / complementarity.sum()) ** 2, 1e-3) * complementarity.mean()
        aim = np.minimum(centring, system.largest_products)
        d_w, d_slack, d_dual = newton.step(aim - complementarity - d_slack * d_dual)
        primal_length = _length(slack, d_slack, 0.99)
        if screen and (crossed := screen.crossed(w, w + primal_length * d_w)):
            system, slack, dual = system.extended(slack, dual, *crossed)
            continue
        w = w + primal_length * d_w
        slack += primal_length * d_slack
        dual = dual + _length(dual, d_dual, 0.99) * d_dual
        steps += 1
    _, w, dual, system = best
    rising, falling, _, _, multipliers, _ = system.groups(dual)
    return Solution(w, multipliers, rising - falling)


def _length(value: np.ndarray, change: np.ndarray, share: float = 1.0) -> float:
    """The longest step, up to 1, that uses at most `share` of the way to zero."""
    return float(share / max(-(change / value).min(), share))


class _System:
    """The inequalities in six groups: rising and falling slopes, floor, ceiling, rows, breakage."""

    def __init__(self, layout: Layout, cost: np.ndarray, bounds: np.ndarray) -> None:
        self.layout, self.cost, self.bounds = layout, cost, bounds
        self.lattice, self.rows = layout.lattice, layout.rows
        lattice = self.lattice
        self.gather = lattice.differences.T.tocsr()
        ends = np.cumsum([0, *np.repeat([len(lattice.steps), len(cost), len(bounds)], 2)])
        self._slices = list(map(slice, ends[:-1], ends[1:]))
        self.largest_products = np.full(ends[-1], np.inf)
        """Of slack and dual, for the barrier to aim at."""
        self.largest_products[: ends[2]] = STRONGEST_BARRIER * np.tile(lattice.relative_steps, 2)

    def groups(self, stacked: np.ndarray) -> list[np.ndarray]:
        return [stacked[part] for part in self._slices]

    def start(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lattice = self.lattice
        w = lattice.low + lattice.usual_span / 2
        inside = np.concatenate([lattice.steps, lattice.steps, w - lattice.low, lattice.high - w])
        product = 1 / len(w)
        for_rows = np.ones(len(self.bounds))
        row_slack = np.maximum(self.bounds - self.rows @ w, 0.01)
        slack = np.concatenate([inside, row_slack, for_rows * product / BREAKING_COST])
        dual = np.minimum(product, self.largest_products) / slack
        _, _, floor, ceiling, multipliers, _ = self.groups(dual)
        reduced = self.cost + multipliers @ self.rows
        floor += np.maximum(reduced, 0)
        ceiling += np.maximum(-reduced, 0)
        return w, slack, dual

    def extended(
        self,
        slack: np.ndarray,
        dual: np.ndarray,
        rows: np.ndarray,
        bounds: np.ndarray,
        room: np.ndarray,
    ) -> tuple["_System", np.ndarray, np.ndarray]:
        """With more rows, whose slacks are `room`, and their duals as on the central path."""
        layout = Layout(self.lattice, np.concatenate([self.rows, rows]))
        system = _System(layout, self.cost, np.r_[self.bounds, bounds])
        product = slack @ dual / len(slack)
        added = np.r_[room, np.full(len(room), product / BREAKING_COST)]
        places = np.repeat([part.stop for part in self._slices[-2:]], len(room))
        return system, np.insert(slack, places, added), np.insert(dual, places, product / added)

    def errors(
        self, w: np.ndarray, slack: np.ndarray, dual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By how much the rows' slacks, and stationarity in w, are off."""
        *_, row_slack, breakage = self.groups(slack)
        rising, falling, floor, ceiling, multipliers, _ = self.groups(dual)
        force = self.gather @ (rising - falling) + ceiling - floor + multipliers @ self.rows
        return self.rows @ w + row_slack - breakage - self.bounds, self.cost + force


class _Newton:
    """One factorisation of Newton's equations, for any number of right-hand sides."""

    def __init__(
        self,
        system: _System,
        slack: np.ndarray,
        dual: np.ndarray,
        primal_error: np.ndarray,
        dual_error: np.ndarray,
    ) -> None:
        self.system, self.slack, self.stiffness = system, slack, dual / slack
        self.primal_error, self.dual_error = primal_error, dual_error
        *_, multipliers, unbroken = system.groups(dual)
        self.breakage_error = BREAKING_COST - multipliers - unbroken
        rising, falling, floor, ceiling, row, breakage = system.groups(self.stiffness)
        self.equations = NormalEquations(
            system.layout, rising + falling, floor + ceiling, 1 / row + 1 / breakage
        )

    def step(self, product_change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The changes of w, slacks and duals that change slack·dual by this much."""
        system = self.system
        push = product_change / self.slack
        rising, falling, floor, ceiling, row_push, breakage_push = system.groups(push)
        *_, row, breakage = system.groups(self.stiffness)
        force = -self.dual_error - system.gather @ (rising - falling) - ceiling + floor
        offset = self.primal_error + row_push / row
        offset -= (breakage_push - self.breakage_error) / breakage
        d_w, d_multipliers = self.equations.solve(force, offset)
        d_edges = system.lattice.differences @ d_w
        d_row = (row_push - d_multipliers) / row
        d_breakage = (breakage_push - self.breakage_error + d_multipliers) / breakage
        d_slack = np.concatenate([-d_edges, d_edges, d_w, -d_w, d_row, d_breakage])
        return d_w, d_slack, push - self.stiffness * d_slack
