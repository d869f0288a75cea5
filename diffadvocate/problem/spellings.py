"""A discrete feature's values, where one channel stores them as float32 and another as float64."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Spellings = Sequence[np.ndarray]
"""For each feature of a map, the (2, pairs) float32 images and the values that they stand for."""


def respelt(values: Any, pairs: np.ndarray) -> Any:
    """With each image replaced by its value, for NumPy or JAX arrays."""
    where: Any = jnp.where if isinstance(values, jax.Array) else np.where
    for image, value in pairs.T:
        values = where(values == image, value, values)
    return values


def respelt_columns(columns: Sequence[Any], spellings: Spellings) -> list[Any]:
    """A map's features. Without any `spellings` they stay as they are."""
    return list(map(respelt, columns, spellings)) if len(spellings) else list(columns)
