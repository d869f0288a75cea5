"""Work on the host, from within `jit`, `vmap` and `grad`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.on_host import saddle_on_host
from diffadvocate.advocate.differentiable.traced import TracedProblem
from diffadvocate.errors import InputError
from diffadvocate.problem.problem import Problem


class Frame:
    """A problem without its traced numbers. The others stay on the host, in their own precision."""

    def __init__(self, problem: Problem) -> None:
        leaves, self._structure = jax.tree.flatten(problem)
        self._fixed = [None if is_traced(leaf) else leaf for leaf in leaves]

    def call(
        self,
        function: Callable[[Problem], Any],
        shapes: Any,
        given: Sequence[Array],
        is_wanted: Array = True,
    ) -> Any:
        """`function` of the problem with the `given` numbers; NaN if refused or not wanted."""

        def nothing(*_: Any) -> Any:
            return jax.tree.map(lambda each: np.full(each.shape, np.nan, each.dtype), shapes)

        def called(is_wanted: Array, *given: Array) -> Any:
            try:
                # Under `vmap`, a `cond` takes both its branches.
                values = function(self._filled(given)) if is_wanted else nothing()
            except InputError:
                values = nothing()
            return jax.tree.map(lambda each, own: np.asarray(own, each.dtype), shapes, values)

        given = jax.lax.stop_gradient(given)
        if not is_traced(is_wanted, given):  # Under `grad` alone.
            return called(is_wanted, *given)
        staged = partial(jax.pure_callback, called, shapes, vmap_method="sequential")
        if is_wanted is True:
            return staged(is_wanted, *given)
        return jax.lax.cond(is_wanted, staged, nothing, is_wanted, *given)

    def _filled(self, given: Sequence[Array]) -> Problem:
        rest = iter(given)
        own = jax.device_get([next(rest) if leaf is None else leaf for leaf in self._fixed])
        numbers = [a.item() if a.ndim == 0 else a for a in map(np.asarray, own)]
        problem = jax.tree.unflatten(self._structure, numbers)
        # Making copies runs the input checks that traced numbers have escaped.
        for assumed in problem.maps.values():
            assumed.restated()
        for check in problem.checks:
            replace(check)
        return problem


def traced_numbers(problem: Problem) -> list[Array]:
    """What its `Frame` lacks."""
    return list(filter(is_traced, jax.tree.leaves(problem)))


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.result_type(float))


def saddle_by_callback(traced: TracedProblem, sign: int) -> Saddle:
    problem, names = traced.problem, list(traced.channels)
    if not (given := traced_numbers(problem)):
        return saddle_on_host(problem, names, sign)
    features = [channel.features for channel in traced.channels.values()]
    shapes = Saddle(
        floats(),
        floats(),
        floats(*traced.intervals.shape),
        jax.tree.map(lambda x: floats(len(x)), features),
        jax.tree.map(lambda x: floats(*x.shape), features),
        [floats(2 + len(each.slopes)) for each in problem.allowed.values()],
    )
    return Frame(problem).call(lambda own: saddle_on_host(own, names, sign), shapes, given)
