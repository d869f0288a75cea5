"""A limit's derivatives by the ranges and the slopes, from proofs on either side of them.

In a product of maps, much of the limit can be the bound on the higher orders. That bound grows
quickly with the range and the slopes, and no worst case shows it to the envelope theorem.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from diffadvocate._util.arrays import Array
from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.differentiable.callback import Frame, floats, traced_numbers
from diffadvocate.advocate.differentiable.on_host import proved_on_host
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.errors import InputError
from diffadvocate.problem.problem import Problem

# As a share of a slope, or of half a range. A shorter step would feel the search's small jumps.
STEP = 0.1


class Assumption(NamedTuple):
    map: str
    place: int
    """Among its low end, its high end and its slopes."""

    def of(self, problem: Problem) -> Any:
        allowed = problem.allowed[self.map]
        return (*allowed.range, *allowed.slopes)[self.place]

    def step(self, problem: Problem) -> float:
        half = np.ptp(problem.allowed[self.map].range) / 2
        if self.place < 2:
            return STEP * half
        if slope := self.of(problem):
            return STEP * slope
        # A slope of zero has no scale of its own.
        feature = prepare(problem)[0].features[self.map][self.place - 2]
        return STEP * half / (feature.width or 1)

    def restated(self, problem: Problem, value: float) -> Problem:
        assumed = problem.maps[self.map]
        ends, slopes = list(assumed.allowed.range), dict(assumed.allowed.max_slope)
        if self.place < 2:
            ends[self.place] = value
        else:
            slopes[assumed.allowed.features[self.place - 2]] = value
        other = assumed.restated(range=tuple(ends), max_slope=slopes)
        return problem.replace(mismodelling=problem.maps | {self.map: other})


def by_differences(problem: Problem, sign: int) -> Array:
    """Zero, with the limit's derivatives. Only a number that is differentiated costs proofs."""
    stated = (
        Assumption(name, place)
        for name, allowed in problem.allowed.items()
        for place in range(2 + len(allowed.slopes))
    )
    traced = [each for each in stated if is_traced(each.of(problem))]
    frame = Frame(problem)

    @jax.custom_jvp
    def zero(numbers: Sequence[Array], given: Sequence[Array]) -> Array:
        return jnp.zeros(())

    @partial(zero.defjvp, symbolic_zeros=True)
    def with_change(primals: Any, tangents: Any) -> tuple[Array, Array]:
        changes = (
            change * frame.call(partial(_derivative, each, sign), floats(), primals[1])
            for each, change in zip(traced, tangents[0], strict=True)
            if not isinstance(change, SymbolicZero)
        )
        return jnp.zeros(()), sum(changes, jnp.zeros(()))

    return zero([each.of(problem) for each in traced], traced_numbers(problem))


def _derivative(assumption: Assumption, sign: int, problem: Problem) -> float:
    """It is one-sided where a step leaves what may be stated, or what has a limit."""
    if (centre := assumption.of(problem)) == math.inf:
        return 0.0

    def limit_at(value: float) -> float:
        return proved_on_host(*prepare(assumption.restated(problem, value)), sign)[0].limit

    def point(value: float) -> np.ndarray:
        try:
            return np.r_[value, limit_at(value)]
        except InputError:
            return np.r_[centre, limit_at(centre)]

    step = assumption.step(problem)
    run, rise = point(centre + step) - point(centre - step)
    return rise / run if run else math.nan
