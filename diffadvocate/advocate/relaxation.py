"""A proved limit for a nonlinear problem, from linear problems that allow at least as much."""

import itertools
import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from diffadvocate.advocate import envelope
from diffadvocate.advocate.ladder import Ladder
from diffadvocate.advocate.limit import Limit, VanishingDenominatorError, find_limit
from diffadvocate.advocate.result import Proof
from diffadvocate.problem.angular import OverRoot
from diffadvocate.problem.measurement import Check, Measurement, Quotient, Sum
from diffadvocate.problem.sample import Sample, UnfixedScaleError

MOST_PAIRED_RATIOS = 3
# Over a narrower range of FL, a chord of √(FL(1 − FL)) lies within about 10⁻⁴ of it.
WIDE_FL = 0.02


def keeps_everything(sample: Sample) -> bool:
    """Whether the relaxation leaves no check out, and bounds the target as a whole."""
    return all(each or _is_primed(sample, index) for index, each in enumerate(sample.fractional))


def _is_primed(sample: Sample, index: int) -> bool:
    function = sample.measurements[index].function
    return isinstance(function, OverRoot) and sample.has_linear_terms(index)


def relaxed_limit(ladder: Ladder, sign: int, linearised: Limit) -> Limit | None:
    """Loosen or leave out the nonlinear checks, and bound the target by linear fractions."""
    sample, target = ladder.sample, ladder.sample.measurements[0]
    if not sample.has_linear_terms(0):
        return None
    checks, notes = _linear_checks(ladder)
    limit_of = cache(partial(_limit_under, ladder, checks))
    if sample.fractional[0]:
        limit = limit_of(target, sign)
        return limit and limit._replace(notes=notes)
    if _is_primed(sample, 0):
        limit = envelope.envelope_limit(sample, sign, linearised, limit_of)
        return limit and limit._replace(notes=notes)
    products = []
    for ratios in _pairings(target):
        factors = [
            limit for ratio in ratios if (limit := limit_of(ratio, sign)) and limit.value > -1
        ]
        if len(factors) == len(ratios):
            products.append(_product(factors))
    if not products:
        return None
    by_ratios = "The limit gives each ratio in the target its own worst case, which may widen it."
    return min(products, key=lambda limit: sign * limit.value)._replace(notes=(by_ratios, *notes))


def _limit_under(
    ladder: Ladder, checks: Sequence[Check], target: Measurement, sign: int
) -> Limit | None:
    try:
        return find_limit(Ladder(ladder.sample.remeasured(target, checks), ladder.grids), sign)
    except (UnfixedScaleError, VanishingDenominatorError):
        return None


def _linear_checks(ladder: Ladder) -> tuple[list[Check], tuple[str, ...]]:
    """Linear checks that pass wherever the problem's own do, and notes on what they give away."""
    sample = ladder.sample
    checks, primed, notes = [], [], []
    for index in range(1, len(sample.fractional)):
        measurement, rows = sample.measurements[index], sample.rows[index]
        shifts = sample.intervals[:, rows.start - 1 : rows.stop - 1]
        if sample.fractional[index]:
            checks.append(Check(measurement, interval=tuple(shifts)))
        elif _is_primed(sample, index):
            primed.append((measurement, shifts))
        else:
            notes.append(
                f"The limit leaves out the nonlinear check {measurement.name!r}, "
                "which may widen it."
            )
    loose = [*checks, *(c for each in primed for c in envelope.linear_checks(sample, *each))]
    for measurement, shifts in primed:
        reach = None
        if envelope.excludes_zero(sample, measurement, shifts):
            if not measurement.sums[0].bins:
                solve = partial(_limit_under, ladder, loose)
                reach = envelope.longitudinal_range(sample, measurement, solve)
            if reach is None or reach[1] - reach[0] > WIDE_FL:
                notes.append(
                    f"The limit holds {measurement.name!r} less tightly than stated, which may "
                    "widen it. Checks on FL and the S observables are kept whole."
                )
        checks += envelope.linear_checks(sample, measurement, shifts, reach)
    return checks, tuple(notes)


def _pairings(target: Measurement) -> list[list[Measurement]]:
    """Every way to write a product of efficiencies as a product of single ratios."""
    if not (isinstance(target.function, Quotient) and target.relative):
        return []
    above: list[Sum | None] = list(target.sums[: target.function.above])
    below: list[Sum | None] = list(target.sums[target.function.above :])
    if not len(below) <= len(above) <= MOST_PAIRED_RATIOS:
        return []
    return [
        [
            Measurement("ratio", [each for each in pair if each], Quotient(1), relative=True)
            for pair in zip(above, order, strict=True)
        ]
        for order in itertools.permutations(below + [None] * (len(above) - len(below)))
    ]


def _product(factors: list[Limit]) -> Limit:
    proofs = [factor.proof for factor in factors if factor.proof]
    value = math.prod(1 + factor.value for factor in factors) - 1
    proved = math.prod(1 + proof.proved for proof in proofs) - 1
    # The factors share events, so their errors are added as if fully correlated.
    error = (1 + value) * sum(factor.error / (1 + factor.value) for factor in factors)
    ladders = zip(*(proof.optima for proof in proofs), strict=False)
    optima = tuple(math.prod(1 + optimum for optimum in rung) - 1 for rung in ladders)
    bounds = tuple(bound for proof in proofs for bound in proof.bounds)
    proof = Proof(proved, value - proved, proofs[0].knots[: len(optima)], optima, bounds)
    return Limit(value, error, np.empty((2, 0)), factors[0].shapes, proof, ())
