"""What the readers of tables hand back."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Grid(NamedTuple):
    """Values in bins, with the axes in the file's order and units."""

    edges: Sequence[np.ndarray]
    values: np.ndarray
    errors: np.ndarray | None
    """None if the file has none."""
    correlated: Mapping[str, np.ndarray] = {}


def same_edges(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Up to the rounding of an edge that was once a float32."""
    return list(map(len, first)) == list(map(len, second)) and all(
        np.allclose(a, b, rtol=1e-6, atol=1e-12) for a, b in zip(first, second, strict=True)
    )
