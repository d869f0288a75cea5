"""A limit's derivatives by the ranges and the slopes.

The saddle point gives most of them. Two kinds need further proofs, on the host:

- In a product of maps, much of the limit can be the bound on the higher orders. That grows quickly
  with the range and the slopes, and no worst case shows it. Finite differences do.
- Along a feature whose slope is next to nothing, weight moves for free, so the flow does not show
  how much has to move.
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
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.on_host import proved_on_host, saddle_on_host
from diffadvocate.advocate.differentiable.traced import TracedProblem
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.errors import InputError
from diffadvocate.problem.problem import Problem

# As a share of a slope, or of half a range. A shorter step would feel the search's small jumps.
STEP = 0.1
# A slope is faint if it lets w vary by no more than this share of what the map's steepest does.
FAINT = 0.01
# The host's flows feel a slope that lets w vary by this share of half its range.
LEAST_FELT = 1e-4


class Assumption(NamedTuple):
    map: str
    place: int
    """Among its low end, its high end and its slopes."""

    @property
    def feature(self) -> int | None:
        return self.place - 2 if self.place >= 2 else None

    def of(self, problem: Problem) -> Any:
        allowed = problem.allowed[self.map]
        return (*allowed.range, *allowed.slopes)[self.place]

    def unit(self, problem: Problem) -> float:
        """Half the range, or the slope that covers it within the feature's width."""
        half = np.ptp(problem.allowed[self.map].range) / 2
        if self.feature is None:
            return half
        return half / (prepare(problem)[0].features[self.map][self.feature].width or 1)

    def restated(self, problem: Problem, value: float) -> Problem:
        assumed = problem.maps[self.map]
        ends, slopes = list(assumed.allowed.range), dict(assumed.allowed.max_slope)
        if self.feature is None:
            ends[self.place] = value
        else:
            slopes[assumed.allowed.features[self.feature]] = value
        other = assumed.restated(range=tuple(ends), max_slope=slopes)
        return problem.replace(mismodelling=problem.maps | {self.map: other})


def by_assumptions(traced: TracedProblem, sign: int, saddle: Saddle) -> Array:
    """Zero, with the limit's derivatives. Only a number that is differentiated can cost proofs."""
    problem, channels = traced.problem, list(traced.channels)
    stated = (
        Assumption(name, place)
        for name, allowed in problem.allowed.items()
        for place in range(2 + len(allowed.slopes))
    )
    if not (varied := [each for each in stated if is_traced(each.of(problem))]):
        return jnp.zeros(())
    frame, has_products = Frame(problem), not all(map(problem.is_linear, channels))

    def derivative(each: Assumption, given: Sequence[Array], known: Any, faint: Any) -> Array:
        if has_products:
            return frame.call(partial(_by_differences, each, sign), floats(), given)
        own = known[each.map][each.place]
        if each.feature is None:
            return own
        is_faint, felt = faint[each.map][each.feature], partial(_where_felt, each, channels, sign)
        return jnp.where(is_faint, frame.call(felt, floats(), given, is_faint), own)

    @jax.custom_jvp
    def zero(numbers: Sequence[Array], *others: Any) -> Array:
        return jnp.zeros(())

    @partial(zero.defjvp, symbolic_zeros=True)
    def with_change(primals: Any, tangents: Any) -> tuple[Array, Array]:
        changes = (
            change * derivative(each, *primals[1:])
            for each, change in zip(varied, tangents[0], strict=True)
            if not isinstance(change, SymbolicZero)
        )
        return jnp.zeros(()), sum(changes, jnp.zeros(()))

    # Where there is no limit, there is no gradient either.
    pairs = zip(problem.allowed, saddle.by_assumptions, strict=True)
    known = {name: sign * each + 0 * saddle.limit for name, each in pairs}
    others = jax.lax.stop_gradient((traced_numbers(problem), known, _faint_slopes(traced)))
    return zero([each.of(problem) for each in varied], *others)


def _faint_slopes(traced: TracedProblem) -> dict[str, Array]:
    problem, faint = traced.problem, {}
    inputs = [
        (use.map, features)
        for name, channel in traced.channels.items()
        for use, features in zip(problem.applications(name), channel.features, strict=True)
    ]
    for name, allowed in problem.allowed.items():
        slopes, (low, high) = jnp.array(allowed.slopes, float), allowed.range
        own = [features for used, features in inputs if used == name]
        reaches = slopes * (jnp.concatenate(own).std(axis=0) if own else np.nan)
        faint[name] = reaches <= FAINT * jnp.fmin(reaches.max(initial=0), high - low)
    return faint


def _where_felt(slope: Assumption, channels: list[str], sign: int, problem: Problem) -> float:
    felt = slope.restated(problem, max(slope.of(problem), LEAST_FELT * slope.unit(problem)))
    derivatives = saddle_on_host(felt, channels, sign).by_assumptions
    return sign * derivatives[list(problem.allowed).index(slope.map)][slope.place]


def _by_differences(assumption: Assumption, sign: int, problem: Problem) -> float:
    """They are one-sided where a step leaves what may be stated, or what has a limit."""
    if (centre := assumption.of(problem)) == math.inf:
        return 0.0

    def limit_at(value: float) -> float:
        return proved_on_host(*prepare(assumption.restated(problem, value)), sign)[0].limit

    def point(value: float) -> np.ndarray:
        try:
            return np.r_[value, limit_at(value)]
        except InputError:
            return np.r_[centre, limit_at(centre)]

    unit = assumption.unit(problem)
    is_felt_slope = assumption.feature is not None and centre > FAINT * unit
    step = STEP * (centre if is_felt_slope else unit)
    run, rise = point(centre + step) - point(centre - step)
    return rise / run if run else math.nan
