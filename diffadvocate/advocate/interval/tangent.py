"""A problem linearised about one member of a family of maps, and the programs on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.advocate.interval.tolerances import (
    FIT_SOFTNESS,
    Offsets,
    with_columns,
    with_offsets,
)
from diffadvocate.advocate.proof.search.node_maps import NodeMaps
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import Point, SequentialLP, linearised
from diffadvocate.events.sample import Sample
from diffadvocate.problem.weighting import Shapes
from diffadvocate.solvers.interior_point.mehrotra import Lattice, Solution, solve_on_lattice
from diffadvocate.solvers.sparse_rows import MOST_ROWS_OF_A_SUM, Rows, SparseRows, sparse_of


class Maps(NamedTuple):
    """A family on a lattice, with all the events."""

    slp: SequentialLP
    lattice: Lattice

    @classmethod
    def of(cls, sample: Sample, multigrid: Multigrid | None, finest: bool = False) -> "Maps":
        if multigrid:
            top = multigrid.grids.top
            level = top if finest else min(top, 2)
            return cls(multigrid.slp("all", level), multigrid.family(level).lattice)
        family = NodeMaps(View(sample, sample.channels))
        slp, free = SequentialLP(sample, "all", family), np.array([[-np.inf], [np.inf]])
        # A solve adds the arcs along which its optimum would break the slopes.
        program = linearised(sample, slp.at(family.unchanged), 1, free + 0 * sample.check_widths)
        family.solve(program)
        return cls(slp, family.lattice)

    def shapes(self, x: np.ndarray) -> Shapes:
        return self.slp.family.shapes(x)


class Walls(NamedTuple):
    """rows @ x ≤ ends + offsets, where each row bounds one mixture of the shifts on one side."""

    rows: Rows
    mixtures: np.ndarray
    signs: np.ndarray
    offsets: np.ndarray


class Tangent:
    """Shifts that are linear in x. The hard checks hold in every program.

    Args:
        whitening: makes the statistical checks' residuals independent, with unit variance.
    """

    def __init__(self, maps: Maps, point: Point, whitening: scipy.sparse.csr_array) -> None:
        self.sample, self.lattice, self.point = maps.slp.sample, maps.lattice, point
        self.whitening, observed = whitening, self.sample.observed
        # A spectator may be undefined here.
        self._slope = sparse_of(np.nan_to_num(point.reading.shift_slope))
        self.shifts = np.nan_to_num(point.reading.shifts)
        is_hard = np.isfinite(self.sample.intervals).any(axis=0)
        is_hard[observed.rows - 1] = False
        self._hard = self.sample.intervals[:, is_hard]
        unit = scipy.sparse.eye_array(len(self.shifts), format="csr")
        self._on_hard = unit[1 + np.flatnonzero(is_hard)]
        self._on_all = scipy.sparse.vstack([whitening @ unit[observed.rows], self._on_hard], "csr")
        self._walls: dict[bytes, Walls] = {}

    def gradient(self, response: np.ndarray) -> np.ndarray:
        """Of `response` @ shifts, by x."""
        return response @ self._slope @ self.point.sum_slope

    def shifts_at(self, x: np.ndarray) -> np.ndarray:
        return self.shifts + self._slope @ (self.point.sum_slope @ (x - self.point.x))

    def extreme(self, response: np.ndarray) -> np.ndarray:
        """The x that makes `response` @ shifts largest."""
        return self._solve(self.lattice, -self.gradient(response), self._on_hard, self._hard)[0].x

    def closest(self, tolerances: np.ndarray, steepness: float = 1.0) -> np.ndarray:
        """The x of the least χ², with all the slopes times `steepness`."""
        lattice = self.lattice
        if steepness != 1:
            lattice = replace(lattice, steps=steepness * lattice.steps)
        centres = self.whitening @ self.sample.observed.shifts
        widths, loads = Offsets.of(self.whitening, tolerances)
        ends = np.c_[centres + np.outer([-1, 1], widths), self._hard]
        program = lattice, 0 * self.point.x, self._on_all, ends, FIT_SOFTNESS
        return self._solve(*program, loads=loads)[0].x[: len(self.point.x)]

    def modulus(self, response: np.ndarray) -> Callable[[float], tuple[np.ndarray, float]]:
        """For a price p, the weights λ that make B + p·σ²/2 least, and their B.

        B is the largest bias of λ·observed as an estimate of `response` @ shifts, and σ its spread.
        It is the dual of finding two maps that the data can hardly tell apart (Donoho, 1994), so
        the unknown is half of their difference. No observed value enters. The whitening must
        not mix bins that have a tolerance.
        """
        cost, count = -self.gradient(response), self.whitening.shape[0]
        tolerances = abs(self.whitening) @ self.sample.observed.tolerances
        lattice, hard = self._differences()
        ends = np.c_[np.outer([-1, 1], tolerances), hard]

        def at(price: float) -> tuple[np.ndarray, float]:
            solution, walls = self._solve(lattice, cost, self._on_all, ends, price, centred=True)
            signed = np.bincount(walls.mixtures, walls.signs * solution.multipliers, len(ends.T))
            own = signed[:count]
            seen = self._on_all[:count] @ (self._slope @ (self.point.sum_slope @ solution.x))
            bias = -cost @ solution.x - own @ seen + abs(own) @ tolerances
            return own @ self.whitening, max(float(bias), 0.0)

        return at

    def unchecked_bias(self, response: np.ndarray) -> float:
        """The B of ignoring the statistical checks."""
        (lattice, hard), cost = self._differences(), -self.gradient(response)
        return float(-cost @ self._solve(lattice, cost, self._on_hard, hard, centred=True)[0].x)

    def _differences(self) -> tuple[Lattice, np.ndarray]:
        """The lattice, and the hard checks' ends, for half the difference of two maps."""
        half, widths = self.lattice.usual_span / 2, np.diff(self._hard, axis=0)[0]
        return replace(self.lattice, low=-half, high=half), np.outer([-1, 1], widths / 2)

    def _solve(
        self,
        lattice: Lattice,
        cost: np.ndarray,
        mixtures: scipy.sparse.csr_array,
        ends: np.ndarray,
        softness: float | None = None,
        centred: bool = False,
        loads: scipy.sparse.csr_array | None = None,
    ) -> tuple[Solution, Walls]:
        """With `centred`, x and the ends are differences. The offsets of `loads` follow x."""
        is_closed = np.isfinite(ends)
        if (key := is_closed.tobytes()) not in self._walls:
            self._walls[key] = self._walled(mixtures, is_closed)
        walls = self._walls[key]
        bounds = walls.signs * ends[is_closed] + (0 if centred else walls.offsets)
        soft = None if softness is None else softness * (walls.mixtures < self.whitening.shape[0])
        rows = walls.rows
        if loads is not None and (count := loads.shape[1]):
            placed = scipy.sparse.eye_array(len(ends.T), loads.shape[0], format="csr")
            signed = scipy.sparse.diags_array(walls.signs) @ placed[walls.mixtures]
            rows = with_columns(rows, -signed @ loads)
            lattice, cost = with_offsets(lattice, count), np.pad(cost, (0, count))

        def solved() -> Any:
            return solve_on_lattice(lattice, cost, rows, bounds, softness=soft)

        return Solution(*self.sample.reducer.once("solving for the interval", solved)), walls

    def _walled(self, mixtures: scipy.sparse.csr_array, is_closed: np.ndarray) -> Walls:
        sides, numbers = np.nonzero(is_closed)
        signs = 2.0 * sides - 1
        signed = scipy.sparse.csr_array(scipy.sparse.diags_array(signs) @ mixtures[numbers])
        sparse = SparseRows.product(signed @ self._slope, self.point.sum_slope)
        is_sparse = (
            len(sparse.shared) <= MOST_ROWS_OF_A_SUM < min(len(sparse) / 2, len(self.point.x))
        )
        rows: Rows = sparse if is_sparse else np.asarray(sparse)
        return Walls(rows, numbers, signs, rows @ self.point.x - signed @ self.shifts)
