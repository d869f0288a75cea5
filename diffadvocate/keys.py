"""Random keys, which users may also give as seeds."""

from typing import Any

import jax
import numpy as np

from diffadvocate.errors import InputError


def as_key(key: Any) -> Any:
    if key is None or isinstance(key, int | np.integer):
        return jax.random.key(key or 0)
    if np.shape(jax.random.key_data(key))[:-1]:
        raise InputError(f"key must be one JAX key or a seed, but has shape {key.shape}.")
    return key
