"""Where the exact advocate puts its knots, on nested grids that double from level to level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.events.survey import Distribution
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.mismodellings.protocol import Allowed

MOST_CONTINUOUS_FEATURES = 3
MOST_KNOTS = 1_000_000
MOST_KNOTS_ALONG_A_FEATURE = 100_000
MOST_OPERATIONS = 1e11
"""For one factorisation: knots × bandwidth²."""
# Cells along each feature at level 0, by the number of features whose grid is refined.
FIRST_CELLS = {1: 256, 2: 8, 3: 3}
# Along a feature with neither slope nor resolution, more cells would only fit noise.
EVENTS_IN_A_FREE_CELL = 300
# In standard deviations: however gentle the slope, no gap counts as wider than this.
WIDEST_GAP = 30
# However heavy the tails, each stretch gets at least this part of its events' share of the knots.
FAIR_SHARE = 0.3


class Ruler(NamedTuple):
    """Takes marks from 0 to 1 to `stations` on an axis with its gaps narrowed, and on to values."""

    marks: np.ndarray
    stations: np.ndarray
    places: np.ndarray
    values: np.ndarray
    extent: float

    def knots(self, cells: int) -> np.ndarray:
        along = np.interp(np.linspace(0, 1, cells + 1), self.marks, self.stations)
        return np.unique(np.interp(along, self.places, self.values))


@dataclass(frozen=True, eq=False)
class Axis:
    """One feature's knots: fixed ones, or so many cells on a ruler at level 0."""

    slope: float
    fixed: np.ndarray | None = None
    ruler: Ruler | None = None
    cells: int = 0

    def at(self, level: int) -> np.ndarray:
        return self.ruler.knots(self.cells * 2**level) if self.ruler else np.asarray(self.fixed)


def free_features(assumed: Allowed, distributions: Sequence[Distribution]) -> list[str]:
    """The continuous features with neither a slope nor a resolution."""
    return [
        feature
        for feature, slope, spread in zip(
            assumed.features, assumed.slopes, distributions, strict=True
        )
        if slope == math.inf and feature not in assumed.resolution and spread.categories is None
    ]


def continuous_features(assumed: Allowed, distributions: Sequence[Distribution]) -> list[str]:
    rows = zip(assumed.features, assumed.slopes, distributions, strict=True)
    return [feature for feature, slope, spread in rows if slope > 0 and spread.categories is None]


def lay_out_axes(
    assumed: Allowed, distributions: Sequence[Distribution], emphasised: Sequence[Distribution]
) -> list[Axis]:
    """Knots that are free to choose follow the `emphasised` distributions."""
    if not assumed.features:
        return [Axis(math.inf, assumed.indices)]
    free = free_features(assumed, distributions)
    axes: dict[str, Axis] = {}
    rulers: dict[str, Ruler] = {}
    rows = zip(assumed.features, assumed.slopes, distributions, emphasised, strict=True)
    for feature, slope, spread, bearing in rows:
        if slope == 0:
            axes[feature] = Axis(slope, np.array([spread.low]))
        elif feature in assumed.resolution:
            axes[feature] = Axis(slope, _multiples(feature, assumed.resolution[feature], spread))
        elif spread.categories is not None:
            axes[feature] = Axis(slope, spread.categories)
        elif feature in free:
            continuous = len(continuous_features(assumed, distributions))
            events = spread.size * min(_effective_size(bearing) / _effective_size(spread), 1)
            cells = int(np.clip((events / EVENTS_IN_A_FREE_CELL) ** (1 / continuous), 2, 128))
            axes[feature] = Axis(slope, np.unique(bearing.quantiles(np.linspace(0, 1, cells + 1))))
        else:
            rulers[feature] = ruler_of(bearing, (assumed.range[1] - assumed.range[0]) / slope)
    if rulers:
        # An axis along which w can change more gets more of the cells.
        swings = np.array([assumed.max_slope[name] * each.extent for name, each in rulers.items()])
        shares = np.sqrt(swings / np.exp(np.log(swings).mean())).clip(1 / 3, 3)
        shares /= np.exp(np.log(shares).mean())
        for (feature, ruler), share in zip(rulers.items(), shares, strict=True):
            cells = max(round(FIRST_CELLS[len(rulers)] * share), 2)
            axes[feature] = Axis(assumed.max_slope[feature], ruler=ruler, cells=cells)
    return [axes[feature] for feature in assumed.features]


def _effective_size(spread: Distribution) -> float:
    return float(spread.weights.sum() ** 2 / np.square(spread.weights).sum())


def ruler_of(spread: Distribution, reach: float) -> Ruler:
    """Marks by ∫√density, which minimises the mean width of an event's cell.

    Over the distance `reach` w can cross its range, so a wider gap between events counts as that
    wide. Otherwise one outlier would draw all the knots into empty space.
    """
    values = np.r_[spread.low, spread.values, spread.high]
    gaps = np.diff(values)
    places = np.r_[0, np.cumsum(np.minimum(gaps, min(reach, WIDEST_GAP * spread.width)))]
    levels = 1 / (1 + np.exp(-np.linspace(-9, 9, 91)))
    stations = places[np.r_[0, 1 + spread.ranks(levels), -1]]
    masses = np.diff(np.r_[0, levels, 1])
    steps = np.sqrt(masses * np.diff(stations))
    length = steps.sum()
    marks = np.r_[0, np.cumsum(np.maximum(steps / length, FAIR_SHARE * masses))]
    return Ruler(marks / marks[-1], stations, places, values, length**2)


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
