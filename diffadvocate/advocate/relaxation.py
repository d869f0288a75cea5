"""A proved limit for a nonlinear problem, from linear problems that allow at least as much."""

import itertools
import math
from functools import cache

import numpy as np

from diffadvocate.advocate.ladder import ExactSettings, prepare
from diffadvocate.advocate.limit import Limit, VanishingDenominatorError, find_limit
from diffadvocate.advocate.result import Proof
from diffadvocate.problem.measurement import Measurement, Quotient, Sum
from diffadvocate.problem.sample import Sample, UnfixedScaleError

MOST_PAIRED_RATIOS = 3


def relaxed_limit(sample: Sample, sign: int, settings: ExactSettings) -> Limit | None:
    """Leave out the nonlinear checks, and bound a product of ratios one ratio at a time."""
    problem, target = sample.problem, sample.measurements[0]
    if not sample.has_linear_terms(0):
        return None
    linear = sample.fractional[1:]
    checks = list(itertools.compress(problem.checks, linear))
    notes = tuple(
        f"The limit leaves out the nonlinear check {check.name!r}, which may widen it."
        for check, is_linear in zip(problem.checks, linear, strict=True)
        if not is_linear
    )

    @cache
    def limit_of(measurement: Measurement, sign: int) -> Limit | None:
        relaxed = problem.replace(target=measurement, checks=checks, spectators=())
        try:
            _, ladder = prepare(relaxed, settings)
            return find_limit(ladder, sign) if ladder else None
        except (UnfixedScaleError, VanishingDenominatorError):
            return None

    if sample.fractional[0]:
        limit = limit_of(target, sign)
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
    return Limit(value, error, np.empty((2, 0)), proof, ())
