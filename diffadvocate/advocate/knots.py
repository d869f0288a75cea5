"""Where the exact advocate puts its knots, on nested grids that double from level to level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diffadvocate.advocate.grid import Grid
from diffadvocate.errors import InputError
from diffadvocate.problem.mismodelling import Map
from diffadvocate.problem.survey import Distribution

MOST_CONTINUOUS_FEATURES = 3
MOST_KNOTS = 1_000_000
MOST_KNOTS_ALONG_A_FEATURE = 100_000
MOST_OPERATIONS = 1e11
"""For one factorisation: knots × bandwidth²."""
# Cells along each feature at level 0, by the number of features whose grid is refined.
FIRST_CELLS = {1: 256, 2: 8, 3: 3}
# Along a feature with neither slope nor resolution, more cells would only fit noise.
EVENTS_IN_A_FREE_CELL = 300


@dataclass(frozen=True, eq=False)
class Axis:
    """One feature's knots at level 0 or, if `ruler` is given, the rule for every level."""

    slope: float
    knots: np.ndarray
    ruler: tuple[np.ndarray, np.ndarray] | None = None
    """Marks from 0 to 1 and the feature's values at them; knots are evenly spaced in marks."""

    def at(self, level: int) -> np.ndarray:
        if self.ruler is None:
            return self.knots
        cells = (len(self.knots) - 1) * 2**level
        return np.unique(np.interp(np.linspace(0, 1, cells + 1), *self.ruler))


def unbounded_features(assumed: Map, distributions: Sequence[Distribution]) -> list[str]:
    """The continuous features with neither a slope nor a resolution."""
    return [
        feature
        for feature, slope, spread in zip(
            assumed.features, assumed.slopes, distributions, strict=True
        )
        if slope == math.inf and feature not in assumed.resolution and spread.categories is None
    ]


def continuous_features(assumed: Map, distributions: Sequence[Distribution]) -> list[str]:
    rows = zip(assumed.features, assumed.slopes, distributions, strict=True)
    return [feature for feature, slope, spread in rows if slope > 0 and spread.categories is None]


def lay_out_axes(assumed: Map, distributions: Sequence[Distribution]) -> list[Axis]:
    free = unbounded_features(assumed, distributions)
    axes: dict[str, Axis] = {}
    rulers: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for feature, slope, spread in zip(assumed.features, assumed.slopes, distributions, strict=True):
        if slope == 0:
            axes[feature] = Axis(slope, np.array([spread.low]))
        elif feature in assumed.resolution:
            axes[feature] = Axis(slope, _multiples(feature, assumed.resolution[feature], spread))
        elif spread.categories is not None:
            axes[feature] = Axis(slope, spread.categories)
        elif feature in free:
            continuous = len(continuous_features(assumed, distributions))
            cells = int(np.clip((spread.size / EVENTS_IN_A_FREE_CELL) ** (1 / continuous), 2, 128))
            axes[feature] = Axis(slope, np.unique(spread.quantiles(np.linspace(0, 1, cells + 1))))
        else:
            rulers[feature] = _ruler(spread)
    if rulers:
        # An axis along which w can change more gets more of the cells.
        swings = np.array(
            [assumed.max_slope[f] * marks[-1] ** 2 for f, (marks, _) in rulers.items()]
        )
        shares = np.sqrt(swings / np.exp(np.log(swings).mean())).clip(1 / 3, 3)
        shares /= np.exp(np.log(shares).mean())
        for (feature, (marks, values)), share in zip(rulers.items(), shares, strict=True):
            cells = max(round(FIRST_CELLS[len(rulers)] * share), 2)
            ruler = (marks / marks[-1], values)
            axes[feature] = Axis(
                assumed.max_slope[feature], np.interp(np.linspace(0, 1, cells + 1), *ruler), ruler
            )
    return [axes[feature] for feature in assumed.features]


def _ruler(spread: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """∫√density, which spaces knots so as to minimise the mean width of an event's cell."""
    levels = 1 / (1 + np.exp(-np.linspace(-9, 9, 91)))
    values = np.r_[spread.low, spread.quantiles(levels), spread.high]
    marks = np.r_[0, np.cumsum(np.sqrt(np.diff(np.r_[0, levels, 1]) * np.diff(values)))]
    return marks, values


def _multiples(feature: str, spacing: float, spread: Distribution) -> np.ndarray:
    first, last = math.floor(spread.low / spacing), math.ceil(spread.high / spacing)
    if last - first > MOST_KNOTS_ALONG_A_FEATURE:
        raise InputError(
            f"A resolution of {spacing:g} gives {feature!r} {last - first:,} knots between "
            f"{spread.low:g} and {spread.high:g}; the most is {MOST_KNOTS_ALONG_A_FEATURE:,}. "
            "Coarsen it, or state a max_slope instead."
        )
    if len(spread.values) < spread.size:
        return spacing * np.arange(first, last + 1)
    # Knots in an empty stretch change nothing, and heavy tails have many.
    cells = np.unique(np.floor(spread.values / spacing))
    return spacing * np.union1d(cells, cells + 1)


def grid_at(axes: Sequence[Axis], level: int) -> Grid:
    return Grid(tuple(axis.at(level) for axis in axes))


def operations(axes: Sequence[Axis], level: int) -> float:
    """The cost of one factorisation on that grid; infinite where it has too many knots."""
    sizes = [len(axis.at(level)) for axis in axes]
    linked = sorted(size for size, a in zip(sizes, axes, strict=True) if a.slope < math.inf)
    knots = math.prod(sizes)
    return knots * math.prod(linked[:-1]) ** 2 if knots <= MOST_KNOTS else math.inf
