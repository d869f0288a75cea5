"""What finer grids could still add to an optimum, extrapolated from nested grids.

Halving the cells gains in two ways. Kinks are followed more closely, and that gain at least halves
from level to level. And the map fits more of the simulation's noise: in d dimensions that gain goes
as 2^(d/2 − 1) a level while cells hold events, and halves once they are empty. So the last gain is
carried on at the rate that the grids show, and that rate falls to ½ as the cells empty.
"""

from collections.abc import Sequence

import numpy as np

# From the rate shown to the rate assumed, as a share of the noise's. Kinks that are fading lower
# the rate shown, and hide noise that will not fade.
SHOWN, ASSUMED = (0.7, 0.85), (0.75, 1.0)
# The events for each knot at which the rate is halfway down, as measured on random problems. In
# three dimensions most knots lie where there are no events, and the rest stay full for longer.
EMPTYING = {2: 0.3, 3: 0.04}
# A small gain after large ones can be chance, so earlier gains count, faded by this for each level.
FADING = 0.4


def grid_margin(optima: Sequence[float], dimensions: int, events_per_knot: float) -> float:
    """The further growth of `optima`, which are on grids that each halve the cells before."""
    gains = np.maximum(np.diff(optima), 0)
    last = np.max(gains[::-1] * FADING ** np.arange(len(gains)))
    # In one dimension the margin is tiny, so it can afford the rates of two.
    like = max(dimensions, 2)
    shown = last / gains[-2] if gains[-2] else 1
    rate = 2 ** (like / 2 - 1) * np.interp(shown, SHOWN, ASSUMED)
    if len(gains) > 2 and gains[-3] < gains[-2] < gains[-1]:
        # Gains that keep growing are a structure coming into view.
        rate = max(rate, min(shown, gains[-2] / max(gains[-3], 1e-300), 2))
    filling = events_per_knot / 2.0 ** (dimensions * np.arange(1, 60))
    rates = 0.5 + (rate - 0.5) * filling / (filling + EMPTYING[like])
    return float(last * np.cumprod(rates).sum())
