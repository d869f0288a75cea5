"""`found`, for every advocate: a last adjustment that makes the checks pass on held-out events."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse

from diffadvocate.advocate.result import Outcome, Side
from diffadvocate.advocate.sequential_lp import Point, Program, SequentialLP, violations
from diffadvocate.advocate.tangent_lp import sequential_lp
from diffadvocate.errors import InfeasibleError
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.events.stream import Part
from diffadvocate.problem.check import Condition
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.mismodellings.protocol import Allowed
from diffadvocate.problem.weighting import Shape, Shapes, mixture

# The shares of each tolerance by which a nonlinear adjustment aims inside, until the checks pass.
INSETS = (1e-3, 0.01, 0.03, 0.1, 0.3)
# Of the way back to the limit, from a found that lies beyond it.
HALVINGS = 16
ON_ALL_EVENTS = "The held-out events are too few to judge w, so found is measured on all."


class _Shares(NamedTuple):
    x: np.ndarray
    multipliers: np.ndarray


class Mixtures(NamedTuple):
    """For each map, the weighted means of some shapes, of which the first changes nothing."""

    along: Mapping[str, Sequence[Shape]]

    @property
    def unchanged(self) -> np.ndarray:
        return np.concatenate([np.eye(len(shapes))[0] for shapes in self.along.values()])

    def shapes(self, x: np.ndarray) -> Shapes:
        shares = x.reshape(len(self.along), -1)
        return {n: mixture(s, row) for (n, s), row in zip(self.along.items(), shares, strict=True)}

    def solve(self, program: Program) -> _Shares:
        rows = np.asarray(program.rows)
        count, size = rows.shape
        # Shares sum to 1, so a common part of the columns tells the solver nothing.
        cost_scale = np.ptp(program.cost) or 1.0
        scales = np.ptp(rows, axis=1)
        scales[scales <= 1e-12 * np.abs(rows).max(axis=1)] = 1.0
        totals = np.kron(np.eye(len(self.along)), np.ones(size // len(self.along)))
        solution = scipy.optimize.linprog(
            np.r_[program.cost / cost_scale, np.full(count, 1e5)],
            scipy.sparse.hstack([rows / scales[:, None], -scipy.sparse.eye_array(count)]),
            program.bounds / scales,
            np.c_[totals, np.zeros((len(totals), count))],
            np.ones(len(totals)),
            options={"primal_feasibility_tolerance": 1e-10},
        )
        if not solution.success:
            raise RuntimeError(f"The last adjustment failed: {solution.message}")
        shares = np.maximum(solution.x[:size], 0)
        shares /= totals.T @ (totals @ shares)
        return _Shares(shares, -solution.ineqlin.marginals * cost_scale / scales)


def settle(
    sample: Sample,
    sign: int,
    candidates: Sequence[Shapes],
    multipliers: np.ndarray | None = None,
    limit: float | None = None,
    part: Part = "held_out",
) -> Side:
    """Mix candidate maps and constant ones into the worst case that passes on held-out events.

    A mixture keeps the range and the slopes of its parts.

    Args:
        candidates: a few maps that an advocate shaped on the training events, the best last.
        multipliers: the checks' prices in that search, which carry their noise into the error.
        limit: the worst case of all the events. More on half of them is noise, and is given up.
        part: the events that judge the mixture.
    """
    slp, best, prices = _best_mixture(sample, part, sign, candidates)
    if limit is not None and sign * (best.reading.shifts[0] - limit) > 0:
        least = _best_mixture(sample, part, -sign, candidates)[1]

        def is_within(point: Point) -> bool:
            return _passes(sample, point) and sign * (point.reading.shifts[0] - limit) <= 0

        if within := slp.last_passing(best.x, is_within, least.x, HALVINGS):
            best = within
        else:
            part = "all"
            slp, best, prices = _best_mixture(sample, part, sign, candidates)
    shapes, shifts = slp.family.shapes(best.x), best.reading.shifts
    noise = Noise(sample, part, shapes)
    outcomes = _outcomes(sample, shifts, np.sqrt(np.maximum(np.diag(noise.covariance()), 0)))
    response = lagrangian(sample, sign, prices if multipliers is None else multipliers)
    error, culprit = noise.error(response)
    notes = (ON_ALL_EVENTS,) * (part == "all") + heavy_tail(culprit)
    return Side(
        # What is left beyond the limit by now is the rounding of two different sums.
        found=float(shifts[0] if limit is None else sign * min(sign * shifts[0], sign * limit)),
        found_error=error,
        w=sample.weighting(shapes),
        checks=outcomes[: len(sample.stated.checks)],
        spectators=outcomes[len(sample.problem.checks) :],
        notes=notes,
    )


def attained_shift(sample: Sample, sign: int, candidates: Sequence[Shapes]) -> float | None:
    """The worst case of a mixture on all the events; None if none passes there."""
    try:
        return float(_best_mixture(sample, "all", sign, candidates)[1].reading.shifts[0])
    except InfeasibleError:
        return None


def _best_mixture(
    sample: Sample, part: Part, sign: int, candidates: Sequence[Shapes]
) -> tuple[SequentialLP, Point, np.ndarray]:
    """And the checks' prices among the mixtures."""
    problem, passes = sample.problem, partial(_passes, sample)
    candidates = [*sample.fitted, *candidates] if part == "all" else candidates
    family = Mixtures(
        {
            name: [*_constants(each), *(shapes[name] for shapes in candidates)]
            for name, each in problem.allowed.items()
        }
    )
    slp = sequential_lp(sample, part, family)
    corners = np.tile(np.eye(3 + len(candidates)), len(problem.allowed))
    inside = 3 if part == "all" and sample.fitted else 0
    starts = corners[:1] if sample.is_fractional else corners[[-1, inside]]
    points, prices = zip(*(_adjusted(slp, sign, start) for start in starts), strict=True)
    passing = list(filter(passes, (*points, slp.at(corners[inside]))))
    if not sample.is_fractional and not passes(points[0]):
        # A check that curves can defeat every tangent, but not a bisection.
        ends = (*(point.x for point in points), corners[-1], *corners[1:3])
        passing += filter(None, (slp.last_passing(x, passes, corners[inside]) for x in ends))
    if not passing:
        broken = violations(sample, points[0].reading.shifts, sample.intervals).max(axis=0) > 0
        raise InfeasibleError(
            "No mismodelling was found that passes every check on the held-out events. Still "
            f"failing: {', '.join(map(repr, sample.checks_of(broken)))}. Widen the intervals, "
            "the range or the slopes, or simulate more events."
        )
    return slp, max(passing, key=lambda point: sign * point.reading.shifts[0]), prices[0]


def _passes(sample: Sample, point: Point) -> bool:
    return not violations(sample, point.reading.shifts, sample.intervals).any()


def _constants(assumed: Allowed) -> list[Shape]:
    """No mismodelling, and the two ends of the range."""
    levels = (assumed.unchanged, *assumed.range)
    if np.ndim(assumed.unchanged) == 0:
        return list(map(Shape, levels))
    numbers = Grid((assumed.indices,))
    return [Shape(terms=((numbers, values),)) for values in np.array(levels)]


def _adjusted(slp: SequentialLP, sign: int, start: np.ndarray) -> tuple[Point, np.ndarray]:
    """The top, and its multipliers. It aims inside, so that rounding and curvature do no harm."""
    sample = slp.sample
    for inset in (1e-8,) if sample.is_fractional else INSETS:
        maximum = slp.maximise(sign, sample.tightened(inset), start, precision=1e-4)
        point = slp.at(maximum.point.x) if sample.migrates else maximum.point
        if not violations(sample, point.reading.shifts, sample.intervals).any():
            break
        start = point.x
    return point, maximum.multipliers


def lagrangian(sample: Sample, sign: int, multipliers: np.ndarray) -> np.ndarray:
    """How an optimum responds to each row: to the target's, and to each check's by its price."""
    response = np.zeros(sample.rows[-1].stop)
    response[0], response[sample.check_rows] = sign, multipliers[0] - multipliers[1]
    return response


def heavy_tail(channel: str | None) -> tuple[str, ...]:
    """A note on the channel that makes an error infinite, if one does."""
    if channel is None:
        return ()
    return (
        f"The weights of {channel!r} have so heavy a tail that their variance may be infinite. No "
        "honest error can be given for the simulation, so there is no interval, and the figures "
        "are probably too small. Simulate the events that have large weights directly.",
    )


def nothing_found(sample: Sample, sign: int, side: Side) -> tuple[str, ...]:
    """A failed search looks like a safe analysis, so a note says when no shape helped."""
    if sample.problem.nonlinear:
        return ()  # A constant shift is often the worst.
    try:
        constant = settle(sample, sign, []).found
    except InfeasibleError:
        return ()
    if sign * (side.found - constant) > 2 * side.found_error + 1e-7:
        return ()
    return (
        f"{'Upwards' if sign > 0 else 'Downwards'}, the search found no more than a constant w "
        "does, within the noise. Either the features hardly tell the channels apart, or it failed.",
    )


def noisy_checks(sample: Sample, covariance: np.ndarray) -> tuple[str, ...]:
    """A note for each check whose tolerance is under twice its noise on all the events."""
    noise = np.sqrt(np.maximum(np.diag(covariance), 0))[sample.check_rows]
    names = sample.checks_of(np.diff(sample.intervals, axis=0)[0] / 2 < 2 * noise)
    unstated = {
        c.name for c in sample.problem.checks if isinstance(c, Condition) or c.is_statistical
    }
    return tuple(
        f"The tolerance of {name!r} is within twice the noise of the simulation, so the figures "
        "rest on fluctuations and may be too small. Simulate more events, or use fewer bins."
        for name in names
        if name not in unstated
    )


def _outcomes(sample: Sample, shifts: np.ndarray, errors: np.ndarray) -> tuple[Outcome, ...]:
    ends = np.tile([[-np.inf], [np.inf]], len(shifts))
    ends[:, sample.check_rows] = sample.intervals
    return tuple(
        Outcome(
            measurement.name,
            tuple(sample.labels(index)),
            measurement.relative,
            sample.nominal[index],
            shifts[rows],
            errors[rows],
            low=ends[0, rows],
            high=ends[1, rows],
            is_statistical=index in sample.observed.owners,
        )
        for index, (measurement, rows) in enumerate(
            zip(sample.measurements, sample.rows, strict=True)
        )
        if index > 0
    )
