"""A cheap ellipsoid over a quadratic form, by multiplicative weights."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from diffadvocate._util.progress import heed
from diffadvocate.advocate.proof.remainder import Ellipsoid, Remainder, covers
from diffadvocate.advocate.proof.search.neighbours import nearest_arcs

# So many of the worst directions are followed, each weighted by this power of its eigenvalue.
DIRECTIONS, SHARPNESS = 12, 3
# Each round multiplies the weights by this power of their strains.
PACE = 0.35


def find_ellipsoid(remainder: Remainder, form: np.ndarray, rounds: int) -> Ellipsoid:
    """Weight moves to the arcs and nodes that the form's worst directions strain most."""
    arcs = [
        block.start + nearest_arcs(each.distances, 2 * len(each.tree.nodes) + 3)
        for each, block in zip(remainder.anchors.values(), remainder.blocks.values(), strict=True)
    ]
    tails, heads = np.concatenate(arcs, axis=1)
    steps, halves = remainder.largest_squares(tails, heads)
    # Very short arcs would make the matrix so stiff that rounding decided whether it covers.
    sizes = np.r_[steps.clip(min=1e-4 * np.median(steps) if steps.size else 0), halves]
    loads = np.abs(form).sum(axis=1) * halves + 1e-300
    shares = np.concatenate([each / each.sum() for each in (loads[tails] + loads[heads], loads)])

    def ellipsoid(shares: np.ndarray) -> Ellipsoid:
        return Ellipsoid(tails, heads, *np.split(shares / sizes, [len(steps)]))

    vectors = np.random.default_rng(0).normal(size=(len(form), min(DIRECTIONS, len(form))))
    images, best = form @ vectors, (np.inf, shares)
    for count in range(rounds):
        heed()
        shares = shares / shares.sum() + 1e-4 / len(shares)
        matrix = ellipsoid(shares).matrix()
        try:
            values, vectors, images = _worst_directions(
                form, matrix, vectors, images, 2 if count else 8
            )
        except (np.linalg.LinAlgError, RuntimeError):
            break  # A range that dwarfs the steps has left the matrix singular to rounding.
        if not values[-1] > 0:
            best = 0.0, shares
            break
        best = min(best, (values[-1], shares), key=lambda pair: pair[0])
        weights = (values.clip(min=0) / values[-1]) ** SHARPNESS
        strains = np.r_[vectors[heads] - vectors[tails], vectors] ** 2 @ weights / sizes
        shares = shares * (strains / (shares @ strains) + 1e-3) ** PACE
    scale, shares = best if best[0] < np.inf else (0.0, shares)
    scale, growth = max(scale, 1e-12 * np.abs(form).sum(), 1e-100), 0.02
    while not covers(found := ellipsoid(shares * scale * (1 + growth)), form) and growth < 1e20:
        growth *= 3
    return found


def _worst_directions(
    form: np.ndarray,
    matrix: scipy.sparse.csc_array,
    vectors: np.ndarray,
    images: np.ndarray,
    steps: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The largest eigenvalues of the form against the matrix, their vectors and form @ those."""
    solve = scipy.sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", 0.0).solve
    for _ in range(steps):
        basis = np.linalg.qr(np.c_[vectors, solve(images)])[0]
        mapped = form @ basis
        values, mixes = scipy.linalg.eigh(basis.T @ mapped, basis.T @ (matrix @ basis))
        values, mixes = values[-DIRECTIONS:], mixes[:, -DIRECTIONS:]
        vectors, images = basis @ mixes, mapped @ mixes
    return values, vectors, images
