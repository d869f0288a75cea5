"""A least-squares track fit with multiple scattering, that inverts no matrix for any track.

In units of the resolution, the hits of one view have the covariance 1 + u·S, where only the number
u depends on the track. The *modes* are combinations of hits that no straight line can change,
chosen so that S is diagonal among them. They are then independent for every u, and the fit is a
weighted sum over them. Its result is that of a Kalman filter and smoother.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.precise import dot
from diffadvocate.simulation.tracker.geometry import Tracker


class Modes(NamedTuple):
    projection: np.ndarray
    """Hits to modes, with axes (mode, plane). A last row gives the unweighted slope."""
    scattering: np.ndarray
    """The diagonal of S. This and the next are columns, with 0 in the last row."""
    slope_covariance: np.ndarray
    """Between the unweighted slope and each mode, over u."""


class Correction(NamedTuple):
    """What the fit adds to the track from which the hits were measured, and how well it fits."""

    curvature: Array
    slopes: list[Array]
    curvature_error: Array
    chi2: Array
    residuals: list[Array]


def modes_of(tracker: Tracker) -> Modes:
    resolution = np.array(tracker.resolution)
    line = np.vander(tracker.planes, 2) / resolution[:, None]
    kinks = tracker.levers * tracker.scattering() / resolution[:, None]
    not_a_line = np.linalg.svd(line)[0][:, 2:].T
    rotation, spreads, _ = np.linalg.svd(not_a_line @ kinks)
    modes, slope = rotation.T @ not_a_line, np.linalg.pinv(line)[0]
    columns = (np.append(v, 0)[:, None] for v in (spreads**2, modes @ kinks @ (slope @ kinks)))
    return Modes(np.vstack([modes, slope]) / resolution, *columns)


def fit(
    tracker: Tracker,
    offsets: Sequence[Array],
    hit: Array | None,
    strength: Callable[[Array], Array],
) -> Correction:
    """Fit the hits' `offsets` from any track, in x and in y, each with axes (plane, track).

    The fit is linear, so nothing is lost by leaving that track out, and microns are never added
    to metres. `strength` gives u for a correction to the curvature. That is taken from a first,
    unweighted fit, so the weights do not know the true momentum.
    """
    modes = modes_of(tracker)
    x, y = (_mixed(modes.projection, view) for view in offsets)
    bending = (modes.projection @ tracker.displacement)[:, None]
    gaps = [] if hit is None else [dot(modes.projection, gap) for gap in _gaps(tracker, hit)]

    is_mode = 1 - np.eye(len(bending))[:, -1:]
    first_x, first_bending = _without(gaps, [x, bending], is_mode)
    u = strength(
        _dot(first_bending, first_x, is_mode) / _dot(first_bending, first_bending, is_mode)
    )
    u = _repeated(u, len(bending))
    weights = is_mode / (1 + u * modes.scattering)
    x, y, bending = _without(gaps, [x, y, bending], weights)
    information = _dot(bending, bending, weights)
    curvature = _dot(bending, x, weights) / information
    left = [x - _repeated(curvature, len(bending)) * bending, y]
    to_planes = np.square(tracker.resolution)[:, None] * modes.projection.T
    to_slope = 1 - is_mode - u * modes.slope_covariance * weights
    return Correction(
        curvature=curvature,
        slopes=[total(to_slope * v) for v in left],
        curvature_error=lax.rsqrt(information),
        chi2=_dot(left[0], left[0], weights) + _dot(y, y, weights),
        # `is_mode` changes no value, but XLA leaves a lone product unvectorised.
        residuals=[_mixed(to_planes, weights * v * is_mode) for v in left],
    )


def can_be_fitted(tracker: Tracker, hit: Array) -> Array:
    """Whether a track has enough hits, and some field between them."""
    assert tracker.cuts is not None
    z, (start, end) = np.array(tracker.planes), tracker.magnet
    enough = total(hit.astype(int)) >= tracker.cuts.fewest_hits
    return enough & total(hit[z < end]) & total(hit[z > start])


def _gaps(tracker: Tracker, hit: Array) -> list[Array]:
    """The first lost hit of each track, the second and so on, as 1 among zeros."""
    assert tracker.cuts is not None
    lost = 1.0 - hit
    rank = lost * dot(np.tri(len(hit)), lost)
    return [1.0 * (rank == n + 1) for n in range(len(hit) - tracker.cuts.fewest_hits)]


def _without(gaps: list[Any], vectors: list[Any], weights: Any) -> list[Any]:
    """To lose a hit is to fit its position freely. That takes its direction out of the modes."""
    if not gaps:
        return vectors
    gap, *others = gaps
    norm = _dot(gap, gap, weights)
    scale = jnp.where(norm > 0, norm, 1)
    rest = [each - gap * (_dot(gap, each, weights) / scale) for each in others + vectors]
    return _without(rest[: len(others)], rest[len(others) :], weights)


def _dot(a: Any, b: Any, weights: Any) -> Array:
    return total(weights * a * b)


@jax.custom_jvp
def total(rows: Any) -> Array:
    """The sum over the first axis. Written out, it fuses with what is summed."""
    return functools.reduce(jnp.add, jnp.unstack(rows))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _repeated(row: Array, count: int) -> Array:
    return jnp.broadcast_to(row, (count, *row.shape))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mixed(matrix: np.ndarray, rows: Array) -> Array:
    return dot(matrix, rows)


def _linear_change(matrix: np.ndarray, change: Array) -> Array:
    """matrix @ change. Its gradient is a plain product, which XLA neither fuses nor transposes."""
    transposed = lax.optimization_barrier(jnp.asarray(matrix.T, change.dtype))
    return jnp.einsum("pm,pt->mt", transposed, change, precision="highest")


total.defjvp(lambda rows, changes: (total(*rows), changes[0].sum(axis=0)))
_mixed.defjvp(lambda matrix, rows, change: (_mixed(matrix, *rows), _linear_change(matrix, *change)))
# Fused, the sum over the rows in this gradient would be worked out again for each row that uses it.
_repeated.defjvp(
    lambda count, row, change: (
        _repeated(*row, count),
        _linear_change(np.ones((count, 1)), change[0][None]),
    )
)
