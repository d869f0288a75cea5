"""The limit: the optimum on nested grids, proved by duality, plus a margin for finer ones."""

from typing import NamedTuple

import numpy as np

from diffadvocate.advocate.ascent import (
    SMALLEST_DENOMINATOR,
    Point,
    Program,
    Summit,
    Terrain,
    clearly_fails,
    linearised,
)
from diffadvocate.advocate.certificate import GridBound
from diffadvocate.advocate.found import lagrangian, noisy_checks, optimum_error
from diffadvocate.advocate.interior_point import Solution
from diffadvocate.advocate.ladder import Ladder
from diffadvocate.advocate.margin import grid_margin
from diffadvocate.advocate.result import Proof
from diffadvocate.advocate.unresolved import unresolved_gain
from diffadvocate.errors import InfeasibleError, InputError
from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.measurement import Solved
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.sums import shift_covariance
from diffadvocate.problem.weighting import Shapes
from diffadvocate.wording import listed

PRECISION = 1e-3
# By default a grid is refined further while its margin is over this share of the optimum, and over
# a few statistical errors, and a factorisation takes no more operations than this.
LARGE_MARGIN, CHEAP_OPERATIONS = 0.1, 5e8
# A search is blocked if it has this share still to gain, and a fit fails this far along the way.
BLOCKED = 0.05


class Limit(NamedTuple):
    """Without a proof, `value` is the limit of the problem linearised at its worst case."""

    value: float
    error: float
    multipliers: np.ndarray
    shapes: Shapes
    """The worst case on the finest grid."""
    proof: Proof | None
    notes: tuple[str, ...]


class VanishingDenominatorError(Exception):
    """The checks let the target's denominator reach zero, so no limit can be proved."""


def find_limit(ladder: Ladder, sign: int, first: Shapes | None = None) -> Limit:
    """`first` is where a nonlinear problem's ascent starts."""
    sample = ladder.sample
    optima: list[float] = []
    summit, level = None, 0
    while True:
        terrain = ladder.terrain("all", level)
        start = ladder.start(level, summit, level - 1) if summit else ladder.outline(first, level)
        summit = terrain.climb(sign, sample.intervals, start, PRECISION)
        optima.append(summit.reach)
        level += 1
        if level <= ladder.grids.top:
            continue
        family = ladder.family(level - 1)
        may_refine = ladder.grids.settings.level is None and ladder.grids.dimensions > 0
        may_refine = (
            may_refine and level <= 8 and ladder.grids.operations(level) <= CHEAP_OPERATIONS
        )
        if _breaks_checks(sample, summit, sample.intervals):
            top = ladder.grids.top
            if may_refine and level == top + 1:
                continue
            raise _conflict(ladder.terrain("all", top), ladder.family(top).unchanged)
        shapes = family.shapes(summit.point.x)
        covariance = shift_covariance(sample, "all", shapes)
        error = optimum_error(sample, sign, covariance, summit.multipliers)
        margin = _margin(ladder, level - 1, sign, summit, optima)
        if not (may_refine and margin > max(LARGE_MARGIN * abs(summit.reach), 4 * error)):
            break
    notes = noisy_checks(sample, covariance)
    if not sample.is_fractional:
        _require_open_way(terrain, sign, summit.point)
        return Limit(summit.reach + sign * margin, error, summit.multipliers, shapes, None, notes)
    bound = _grid_bound(ladder, level - 1, summit, sign)
    proved = bound.shift()
    is_large = margin > LARGE_MARGIN * abs(proved)
    is_worth_passes = margin and (is_large or all(map(sample.is_small, sample.channels)))
    if margin > abs(proved) and _outruns_grid(ladder, level - 1):
        # The grids have seen under half of it, and nothing says how fast the rest would come.
        widest = sign * (_without_slopes_or_checks(sample, sign) - proved)
        margin = max(widest, 0) if np.isfinite(widest) else margin
    elif is_worth_passes and not _knots_alone_gain(ladder, level - 1, sign, summit) > margin:
        margin = min(margin, max(sign * (_without_slopes_or_checks(sample, sign) - proved), 0))
    if margin > (abs(proved) + margin) / 5:
        notes += (
            "Over a fifth of the limit is the margin for finer grids, which is an estimate. "
            "More events, gentler slopes, a resolution, or less correlated features narrow it.",
        )
    sizes = tuple(ladder.family(each).size for each in range(level))
    proof = Proof(proved, sign * margin, sizes, tuple(optima), (bound,))
    return Limit(proved + sign * margin, error, summit.multipliers, shapes, proof, notes)


def _require_open_way(terrain: Terrain, sign: int, point: Point) -> None:
    """A search that a failing fit has stopped would pass for a small bias."""
    sample = terrain.sample
    judged = zip(sample.measurements[: len(sample.fractional)], sample.rows, strict=False)
    if not (fits := [(m, rows) for m, rows in judged if isinstance(m.function, Solved)]):
        return
    program = linearised(sample, point, sign, sample.intervals)
    onward, reached = terrain.family.solve(program).x - point.x, point.reading.shifts[0]
    if -program.cost @ onward < BLOCKED * abs(reached):
        return
    shifts = terrain.at(point.x + BLOCKED * onward).reading.shifts
    for measurement, rows in fits:
        if not np.isfinite(shifts[rows]).all():
            raise InputError(
                f"{measurement.name!r} fails under a mismodelling that the problem allows, once "
                f"the target has moved by {reached:.3g}, so the worst case cannot be reached."
                + getattr(measurement.function, "advice", "")
            )


def _margin(ladder: Ladder, level: int, sign: int, summit: Summit, optima: list[float]) -> float:
    sample, grids = ladder.sample, ladder.grids
    if not grids.dimensions:
        return 0.0
    slopes = summit.point.reading.shift_slope
    pull = lagrangian(sample, sign, summit.multipliers) @ np.nan_to_num(slopes, posinf=0, neginf=0)
    unresolved = unresolved_gain(sample, grids.at(level), pull)
    events = sum(sample.surveys[name].size for name in sample.measured_channels)
    filling = unresolved.crowding * events / ladder.family(level).size
    margin = grid_margin(sign * np.array(optima), grids.dimensions, filling)
    return max(margin + unresolved.along_steep_axes, unresolved.across_ridges)


def _outruns_grid(ladder: Ladder, level: int) -> bool:
    """Whether some map can cross its whole range within a typical cell, along every axis."""
    for name, axes in ladder.grids.axes.items():
        swings = [a.slope * np.median(np.diff(a.at(level))) for a in axes if a.ruler]
        if swings and min(swings) > np.ptp(ladder.sample.problem.maps[name].range):
            return True
    return False


def _grid_bound(ladder: Ladder, level: int, summit: Summit, sign: int) -> GridBound:
    family, point = ladder.family(level), summit.point
    assert isinstance(summit.optimum, Solution)
    denominator = None
    if point.reading.denominator_slope[0].any():
        cost = point.reading.denominator_slope[0] @ point.sum_slope
        constant = point.reading.denominator[0] - cost @ point.x
        program = Program(cost, float(constant), summit.program.rows, summit.program.bounds)
        denominator = family.certificate(program, family.solve(program))
        if not denominator.lower_bound() > SMALLEST_DENOMINATOR:
            raise VanishingDenominatorError
    excess = family.certificate(summit.program, summit.optimum)
    return GridBound(sign, summit.pivot, excess, denominator)


def _knots_alone_gain(ladder: Ladder, level: int, sign: int, summit: Summit) -> float:
    """What the target gains if each knot takes either end of the range. Events could gain more."""
    point, lattice = summit.point, ladder.family(level).lattice
    pull = sign * point.reading.shift_slope[0] @ point.sum_slope
    ends = np.where(pull > 0, lattice.high, lattice.low)
    return sign * (ladder.terrain("all", level).at(ends).reading.shifts[0] - summit.reach)


def _without_slopes_or_checks(sample: Sample, sign: int) -> float:
    """The extreme shift if each event took either end of the range: no margin can pass it."""
    sums = sample.nominal_sums["all"]
    shift = 0.0
    for _ in range(30):
        reading = sample.read("all", sums)
        pull = sign * reading.shift_slope[0] / sample.total_weights["all"]

        def at_the_ends(chunk: Chunk, pull: np.ndarray = pull) -> np.ndarray:
            low, high = sample.problem.maps[chunk.maps[0]].range if chunk.maps else (1.0, 1.0)
            return chunk.plain_terms @ np.where(pull @ chunk.plain_terms > 0, high, low)

        sums = sample.reduce("extremes", "all", at_the_ends) / sample.total_weights["all"]
        reading = sample.read("all", sums)
        if not reading.denominator[0] > 0:
            break
        if abs(reading.shifts[0] - shift) <= 1e-12:
            return shift
        shift = float(reading.shifts[0])
    return sign * np.inf


def _breaks_checks(sample: Sample, summit: Summit, intervals: np.ndarray) -> bool:
    """Whether even the best solution of the last program breaks its rows."""
    if not sample.is_fractional:
        return clearly_fails(sample, summit.point, intervals)
    beyond = summit.program.rows @ summit.optimum.x - summit.program.bounds
    return bool(np.any(beyond > 1e-3 * sample.check_widths[np.nonzero(np.isfinite(intervals))[1]]))


def _conflict(terrain: Terrain, start: np.ndarray) -> InfeasibleError:
    """Drop each check in turn, and leave it out if the rest still cannot pass."""
    sample = terrain.sample
    intervals, culprits = sample.intervals, []
    for check, rows in zip(sample.problem.checks, sample.rows[1:], strict=False):
        without = intervals.copy()
        without[:, rows.start - 1 : rows.stop - 1] = [[-np.inf], [np.inf]]
        if _breaks_checks(sample, terrain.climb(1, without, start, precision=1), without):
            intervals = without
        else:
            culprits.append(repr(check.name))
    what = (
        f"the check {culprits[0]}"
        if len(culprits) == 1
        else f"the checks {listed(culprits)} together"
    )
    verdict = f"No w within the range and slopes passes {what}."
    if not all(sample.fractional[1:]):
        verdict = (
            f"No w was found that passes {what}. With a nonlinear check the search is local, so "
            "one may still exist."
        )
    return InfeasibleError(
        f"{verdict} Widen an interval, the range or the slopes, or let w depend on another feature."
    )
