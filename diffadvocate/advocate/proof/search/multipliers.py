"""The multipliers of a claim, from the optimum of a surrogate (Dinkelbach's method)."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.proof.ledger import Claim
from diffadvocate.advocate.proof.search.surrogate import Surrogate
from diffadvocate.events.multiplicities import Pattern

MOST_STEPS, PRECISION, LEVEL_PRECISION = 12, 1e-4, 2e-3
# A denominator under this share of its first value counts as vanishing.
VANISHING = 1e-3


class Guess(NamedTuple):
    """All of a lemma but its flows."""

    pivot: float
    multipliers: np.ndarray
    levels: np.ndarray
    drains: np.ndarray
    denominator: float
    """Its value at the optimum."""
    x: np.ndarray


def guess_for(
    claim: Claim,
    surrogate: Surrogate,
    start: np.ndarray | None = None,
    waste: Mapping[Pattern, float] | None = None,
    least_pivot: float = -math.inf,
) -> Guess:
    """Its pivot is infinite if the denominator can vanish.

    Args:
        waste: what the proof is expected to add to the numerator, times each pattern's levels.
    """
    (above, below), factors = claim.ratio, surrogate.view.factors
    x = surrogate.unchanged if start is None else start
    waste = waste or {(): 0.0}
    powers = np.array([[pattern.count(name) for name in factors] for pattern in waste])
    amounts = np.array(list(waste.values()))
    used = np.flatnonzero(np.diff(claim.rows.indptr))
    rows, is_ratio = claim.rows[used], below[:-1].any()

    def wasted(levels: np.ndarray) -> np.ndarray:
        return amounts * np.prod(levels**powers, axis=1)

    at = surrogate.at(x)
    smallest = VANISHING * abs(below @ surrogate.at(surrogate.unchanged).values)
    levels = at.values[len(at.scales) : -1]
    pivot = (above @ at.values + wasted(levels).sum()) / max(below @ at.values, smallest or 1)
    for step in range(MOST_STEPS):
        pivot = max(pivot, least_pivot)
        forms = scipy.sparse.vstack([(above - pivot * below)[None], rows], format="csr")
        values, slopes = forms @ at.values, surrogate.gradients(forms, at)
        by_waste = wasted(levels) @ powers / levels
        slopes[0] += by_waste @ surrogate.shares
        solution = surrogate.solve(-slopes[0], slopes[1:], slopes[1:] @ x - values[1:])
        multipliers = np.zeros(claim.rows.shape[0])
        multipliers[used] = solution.multipliers
        drains = -claim.lagrangian(pivot, multipliers) @ at.by_levels - by_waste
        reached = surrogate.at(solution.x)
        denominator = float(below @ reached.values)
        guess = Guess(pivot, multipliers, levels, drains, denominator, solution.x)
        excess = values[0] + slopes[0] @ (solution.x - x) + wasted(levels).sum()
        if not denominator > smallest:
            return guess._replace(pivot=math.inf if excess > 0 else pivot)
        gain = max(pivot + excess / denominator, least_pivot) - pivot
        moved = reached.values[len(at.scales) : -1] - levels
        scale = np.abs(slopes[0]) @ np.abs(solution.x - surrogate.unchanged) / denominator
        is_level = np.all(np.abs(moved) <= LEVEL_PRECISION) or step >= 4
        if is_level and not is_ratio:
            return guess._replace(pivot=pivot + gain)
        if is_level and abs(gain) <= PRECISION * scale:
            break
        # A level with an optimum inside its range would jump between the ends.
        if step < 4 or not factors:
            x = x + (solution.x - x) / max(step, 1) ** bool(factors)
        at, pivot = surrogate.at(x), pivot + gain
        levels = at.values[len(at.scales) : -1]
    return guess
