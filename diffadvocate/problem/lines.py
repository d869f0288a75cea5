"""Linear bounds on denominators that are not linear in the sums.

A form is an array of coefficients along its last axis, with one row for each bin.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Lines(NamedTuple):
    """Linear bounds on a measurement N/D, as `Curved.lines` returns them.

    Attributes:
        numerator: N, as a linear form with one row for each bin.
        under: forms that are never above D. A form that is not finite is ignored.
        over: forms that are never below D.
    """

    numerator: np.ndarray
    under: list[np.ndarray]
    over: list[np.ndarray]

    def pairs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        nothing = np.full_like(self.numerator, np.nan)
        return itertools.zip_longest(self.under, self.over, fillvalue=nothing)


def product_lines(
    above: Sequence[np.ndarray], below: Sequence[np.ndarray], ranges: np.ndarray
) -> Lines:
    """Of Π above / Π below, for as many positive sums in each, by McCormick's envelopes.

    The denominator starts as below[0], and takes on one ratio r = below[k]/above[k] after another.
    With q the denominator so far over above[k], (r − r₀)·(q − q₀) has a known sign at each corner
    (r₀, q₀) of their ranges, and is linear in the old denominator, the new one and the sums.

    Args:
        ranges: (ratios, bins, 2): for each k from 1, those of r and of below[0]/above[k].
    """
    ranges = np.moveaxis(ranges.clip(min=0), -1, 1)[..., None]
    under, over = [below[0]] * 2, [below[0]] * 2
    growth = np.ones_like(ranges[0])
    for top, bottom, r, first in zip(above[1:], below[1:], ranges[::2], ranges[1::2], strict=True):
        q = first * growth
        under = [r[e] * under[e] + q[e] * (bottom - r[e] * top) for e in (0, 1)]
        over = [r[e] * over[e] + q[1 - e] * (bottom - r[e] * top) for e in (0, 1)]
        growth = growth * r
    return Lines(above[0], under, over)


def root_line(
    first: np.ndarray, second: np.ndarray, part: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    """The chord of √(part·(whole − part)) between two values of part/whole, or their one tangent.

    The root is concave, so it lies under each tangent and, between those values, above the chord.
    """
    heights = np.sqrt(first * (1 - first)), np.sqrt(second * (1 - second))
    slope = (1 - first - second) / sum(heights)
    return (heights[0] - slope * first)[:, None] * whole + slope[:, None] * part
