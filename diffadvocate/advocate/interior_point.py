"""The linear program over a grid, by an interior-point method that uses its structure.

Slopes couple only neighbouring knots, so Newton's equations are a band matrix plus one dense term
for each check. A band Cholesky factor and the Woodbury identity solve them in milliseconds, where
a simplex method needs a pivot for each of thousands of knots.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from diffadvocate.advocate.banded import BandCholesky

# A row may be broken at this cost, which keeps every program solvable and its bound valid.
BREAKING_COST = 1e5
MOST_ITERATIONS = 120


@dataclass(frozen=True, eq=False)
class Lattice:
    """All w with low ≤ w ≤ high and |w[heads] − w[tails]| ≤ steps."""

    low: np.ndarray
    high: np.ndarray
    heads: np.ndarray
    tails: np.ndarray
    steps: np.ndarray

    @cached_property
    def usual_span(self) -> np.ndarray:
        """The checks hold w near 1, however high its ceiling is. A shift is in any unit."""
        return np.minimum(self.high - self.low, np.where(self.low < 0, np.inf, 2))

    @cached_property
    def differences(self) -> scipy.sparse.csr_array:
        edges = np.arange(len(self.steps))
        entries = (
            np.repeat([1.0, -1.0], len(edges)),
            (np.tile(edges, 2), np.r_[self.heads, self.tails]),
        )
        return scipy.sparse.csr_array(entries, shape=(len(edges), len(self.low)))

    @cached_property
    def order(self) -> np.ndarray:
        """The knots in an order that keeps neighbours close."""
        links = (self.differences.T @ self.differences).tocsr()
        return reverse_cuthill_mckee(links, symmetric_mode=True)

    @cached_property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Each edge's diagonal and column in the reordered band matrix."""
        rank = np.argsort(self.order)
        heads, tails = rank[self.heads], rank[self.tails]
        return np.abs(heads - tails), np.minimum(heads, tails)


class Solution(NamedTuple):
    x: np.ndarray
    """w at the knots."""
    multipliers: np.ndarray
    flows: np.ndarray


def solve_on_lattice(
    lattice: Lattice, cost: np.ndarray, rows: np.ndarray, bounds: np.ndarray, gap: float = 1e-6
) -> Solution:
    """Minimise cost·w over the lattice with rows @ w ≤ bounds, by Mehrotra's method.

    The solution always lies within the lattice. `gap` is the duality gap to reach, as a fraction
    of how far the cost can vary. The caller checks the rows, and proves the value with a
    `Certificate`.
    """
    span = lattice.high - lattice.low
    cost_scale = np.abs(cost) @ lattice.usual_span or 1.0
    row_scales = np.abs(rows) @ lattice.usual_span
    row_scales[row_scales == 0] = 1.0
    system = _System(lattice, cost / cost_scale, rows / row_scales[:, None], bounds / row_scales)
    w, slack, dual = system.start()
    best = np.inf, w, dual
    for _ in range(MOST_ITERATIONS):
        primal_error, dual_error = system.errors(w, slack, dual)
        complementarity = slack * dual
        missed = np.abs(primal_error).max(initial=0)
        allowed = gap * (1 + BREAKING_COST * system.groups(slack)[-1].sum())
        doubt = complementarity.sum() + np.abs(dual_error) @ span + 1e3 * missed
        if doubt / allowed < best[0]:
            best = doubt / allowed, w, dual
        # Past the second point further steps only amplify rounding.
        if doubt < allowed or complementarity.sum() < 1e-4 * allowed:
            break
        try:
            newton = _Newton(system, slack, dual, primal_error, dual_error)
        except np.linalg.LinAlgError:
            break  # Rounding has ended the progress; the certificate tells what was reached.
        _, d_slack, d_dual = newton.step(-complementarity)
        reach = (slack + _length(slack, d_slack) * d_slack) @ (
            dual + _length(dual, d_dual) * d_dual
        )
        centring = max((reach / complementarity.sum()) ** 2, 1e-3) * complementarity.mean()
        d_w, d_slack, d_dual = newton.step(centring - complementarity - d_slack * d_dual)
        primal_length = _length(slack, d_slack, 0.99)
        w = w + primal_length * d_w
        slack += primal_length * d_slack
        dual = dual + _length(dual, d_dual, 0.99) * d_dual
    _, w, dual = best
    rising, falling, _, _, multipliers, _ = system.groups(dual)
    return Solution(w, multipliers * cost_scale / row_scales, (rising - falling) * cost_scale)


def _length(value: np.ndarray, change: np.ndarray, share: float = 1.0) -> float:
    """The longest step, up to 1, that uses at most `share` of the way to zero."""
    return float(share / max(-(change / value).min(), share))


class _System:
    """The inequalities in six groups: rising and falling slopes, floor, ceiling, rows, breakage."""

    def __init__(
        self, lattice: Lattice, cost: np.ndarray, rows: np.ndarray, bounds: np.ndarray
    ) -> None:
        self.lattice, self.cost, self.rows, self.bounds = lattice, cost, rows, bounds
        self.gather = lattice.differences.T.tocsr()
        self.incidence = abs(self.gather)
        self.ordered_rows = np.asfortranarray(rows[:, lattice.order].T)
        ends = np.cumsum([0, *np.repeat([len(lattice.steps), len(cost), len(bounds)], 2)])
        self._slices = list(map(slice, ends[:-1], ends[1:]))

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
        dual = product / slack
        _, _, floor, ceiling, multipliers, _ = self.groups(dual)
        reduced = self.cost + multipliers @ self.rows
        floor += np.maximum(reduced, 0)
        ceiling += np.maximum(-reduced, 0)
        return w, slack, dual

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
        lattice = system.lattice
        diagonals, columns = lattice.band
        edges = rising + falling
        band = np.zeros((diagonals.max(initial=0) + 1, len(floor)), order="F")
        # Stiff edges swamp the bounds' terms in the sum; this keeps the matrix positive definite.
        band[0] = ((1 + 1e-14) * (system.incidence @ edges) + floor + ceiling)[lattice.order]
        band[diagonals, columns] = -edges
        self.factor = BandCholesky(band)
        self.whitened_rows = self.factor.solve(system.ordered_rows)
        coupling = self.whitened_rows.T @ self.whitened_rows
        coupling += np.diag(1 / row + 1 / breakage + 1e-14 * np.diag(coupling))
        self.coupling = scipy.linalg.cho_factor(coupling, check_finite=False)

    def step(self, product_change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The changes of w, slacks and duals that change slack·dual by this much."""
        system, order = self.system, self.system.lattice.order
        push = product_change / self.slack
        rising, falling, floor, ceiling, row_push, breakage_push = system.groups(push)
        *_, row, breakage = system.groups(self.stiffness)
        force = -self.dual_error - system.gather @ (rising - falling) - ceiling + floor
        offset = self.primal_error + row_push / row
        offset -= (breakage_push - self.breakage_error) / breakage
        whitened = self.factor.solve(force[order])
        d_multipliers = scipy.linalg.cho_solve(
            self.coupling, whitened @ self.whitened_rows + offset, check_finite=False
        )
        d_w = np.empty_like(force)
        d_w[order] = self.factor.solve(
            whitened - self.whitened_rows @ d_multipliers, transposed=True
        )
        d_edges = system.lattice.differences @ d_w
        d_row = (row_push - d_multipliers) / row
        d_breakage = (breakage_push - self.breakage_error + d_multipliers) / breakage
        d_slack = np.concatenate([-d_edges, d_edges, d_w, -d_w, d_row, d_breakage])
        return d_w, d_slack, push - self.stiffness * d_slack
