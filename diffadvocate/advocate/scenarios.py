"""The far end of the bracket for variants of a problem: other checks, slopes or tolerances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import scipy.optimize

from diffadvocate.advocate.bound import bound, require_problem
from diffadvocate.advocate.exact import limits
from diffadvocate.advocate.ladder import ExactSettings, Ladder, beyond_grids
from diffadvocate.advocate.limit import CHEAP_OPERATIONS
from diffadvocate.advocate.parallel import in_parallel
from diffadvocate.errors import InfeasibleError, InputError
from diffadvocate.nn.training import Progress
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.sample import Sample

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
    """"limit" where they are proved, else the best figure there is; "found" is only a floor."""

    @property
    def width(self) -> float:
        return self.up - self.down


def scenario(name: str, problem: Problem, settings: ExactSettings | None = None) -> Scenario:
    sample = Sample(problem.replace(spectators=()))
    if not beyond_grids(sample):
        ladder = Ladder(sample, settings or ExactSettings())
        down, up = (limits(ladder, sign) for sign in (-1, 1))
        if down.proved and up.proved:
            return Scenario(name, down.proved.value, up.proved.value, "limit")
        if down.linearised and up.linearised:
            return Scenario(name, down.linearised.value, up.linearised.value, "linearised")
    lowest, highest = (side.found for side in bound(problem).sides.values())
    return Scenario(name, lowest, highest, "found")


def affordable_settings(problem: Problem) -> ExactSettings:
    """The default grid where many solves on it are quick, and else a coarser one."""
    sample = Sample(problem)
    if beyond_grids(sample) or Ladder(sample, ExactSettings()).is_cheap(CHEAP_OPERATIONS):
        return ExactSettings()
    return ExactSettings(level=2)


@dataclass(frozen=True)
class Sensitivity:
    """The bracket's far end with all slopes, or all tolerances, multiplied by a factor.

    A factor at which no w passes the checks is left out.
    """

    slope: Mapping[float, Scenario]
    tolerance: Mapping[float, Scenario]
    coarse: bool
    """Whether these come from a coarser grid than the result, so that their margins are larger."""


def sensitivity(problem: Problem, progress: Progress | None = None) -> Sensitivity:
    """How the limit depends on the slopes and the tolerances that were assumed."""
    require_problem(problem)
    settings = affordable_settings(problem)
    slopes = SLOPE_FACTORS if _has_slopes(problem) else ()
    variants = list(
        dict.fromkeys([(f, 1.0) for f in slopes] + [(1.0, f) for f in TOLERANCE_FACTORS])
    )

    def solve(factors: tuple[float, float]) -> Scenario | None:
        variant = problem.with_maps(lambda assumed: assumed.steepened(factors[0]))
        variant = variant.replace(checks=[check.widened(factors[1]) for check in problem.checks])
        try:
            return scenario(
                f"slopes × {factors[0]:g}, tolerances × {factors[1]:g}", variant, settings
            )
        except InfeasibleError:
            return None

    solved = dict(zip(variants, in_parallel(solve, variants, progress, "Scanning"), strict=True))
    return Sensitivity(
        {factor: each for factor in slopes if (each := solved[factor, 1.0])},
        {factor: each for factor in TOLERANCE_FACTORS if (each := solved[1.0, factor])},
        coarse=settings.level is not None,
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


def required_slope(problem: Problem, shift: float) -> Steepness:
    """How steep must w be to explain an anomaly of this size, while every check passes?

    All stated slopes are scaled together. Under the answer, no w of the stated kind explains it.
    """
    require_problem(problem)
    if not (math.isfinite(shift) and shift != 0):
        raise InputError(f"The anomaly must be a shift of the target other than 0, not {shift}.")
    if reason := beyond_grids(Sample(problem)) or (
        not _has_slopes(problem) and "no slope is stated"
    ):
        raise InputError(f"The slope needed cannot be worked out, since {reason}.")
    # One level throughout keeps the limit continuous in the slope.
    settings = replace(ExactSettings(), level=affordable_settings(problem).level or 3)
    kinds: set[Kind] = set()

    @cache
    def surplus(octaves: float) -> float:
        try:
            far = scenario("", problem.with_maps(lambda m: m.steepened(2**octaves)), settings)
        except InfeasibleError:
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
    slopes = {
        name: {feature: factor * s if 0 < s < math.inf else s for feature, s in m.max_slope.items()}
        for name, m in problem.maps.items()
    }
    weakest: Kind = (
        "found" if "found" in kinds else "linearised" if "linearised" in kinds else "limit"
    )
    return Steepness(shift, float(factor), slopes, weakest)


def _has_slopes(problem: Problem) -> bool:
    return any(0 < slope < math.inf for each in problem.maps.values() for slope in each.slopes)
