"""Features times their slopes, so that a map changes by no more than the L1 distance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from diffadvocate._util.arrays import Array, namespace
from diffadvocate._util.pytrees import Pytree
from diffadvocate.events.survey import Distribution
from diffadvocate.problem.mismodellings.protocol import Allowed


@dataclass(frozen=True, eq=False)
class Space(Pytree):
    """All w with low ≤ w ≤ high and |w(a) − w(b)| ≤ |a − b|₁. Arrays run over the features."""

    low: float
    high: float
    slopes: np.ndarray
    origins: np.ndarray
    """Subtracted first, so that a large offset costs no precision."""
    resolutions: np.ndarray
    """Zero where none is assumed."""
    axes: list[int] = field(init=False)
    """The features that w can depend on, or else the first."""
    gridded: list[int] = field(init=False)
    """Those with a resolution."""

    leaves = ("low", "high", "slopes", "origins", "resolutions")

    def __post_init__(self) -> None:
        axes, gridded = (np.flatnonzero(each).tolist() for each in (self.slopes, self.resolutions))
        vars(self).update(axes=axes or [0], gridded=gridded)

    @property
    def span(self) -> float:
        return self.high - self.low

    def place(self, features: Array) -> Array:
        """The (axes, events) points of (events, features)."""
        placed = [self.slopes[a] * (features[:, a] - self.origins[a]) for a in self.axes]
        return namespace(features).stack(placed)

    def features_at(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `place`."""
        features = np.tile(self.origins.astype(float), (points.shape[1], 1))
        features[:, self.axes] += points.T / np.where(self.slopes, self.slopes, 1)[self.axes]
        return features

    def spread(self, features: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | float]]:
        """Points and shares, such that w at each event is the sum of share × w(point).

        Along a feature with a resolution these are the two multiples around the event.
        """
        xp = namespace(features)
        corners: list[tuple[np.ndarray, np.ndarray | float]] = [(features, 1.0)]
        for axis in self.gridded:
            below = xp.floor(place := features[:, axis] / self.resolutions[axis])
            beyond = place - below
            is_axis = np.arange(len(self.slopes)) == axis
            corners = [
                (xp.where(is_axis, (knot * self.resolutions[axis])[:, None], corner), share * part)
                for corner, share in corners
                for knot, part in ((below, 1 - beyond), (below + 1, beyond))
            ]
        return [(self.place(corner), share) for corner, share in corners]


def space_of(assumed: Allowed, distributions: Sequence[Distribution]) -> Space:
    """Every feature must have a slope or a resolution, or be discrete."""
    low, high = assumed.range
    resolutions = np.array([assumed.resolution.get(name, 0.0) for name in assumed.features])
    slopes = []
    for slope, resolution, spread in zip(assumed.slopes, resolutions, distributions, strict=True):
        if slope == math.inf:
            # Crossing the whole range between neighbouring values is no constraint at all.
            slope = (high - low) / (resolution or np.diff(np.asarray(spread.categories)).min())
        slopes.append(slope)
    origins = np.array([spread.quantiles(0.5) for spread in distributions])
    return Space(low, high, np.array(slopes), origins, resolutions)


def joint_space(spaces: Sequence[Space]) -> Space:
    """A space that holds every product of one map from each, as a function of all the features."""
    if len(spaces) == 1:
        return spaces[0]
    sizes = [max(-each.low, each.high) for each in spaces]
    slopes = [s.slopes * math.prod(sizes[:n] + sizes[n + 1 :]) for n, s in enumerate(spaces)]
    origins = np.concatenate([each.origins for each in spaces])
    return Space(*product_range(spaces), np.concatenate(slopes), origins, np.zeros_like(origins))


def product_range(spaces: Sequence[Space]) -> tuple[float, float]:
    low = high = 1.0
    for each in spaces:
        corners = np.outer([low, high], [each.low, each.high])
        low, high = float(corners.min()), float(corners.max())
    return low, high
