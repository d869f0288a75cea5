"""Random keys, which users may also give as seeds."""

from numbers import Integral
from typing import Any

import jax
import numpy as np
from jax import Array

from diffadvocate.errors import InputError


def as_keys(key: Any) -> Array:
    """One key or a vector of them, from such, from the older `PRNGKey` or from a seed."""
    if key is None or isinstance(key, Integral):
        return jax.random.key(int(key or 0))
    dtype = getattr(key, "dtype", np.dtype(object))
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        if dtype != np.uint32 or key.shape[-1:] != (2,):
            raise InputError(
                f"key must be a JAX random key, such as jax.random.key(0), or a seed, not {key!r}."
            )
        key = jax.random.wrap_key_data(key)
    if key.ndim > 1 or not key.size:
        raise InputError(f"key must be one key or a vector of keys, not of shape {key.shape}.")
    return key


def as_key(key: Any) -> Array:
    key = as_keys(key)
    if key.ndim:
        raise InputError(f"key must be a single key or a seed, but has shape {key.shape}.")
    return key
