"""A binned target: a problem for each bin, and the result that joins them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.advocate.exact.settings import ExactSettings
from diffadvocate.advocate.interval.estimate import Estimate
from diffadvocate.advocate.interval.variations import variations_of
from diffadvocate.advocate.result import Result
from diffadvocate.events.sample import Sample
from diffadvocate.problem.binned import bin_targets, target_axes
from diffadvocate.problem.check import Check
from diffadvocate.problem.problem import Problem


def bin_problems(problem: Problem) -> list[Problem]:
    """None for a target without bins."""
    if not target_axes(problem.target):
        return []
    # This also refuses an empty bin, before any time is spent on the others.
    target = Sample(_watching(problem)).measurements[1]
    bare = problem.replace(spectators=(), candidates=())
    return [bare.with_checks(bare.checks, each) for each in bin_targets(target)]


def _watching(problem: Problem) -> Problem:
    """With the bins as a check that anything passes, so that grids are fine where they lie."""
    watch = Check(problem.target, interval=(-math.inf, math.inf))
    return problem.replace(checks=[watch, *problem.checks], spectators=(), candidates=())


def with_bins(
    problem: Problem,
    whole: Result,
    bins: Sequence[tuple[Result, Estimate | None]],
    settings: ExactSettings | None,
) -> Result:
    results = tuple(result for result, _ in bins)
    notes = [
        f"For {each.target.name}: {note}"
        for each in results
        for note in each.notes
        if note not in whole.notes
    ]
    whole = replace(whole, bins=results, notes=(*whole.notes, *notes))
    intervals = [each.interval for each in results if each.interval and each.interval.is_two_sided]
    if len(intervals) < len(results):
        return whole
    weights = [found.weights if found else np.empty(0) for _, found in bins]
    joint = prepare(_watching(problem), settings)
    return replace(whole, variations=variations_of(*joint, intervals, weights))
