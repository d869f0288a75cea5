"""A small ellipsoid about the origin that holds a set, from the set's reach in a few directions."""

from collections.abc import Callable

import numpy as np
import scipy.spatial

# Corners are listed in at most so many dimensions, since their number grows exponentially.
MOST_DIMENSIONS = 6
# An axis under this share of the longest stays a side of a box.
THIN = 0.01
# Each round cuts off one corner for each dimension.
ROUNDS = 5
FITTING_STEPS = 200
# Reaches come from a linearised problem on a grid, and a close fit has no other room for that.
MARGIN = 1.1

Reach = Callable[[np.ndarray], np.ndarray]


def enclosing_shapes(reach: Reach, axes: np.ndarray) -> np.ndarray:
    """Shapes for which every point of the set is η @ shapes with |η| ≤ 1.

    Args:
        reach: for each of several directions, the largest |direction @ point| in the set.
        axes: an orthonormal basis, at best along the set's principal axes.
    """
    sides = reach(axes)
    segments = [side * axis[None] for side, axis in zip(sides, axes, strict=True)]
    order = np.argsort(-sides)
    count = min(int(np.sum(sides > THIN * sides.max())), MOST_DIMENSIONS)
    if count < 2:
        return _about_sum(segments)
    long = axes[order[:count]]
    try:
        close = _about_cut_box(lambda each: reach(each @ long), sides[order[:count]]) @ long
    except scipy.spatial.QhullError:
        return _about_sum(segments)
    parts = [MARGIN * close, *(segments[index] for index in order[count:])]
    return min(_about_sum(segments), _about_sum(parts), key=lambda each: np.sum(each**2))


def _about_sum(ellipsoids: list[np.ndarray]) -> np.ndarray:
    """Of the ellipsoids Σ Qᵢ/pᵢ with Σ pᵢ = 1, which all hold the sum, that of the least trace."""
    sizes = np.array([np.linalg.norm(each) for each in ellipsoids]).clip(min=1e-100)
    factors = np.sqrt(sizes.sum() / sizes)
    return np.concatenate([f * each for f, each in zip(factors, ellipsoids, strict=True)])


def _about_cut_box(reach: Reach, sides: np.ndarray) -> np.ndarray:
    """The box holds the set, and still does as the corners that stick out most are cut off."""
    walls = np.diag(1 / sides)
    for _ in range(ROUNDS):
        corners = _corners(walls)
        inverse = np.linalg.inv(_about_points(corners))
        normals = _farthest_apart(corners @ inverse) @ inverse.T
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        walls = np.r_[walls, normals / reach(normals).clip(min=1e-2 * sides.min())[:, None]]
    return _about_points(_corners(walls))


def _corners(walls: np.ndarray) -> np.ndarray:
    """Of |walls @ x| ≤ 1. They are the facets of the walls' convex hull."""
    facets = scipy.spatial.ConvexHull(np.r_[walls, -walls]).equations
    return facets[:, :-1] / -facets[:, -1:]


def _farthest_apart(points: np.ndarray) -> np.ndarray:
    """One for each dimension, among the longest, and in unlike directions."""
    lengths, chosen = np.linalg.norm(points, axis=1), []
    scores = lengths**8
    for _ in range(points.shape[1]):
        chosen.append(best := scores.argmax())
        scores = scores * (1 - (points @ points[best] / lengths / lengths[best]) ** 4)
    return points[chosen]


def _about_points(points: np.ndarray) -> np.ndarray:
    """The ellipsoid of the least trace is a multiple of √(Σ pᵢ xᵢxᵢᵀ) for some shares p.

    However roughly they are found, the last line makes it hold every point.
    """
    shares = np.ones(len(points))
    for _ in range(FITTING_STEPS):
        values, vectors = np.linalg.eigh(points.T * (shares / shares.sum()) @ points)
        radii = values.clip(min=1e-12 * values.max()) ** 0.25
        squares = np.sum((points @ vectors / radii) ** 2, axis=1)
        shares = (shares * squares / squares.max()).clip(min=1e-100)
    return np.sqrt(squares.max()) * (vectors * radii).T
