"""The exact advocate: the worst of all multilinear maps on a grid, for up to three features."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffadvocate.advocate.ascent import Summit, clearly_fails
from diffadvocate.advocate.found import nothing_found, settle
from diffadvocate.advocate.ladder import Ladder, unbounded_features
from diffadvocate.advocate.limit import PRECISION, Limit, VanishingDenominatorError, find_limit
from diffadvocate.advocate.relaxation import keeps_everything, relaxed_limit
from diffadvocate.advocate.restarts import best_start
from diffadvocate.advocate.result import Side
from diffadvocate.errors import InfeasibleError
from diffadvocate.problem.angular import OverRoot
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.weighting import Shapes
from diffadvocate.wording import listed

# For `found`: the solves on the coarser and the finer grid, each with the share of the tolerances
# that it leaves as room.
ROUNDS = (0, 0), (0, 0, 0.03)
# With fewer events than this for each knot, the finest grid would only fit their noise.
EVENTS_FOR_THE_FINEST = 200
# A linearised figure this far from the limit may be a lesser optimum.
OTHER_OPTIMUM = 0.05


class Limits(NamedTuple):
    proved: Limit | None
    linearised: Limit | None
    notes: tuple[str, ...]
    start: Shapes | None = None
    """Where searches should start, if not at w = 1."""


def no_limit(reason: str) -> str:
    return f"No limit is proved, since {reason}. What was found is only a floor: more may hide."


def limits(ladder: Ladder, sign: int, relax: bool = True) -> Limits:
    """The far end of the bracket. Only with `relax` are checks or ratios given up for a proof."""
    sample = ladder.sample
    moved = _moved_by(sample)
    start = None if sample.is_fractional else best_start(ladder, sign)
    if reason := unbounded_features(sample):
        return Limits(None, None, (no_limit(reason),), start)
    try:
        limit = find_limit(ladder, sign, start)
    except VanishingDenominatorError:
        reason = (
            "the checks let the target's denominator fall to zero; check that channel's "
            "efficiency, or start the range above 0"
        )
        return Limits(None, None, (no_limit(reason),))
    if limit.proof is not None:
        return Limits(limit, None, limit.notes)
    is_primed = isinstance(sample.problem.target.function, OverRoot)
    if (relax or keeps_everything(sample)) and (proved := relaxed_limit(ladder, sign, limit)):
        gap = abs(limit.value - proved.value)
        # A P′ has one optimum with FL raised and one with FL lowered. Only the proof sees both.
        if is_primed and gap > OTHER_OPTIMUM * abs(proved.value):
            with suppress(InfeasibleError):
                again = find_limit(ladder, sign, proved.shapes)
                if abs(again.value - proved.value) < gap:
                    limit, start = again, again.shapes
        return Limits(proved, limit, (*limit.notes, *proved.notes), start)
    what = "the target" if sample.has_linear_terms(0) else "a product of maps"
    reason = f"{what} is not linear in w"
    if moved and not sample.has_linear_terms(0):
        reason = f"the measurements are not linear in {listed(list(map(repr, moved)))}"
    if sample.has_linear_terms(0) and is_primed:
        reason = "the checks may let FL reach 0 or 1, where the target is infinite; check FL too"
    return Limits(None, limit, (no_limit(reason), *limit.notes), start)


def _moved_by(sample: Sample) -> list[str]:
    return [name for name, each in sample.problem.maps.items() if each.moves]


def _candidates(ladder: Ladder, sign: int, first: Shapes | None) -> tuple[list[Shapes], np.ndarray]:
    """Solve on the training events, moving the intervals by what the held-out ones last read."""
    sample = ladder.sample
    top = ladder.grids.top
    events = sum(sample.surveys[name].effective_size for name in sample.channels)
    finer = top if events > EVENTS_FOR_THE_FINEST * ladder.family(top).size else min(top, 2)
    rounds = dict(zip((max(finer - 1, 0), finer), ROUNDS, strict=True))
    candidates, previous = [], 0
    summits: list[Summit] = []
    offsets, belief = np.zeros(sample.intervals.shape[1]), 1.0
    for level, insets in rounds.items():
        training, held_out = ladder.terrain("training", level), ladder.terrain("held_out", level)
        for inset in insets:
            start = (
                ladder.start(level, summits[-1], previous)
                if summits
                else ladder.outline(first, level)
            )
            intervals = sample.tightened(inset) - belief * offsets
            summits.append(training.climb(sign, intervals, start, 10 * PRECISION))
            point, previous = summits[-1].point, level
            candidates.append(training.family.shapes(point.x))
            if clearly_fails(sample, point, intervals):
                belief /= 2  # No map follows this much noise.
            gaps = held_out.at(point.x).reading.shifts - point.reading.shifts
            offsets = np.nan_to_num(gaps[sample.check_rows], posinf=0, neginf=0)
    # Only the first solve has the checks as they are, and so their true prices.
    return candidates, summits[0].multipliers


def exact_side(ladder: Ladder, sign: int) -> Side:
    sample = ladder.sample
    proved, linearised, notes, start = limits(ladder, sign)
    candidates, multipliers = _candidates(ladder, sign, start)
    priced = linearised or proved
    side = settle(sample, sign, candidates, priced.multipliers if priced else multipliers)
    side = replace(side, notes=notes)
    if proved is not None:
        side = replace(side, limit=proved.value, limit_error=proved.error, proof=proved.proof)
    if linearised is not None:
        value, error = linearised.value, linearised.error
        if sign * (side.found - value) > 3 * side.found_error + OTHER_OPTIMUM * abs(value):
            value, error = side.found, side.found_error  # The other search found a worse optimum.
        side = replace(side, linearised=value, linearised_error=error)
    if proved is None:
        side = replace(side, notes=(*notes, *nothing_found(sample, sign, side)))
    if priced:
        prices = np.r_[0, priced.multipliers.sum(axis=0)]
        pairs = zip(side.checks, sample.rows[1:], strict=False)
        side = replace(side, checks=tuple(replace(c, price=prices[rows]) for c, rows in pairs))
    return side
