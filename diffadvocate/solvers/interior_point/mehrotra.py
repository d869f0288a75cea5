"""The linear program over a grid, by an interior-point method that uses its structure.

Slopes couple only neighbouring knots, so Newton's equations are a band matrix with a border for the
checks. A band Cholesky factor solves them in milliseconds, where a simplex method needs a pivot for
each of thousands of knots.
"""

from contextlib import suppress
from functools import partial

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
from diffadvocate.solvers.interior_point.steps import (
    BREAKING_COST,
    GAP,
    MOST_ITERATIONS,
    Iterate,
    Solution,
    System,
)
from diffadvocate.solvers.sparse_rows import Rows, SparseRows

__all__ = ["Lattice", "Solution", "solve_on_lattice"]

# With no more rows than this, looking for their structure costs more than it saves.
FEW_ROWS = 32
# Rows are screened if all together would cost more than this many dense ones.
WORTH_SCREENING = 300


def solve_on_lattice(
    lattice: Lattice,
    cost: np.ndarray,
    rows: Rows,
    bounds: np.ndarray,
    gap: float = GAP,
    softness: np.ndarray | None = None,
) -> Solution:
    """Minimise cost·w over the lattice with rows @ w ≤ bounds, by Mehrotra's method.

    The solution always lies within the lattice. `gap` is the duality gap to reach, as a fraction
    of how far the cost can vary. The caller checks the rows, and proves the value by other means.
    A row with a `softness` may be exceeded by any e, at the cost e²/(2·softness).
    """
    if isinstance(rows, np.ndarray) and len(rows) > FEW_ROWS:
        rows = SparseRows.of(rows)
    cost_scale = np.abs(cost) @ lattice.usual_span or 1.0
    row_scales = abs(rows) @ lattice.usual_span
    row_scales[row_scales == 0] = 1.0
    rows = rows.divided(row_scales) if isinstance(rows, SparseRows) else rows / row_scales[:, None]
    cost, bounds = cost / cost_scale, bounds / row_scales
    softness = None if softness is None else softness * cost_scale / row_scales**2
    if (contraction := lattice.contraction) is None:
        w, multipliers, flows = _solve(lattice, cost, rows, bounds, gap, softness)
    else:
        members = contraction.members
        merged = rows.merged(members) if isinstance(rows, SparseRows) else rows @ members
        program = cost @ members, merged, bounds, gap, softness
        w, multipliers, flows = _solve(contraction.lattice, *program)
        w, flows = members @ w, contraction.flows(flows, cost + multipliers @ rows)
    return Solution(w, multipliers * cost_scale / row_scales, flows * cost_scale)


def _solve(
    lattice: Lattice,
    cost: np.ndarray,
    rows: Rows,
    bounds: np.ndarray,
    gap: float,
    softness: np.ndarray | None,
) -> Solution:
    """For a cost and rows of size 1."""
    if not isinstance(rows, SparseRows):
        return _iterate(_system(Layout(lattice, rows), cost, bounds, softness), gap)
    plan = quickest_plan(lattice, rows)
    if softness is None and (most := dense_equivalent(lattice, plan, len(rows))) > WORTH_SCREENING:
        screen = Screen(rows, bounds, most)
        bare = _system(Layout(lattice, np.empty((0, len(cost)))), cost, np.empty(0))
        with suppress(CrowdedError):
            w, heeded, flows = _iterate(bare, gap, screen)
            multipliers = np.zeros(len(bounds))
            multipliers[screen.heeded[: len(heeded)]] = heeded
            return Solution(w, multipliers, flows)
    return _iterate(_system(Layout(lattice, rows, plan), cost, bounds, softness), gap)


def _system(
    layout: Layout, cost: np.ndarray, bounds: np.ndarray, softness: np.ndarray | None = None
) -> System:
    differences = layout.lattice.differences
    operators = differences.dot, differences.T.tocsr().dot, partial(NormalEquations, layout)
    return System(layout.lattice, cost, layout.rows, bounds, *operators, softness)


def _iterate(system: System, gap: float, screen: Screen | None = None) -> Solution:
    point = system.start()
    best, steps = (np.inf, point, system), 0
    while steps < MOST_ITERATIONS:
        heed()
        errors = system.errors(point, gap)
        if errors.distance < best[0]:
            best = errors.distance, point, system
        if errors.is_final:
            break
        try:
            onward = system.advanced(point, errors)
        except np.linalg.LinAlgError:
            break  # Rounding has ended the progress.
        if screen and (crossed := screen.crossed(point.w, onward.w)):
            system, point = _extended(system, point, *crossed)
        else:
            point, steps = onward, steps + 1
    _, point, system = best
    return system.solution(point)


def _extended(
    system: System, point: Iterate, rows: np.ndarray, bounds: np.ndarray, room: np.ndarray
) -> tuple[System, Iterate]:
    """With more rows, whose slacks are `room`, and their duals as on the central path."""
    (w, slack, dual), layout = point, Layout(system.lattice, np.concatenate([system.rows, rows]))
    product = slack @ dual / len(slack)
    added = np.r_[room, np.full(len(room), product / BREAKING_COST)]
    places = np.repeat([part.stop for part in system.slices[-2:]], len(room))
    point = Iterate(w, np.insert(slack, places, added), np.insert(dual, places, product / added))
    return _system(layout, system.cost, np.r_[system.bounds, bounds]), point
