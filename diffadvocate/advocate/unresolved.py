"""Differences between the channels that are too fine for a grid, and what they could be worth.

Nested grids cannot extrapolate to what none of them sees, such as the side of a narrow ridge on
which two strongly correlated features lie. The events can show it: the cells are halved again and
again, and each time a χ² says whether the channels part further than noise would make them.

Nor do grids foresee what is left along a steep axis, whose cells stay full of events long after the
grid's have emptied. There every parting counts, be it noise or not.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.grid import Grid
from diffadvocate.problem.sample import Sample

HALVINGS = 10
SIGNIFICANCE = 4.0
# An axis is steep if w can change, within a typical cell, by this share of its range, or by so many
# times as much as along the gentlest axis.
STEEP, LOPSIDED = 0.25, 2.0
# Events in the two halves of a part are taken to lie this share of its width apart. It would be ½
# for an even spread, but the teeth of a comb can lie further.
APART = 2 / 3
# Among a share of the events the χ² sees only part of a structure, so it counts this many times.
SPARSE = 3.0


class _Parts(NamedTuple):
    order: np.ndarray
    levels: list[tuple[scipy.sparse.csr_array, np.ndarray]]
    """After each halving: which of the ordered events each part holds, and its widths."""


class Unresolved(NamedTuple):
    """Generous estimates of what the target could still gain, and how full the cells are."""

    across_ridges: float = 0.0
    along_steep_axes: float = 0.0
    crowding: float = 1.0
    """How many times as often events share a cell as they would with independent features."""


def unresolved_gain(sample: Sample, grids: dict[str, Grid], pull: np.ndarray) -> Unresolved:
    """`pull` is the derivative of the Lagrangian by the sums."""
    per_weight = pull / sample.total_weights["all"]

    def in_map(name: str) -> tuple[float, ...]:
        chunks = [chunk for chunk in sample.sketch if list(chunk.maps) == [name]]

        def own() -> list[tuple[np.ndarray, ...]]:
            return [
                (c.features[0], per_weight @ c.plain_terms, np.ones(len(c.weights)) * c.chances)
                for c in chunks
            ]

        def gains(parts: list[Any]) -> tuple[float, ...]:
            if not parts:
                return tuple(Unresolved())
            features, kept, chances = map(np.concatenate, zip(*parts, strict=True))
            pulls = kept / np.sqrt(chances)
            quiet = np.linalg.norm(kept) / np.linalg.norm(pulls) if pulls.any() else 1.0
            return tuple(_in_one_map(sample, name, grids[name], features, pulls, float(quiet)))

        return sample.cluster.pooled("the margin", own, gains)

    ridges, steep, crowding = zip(*map(in_map, grids), strict=True)
    return Unresolved(sum(ridges), sum(steep), max(crowding))


def _in_one_map(
    sample: Sample, name: str, grid: Grid, features: np.ndarray, pulls: np.ndarray, quiet: float
) -> Unresolved:
    """`quiet` is the noise of all events over that of these, which may be a random share."""
    assumed = sample.problem.maps[name]
    # Along any other feature the knots are part of the assumption, and nothing lies between them.
    refined = [
        axis
        for axis, feature in enumerate(assumed.features)
        if 0 < assumed.slopes[axis] < math.inf
        and feature not in assumed.resolution
        and sample.features[name][axis].categories is None
    ]
    if not refined:
        return Unresolved()
    span, slopes = assumed.range[1] - assumed.range[0], np.array(assumed.slopes)

    def parts(halved: list[int], strides: list[int]) -> _Parts:
        # They do not depend on the pulls, so both directions and most scans share them.
        if (key := (grid, *strides, *halved)) not in sample.remembered:
            pairs = zip(grid.knots, strides, strict=True)
            own = Grid(tuple(np.union1d(knots[::stride], knots[-1]) for knots, stride in pairs))
            sample.remembered[key] = _halved(own, halved, features)
        return sample.remembered[key]

    swings = slopes * [np.median(np.diff(knots)) if len(knots) > 1 else 1 for knots in grid.knots]
    steep = [a for a in refined if swings[a] > min(STEEP * span, LOPSIDED * swings[refined].min())]

    def along(axis: int) -> float:
        # Cells of the other axes are joined until w can change as much across them.
        cells = STEEP * min(swings[axis], span) / np.maximum(swings, 1e-6 * swings[axis])
        strides = (2 ** np.log2(cells.clip(1, None)).astype(int)).tolist()
        halved = parts([axis], strides)
        seen = _parting_gain(halved, pulls, slopes[axis], span)
        if quiet == 1:
            return seen
        # Noise shrinks with more events. Structure does not, and may lie below the last halving.
        below = min(swings[axis] / 2**HALVINGS, span) * np.abs(pulls).sum() / 2
        structure = SPARSE * _gain(halved, pulls, slopes[[axis]], span)
        return min(seen, float(quiet * seen + structure + below))

    ridges = _gain(parts(refined, [1] * len(slopes)), pulls, slopes[refined], span)
    if (grid, "crowding") not in sample.remembered:
        sample.remembered[grid, "crowding"] = _crowding(grid, features)
    return Unresolved(ridges, sum(map(along, steep)), sample.remembered[grid, "crowding"])


def _crowding(grid: Grid, features: np.ndarray) -> float:
    def sharing(cells: np.ndarray) -> float:
        counts = np.bincount(cells)
        return float(counts @ (counts - 1) + 1) / len(cells) ** 2

    cells = grid.cells(features)
    together = sharing(np.ravel_multi_index(cells, grid.shape))
    return max(together / math.prod(map(sharing, cells)), 1.0)


def _parting_gain(parts: _Parts, pulls: np.ndarray, slope: float, span: float) -> float:
    """Opposite pulls cancel in a part. Once a halving parts them, w can differ between them."""
    pulls = pulls[parts.order]
    moments = np.stack([pulls, np.abs(pulls)], axis=1)
    gain = 0.0
    for level, (members, (widths,)) in enumerate(parts.levels):
        net, mass = (members @ moments).T
        swing = APART * slope * widths
        # What still cancels here was counted as parted, one halving before.
        counted = np.minimum(2 * swing, span) if level else 0
        gain += (np.minimum(swing, span) - counted) @ (mass - np.abs(net)) / 2
    return float(gain)


def _gain(parts: _Parts, pulls: np.ndarray, slopes: np.ndarray, span: float) -> float:
    pulls = pulls[parts.order]
    moments = np.stack([pulls, np.abs(pulls), pulls**2], axis=1)
    gain, earlier = 0.0, None
    for members, widths in parts.levels:
        net, mass, squares = (members @ moments).T
        # A part in which one event has all the pull says nothing.
        shared = np.flatnonzero(squares < 0.999 * mass**2)
        net, mass, squares, swing = (each[shared] for each in (net, mass, squares, slopes @ widths))
        parting = (net**2 - squares) / (mass - squares / mass)
        if earlier is not None:
            reach = np.minimum(2 * swing, 2 * span)
            noise = np.sqrt(2 * np.sum((reach * squares / mass) ** 2))
            excess = max(reach @ parting - earlier[0] - SIGNIFICANCE * noise, 0)
            # Half of the weight that parts moves by half of a cell; then Cauchy and Schwarz.
            gain += np.sqrt(earlier[1] * excess) / 4
        reach = np.minimum(swing, 2 * span)
        earlier = reach @ parting, reach @ mass
    return float(gain)


def _halved(grid: Grid, refined: list[int], features: np.ndarray) -> _Parts:
    cells, widths, digits = np.zeros(len(features), np.int64), [], 0
    for axis, (knots, cell) in enumerate(zip(grid.knots, grid.cells(features), strict=True)):
        if axis in refined:
            widths.append(np.diff(knots).take(cell))
            place = ((features[:, axis] - knots.take(cell)) / widths[-1]).clip(0, 1 - 1e-9)
            digits = 2 * digits + _spread_bits(len(refined)).take((place * 2**HALVINGS).astype(int))
        elif len(knots) > 1:
            cell = cell + (features[:, axis] >= knots[-1])
        cells = cells * len(knots) + cell
    # In this order the events of any part of a cell are neighbours.
    codes = cells << HALVINGS * len(refined) | digits
    order = np.argsort(codes)
    codes, rows, ones = codes[order], np.arange(len(codes), dtype=np.int32), np.ones(len(codes))
    levels = []
    for halvings in range(HALVINGS + 1):
        parts = codes >> (HALVINGS - halvings) * len(refined)
        is_first = np.diff(parts, prepend=-1, append=-1) != 0
        # Lone events say nothing, and leaving them out makes the next halving quick.
        kept = np.flatnonzero(~(is_first[:-1] & is_first[1:]))
        codes, rows, starts = codes[kept], rows[kept], np.flatnonzero(is_first[kept])
        ends = np.r_[starts, len(rows)].astype(np.int32)
        members = scipy.sparse.csr_array((ones[: len(rows)], rows, ends), (len(starts), len(ones)))
        firsts = order[rows[starts]]
        levels.append((members, np.stack([each[firsts] for each in widths]) / 2**halvings))
    return _Parts(order, levels)


def _spread_bits(stride: int) -> np.ndarray:
    """Each number with its bits `stride` apart, so that several interleave (a Morton code)."""
    numbers = np.arange(2**HALVINGS)
    return np.sum([(numbers >> bit & 1) << stride * bit for bit in range(HALVINGS)], axis=0)
