"""The Lund tree: every splitting of a jet's Cambridge/Aachen history, with its coordinates."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.jets.cambridge import Merges, cluster
from diffadvocate.jets.particles import read_particles
from diffadvocate.jets.substructure import azimuth_difference

COORDINATES = ("ln_z", "ln_delta", "psi", "ln_m", "ln_kt")
# Branches closer than this coincide within float32's rounding, and count as one particle.
_SMALLEST_ANGLE = 1e-6


@dataclass(frozen=True, eq=False)
class LundTrees:
    """The splittings of many jets, jet after jet. Each comes before those of its branches.

    `trees[jets]` selects jets, by a slice, a mask or their numbers.

    Attributes:
        coordinates: (splittings, 5), in the order of `COORDINATES`.
        branches: (splittings, 2), the rows where the harder and the softer branch split next,
            or −1 where they do not.
        counts: how many splittings each jet has.
        kt_cut: the cut that has been applied.
    """

    coordinates: np.ndarray
    branches: np.ndarray
    counts: np.ndarray
    kt_cut: float = 0.0

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, jets: Any) -> "LundTrees":
        jets = np.atleast_1d(np.arange(len(self))[jets])
        counts = self.counts[jets]
        moves = np.repeat(self.starts[jets] - (np.cumsum(counts) - counts), counts)
        rows = np.arange(len(moves)) + moves
        branches = self.branches[rows]
        branches = np.where(branches < 0, -1, branches - moves[:, None])
        return LundTrees(self.coordinates[rows], branches, counts, self.kt_cut)

    def coordinate(self, name: str) -> np.ndarray:
        """Return a coordinate, such as "ln_kt", for each splitting."""
        if name not in COORDINATES:
            raise unknown_name("Lund coordinate", str(name), COORDINATES)
        return self.coordinates[:, COORDINATES.index(name)]

    @property
    def starts(self) -> np.ndarray:
        """The row of each jet's first splitting."""
        return np.cumsum(self.counts) - self.counts

    @property
    def jet(self) -> np.ndarray:
        """The jet of each splitting."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def primary(self) -> np.ndarray:
        """True for the splittings on the way from a jet's first along the harder branches."""
        return _reached(self.starts[self.counts > 0], self.branches[:, :1])

    def cut(self, kt_cut: float) -> "LundTrees":
        """Return the trees without the splittings below `kt_cut` and their softer branches."""
        if not (isinstance(kt_cut, Real) and self.kt_cut <= kt_cut < np.inf):
            raise InputError(
                f"kt_cut must be a number of at least {self.kt_cut:g}, not {kt_cut!r}. "
                "To undo a cut, make the trees again from the constituents."
            )
        if kt_cut == self.kt_cut:
            return self
        return _pruned(self, self.coordinate("ln_kt") >= np.log(kt_cut), float(kt_cut))


def lund_trees(constituents: Any, kt_cut: float = 0.0) -> LundTrees:
    """Recluster each jet with the Cambridge/Aachen algorithm, and list its splittings.

    Args:
        constituents: for each jet a list of records, or a dict of padded arrays, with `pt`,
            `rapidity` or `eta`, `phi` and optionally `mass`, or with `px`, `py`, `pz` and `E`.
            Or one array (jets, particles, 3 or 4) of pt, rapidity, φ and mass. Padding has a pt
            of 0. Trees are accepted too, and only cut.
        kt_cut: in the unit of pt. See `LundTrees.cut`.

    Returns:
        The `LundTrees`, with the Lund coordinates of every splitting.

    >>> trees = lund_trees([[[300.0, 0.0, 0.0], [100.0, 0.3, 0.4]]])
    >>> np.exp(trees.coordinate("ln_kt")).round(3)
    array([50.])
    """
    if isinstance(constituents, LundTrees):
        return constituents.cut(kt_cut)
    particles = read_particles(constituents)
    counts = np.maximum(particles.counts - 1, 0)
    coordinates, branches = np.empty((counts.sum(), 5)), np.empty((counts.sum(), 2), np.int64)
    passes = np.empty(counts.sum(), bool)
    for merges in cluster(particles):
        coordinates[merges.rows], branches[merges.rows], passes[merges.rows] = _splittings(merges)
    return _pruned(LundTrees(coordinates, branches, counts), passes, 0.0).cut(kt_cut)


def _splittings(merges: Merges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their coordinates, their harder and softer branches, and whether those lie apart."""
    pt, rapidity, phi = merges.branches
    along, around = rapidity[1] - rapidity[0], azimuth_difference(phi[1], phi[0])
    delta = np.maximum(np.sqrt(along**2 + around**2), _SMALLEST_ANGLE)
    psi = np.arctan2(along, around)
    psi += np.pi * (psi < 0) - np.pi * (psi == np.pi)
    softer = pt.min(axis=0)
    coordinates = [
        np.log(softer / pt.sum(axis=0)),
        np.log(delta),
        # arctan(Δy / Δφ) jumps by π at Δφ = 0, where rounding must not choose the side.
        psi - np.pi * ((psi > np.pi / 2) & (abs(around) > _SMALLEST_ANGLE)),
        # Only branches that coincide, which are pruned, can have no mass.
        np.log(np.maximum(merges.mass_squared, np.finfo(float).tiny)) / 2,
        np.log(softer * delta),
    ]
    branches = np.where(pt[1] > pt[0], merges.made_by[::-1], merges.made_by)
    return np.stack(coordinates, 1), branches.T, delta > _SMALLEST_ANGLE


def _pruned(trees: LundTrees, passes: np.ndarray, kt_cut: float) -> LundTrees:
    if passes.all():
        return replace(trees, kt_cut=kt_cut)
    # Where each splitting leads: to itself, or else to the next that passes on its harder side.
    # The extra entry at the end lets −1 lead to −1.
    leads = np.append(np.where(passes, np.arange(len(passes)), trees.branches[:, 0]), -1)
    while not np.array_equal(further := leads[leads], leads):
        leads = further
    branches = leads[trees.branches]
    kept = _reached(leads[trees.starts[trees.counts > 0]], branches)
    new_rows = np.append(np.cumsum(kept) - 1, -1)
    counts = np.bincount(trees.jet[kept], minlength=len(trees))
    return LundTrees(trees.coordinates[kept], new_rows[branches[kept]], counts, kt_cut)


def _reached(rows: np.ndarray, branches: np.ndarray) -> np.ndarray:
    reached = np.zeros(len(branches), bool)
    while len(rows := rows[rows >= 0]):
        reached[rows] = True
        rows = branches[rows].ravel()
    return reached
