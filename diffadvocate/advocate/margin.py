"""What finer grids could still add to an optimum, extrapolated from nested grids."""

from collections.abc import Sequence

import numpy as np


def grid_margin(optima: Sequence[float], dimensions: int, events_per_knot: float) -> float:
    gains = np.maximum(np.diff(optima), 0)
    return float(2 * gains[-1])
