"""Cambridge/Aachen clustering of many jets at once, each down to a single four-momentum.

The jets lie along the last axis of every table, so that each of NumPy's loops is a long one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diffadvocate.jets.particles import Particles
from diffadvocate.jets.substructure import azimuth_difference

# Enough to spread NumPy's cost for each call, and few enough to stay in a CPU's cache.
_SLOTS_AT_ONCE = 2**16


class Merges(NamedTuple):
    """Those of some jets, in a frame where each jet's hardest particle has y = φ = 0."""

    branches: np.ndarray
    """pt, rapidity and φ of both branches, as (3, 2, merges)."""
    mass_squared: np.ndarray
    """Of their sum."""
    rows: np.ndarray
    """A jet of n particles has n − 1 rows. Jet follows jet, and a jet's last merge is first."""
    made_by: np.ndarray
    """The row of the merge that made each branch, or −1 for a particle, as (2, merges)."""


def cluster(particles: Particles) -> Iterator[Merges]:
    """Join the closest pair in rapidity and φ by adding their four-momenta, until one is left."""
    counts = particles.counts
    sizes = np.maximum(counts - 1, 0)
    starts, first_rows = np.cumsum(counts) - counts, np.cumsum(sizes) - sizes
    waiting = np.argsort(-counts)[: np.count_nonzero(sizes)]
    while len(waiting):
        jets, waiting = np.split(waiting, [max(_SLOTS_AT_ONCE // counts[waiting[0]], 1)])
        ordered = _ordered(particles, starts[jets], counts[jets])
        yield _merge_all(ordered, counts[jets], first_rows[jets])


def _ordered(particles: Particles, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """The columns as (slots, jets), in an order that the input's own does not affect."""
    slots = np.arange(counts[0])
    real = slots < counts[:, None]
    rows = starts[:, None] + slots * real
    softness = np.where(real, -particles.pt[rows], slots)
    order = softness.argsort()
    tied = np.flatnonzero((np.diff(np.sort(softness)) == 0).any(axis=1))
    keys = particles.phi[rows[tied]], particles.rapidity[rows[tied]], softness[tied]
    order[tied] = np.lexsort(keys)
    rows = np.ascontiguousarray((starts[:, None] + order * real).T)
    return [column.take(rows) for column in particles[:4]]


def _merge_all(columns: list[np.ndarray], counts: np.ndarray, first_rows: np.ndarray) -> Merges:
    """`counts` falls, and a jet joins in when the others are down to its count."""
    pt, rapidity, phi, mass = columns
    slots = _Slots(rapidity - rapidity[0], azimuth_difference(phi, phi[0]), counts)
    # The particles come first, and each merge adds a node. The rows are px, py, E + pz, E − pz
    # and m², and then pt, rapidity and φ.
    nodes = np.empty((8, pt.size + counts.sum() - len(counts)))
    nodes[5:, : pt.size] = pt.ravel(), slots.rapidity.ravel(), slots.phi.ravel()
    nodes[:5, : pt.size] = _momenta(nodes[5:, : pt.size], mass.ravel())
    made_by, pairs, end = np.full(nodes.shape[1], -1), [], pt.size
    for left in range(counts[0], 1, -1):
        active = int(np.count_nonzero(counts >= left))
        start, end = end, end + active
        pair = slots.closest(left, active)
        pairs.append(slots.node.take(slots.places(pair)))
        px, py, plus, minus, _ = nodes[:5, start:end] = _summed(nodes[:5].take(pairs[-1], axis=1))
        nodes[6:, start:end] = np.log(plus / minus) / 2, np.arctan2(py, px)
        made_by[start:end] = first_rows[:active] + (left - 2)
        slots.replace(pair, left, np.arange(start, end), *nodes[6:, start:end])
    merged, branches = nodes[:, pt.size :], np.hstack(pairs)
    merged[5] = np.sqrt(merged[0] ** 2 + merged[1] ** 2)
    return Merges(
        nodes[5:].take(branches, axis=1), merged[4], made_by[pt.size :], made_by.take(branches)
    )


def _momenta(polar: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, ...]:
    pt, rapidity, phi = polar
    transverse, boost = np.sqrt(pt**2 + mass**2), np.exp(rapidity)
    return pt * np.cos(phi), pt * np.sin(phi), transverse * boost, transverse / boost, mass**2


def _summed(pairs: np.ndarray) -> np.ndarray:
    """The pairs' momenta. m² is a sum of squares, since E² − p² would cancel for a soft branch."""
    px, py, plus, _, mass_squared = pairs
    total = pairs[:, 0] + pairs[:, 1]
    # With the shares a and b of E + pz: m² = m₁²/a + m₂²/b + |b·pT₁ − a·pT₂|²/ab.
    a, b = plus / total[2]
    relative = (b * px[0] - a * px[1]) ** 2 + (b * py[0] - a * py[1]) ** 2
    total[4] = (b * mass_squared[0] + a * mass_squared[1] + relative) / (a * b)
    return total


class _Slots:
    """What is left of each jet, in tables of (slots, jets).

    Each particle remembers a neighbour, and searches anew only when either has been merged. Of
    the closest pair, the one that searched last then remembers a pair that is as close.
    """

    def __init__(self, rapidity: np.ndarray, phi: np.ndarray, counts: np.ndarray) -> None:
        self.rapidity, self.phi, self.jets = rapidity, phi, np.arange(len(counts))
        self.node = np.arange(phi.size).reshape(phi.shape)
        self.gap = np.full(phi.shape, np.inf)
        self.neighbour = np.zeros(phi.shape, np.min_scalar_type(len(phi)))
        self.slot = np.arange(len(phi), dtype=self.neighbour.dtype)[:, None]
        # A sum lies between its parts in φ, so within a half circle nothing ever wraps around.
        self.may_wrap = np.ptp(phi, axis=0).max() > 3
        # At first it is enough that each pair is seen by one of its two particles.
        for slot in range(1, len(phi)):
            active = np.count_nonzero(counts > slot)
            offsets = (each[:slot, :active] - each[slot, :active] for each in (rapidity, phi))
            squares = self._squares(*offsets)
            self.gap[slot, :active], self.neighbour[slot, :active] = self._least(squares)

    def places(self, slots: np.ndarray) -> np.ndarray:
        """The flat index of a slot in each of the first jets."""
        return slots.astype(np.intp) * len(self.jets) + self.jets[: slots.shape[-1]]

    def closest(self, left: int, active: int) -> np.ndarray:
        """The lower and the higher slot of each jet's closest pair."""
        _, one = self._least(self.gap[:left, :active])
        other = self.neighbour.take(self.places(one))
        return np.array([np.minimum(one, other), np.maximum(one, other)])

    def replace(self, pair: np.ndarray, left: int, *merged: np.ndarray) -> None:
        """Put the node, rapidity and φ of each pair's sum in its place."""
        (kept, freed), last, active = self.places(pair), left - 1, pair.shape[1]
        tables = self.node, self.rapidity, self.phi, self.neighbour, self.gap
        for table, values in zip(tables, merged, strict=False):
            table.ravel()[kept] = values
        # The last particle takes the freed place, so that the live ones stay a rectangle.
        for table in tables:
            table.ravel()[freed] = table[last, :active].copy()
        live = self.neighbour[:last, :active]
        is_stale = ((live == pair[0]) | (live == pair[1])) & (self.slot[:last] != pair[0])
        live -= (live == last) * (last - pair[1])
        directions = self.rapidity[:last], self.phi[:last]
        self._search(pair[0], kept, [each[:, :active] for each in directions])
        slots, jets = np.divmod(np.flatnonzero(is_stale), active)
        others = [each.take(jets, axis=1) for each in directions]
        self._search(slots, slots * len(self.jets) + jets, others)

    def _search(self, slots: np.ndarray, places: np.ndarray, others: list[np.ndarray]) -> None:
        """Give these particles their nearest neighbour among the directions in their jets."""
        own = self.rapidity.take(places), self.phi.take(places)
        squares = self._squares(*map(np.subtract, others, own))
        squares[slots, np.arange(len(slots))] = np.inf
        self.gap.ravel()[places], self.neighbour.ravel()[places] = self._least(squares)

    def _squares(self, along: np.ndarray, around: np.ndarray) -> np.ndarray:
        """The squared distances. It overwrites both differences."""
        if self.may_wrap:
            np.minimum(np.abs(around, out=around), 2 * np.pi - around, out=around)
        return np.add(np.square(along, out=along), np.square(around, out=around), out=along)

    def _least(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's minimum, and a slot that has it. `argmin` would go column by column."""
        least = values.min(axis=0)
        return least, ((values == least).view(np.uint8) * self.slot[: len(values)]).max(axis=0)
