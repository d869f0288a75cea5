"""The host's saddle point, from within `jit`, `vmap` and `grad`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.on_host import saddle_on_host
from diffadvocate.advocate.differentiable.traced import TracedProblem
from diffadvocate.errors import InputError


def saddle_by_callback(traced: TracedProblem, sign: int) -> Saddle:
    """What is not traced stays on the host, in its own precision."""
    leaves, structure = jax.tree.flatten(traced.problem)
    if not is_traced(leaves):
        return saddle_on_host(traced.problem, list(traced.channels), sign)
    fixed = [None if is_traced(leaf) else leaf for leaf in leaves]
    names, kind = list(traced.channels), jnp.result_type(float)
    features = [channel.features for channel in traced.channels.values()]
    shapes = Saddle(
        jax.ShapeDtypeStruct((), kind),
        jax.ShapeDtypeStruct((), kind),
        jax.ShapeDtypeStruct(traced.intervals.shape, kind),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:1], kind), features),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, kind), features),
        [jax.ShapeDtypeStruct((2 + len(m.slopes),), kind) for m in traced.problem.allowed.values()],
    )

    def solved(*given: Array) -> Saddle:
        rest = iter(given)
        own = jax.device_get([next(rest) if leaf is None else leaf for leaf in fixed])
        try:
            numbers = [a.item() if a.ndim == 0 else a for a in map(np.asarray, own)]
            problem = jax.tree.unflatten(structure, numbers)
            # Making copies runs the input checks that traced numbers have escaped.
            for assumed in problem.maps.values():
                assumed.restated()
            for check in problem.checks:
                replace(check)
            saddle = saddle_on_host(problem, names, sign)
        except InputError:
            return jax.tree.map(lambda each: np.full(each.shape, np.nan, kind), shapes)
        return jax.tree.map(lambda each: np.asarray(each, kind), saddle)

    given = jax.lax.stop_gradient(list(filter(is_traced, leaves)))
    if not is_traced(given):  # Under `grad` alone.
        return solved(*given)
    return jax.pure_callback(solved, shapes, *given, vmap_method="sequential")
