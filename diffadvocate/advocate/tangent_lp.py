"""Sequential linear programming where events cross edges, so that the sums change in steps.

A trust region would stall on those steps. So the sums are replaced by their tangent, which is
maximised, and the events are then moved there to see how far off it was.
"""

import numpy as np

from diffadvocate.advocate.sequential_lp import Family, Maximum, Point, SequentialLP, clearly_fails
from diffadvocate.events.sample import Sample
from diffadvocate.events.stream import Part
from diffadvocate.events.sums import weighted_sums

MOST_TANGENTS = 8
# A tangent is good enough if it misses the optimum by less than this share.
GOOD_ENOUGH = 0.01


def sequential_lp(sample: Sample, part: Part, family: Family) -> SequentialLP:
    is_stepped = sample.migrates and not sample.is_fractional
    return (TangentLP if is_stepped else SequentialLP)(sample, part, family)


class _Tangent(SequentialLP):
    """Sums that are linear in x, through those of one point. It needs no pass over the events."""

    def __init__(self, slp: SequentialLP, point: Point, sums: np.ndarray) -> None:
        super().__init__(slp.sample, slp.part, slp.family)
        self.origin, self.sums = point, sums
        self.is_exact = all(
            map(self.sample.readout.is_fractional, range(len(self.sample.fractional)))
        )

    def at(self, x: np.ndarray) -> Point:
        sums = self.sums + self.origin.sum_slope @ (x - self.origin.x)
        return Point(x, self.sample.read_shifts(self.part, sums), self.origin.slopes)


class TangentLP(SequentialLP):
    """Its points have the true sums, and the slopes of the simulation as it is."""

    def at(self, x: np.ndarray) -> Point:
        return self._tangent(x).origin

    def maximise(
        self, sign: int, intervals: np.ndarray, start: np.ndarray, precision: float
    ) -> Maximum:
        """Its `reach` is the top of the last tangent, corrected for what that missed."""
        tangent, stride = self._tangent(start), 1.0
        if not tangent.origin.is_defined:
            tangent = self._tangent(self.family.unchanged)
        visited = [tangent.origin.x]
        for _ in range(MOST_TANGENTS):
            here = tangent.origin
            maximum = tangent.maximise(sign, intervals, here.x, precision)
            enough = GOOD_ENOUGH * abs(maximum.reach)
            gain = sign * (maximum.reach - here.reading.shifts[0])
            if abs(gain) <= enough and not clearly_fails(self.sample, here, intervals):
                return maximum._replace(point=here)
            trial = self._tangent(here.x + stride * (maximum.point.x - here.x))
            visited.append(trial.origin.x)
            misses = trial.origin.reading.shifts - maximum.point.reading.shifts
            prices = maximum.multipliers[0] - maximum.multipliers[1]
            on_checks = prices * misses[self.sample.check_rows]
            # A check that had no price in the tangent adds nothing to the miss, however it fails.
            is_free = maximum.multipliers <= 1e-3 * abs(maximum.reach) / self.sample.check_widths
            unpriced = np.where(is_free, intervals, [[-np.inf], [np.inf]])
            is_close = abs(misses[0]) + abs(on_checks.sum()) <= enough
            if stride == 1 and is_close and not clearly_fails(self.sample, trial.origin, unpriced):
                reach = maximum.reach + misses[0] + sign * on_checks.sum()
                return self._ended(maximum._replace(reach=float(reach)), trial.origin, intervals)
            prices = 2 * maximum.multipliers + 1e-3 * abs(maximum.reach) / self.sample.check_widths
            before, after = (self.merit(p, sign, intervals, prices) for p in (here, trial.origin))
            if after > before:
                tangent, stride = self._refreshed(trial), min(2 * stride, 1.0)
            elif here.slopes is self.first_slopes and np.any(here.x != self.family.unchanged):
                tangent = self._refreshed(tangent)
            else:
                stride /= 2

        # No tangent held, as where a check has no slope at the start. So draw back to the checks.
        def passes(point: Point) -> bool:
            return point.is_defined and not clearly_fails(self.sample, point, intervals)

        places = (visited[0], visited[1], tangent.origin.x)
        if not (inside := [p for x in places if (p := self.last_passing(x, passes))]):
            return self._ended(maximum, tangent.origin, intervals)
        best = max(inside, key=lambda point: sign * point.reading.shifts[0])
        last = self._refreshed(self._tangent(best.x))
        return last.maximise(sign, intervals, best.x, precision)._replace(point=last.origin)

    def _ended(self, maximum: Maximum, true: Point, intervals: np.ndarray) -> Maximum:
        """The tangent's own top stands in where the steps alone break a check."""
        return (
            maximum if clearly_fails(self.sample, true, intervals) else maximum._replace(point=true)
        )

    def _refreshed(self, tangent: _Tangent) -> _Tangent:
        """With the slopes at its own point, which cost several passes."""
        origin = tangent.origin._replace(slopes=self.slopes_at(tangent.origin.x))
        return _Tangent(self, origin, tangent.sums)

    def _tangent(self, x: np.ndarray) -> _Tangent:
        sums = weighted_sums(self.sample, self.part, self.family.shapes(x))
        point = Point(x, self.sample.read_shifts(self.part, sums), self.first_slopes)
        return _Tangent(self, point, sums)
