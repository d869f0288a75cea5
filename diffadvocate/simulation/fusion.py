"""A fence for XLA's fusion on CPUs.

A CPU kernel has one output, and XLA copies arithmetic that it thinks cheap into every kernel that
uses the result. Along a decay chain that multiplies both the code to compile and the work to do.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def computed_once(function: Callable[[], Array], batch: Array) -> Array:
    """`function()`, held in memory. `batch` is any traced number that is not negative.

    Nothing is fused across a conditional. `optimization_barrier` would do from jax 0.12, but in
    0.10 it is dropped before fusion.
    """
    traced = jax.jit(function)
    result = traced.eval_shape()
    return lax.cond(batch >= 0, traced, lambda: jnp.zeros(result.shape, result.dtype))
