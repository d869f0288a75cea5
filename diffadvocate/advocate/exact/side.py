"""The exact advocate: `found` from the worst map on a grid, and the bracket around it."""

import math
from dataclasses import replace

import numpy as np

from diffadvocate.advocate.exact.far_ends import FarEnd, notes_on
from diffadvocate.advocate.exact.multigrid import (
    EVENTS_FOR_THE_FINEST,
    Multigrid,
    unbounded_features,
)
from diffadvocate.advocate.exact.optimum import PRECISION
from diffadvocate.advocate.found import (
    ON_ALL_EVENTS,
    attained_shift,
    heavy_tail,
    lagrangian,
    noisy_checks,
    nothing_found,
    settle,
)
from diffadvocate.advocate.proof.proof import Proof
from diffadvocate.advocate.result import Side
from diffadvocate.advocate.sequential_lp import Maximum, clearly_fails
from diffadvocate.errors import InfeasibleError
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.problem.weighting import Shapes

# For `found`: the solves on the coarser and the finer grid, each with the share of the tolerances
# that it leaves as room.
ROUNDS = (0, 0), (0, 0, 0.03)
# A found that lies beyond the optimum of all the events by up to this many errors does so by noise.
NOISE = 3
# A note tells of a limit that may be slack by more than this share.
MUCH_SLACK = 1 / 3


def _candidates(multigrid: Multigrid, sign: int, first: Shapes | None) -> list[Shapes]:
    """Solve on the training events, moving the intervals by what the held-out ones last read."""
    sample = multigrid.sample
    top = multigrid.grids.top
    events = sum(sample.surveys[name].effective_size for name in sample.channels)
    finer = top if events > EVENTS_FOR_THE_FINEST * multigrid.family(top).size else min(top, 2)
    rounds = dict(zip((max(finer - 1, 0), finer), ROUNDS, strict=True))
    candidates, previous = [], 0
    maxima: list[Maximum] = []
    offsets, belief = np.zeros(sample.intervals.shape[1]), 1.0
    for level, insets in rounds.items():
        training, held_out = multigrid.slp("training", level), multigrid.slp("held_out", level)
        for inset in insets:
            start = (
                multigrid.start(level, maxima[-1], previous)
                if maxima
                else multigrid.outline(first, level)
            )
            intervals = sample.tightened(inset) - belief * offsets
            maxima.append(training.maximise(sign, intervals, start, 10 * PRECISION))
            point, previous = maxima[-1].point, level
            candidates.append(training.family.shapes(point.x))
            if clearly_fails(sample, point, intervals):
                belief /= 2  # No map follows this much noise.
            gaps = held_out.at(point.x).reading.shifts - point.reading.shifts
            offsets = np.nan_to_num(gaps[sample.check_rows], posinf=0, neginf=0)
    return candidates


def exact_side(multigrid: Multigrid, sign: int, end: FarEnd) -> Side:
    sample, optimum = multigrid.sample, end.optimum
    assert optimum is not None
    multipliers = optimum.maximum.multipliers
    limit = end.proved.limit if end.proved else None
    candidates = _candidates(multigrid, sign, end.start)
    try:
        side = settle(sample, sign, candidates, multipliers, limit)
    except InfeasibleError:
        # Precise data can ask more of a map than the noise of half the events lets it show.
        if not sample.stand_ins:
            raise
        candidates = [optimum.shapes]
        side = settle(sample, sign, candidates, multipliers, limit, "all")
    is_linearised = not (sample.is_fractional or unbounded_features(sample))
    reach = sign * min(sign * optimum.maximum.reach, math.inf if limit is None else sign * limit)
    # Where events migrate, the optimum is itself too rough to hold found back.
    is_noise = 0 < sign * (side.found - reach) <= NOISE * side.found_error and not sample.migrates
    if is_linearised and is_noise and ON_ALL_EVENTS not in side.notes:
        side = settle(sample, sign, candidates, multipliers, reach)
    noise = Noise(sample, "all", optimum.shapes)
    error, culprit = noise.error(lagrangian(sample, sign, multipliers))
    # A tail that either all the events or half of them show is there.
    error = math.inf if math.isinf(side.found_error) else error
    notes = tuple(dict.fromkeys((*side.notes, *heavy_tail(culprit))))
    if not unbounded_features(sample):
        notes += noisy_checks(sample, noise.covariance())
        prices = np.r_[0, multipliers.sum(axis=0)]
        pairs = zip(side.checks, sample.rows[1:], strict=False)
        side = replace(side, checks=tuple(replace(c, price=prices[rows]) for c, rows in pairs))
    if is_linearised:
        # Both searches are local, so the one for found may have met a worse optimum.
        reach = sign * max(sign * reach, sign * side.found)
        side = replace(side, linearised=reach, linearised_error=error)
    if limit is None:
        notes += nothing_found(sample, sign, side)
    return _with_proof(sample, sign, replace(side, notes=notes), end, error)


def with_limit(sample: Sample, sign: int, side: Side, end: FarEnd) -> Side:
    """The bracket around what a network has found."""
    if end.proved and sign * (side.found - end.proved.limit) > 0:
        within = settle(sample, sign, [side.w.shapes], limit=end.proved.limit)
        kept = {"found_error": side.found_error, "history": side.history}
        side = replace(within, notes=(*within.notes, *side.notes), **kept)  # type: ignore[arg-type]
    # All the events have half the variance of the held-out ones.
    return _with_proof(sample, sign, side, end, side.found_error / 2**0.5)


def _with_proof(sample: Sample, sign: int, side: Side, end: FarEnd, error: float) -> Side:
    notes = (*notes_on(sample, end.proved), *side.notes)
    if end.proved is None:
        return replace(side, notes=notes)
    (limit, certificate, attained, _), optimum = end.proved, end.optimum
    candidates = [side.w.shapes, *([optimum.shapes] if optimum else [])]
    shifts = [
        each for each in (attained, attained_shift(sample, sign, candidates)) if each is not None
    ]
    attained = max(shifts, key=lambda shift: sign * shift, default=None)
    grids = (optimum.knots, optimum.optima) if optimum else ((), ())
    proof = Proof(limit, attained, certificate, *grids, sample.stated, sample.stand_ins)
    if proof.slack is not None and proof.slack > max(MUCH_SLACK * abs(limit), error, 1e-6):
        notes += (
            "Over a third of the limit may be slack: it holds, but no explicit w comes close to "
            "it. More effort, more events or gentler slopes can narrow the gap.",
        )
    return replace(side, limit=limit, limit_error=error, proof=proof, notes=notes)
