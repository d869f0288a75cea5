"""All maps on given grids that keep to their ranges and slopes, as one convex family."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from diffadvocate._util.arrays import Array, namespace
from diffadvocate.advocate.sequential_lp import Program
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.mismodellings.protocol import Allowed
from diffadvocate.problem.weighting import Shape, Shapes
from diffadvocate.solvers.interior_point.mehrotra import Lattice, Solution, solve_on_lattice


def edges_of(knots: Sequence[Array], slopes: Sequence[float]) -> tuple[Array, Array, Array]:
    """A grid's edges, axis after axis: their heads, their tails, and the most that w steps."""
    xp, shape = namespace(knots), tuple(map(len, knots))
    numbers, heads, tails, steps = np.arange(math.prod(shape)).reshape(shape), [], [], []
    for axis, (slope, own) in enumerate(zip(slopes, knots, strict=True)):
        lines = np.moveaxis(numbers, axis, -1).reshape(-1, len(own))
        heads.append(lines[:, 1:].ravel())
        tails.append(lines[:, :-1].ravel())
        steps.append(xp.tile(slope * xp.diff(own), len(lines)))
    return np.concatenate(heads), np.concatenate(tails), xp.concatenate(steps)


class GridMaps:
    """The vector x holds each map's values at its knots, map after map.

    A multilinear map is steepest along the edges of its cells, so bounding the difference across
    each edge bounds its slopes everywhere.
    """

    def __init__(self, maps: Mapping[str, Allowed], grids: Mapping[str, Grid]) -> None:
        self.along = grids
        sizes = [grid.size for grid in grids.values()]
        self._starts = np.cumsum([0, *sizes])
        heads, tails, steps = [np.empty(0, int)], [np.empty(0, int)], [np.empty(0)]
        for (name, grid), start in zip(grids.items(), self._starts, strict=False):
            low, high = maps[name].range
            head, tail, step = edges_of(grid.knots, maps[name].slopes or (math.inf,))
            binding = step < np.max(high - low)
            heads.append(start + head[binding])
            tails.append(start + tail[binding])
            steps.append(step[binding])
        levels = [np.reshape([*maps[n].range, maps[n].unchanged], (3, -1)) for n in grids]
        spread = [
            np.broadcast_to(each, (3, size)) for each, size in zip(levels, sizes, strict=True)
        ]
        low, high, self.unchanged = np.concatenate(spread, axis=1, dtype=float)
        self.lattice = Lattice(low, high, *map(np.concatenate, (heads, tails, steps)))

    @property
    def size(self) -> int:
        return int(self._starts[-1])

    def by_map(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, self._starts[1:-1])

    def shapes(self, x: np.ndarray) -> Shapes:
        pairs = zip(self.along.items(), self.by_map(x), strict=True)
        return {name: Shape(terms=((grid, values),)) for (name, grid), values in pairs}

    def solve(self, program: Program) -> Solution:
        return solve_on_lattice(self.lattice, program.cost, program.rows, program.bounds)
