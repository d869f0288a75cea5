"""A problem on nested grids, with the events reduced to their shares in the knots."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from diffadvocate.advocate import knots
from diffadvocate.advocate.ascent import Summit, Terrain
from diffadvocate.advocate.grid_maps import GridMaps
from diffadvocate.errors import InputError
from diffadvocate.problem.sample import Part, Sample
from diffadvocate.problem.sums import sum_slopes

# Sums × knots, the size of the dense matrix of shares.
MOST_SHARES = 1e8


@dataclass(frozen=True)
class ExactSettings:
    """The effort that the exact advocate spends."""

    level: int | None = None
    """The finest grid, 2 or more. Each level halves the cells: with 1, 2 and 3 features, level 3
    has about 2048, 64² and 24³. The default is 3, and finer while the margin is large and it is
    cheap."""

    def __post_init__(self) -> None:
        if self.level is not None and not (isinstance(self.level, int) and 2 <= self.level <= 12):
            raise InputError(f"The level must be a whole number from 2 to 12, not {self.level}.")


def too_many_features(sample: Sample) -> str | None:
    """Why no grid can serve, or None."""
    for name, assumed in sample.problem.maps.items():
        continuous = knots.continuous_features(assumed, sample.features[name])
        if len(continuous) > knots.MOST_CONTINUOUS_FEATURES:
            return (
                f"the exact advocate takes up to {knots.MOST_CONTINUOUS_FEATURES} continuous "
                f"features in a map, and {', '.join(continuous)} are {len(continuous)}"
            )
    return None


def unbounded_features(sample: Sample) -> str | None:
    """Why no grid stands for all the maps allowed, or None."""
    free = [
        feature
        for name, assumed in sample.problem.maps.items()
        for feature in knots.unbounded_features(assumed, sample.features[name])
    ]
    if not free:
        return None
    return (
        f"neither a max_slope nor a resolution is stated for {', '.join(free)}, so w could pick "
        "out single events"
    )


def beyond_grids(sample: Sample) -> str | None:
    """Why the exact advocate can give no limit, or None."""
    return unbounded_features(sample) or too_many_features(sample)


class Ladder:
    def __init__(self, sample: Sample, settings: ExactSettings) -> None:
        if reason := too_many_features(sample):
            raise InputError(f"Use the neural method: {reason}.")
        self.sample, self.settings = sample, settings
        self.axes = {
            name: knots.lay_out_axes(assumed, sample.features[name])
            for name, assumed in sample.problem.maps.items()
        }
        self.dimensions = max(sum(a.ruler is not None for a in axes) for axes in self.axes.values())
        """The most features that are refined from level to level in any map."""
        self.top = (settings.level or 3) if self.dimensions else 0
        if (
            settings.level is None
            and self.dimensions
            and self.operations(3) > knots.MOST_OPERATIONS
        ):
            self.top = 2
        self._families: dict[int, GridMaps] = {}
        self._shares: dict[tuple[Part, int], np.ndarray] = {}
        if self.operations(self.top) > knots.MOST_OPERATIONS:
            sizes = [" × ".join(str(len(a.at(self.top))) for a in x) for x in self.axes.values()]
            raise InputError(
                f"A grid of {' and '.join(sizes)} knots is too large. Coarsen the resolution, "
                "lower the level, use fewer features or bins, or use the neural method."
            )

    def operations(self, level: int) -> float:
        """The cost of one factorisation; infinite where the grid does not fit in memory."""
        sums = len(self.sample.sum_channels)
        size = sum(knots.grid_at(axes, level).size for axes in self.axes.values())
        if sums * size > MOST_SHARES:
            return np.inf
        return sum(knots.operations(axes, level) for axes in self.axes.values()) + size * sums**2

    def is_cheap(self, operations: float) -> bool:
        return not self.dimensions or self.operations(self.top) <= operations

    def family(self, level: int) -> GridMaps:
        if level not in self._families:
            grids = {name: knots.grid_at(axes, level) for name, axes in self.axes.items()}
            self._families[level] = GridMaps(self.sample.problem.maps, grids)
        return self._families[level]

    def terrain(self, part: Part, level: int) -> Terrain:
        shares = self._shares_in_knots(part, level) if self.sample.has_linear_sums else None
        return Terrain(self.sample, part, self.family(level), shares)

    def start(self, level: int, below: Summit | None = None, below_level: int = 0) -> np.ndarray:
        """w = 1 or, on this level's knots, a coarser level's worst case."""
        if below is None:
            return np.ones(self.family(level).size)
        return self._refinement(below_level, level) @ below.point.x

    def _refinement(self, coarse: int, fine: int) -> scipy.sparse.csr_array:
        pairs = zip(
            self.family(coarse).along.values(), self.family(fine).along.values(), strict=True
        )
        return scipy.sparse.block_diag([a.matrix(b.points()) for a, b in pairs], format="csr")

    def _shares_in_knots(self, part: Part, level: int) -> np.ndarray:
        """The grids are nested, so one pass on the finest gives the shares on them all."""
        sample = self.sample
        if (part, level) not in self._shares:
            if level < self.top:
                shares = self._shares_in_knots(part, self.top) @ self._refinement(level, self.top)
            elif part == "all":
                halves: tuple[Part, Part] = ("training", "held_out")
                shares = sum(
                    self._shares_in_knots(half, level)
                    * (sample.total_weights[half] / sample.total_weights["all"])[:, None]
                    for half in halves
                )
            else:
                slopes = sum_slopes(sample, part, {}, self.family(level).along)
                shares = np.concatenate(list(slopes.values()), axis=1)
            self._shares[part, level] = shares
        return self._shares[part, level]
