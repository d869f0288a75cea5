"""Limits on, and under, the P′ observables S/√(FL(1 − FL)).

The root is concave in FL, so it lies under each of its tangents and, between two values of FL,
above their chord. With such a line in its place the observable is a ratio of two linear sums, which
the exact advocate bounds with a proof.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.advocate.limit import Limit
from diffadvocate.problem.layout import addends
from diffadvocate.problem.measurement import Check, Fraction, Measurement, Quotient
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.sums import weighted_sums

Solve = Callable[[Measurement, int], Limit | None]
"""Gives the limit on a linear fraction in one direction, under the checks."""

# Chords are split until the worst one adds under this share of the shift.
SLACK, MOST_SPLITS = 0.003, 3


@dataclass(frozen=True)
class OverLine(Fraction):
    """S/(intercept + slope·FL), with one line for each bin."""

    intercept: tuple[float, ...]
    slope: tuple[float, ...]

    def is_linear(self, sums: int) -> bool:
        return True

    def split(self, *sums: Any) -> tuple[Any, Any]:
        moment, longitudinal, total = sums
        return moment, np.array(self.intercept) * total + np.array(self.slope) * longitudinal


def line(first: Any, second: Any) -> OverLine:
    """The chord between two values of FL or, if they are equal, the tangent there."""
    first, second = np.atleast_1d(first, second)
    heights = np.sqrt(first * (1 - first)), np.sqrt(second * (1 - second))
    slope = (1 - first - second) / sum(heights)
    return OverLine(tuple(heights[0] - slope * first), tuple(slope))


def _arguments(sample: Sample, measurement: Measurement, sums: np.ndarray) -> list[np.ndarray]:
    parts = (addends(term, sample.problem.backgrounds) for term in measurement.sums)
    return [np.sum([sums[sample.starts[t] :][: t.size] for t in terms], axis=0) for terms in parts]


def _longitudinal(sample: Sample, measurement: Measurement, sums: np.ndarray) -> np.ndarray:
    _, longitudinal, total = _arguments(sample, measurement, sums)
    return longitudinal / total


def _nominal(sample: Sample, measurement: Measurement) -> np.ndarray:
    return measurement.function(*_arguments(sample, measurement, sample.nominal_sums["all"]))


def longitudinal_range(
    sample: Sample, measurement: Measurement, solve: Solve
) -> tuple[float, float] | None:
    """The limits on the FL of an observable without bins, if they keep it from 0 and 1."""
    fraction = Measurement("FL", measurement.sums[1:], Quotient(1))
    down, up = (solve(fraction, sign) for sign in (-1, 1))
    if down is None or up is None:
        return None
    low, high = _nominal(sample, fraction) + np.array([down.value, up.value])
    return (low, high) if 0 < low <= high < 1 else None


def linear_checks(
    sample: Sample,
    measurement: Measurement,
    shifts: np.ndarray,
    reach: tuple[float, float] | None = None,
) -> list[Check]:
    """Checks that pass wherever the observable's shifts lie between `shifts[0]` and `shifts[1]`.

    An end that keeps the observable away from zero needs the chord over FL's `reach`. Without
    one, it only keeps the observable's sign.
    """
    fraction = _longitudinal(sample, measurement, sample.nominal_sums["all"])
    ends, outward = _nominal(sample, measurement) + shifts, np.array([[-1], [1]])
    inner = outward * ends < 0
    bounds = [(line(fraction, fraction), np.where(inner, 0, ends))]
    if reach is not None:
        bounds.append((line(*reach), np.where(inner, ends, outward * np.inf)))
    linear = [(replace(measurement, function=function), values) for function, values in bounds]
    return [Check(each, interval=values - _nominal(sample, each)) for each, values in linear]


def excludes_zero(sample: Sample, measurement: Measurement, shifts: np.ndarray) -> bool:
    low, high = _nominal(sample, measurement) + shifts
    return bool(np.any((low > 0) | (high < 0)))


class _Piece(NamedTuple):
    between: tuple[float, float]
    limit: Limit
    """As a shift of the observable itself."""
    longitudinal: float
    """FL in the piece's worst case."""
    slack: float
    """What the line adds there."""


def envelope_limit(sample: Sample, sign: int, linearised: Limit, solve: Solve) -> Limit | None:
    """The limit on a P′ target: the largest over a tangent and, if it needs them, some chords."""
    target = sample.measurements[0]
    nominal = float(sample.nominal[0][0])

    def piece(first: float, second: float) -> _Piece | None:
        linear = replace(target, function=line(first, second))
        limit = solve(linear, sign)
        if limit is None:
            return None
        at_worst = _arguments(sample, target, weighted_sums(sample, "all", limit.shapes))
        with np.errstate(invalid="ignore"):
            exact = np.asarray(target.function(*at_worst), float)
        slack = sign * (linear.function(*at_worst) - exact).item()
        offset = _nominal(sample, linear).item() - nominal
        fraction = (at_worst[1] / at_worst[2]).item()
        return _Piece((first, second), _moved(limit, offset), fraction, slack)

    at_optimum = weighted_sums(sample, "all", linearised.shapes)
    guess = float(np.clip(np.nan_to_num(_longitudinal(sample, target, at_optimum)[0]), 0.01, 0.99))
    tangent = piece(guess, guess)
    if tangent is None:
        return None
    # A larger denominator brings the observable nearer to zero, so up to there a tangent will do.
    if sign * (nominal + tangent.limit.value) <= 0:
        return _extreme([tangent.limit], sign)
    reach = longitudinal_range(sample, target, solve)
    if reach is None:
        return None
    chords: list[_Piece] = []
    knots = reach[0], float(np.clip(guess, *reach)), reach[1]
    for _ in range(MOST_SPLITS + 1):
        for half in (piece(*knots[:2]), piece(*knots[1:])):
            if half is None:
                return None
            chords.append(half)
        chords.sort(key=lambda each: sign * each.limit.value)
        limits, worst = [each.limit for each in (tangent, *chords)], chords.pop()
        if not worst.slack > SLACK * abs(worst.limit.value):
            break
        knots = worst.between[0], worst.longitudinal, worst.between[1]
    return _extreme(limits, sign)


def _moved(limit: Limit, offset: float) -> Limit:
    proof = limit.proof
    assert proof is not None
    moved = replace(
        proof,
        proved=proof.proved + offset,
        optima=tuple(optimum + offset for optimum in proof.optima),
        bounds=tuple(replace(each, pivot=each.pivot + offset) for each in proof.bounds),
    )
    return limit._replace(value=limit.value + offset, proof=moved)


def _extreme(limits: Sequence[Limit], sign: int) -> Limit:
    worst = max(limits, key=lambda limit: sign * limit.value)
    proofs = [limit.proof for limit in limits if limit.proof]
    proved = sign * max(sign * proof.proved for proof in proofs)
    bounds = tuple(bound for proof in proofs for bound in proof.bounds)
    assert worst.proof is not None
    joint = replace(
        worst.proof, proved=proved, margin=worst.value - proved, bounds=bounds, joined_as="extreme"
    )
    return worst._replace(proof=joint)
