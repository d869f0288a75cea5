"""The closure of an ABCD estimate as a measurement, for the advocates to bound."""

import math
from dataclasses import dataclass

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.problem.fractions import Quotient
from diffadvocate.problem.measurement import Bins, Measurement, Quantity, Sum, quantity_name

_EVERYTHING = (-math.inf, math.inf)


@dataclass(frozen=True)
class _Side(Bins):
    """One bin that holds its upper edge and not its lower, as the sides of a cut do in `abcd`."""

    def closed_edges(self) -> np.ndarray:
        low, high = super().closed_edges()
        return np.array([np.nextafter(low, math.inf) if low > -math.inf else low, high])

    def labels(self) -> list[str]:
        assert self.edges is not None
        low, high = self.edges
        name = quantity_name(self.of)
        return [f"{low:.6g} < " * (low > -math.inf) + name + f" ≤ {high:.6g}" * (high < math.inf)]


def abcd_closure(
    channel: str,
    x: Quantity,
    y: Quantity,
    cuts: tuple[float, float],
    *,
    x_range: tuple[float, float] = _EVERYTHING,
    y_range: tuple[float, float] = _EVERYTHING,
    name: str = "ABCD closure",
) -> Measurement:
    """State the closure of an ABCD estimate as a measurement, for an advocate to bound.

    Its shift is relative, so in a simulation that closes, the shift is the non-closure. Only
    events with low < x ≤ high of `x_range` count, and likewise in y, as in a validation region.

    Returns:
        The `Measurement` A·D/(B·C) in the regions of `abcd`: the background in A over its estimate.

    >>> abcd_closure("qcd", "score", "mass", cuts=(0.5, 80), x_range=(0, 0.9)).sums[0].labels()
    ['0.5 < score ≤ 0.9, 80 < mass']
    """
    if np.shape(cuts) != (2,):
        raise InputError("cuts must be a pair: (the cut in x, the cut in y).")
    low_x, high_x = _sides(x, cuts[0], x_range)
    low_y, high_y = _sides(y, cuts[1], y_range)
    regions = (high_x, high_y), (low_x, low_y), (high_x, low_y), (low_x, high_y)
    sums = [Sum(channel, bins=region) for region in regions]
    return Measurement(name, sums, Quotient(2), relative=True)


def _sides(of: Quantity, cut: float, ends: tuple[float, float]) -> tuple[Bins, Bins]:
    if len(ends) != 2 or not ends[0] < cut < ends[1]:
        raise InputError(
            f"The cut at {cut} in {quantity_name(of)!r} must lie inside its range, {list(ends)}."
        )
    return _Side(of, (ends[0], cut)), _Side(of, (cut, ends[1]))
