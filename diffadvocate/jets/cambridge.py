"""Cambridge/Aachen clustering of many jets at once, each down to a single four-momentum."""

from typing import NamedTuple

import numpy as np

from diffadvocate.jets.particles import Particles
from diffadvocate.jets.substructure import azimuth_difference

# Sizes that spread NumPy's cost for each call, and still fit a CPU's cache.
_JETS_AT_ONCE = 2048
_DISTANCES_AT_ONCE = 2**15


class Merges(NamedTuple):
    """A jet of n particles has n − 1. They lie jet after jet, and a jet's last one is first."""

    momenta: np.ndarray
    """px, py, E + pz, E − pz and m² of both branches, as (5, 2, merges). The frame is rotated
    and boosted along the beam, so that the jet's hardest particle has y = φ = 0."""
    branches: np.ndarray
    """The row of the merge that made each branch, or −1 for a particle, as (2, merges)."""


def direction(momenta: np.ndarray) -> np.ndarray:
    """The rapidity and φ."""
    px, py, plus, minus, _ = momenta
    return np.stack([np.log(plus / minus) / 2, np.arctan2(py, px)])


def summed(pairs: np.ndarray) -> np.ndarray:
    """The pairs' momenta. m² is a sum of squares, since E² − p² would cancel for a soft branch."""
    px, py, plus, _, mass_squared = pairs
    # With the shares a and b of E + pz: m² = m₁²/a + m₂²/b + |b·pT₁ − a·pT₂|²/ab.
    a, b = plus / plus.sum(axis=0)
    relative = (b * px[0] - a * px[1]) ** 2 + (b * py[0] - a * py[1]) ** 2
    total = pairs.sum(axis=1)
    total[4] = (b * mass_squared[0] + a * mass_squared[1] + relative) / (a * b)
    return total


def cluster(particles: Particles) -> Merges:
    """Join the closest pair in rapidity and φ by adding their four-momenta, until one is left."""
    counts = particles.counts
    sizes = np.maximum(counts - 1, 0)
    starts, first_rows = np.cumsum(counts) - counts, np.cumsum(sizes) - sizes
    merges = Merges(np.empty((5, 2, sizes.sum())), np.empty((2, sizes.sum()), np.int64))
    joined = np.flatnonzero(sizes)
    for at in range(0, len(joined), _JETS_AT_ONCE):
        jets = joined[at : at + _JETS_AT_ONCE]
        jets = jets[np.argsort(-counts[jets])]
        momenta = _padded_momenta(particles, starts[jets], counts[jets])
        _merge_all(momenta, counts[jets], first_rows[jets], merges)
    return merges


def _padded_momenta(particles: Particles, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """As (5, jets, particles), in an order and a frame that the input's own do not affect."""
    slots = np.arange(counts.max())
    real = slots < counts[:, None]
    rows = starts[:, None] + slots * real
    pt, rapidity, phi, mass = (column[rows] for column in particles[:4])
    order = np.lexsort((phi, rapidity, -pt * real))
    pt, rapidity, phi, mass = (np.take_along_axis(x, order, 1) for x in (pt, rapidity, phi, mass))
    phi, boost = azimuth_difference(phi, phi[:, :1]), np.exp(rapidity - rapidity[:, :1])
    light_cone = np.hypot(pt, mass) * [boost, 1 / boost]
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), *light_cone, mass**2])


def _merge_all(
    momenta: np.ndarray, counts: np.ndarray, first_rows: np.ndarray, out: Merges
) -> None:
    """`counts` falls, and a jet joins in when the others are down to its count.

    Each particle remembers a neighbour, and searches anew only when either has been merged. Of
    the closest pair, the one that searched last then remembers a pair that is as close.
    """
    directions = direction(momenta)
    made_by = np.full(momenta.shape[1:], -1)
    neighbour = np.full(momenta.shape[1:], -1)
    gap = np.empty(momenta.shape[1:])
    for left in range(counts[0], 1, -1):
        active = np.count_nonzero(counts >= left)
        jets, live = np.arange(active), neighbour[:active, :left]
        _search(directions[:, :active, :left], live, gap)
        one = gap[:active, :left].argmin(axis=1)
        pair = np.sort([one, live[jets, one]], axis=0)
        kept, freed = pair
        rows = first_rows[:active] + left - 2
        parts = momenta[:, jets, pair]
        out.momenta[:, :, rows], out.branches[:, rows] = parts, made_by[jets, pair]
        total = summed(parts)
        momenta[:, jets, kept], directions[:, jets, kept] = total, direction(total)
        made_by[jets, kept], live[jets, kept] = rows, -1
        live[(live == kept[:, None]) | (live == freed[:, None])] = -1
        # The last particle takes the freed place, so that the live ones stay a rectangle.
        np.copyto(live, freed[:, None], where=live == left - 1)
        for array in (momenta, directions, made_by, neighbour, gap):
            array[..., jets, freed] = array[..., :active, left - 1]


def _search(directions: np.ndarray, neighbour: np.ndarray, gap: np.ndarray) -> None:
    """Give the particles without a neighbour their nearest one, and its squared distance."""
    all_jets, all_slots = np.nonzero(neighbour < 0)
    step = max(_DISTANCES_AT_ONCE // neighbour.shape[1], 1)
    for at in range(0, len(all_jets), step):
        jets, slots = all_jets[at : at + step], all_slots[at : at + step]
        along, around = (each[jets] - each[jets, slots][:, None] for each in directions)
        around = np.abs(around, out=around)
        squares = along**2 + np.minimum(around, 2 * np.pi - around) ** 2
        each = np.arange(len(jets))
        squares[each, slots] = np.inf
        nearest = squares.argmin(axis=1)
        neighbour[jets, slots], gap[jets, slots] = nearest, squares[each, nearest]
