"""The limit of one problem: whether there is one, and as tight a proof as the effort allows."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from diffadvocate._util.progress import announce
from diffadvocate._util.wording import listed
from diffadvocate.advocate.exact.multigrid import Multigrid, unbounded_features
from diffadvocate.advocate.exact.optimum import GridOptimum, conflict, grid_optimum
from diffadvocate.advocate.exact.refinement import refined
from diffadvocate.advocate.exact.restarts import best_start
from diffadvocate.advocate.exact.settings import LEAST_EFFORT, MOST_EFFORT, ExactSettings
from diffadvocate.advocate.proof.search.prover import Proved, Prover
from diffadvocate.advocate.proof.statement import (
    held_channels,
    held_measurements,
    is_bounded_by_lines,
)
from diffadvocate.advocate.sequential_lp import Maximum
from diffadvocate.events.sample import Sample
from diffadvocate.problem.fractions import Curved
from diffadvocate.problem.weighting import Shapes

# Under a time budget each round has this many times the effort of the last.
GROWTH = 4
# Products are also bounded as one map of all their features if there are no more than this many,
# and the other factors typically change one factor's weight by more than this share.
MOST_JOINT_FEATURES, WIDE = 8, 0.3


class FarEnd(NamedTuple):
    """All that is worked out from all the events, in one direction."""

    proved: Proved | None
    optimum: GridOptimum | None
    start: Shapes | None
    """Where other searches should start, if not at w = 1."""


def far_ends(
    sample: Sample,
    multigrid: Multigrid | None,
    signs: Sequence[int],
    settings: ExactSettings,
    must_pass: bool = True,
    for_prices: bool = False,
) -> list[FarEnd]:
    """With `must_pass`, checks that no map on the grid passes are an error.

    `for_prices` is that of `grid_optimum`.
    """

    def searched(sign: int) -> FarEnd:
        if multigrid is None:
            return FarEnd(None, None, None)
        start = None if sample.is_fractional else best_start(multigrid, sign)
        optimum = grid_optimum(multigrid, sign, start, for_prices)
        if must_pass and not optimum.passes:
            raise conflict(multigrid)
        return FarEnd(None, optimum, start)

    announce("Searching", 0, 1)
    ends = list(sample.reducer.side_by_side(searched, signs))
    if why_unprovable(sample):
        return ends
    maxima = {s: end.optimum and end.optimum.maximum for s, end in zip(signs, ends, strict=True)}
    best: dict[int, Proved | None] = dict.fromkeys(signs)

    def improved(effort: float, proofs: Mapping[int, Proved | None], sign: int) -> Proved | None:
        proved = _tighter(sign, best[sign], proofs[sign])
        return proved and refined(sample, sign, proved, ends[signs.index(sign)].optimum, effort)

    for effort in _efforts(sample, settings):
        improve = partial(improved, effort, _proofs(sample, multigrid, maxima, effort))
        best = dict(zip(signs, sample.reducer.side_by_side(improve, signs), strict=True))
    return [end._replace(proved=best[sign]) for sign, end in zip(signs, ends, strict=True)]


def why_unprovable(sample: Sample) -> str | None:
    """Why no certificate can be looked for, or None."""
    if sample.stand_ins and sample.stand_ins.is_refuted:
        return "the data refute the assumptions"
    if is_bounded_by_lines(sample, 0):
        uses = map(sample.problem.applications, held_channels(sample))
        return unbounded_features(sample, {use.map for each in uses for use in each})
    if moved := list(map(repr, sample.problem.nonlinear)):
        return f"the measurements are not linear in {listed(moved)}"
    return "the target is a curved function of the sums, and gives no lines that bound it"


def no_limit(reason: str) -> str:
    return f"No limit is proved, since {reason}. What was found is only a floor: more may hide."


def notes_on(sample: Sample, proved: Proved | None) -> tuple[str, ...]:
    if proved is not None:
        notes = [
            f"The limit leaves out the nonlinear check {name!r}, which may widen it."
            for name in checks_left_out(sample)
        ]
        if proved.certificate.joint and any(
            m.range[0] == 0 for m in sample.problem.allowed.values()
        ):
            notes.append(
                "A product of maps whose range starts at 0 can get a very loose limit. Start the "
                "range just above 0."
            )
        return tuple(notes)
    if sample.stand_ins and sample.stand_ins.is_refuted:
        return (
            "No allowed mismodelling fits the data. Found only shows maps near the closest one, "
            "and says nothing about the bias.",
        )
    cure = getattr(sample.problem.target.function, "cure", Curved.cure)
    reason = f"the checks may let the target's denominator fall to zero; {cure}"
    return (no_limit(why_unprovable(sample) or reason),)


def checks_left_out(sample: Sample) -> list[str]:
    held = held_measurements(sample)
    return [check.name for n, check in enumerate(sample.problem.checks, 1) if n not in held]


def _efforts(sample: Sample, settings: ExactSettings) -> Iterator[float]:
    if settings.seconds is None:
        yield settings.effort or 1.0
        return
    most, effort = settings.effort or MOST_EFFORT, LEAST_EFFORT * GROWTH
    deadline = time.monotonic() + settings.seconds
    while True:
        start = time.monotonic()
        yield min(effort, most)
        now = time.monotonic()
        has_time = sample.reducer.agreed("timing", now + GROWTH * (now - start) < deadline)
        if effort >= most or not has_time:
            return
        effort *= GROWTH


def _proofs(
    sample: Sample, multigrid: Multigrid | None, maxima: Mapping[int, Maximum | None], effort: float
) -> dict[int, Proved | None]:
    def by(prover: Prover, maxima: Mapping[int, Maximum | None]) -> dict[int, Proved | None]:
        announce("Proving the limit", 0, 1)
        # A lone direction spreads its own passes. Two fill the cores in their searches too.
        spread = sample.reducer.side_by_side if len(maxima) > 1 else map
        proofs = spread(lambda sign: prover.prove(sign, maxima[sign]), maxima)
        return dict(zip(maxima, proofs, strict=True))

    prover = Prover(sample, multigrid, effort, joint=False)
    proofs, view = by(prover, maxima), prover.view
    if not view.products:
        return proofs
    features = max(sum(len(view.spaces[n].slopes) for n in each) for each in view.products)
    # As one map for each pattern, it would not even connect the events of one channel.
    is_wide = features <= MOST_JOINT_FEATURES and prover.swing > WIDE and not view.is_varied
    if loose := dict.fromkeys(sign for sign in maxima if is_wide or not proofs[sign]):
        for sign, proved in by(Prover(sample, multigrid, effort, joint=True), loose).items():
            proofs[sign] = _tighter(sign, proofs[sign], proved)
    return proofs


def _tighter(sign: int, first: Proved | None, second: Proved | None) -> Proved | None:
    return min(filter(None, (first, second)), key=lambda each: sign * each.limit, default=None)
