"""The far end of the bracket for variants of a problem: other checks, slopes or tolerances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, get_args

import numpy as np
import scipy.optimize

from diffadvocate.advocate.bound import bound, require_problem
from diffadvocate.advocate.exact import limits
from diffadvocate.advocate.ladder import ExactSettings, Ladder, beyond_grids, prepare
from diffadvocate.advocate.limit import CHEAP_OPERATIONS
from diffadvocate.advocate.result import Target
from diffadvocate.errors import InfeasibleError, InputError
from diffadvocate.parallel import in_parallel, single_threaded_blas
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.sample import Sample, UnfixedScaleError
from diffadvocate.progress import Progress
from diffadvocate.wording import listed

Kind = Literal["limit", "linearised", "found"]
SLOPE_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
TOLERANCE_FACTORS = (1.0, 2.0, 3.0)
# The search for a slope covers this factor either side of the stated slopes.
WIDEST_FACTOR = 1024.0


@dataclass(frozen=True)
class Scenario:
    """The largest shifts in one variant of a problem."""

    name: str
    down: float
    up: float
    kind: Kind
    """It is "limit" if a proof keeps every check, else "linearised"; "found" is only a floor."""

    @property
    def width(self) -> float:
        return self.up - self.down


def scenario(name: str, problem: Problem, settings: ExactSettings | None = None) -> Scenario:
    _, ladder = prepare(problem.replace(spectators=()), settings)
    return on_ladder(name, problem, ladder)


def on_ladder(name: str, problem: Problem, ladder: Ladder | None) -> Scenario:
    if ladder is not None:
        with single_threaded_blas():
            # A relaxed limit hardly feels the checks that it leaves out, so it cannot rank them.
            down, up = problem.cluster.spread(partial(limits, ladder, relax=False), (-1, 1))
        if down.proved and up.proved:
            return Scenario(name, down.proved.value, up.proved.value, "limit")
        if down.linearised and up.linearised:
            return Scenario(name, down.linearised.value, up.linearised.value, "linearised")
    lowest, highest = (side.found for side in bound(problem).sides.values())
    return Scenario(name, lowest, highest, "found")


def affordable_ladder(problem: Problem) -> tuple[Sample, Ladder | None]:
    """On the default grids where many solves on them are quick, and else on coarser ones."""
    require_problem(problem)
    problem = problem.replace(spectators=())
    sample, ladder = prepare(problem)
    grids = ladder and ladder.grids
    if (
        grids
        and grids.top > 2
        and (not sample.is_fractional or grids.operations(grids.top) > CHEAP_OPERATIONS)
    ):
        return prepare(problem, ExactSettings(level=2))
    return sample, ladder


def _scaled(
    sample: Sample, ladder: Ladder | None, slopes: float, tolerances: float
) -> Scenario | None:
    """None where no w passes the checks."""
    problem = sample.problem.with_maps(lambda assumed: assumed.steepened(slopes))
    problem = problem.replace(checks=[check.widened(tolerances) for check in problem.checks])
    name = f"slopes × {slopes:g}, tolerances × {tolerances:g}"
    try:
        return on_ladder(name, problem, ladder and ladder.restated(problem))
    except (InfeasibleError, UnfixedScaleError):
        return None


@dataclass(frozen=True)
class Sensitivity:
    """The bracket's far end with all slopes, or all tolerances, multiplied by a factor.

    A factor at which no w passes the checks, or none fixes its scale, is left out.
    """

    slope: Mapping[float, Scenario]
    tolerance: Mapping[float, Scenario]
    coarse: bool
    """Whether these come from a coarser grid than the result, so that their margins are larger."""


def sensitivity(problem: Problem, progress: Progress | None = None) -> Sensitivity:
    """How the limit depends on the slopes and the tolerances that were assumed."""
    sample, ladder = affordable_ladder(problem)
    slopes = SLOPE_FACTORS if _has_slopes(problem) else ()
    variants = list(
        dict.fromkeys([(f, 1.0) for f in slopes] + [(1.0, f) for f in TOLERANCE_FACTORS])
    )
    answers = in_parallel(
        lambda pair: _scaled(sample, ladder, *pair),
        variants,
        progress,
        "Scanning",
        problem.cluster.spread,
    )
    solved = dict(zip(variants, answers, strict=True))
    return Sensitivity(
        {factor: each for factor in slopes if (each := solved[factor, 1.0])},
        {factor: each for factor in TOLERANCE_FACTORS if (each := solved[1.0, factor])},
        coarse=ladder is not None and ladder.grids.settings.level is not None,
    )


@dataclass(frozen=True)
class Steepness:
    """The gentlest slopes at which the limit reaches a given shift."""

    shift: float
    factor: float
    """Times the stated slopes. It is 0 if a constant w will do, and infinite if no slope will."""
    max_slope: Mapping[str, Mapping[str, float]]
    """Those slopes, by map and feature."""
    kind: Kind

    def sentence(self, target: Target) -> str:
        shift = f"A shift of {target.format(self.shift)}"
        if self.factor == 0:
            return f"{shift} needs no slope: a nearly constant w explains it."
        if self.factor == math.inf:
            return f"{shift} is out of reach, even at {WIDEST_FACTOR:g} times the stated slopes."
        several = len(self.max_slope) > 1
        slopes = [
            f"{slope:.3g} per unit of {feature}" + f" in {name}" * several
            for name, table in self.max_slope.items()
            for feature, slope in table.items()
            if slope < math.inf
        ]
        hedge = "at least" if self.kind == "limit" else "about"
        return f"{shift} needs {hedge} {self.factor:.3g} times the stated slopes: {listed(slopes)}."


def required_slope(problem: Problem, shift: float) -> Steepness:
    """How steep must w be to explain an anomaly of this size, while every check passes?

    All stated slopes are scaled together. Under the answer, no w of the stated kind explains it.
    """
    if not (math.isfinite(shift) and shift != 0):
        raise InputError(f"The anomaly must be a shift of the target other than 0, not {shift}.")
    sample, ladder = affordable_ladder(problem)
    if ladder is None or not _has_slopes(problem):
        reason = beyond_grids(sample) or "no slope is stated"
        raise InputError(f"The slope needed cannot be worked out, since {reason}.")
    kinds: set[Kind] = set()

    @cache
    def surplus(octaves: float) -> float:
        far = _scaled(sample, ladder, 2**octaves, 1.0)
        if far is None:
            return -abs(shift)
        kinds.add(far.kind)
        return far.up - shift if shift > 0 else shift - far.down

    stride = -2.0 if surplus(0.0) > 0 else 2.0
    for octaves in np.arange(stride, stride * (math.log2(WIDEST_FACTOR) / 2 + 1), stride):
        if (surplus(octaves) > 0) == (stride > 0):
            factor = 2 ** scipy.optimize.brentq(surplus, octaves - stride, octaves, xtol=0.005)
            break
    else:
        factor = math.inf if stride > 0 else 0.0
    if not kinds:
        raise InfeasibleError(
            "No w passes the checks at any slope. Widen an interval or the range."
        )
    slopes = {
        name: {feature: factor * s if 0 < s < math.inf else s for feature, s in m.max_slope.items()}
        for name, m in problem.maps.items()
    }
    weakest = max(kinds, key=get_args(Kind).index)
    return Steepness(shift, float(factor), slopes, weakest)


def _has_slopes(problem: Problem) -> bool:
    return any(0 < slope < math.inf for each in problem.maps.values() for slope in each.slopes)
