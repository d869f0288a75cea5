"""The numbers behind the pictures of one map's worst cases."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffadvocate.advocate.result import Direction, Result
from diffadvocate.problem.mismodellings.protocol import Allowed
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.weighting import Shape
from diffadvocate.report.population import Entries, Population, population

PROFILED_ENTRIES = 6000
PROFILE_BINS = 20
CURVE_POINTS = 400
PLANE_CELLS = 96
BAND = (0.05, 0.95)


@dataclass(frozen=True, eq=False)
class Profile:
    """w along one feature: its mean, and the `BAND` that the other features spread it over."""

    positions: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    shares: np.ndarray | None = None
    """The events' weight at each position, so that a sparse bin's noise can count for little."""

    @property
    def swing(self) -> float:
        if len(self.mean) < 2:
            return 0.0
        return float(np.sqrt(np.cov(self.mean, aweights=self.shares, ddof=0)))


@dataclass(frozen=True, eq=False)
class MapView:
    name: str
    assumed: Allowed
    shapes: dict[Direction, Shape]
    events: Population

    @cached_property
    def pool(self) -> Entries:
        return self.events.pooled(PROFILED_ENTRIES)

    @cached_property
    def pool_w(self) -> dict[Direction, np.ndarray]:
        return {direction: w(self.pool.values) for direction, w in self.shapes.items()}

    @property
    def reach(self) -> float:
        """How far w strays where the events are, rather than in an empty corner."""
        strays = np.abs(np.stack(list(self.pool_w.values()), axis=1) - self.assumed.unchanged)
        least = 1e-3 * min(self.assumed.range[1] - self.assumed.range[0], 1)
        return float(Entries(strays, self.pool.weights).quantiles(0.95).max(initial=least))

    @cached_property
    def profiles(self) -> list[dict[Direction, Profile]]:
        """For each feature and direction."""
        rulers = self.events.rulers
        if len(rulers) == 1:
            points = rulers[0].centres(CURVE_POINTS)
            curves = {direction: w(points[:, None]) for direction, w in self.shapes.items()}
            return [{d: Profile(rulers[0].positions(points), w, w, w) for d, w in curves.items()}]
        return [
            {direction: self._profile(feature, w) for direction, w in self.pool_w.items()}
            for feature in range(len(rulers))
        ]

    @cached_property
    def pair(self) -> list[int]:
        """The one or two features along which w changes most, in their stated order."""
        if len(self.events.rulers) <= 2:
            return list(range(len(self.events.rulers)))
        swings = [sum(p.swing for p in each.values()) for each in self.profiles]
        return sorted(np.argsort(swings)[-2:].tolist())

    def plane(self, direction: Direction) -> np.ndarray:
        """w over `pair`, the first running across, with any other feature at its median."""
        mesh = np.meshgrid(*(self.events.rulers[i].centres(PLANE_CELLS) for i in self.pair))
        points = np.tile(self.pool.quantiles(0.5), (mesh[0].size, 1))
        points[:, self.pair] = np.stack(mesh, axis=-1).reshape(-1, 2)
        return np.reshape(self.shapes[direction](points), mesh[0].shape)

    def _profile(self, feature: int, w: np.ndarray) -> Profile:
        ruler, weights = self.events.rulers[feature], self.pool.weights
        positions = ruler.positions(self.pool.values[:, feature])
        edges = ruler.edges(PROFILE_BINS)
        bins = np.where(positions == edges[-1], len(edges) - 1, np.digitize(positions, edges))
        points = [
            (
                np.average(positions[rows], weights=weights[rows]),
                np.average(w[rows], weights=weights[rows]),
                *Entries(w[rows], weights[rows]).quantiles(BAND),
                weights[rows].sum(),
            )
            for index in range(1, len(edges))
            if weights[rows := bins == index].sum() > 0
        ]
        return Profile(*np.reshape(points, (-1, 5)).T)


def map_view(result: Result, problem: Problem, name: str) -> MapView:
    shapes = {direction: side.w.shapes[name] for direction, side in result.sides.items()}
    return MapView(name, problem.allowed[name], shapes, population(problem, name))
