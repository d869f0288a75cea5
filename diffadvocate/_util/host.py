"""Calling NumPy code from a compiled program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback


def on_host(function: Callable[..., np.ndarray], result: Any, *arrays: Array) -> Array:
    """`function(*arrays)`, which has the shape and the type of `result`."""
    result = jax.ShapeDtypeStruct(result.shape, result.dtype)

    def write(_: Any, out: Any, *buffers: Any) -> None:
        np.asarray(out)[...] = function(*map(np.asarray, buffers))

    # `pure_callback` copies large arguments on the CPU's thread pool. With few cores the callback
    # can itself hold the last of those threads, and then waits for ever.
    return lax.platform_dependent(
        *arrays,
        cpu=buffer_callback(write, result, vmap_method="sequential"),
        default=partial(jax.pure_callback, function, result, vmap_method="sequential"),
    )
