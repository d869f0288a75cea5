"""The worst case within a convex family of maps, by one linear program or a sequence of them.

One program settles linear sums under a linear target. A ratio takes a few (Dinkelbach's method).
Anything else is linearised again at each step, within a trust region.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from diffadvocate.events.readout import Reading
from diffadvocate.events.sample import Sample
from diffadvocate.events.stream import Part
from diffadvocate.events.sums import sum_slopes, sums_at_zero, weighted_sums
from diffadvocate.problem.bases import Basis
from diffadvocate.problem.weighting import Shape, Shapes
from diffadvocate.solvers.sparse_rows import Rows, SparseRows, sparse_of

MOST_STEPS = 40
SMALLEST_TRUST = 2.0**-14
BISECTIONS = 9
# Where a target's denominator can vanish, the search stops at this fraction of it.
SMALLEST_DENOMINATOR = 1e-3
# The solver meets a row to better than this share of what w can do to it.
RESOLUTION = 1e-8
# A program's rows are sparse if there are more than this many, and as many unknowns.
MOST_DENSE = 32


class Program(NamedTuple):
    """Minimise cost·x + constant with rows @ x ≤ bounds."""

    cost: np.ndarray
    constant: float
    rows: Rows
    bounds: np.ndarray


class Optimum(Protocol):
    @property
    def x(self) -> np.ndarray: ...

    @property
    def multipliers(self) -> np.ndarray: ...


class Family(Protocol):
    """Maps that are linear in a vector x, which lies in a convex set."""

    @property
    def along(self) -> Mapping[str, Basis | Sequence[Shape]]:
        """Each map's functions, in the order of x."""

    @property
    def unchanged(self) -> np.ndarray:
        """The x of no mismodelling."""

    def shapes(self, x: np.ndarray) -> Shapes: ...

    def solve(self, program: Program) -> Optimum:
        """The optimum or, if no x meets the rows, the x that breaks them least."""


class Point(NamedTuple):
    """One member of a family, and the measurements there."""

    x: np.ndarray
    reading: Reading
    slopes: Callable[[], np.ndarray]
    """Gives `sum_slope`, which may cost passes that a rejected or a last point never needs."""

    @property
    def sum_slope(self) -> np.ndarray:
        return self.slopes()

    @property
    def is_defined(self) -> bool:
        """An extreme w can take a measurement out of its domain, such as a root's."""
        return all(np.isfinite(field).all() for field in self.reading)


class Maximum(NamedTuple):
    """Where a sequence of linear programs ends."""

    point: Point
    multipliers: np.ndarray
    """(2, rows of the checks): the target's gain for each unit that the low or high end yields."""
    reach: float
    """The target's shift at the last program's optimum, to first order."""
    pivot: float
    """The target's shift where that program was set up."""
    program: Program
    optimum: Optimum


def violations(sample: Sample, shifts: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """How far each check's row lies below and above its interval, (2, rows)."""
    checks = shifts[sample.check_rows]
    with np.errstate(invalid="ignore"):
        beyond = np.maximum(np.stack([intervals[0] - checks, checks - intervals[1]]), 0)
    return np.nan_to_num(beyond, nan=np.inf, posinf=np.inf)


def clearly_fails(sample: Sample, point: Point, intervals: np.ndarray) -> bool:
    """Whether a check is broken by more than curvature, an early stop or rounding explains."""
    beyond = violations(sample, point.reading.shifts, intervals)
    return bool(np.any(beyond > 0.05 * sample.check_widths + RESOLUTION * sample.check_responses))


def linearised(sample: Sample, point: Point, sign: int, intervals: np.ndarray) -> Program:
    """The problem linearised at a point; a row for each finite end of an interval."""
    reading, checks = point.reading, sample.check_rows
    side, row = np.nonzero(np.isfinite(intervals))
    ends, outward = intervals[side, row], 2 * side - 1
    # The target is the first row: it is measured against its shift at this point.
    row = np.r_[0, row + checks.start]
    ends, outward = np.r_[reading.shifts[0], ends], np.r_[-sign, outward]
    values = outward * (reading.numerator[row] - ends * reading.denominator[row])

    def by_sums(above: Any, below: Any) -> Any:
        return outward[:, None] * (above[row] - ends[:, None] * below[row])

    rows: Rows
    if len(row) <= MOST_DENSE:
        slopes = by_sums(reading.numerator_slope, reading.denominator_slope) @ point.sum_slope
        cost, rows = slopes[0], slopes[1:]
    else:
        sparse = by_sums(*map(sparse_of, (reading.numerator_slope, reading.denominator_slope)))
        first, rest = sparse.tocsr()[:1], sparse.tocsr()[1:]
        cost = (first @ point.sum_slope)[0]
        is_wide = len(point.x) > MOST_DENSE
        rows = SparseRows.product(rest, point.sum_slope) if is_wide else rest @ point.sum_slope
    return Program(cost, float(values[0] - cost @ point.x), rows, rows @ point.x - values[1:])


def _slopes(sample: Sample, part: Part, family: Family, at: Shapes | None) -> np.ndarray:
    """The (sums, entries of x) derivative."""
    by_map = list(sum_slopes(sample, part, at, family.along).values())
    return by_map[0] if len(by_map) == 1 else np.concatenate(by_map, axis=1)


class SequentialLP:
    """Sequential linear programming over a family of maps, on one part of a sample."""

    def __init__(self, sample: Sample, part: Part, family: Family) -> None:
        self.sample, self.part, self.family = sample, part, family
        self.is_exact = sample.is_fractional
        """Whether one linear program, or a few for a ratio, finds the very top."""
        self.first_slopes = cache(partial(_slopes, sample, part, family, None))
        """Those of no mismodelling."""

    def slopes_at(self, x: np.ndarray) -> Callable[[], np.ndarray]:
        return cache(partial(_slopes, self.sample, self.part, self.family, self.family.shapes(x)))

    def at(self, x: np.ndarray) -> Point:
        sample, part = self.sample, self.part
        if sample.has_linear_sums:
            sums = sums_at_zero(sample, part) + self.first_slopes() @ x
        else:
            sums = weighted_sums(sample, part, self.family.shapes(x))
        is_flat = sample.has_linear_sums or self.is_exact
        slopes = self.first_slopes if is_flat else self.slopes_at(x)
        return Point(x, sample.read_shifts(part, sums), slopes)

    def maximise(
        self, sign: int, intervals: np.ndarray, start: np.ndarray, precision: float
    ) -> Maximum:
        """Move the target as far as possible in the direction `sign`, to a relative precision."""
        sample, point = self.sample, self.at(start)
        for kept in (0.9, 0.5, 0.0):
            if not point.is_defined:
                point = self.at(kept * start + (1 - kept) * self.family.unchanged)
        trust = 1.0
        for _ in range(MOST_STEPS):
            program = linearised(sample, point, sign, intervals)
            maximum = self._step(point, program, sign, intervals, trust)
            gain = abs(maximum.reach - maximum.pivot)
            settled = gain <= precision * abs(maximum.reach) + 1e-12
            if self.is_exact:
                if settled or not point.reading.denominator_slope[0].any():
                    break
                if not maximum.point.reading.denominator[0] > SMALLEST_DENOMINATOR:
                    return maximum._replace(point=self._short_of(point, maximum.point))
                point = maximum.point
                continue
            prices = 2 * maximum.multipliers + 1e-3 * abs(maximum.reach) / sample.check_widths
            before, after = (self.merit(p, sign, intervals, prices) for p in (point, maximum.point))
            broken = violations(sample, maximum.point.reading.shifts, intervals)
            if (
                settled
                and maximum.point.is_defined
                and np.all(broken <= 1e-4 * sample.check_widths)
            ):
                break
            promised = sign * maximum.reach - before
            if after > before:
                point = maximum.point
            if not after - before > 0.25 * promised:
                trust /= 2
            maximum = maximum._replace(point=point)
            if trust < SMALLEST_TRUST:
                break
        return maximum

    def _step(
        self, point: Point, program: Program, sign: int, intervals: np.ndarray, trust: float
    ) -> Maximum:
        """The best of the family after shrinking it towards the point by the factor `trust`."""
        here = program.rows @ point.x
        optimum = self.family.solve(program._replace(bounds=here + (program.bounds - here) / trust))
        x = point.x + trust * (optimum.x - point.x)
        new = self.at(x)
        pivot = float(point.reading.shifts[0])
        scale = new.reading if self.is_exact else point.reading
        denominators = np.maximum(scale.denominator, SMALLEST_DENOMINATOR)
        multipliers = np.zeros(intervals.shape)
        multipliers[np.isfinite(intervals)] = optimum.multipliers
        multipliers *= denominators[self.sample.check_rows] / denominators[0]
        reach = pivot - sign * (program.cost @ x + program.constant) / denominators[0]
        return Maximum(new, multipliers, float(reach), pivot, program, optimum)

    def last_passing(
        self,
        end: np.ndarray,
        passes: Callable[[Point], bool],
        origin: np.ndarray | None = None,
        halvings: int = BISECTIONS,
    ) -> Point | None:
        """On the way to `end`, by default from no mismodelling; None if the origin fails."""
        origin = self.family.unchanged if origin is None else origin
        if not passes(best := self.at(origin)):
            return None
        if passes(point := self.at(end)):
            return point
        share = 0.0
        for step in 0.5 ** np.arange(1, halvings + 1):
            if passes(point := self.at(origin + (share + step) * (end - origin))):
                best, share = point, share + step
        return best

    def _short_of(self, start: Point, end: Point) -> Point:
        above, below = start.reading.denominator[0], end.reading.denominator[0]
        share = max(above - SMALLEST_DENOMINATOR, 0) / (above - below)
        return self.at(start.x + share * (end.x - start.x))

    def merit(self, point: Point, sign: int, intervals: np.ndarray, prices: np.ndarray) -> float:
        shifts = point.reading.shifts
        with np.errstate(invalid="ignore"):
            merit = sign * shifts[0] - np.sum(prices * violations(self.sample, shifts, intervals))
        return float(merit) if np.isfinite(merit) and point.is_defined else -np.inf
