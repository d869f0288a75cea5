"""The maps that a physicist would try first: ramps, tents and constants, on a grid."""

from collections.abc import Iterator

import numpy as np

from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.events.survey import Distribution
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.mismodellings.protocol import Allowed

_LEVELS = np.linspace(0.025, 0.975, 20)
_MIDDLE = slice(5, 15)


def plain_maps(multigrid: Multigrid, level: int) -> Iterator[np.ndarray]:
    """Each map alone and then all together, as values at the knots. The rest stay unchanged."""
    family, maps = multigrid.family(level), multigrid.sample.problem.allowed
    lattice, entries = family.lattice, family.by_map(np.arange(family.size))
    profiles = [
        _profiles(assumed, family.along[name], multigrid.sample.emphasised[name])
        for name, assumed in maps.items()
    ]
    groups = [
        [(own, profile)] for own, each in zip(entries, profiles, strict=True) for profile in each
    ]
    for index in range(max(map(len, profiles))):
        pairs = zip(entries, profiles, strict=True)
        if len(alike := [(own, each[index]) for own, each in pairs if index < len(each)]) > 1:
            # Maps that multiply gain only when they vary together, or against each other.
            groups += [alike, [(own, (-1) ** n * each) for n, (own, each) in enumerate(alike)]]
    for group in groups:
        for sign in (1, -1):
            x = family.unchanged.copy()
            for own, profile in group:
                x[own] += sign * profile
            yield x.clip(lattice.low, lattice.high)


def _profiles(assumed: Allowed, grid: Grid, spreads: list[Distribution]) -> list[np.ndarray]:
    """Changes of one map: to an end of its range, then a ramp and a tent along each feature."""
    span = np.max(np.subtract(*assumed.range[::-1]))
    profiles = [np.full(grid.size, span)]
    places = np.unravel_index(np.arange(grid.size), grid.shape)
    for slope, knots, spread, place in zip(
        assumed.slopes, grid.knots, spreads, places, strict=False
    ):
        if len(knots) > 1:
            heights = np.r_[0, np.cumsum(np.minimum(slope * np.diff(knots), span))]
            typical = np.interp(spread.quantiles(_LEVELS), knots, heights)
            centre = typical[_MIDDLE].mean()
            tent = np.sort(np.abs(typical - centre))[_MIDDLE].mean() - np.abs(heights - centre)
            profiles += [(heights - centre)[place], tent[place]]
    return profiles
