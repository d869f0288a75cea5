"""Other starting points, for problems that may have several maxima.

An effect may have no slope at the simulation's own values: a window about a peak loses events to a
shift either way, a coupling that does not interfere enters squared, and so does a map that is
applied to two tracks which lie close together.
"""

import itertools

import numpy as np

from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.advocate.exact.plain_maps import plain_maps
from diffadvocate.advocate.sequential_lp import Maximum, SequentialLP, clearly_fails, violations
from diffadvocate.events.sums import weighted_sums_of_each
from diffadvocate.problem.weighting import Shape, Shapes

MOST_CORNERS = 32
INNER_POINTS_FOR_EACH_NUMBER, MOST_INNER_POINTS = 6, 32
RESTARTS = 3
# A place is worth a search if it promises this share more than the best so far.
PROMISE = 0.02
PRECISION = 3e-3


def best_start(multigrid: Multigrid, sign: int) -> Shapes:
    """The best maximum on the coarsest grid, from no mismodelling and from a scan of plain ones."""
    sample, slp, family = multigrid.sample, multigrid.slp("all", 0), multigrid.family(0)
    first = slp.maximise(sign, sample.intervals, family.unchanged, PRECISION)
    ends = np.where(np.isfinite(sample.intervals), sample.intervals, 0)

    @np.errstate(invalid="ignore")
    def promise(shifts: np.ndarray) -> float:
        """The Lagrangian. Were the problem linear, no place would beat the first."""
        room = np.array([[1], [-1]]) * (shifts[sample.check_rows] - ends)
        return float(
            np.nan_to_num(sign * shifts[0] + np.sum(first.multipliers * room), nan=-np.inf)
        )

    def standing(maximum: Maximum) -> tuple[bool, float]:
        passes = not clearly_fails(sample, maximum.point, sample.intervals)
        return passes, sign * maximum.point.reading.shifts[0]

    places = [*plain_maps(multigrid, 0), *_scan(multigrid, first.point.x)]
    readings = _shifts_at(multigrid, slp, places)
    promises = np.array(list(map(promise, readings)))
    passes, reached = standing(first)
    bar = reached + PROMISE * abs(reached) if passes else -np.inf
    order = np.argsort(-promises)
    # Where the checks had no price, the promises take no account of them.
    allowed = [i for i in order if not violations(sample, readings[i], sample.intervals).any()]
    worthy = [i for i in dict.fromkeys([*order[:RESTARTS], *allowed[:1]]) if promises[i] > bar]
    if any(assumed.features for assumed in sample.problem.allowed.values()):
        # No plain map has the shape of a maximum, so even a lesser promise may lead higher.
        worthy = list(dict.fromkeys([order[0], *worthy]))
    others = (slp.maximise(sign, sample.intervals, places[i], PRECISION) for i in worthy)
    return family.shapes(max([first, *others], key=standing).point.x)


def _shifts_at(
    multigrid: Multigrid, slp: SequentialLP, places: list[np.ndarray]
) -> list[np.ndarray]:
    """In one pass at most."""
    sample, family = multigrid.sample, multigrid.family(0)
    if sample.has_linear_sums:
        return [slp.at(x).reading.shifts for x in places]

    def shapes(x: np.ndarray) -> Shapes:
        """Most maps are constant at any one place, and then cost next to nothing."""
        pairs = zip(family.shapes(x).items(), family.by_map(x), strict=True)
        return {name: shape if np.ptp(own) else Shape(own[0]) for (name, shape), own in pairs}

    sums = weighted_sums_of_each(sample, "all", list(map(shapes, places)))
    return [sample.read_shifts("all", each).shifts for each in sums]


def _scan(multigrid: Multigrid, x: np.ndarray) -> np.ndarray:
    """x with the moving maps set to constants: corners of their ranges, and a Latin hypercube."""
    family, maps = multigrid.family(0), multigrid.sample.problem.allowed.items()
    groups = [
        entries
        for (name, assumed), own in zip(maps, family.by_map(np.arange(len(x))), strict=True)
        if name in multigrid.sample.problem.nonlinear
        for entries in ([own] if assumed.features else own[:, None])
    ]
    if not groups:
        return np.empty((0, len(x)))
    count, rng = len(groups), np.random.default_rng(0)
    if 2**count <= MOST_CORNERS:
        corners = np.array(list(itertools.product((0, 1), repeat=count)))
    else:
        corners = rng.integers(2, size=(MOST_CORNERS, count))
    inner = min(INNER_POINTS_FOR_EACH_NUMBER * count, MOST_INNER_POINTS)
    strata = rng.permuted(np.tile(np.arange(inner), (count, 1)), axis=1).T
    units = np.vstack([corners, (strata + 0.5) / inner])
    places, lattice = np.tile(x, (len(units), 1)), family.lattice
    for entries, unit in zip(groups, units.T, strict=True):
        span = (lattice.high - lattice.low)[entries]
        places[:, entries] = lattice.low[entries] + np.outer(unit, span)
    return places
