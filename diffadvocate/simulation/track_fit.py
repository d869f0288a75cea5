"""A least-squares track fit with multiple scattering, that inverts no matrix for any track.

In units of the resolution, the hits of one view have the covariance 1 + u·S, where only the number
u depends on the track. The combinations of hits that no straight line can change are the *modes*,
chosen so that S is diagonal among them. They are then independent for every u, and the fit is a
weighted sum over them. Its result is that of a Kalman filter and smoother.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate.simulation.tracker import Tracker


class Modes(NamedTuple):
    """For one pattern of hits. Lost hits leave rows and columns of zeros."""

    projection: Any
    """Hits to modes, with axes (mode, plane). A last row gives the unweighted slope."""
    bending: Any
    """The projection of a track with q/pz = 1/GeV."""
    scattering: Any
    """The diagonal of S."""
    slope_covariance: Any
    """Between the unweighted slope and each mode, over u."""


class Correction(NamedTuple):
    """What the fit adds to the track from which the hits were measured."""

    curvature: Array
    slopes: Array
    curvature_error: Array
    chi2: Array
    residuals: Array


def modes_of(tracker: Tracker, hit: np.ndarray) -> Modes:
    count, spare = len(hit), hit.sum() - 2
    projection, scattering, covariance = np.zeros((count - 1, count)), *np.zeros((2, count - 2))
    if spare > 0:
        resolution = np.asarray(tracker.resolution)[hit]
        line = np.column_stack([np.ones(count), tracker.planes])[hit] / resolution[:, None]
        kinks = (tracker.levers * tracker.scattering())[hit] / resolution[:, None]
        not_a_line = np.linalg.svd(line)[0][:, 2:].T
        rotation, spreads, _ = np.linalg.svd(not_a_line @ kinks, full_matrices=False)
        modes, slope = rotation.T @ not_a_line, np.linalg.pinv(line)[1]
        projection[:spare, hit], projection[-1, hit] = modes / resolution, slope / resolution
        scattering[:spare], covariance[:spare] = spreads**2, modes @ kinks @ (slope @ kinks)
    return Modes(projection, projection @ tracker.displacement, scattering, covariance)


@functools.lru_cache(maxsize=16)
def every_pattern(tracker: Tracker) -> Modes:
    """Along a last axis, whose index has a bit for each plane."""
    count = len(tracker.planes)
    patterns = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    return jax.tree.map(
        lambda *each: np.stack(each, axis=-1), *(modes_of(tracker, hit) for hit in patterns)
    )


def fit(
    tracker: Tracker, offsets: Array, hit: Array | None, strength: Callable[[Any], Array]
) -> Correction:
    """Fit the hits' `offsets` from any track, with axes (view, plane, track).

    The fit is linear, so nothing is lost by leaving that track out; and microns are never added
    to metres. `strength` gives u for a correction to the curvature. It is taken from a first,
    unweighted fit, so the weights do not know the true momentum.
    """
    count = len(tracker.planes)
    if hit is None:
        modes = modes_of(tracker, np.ones(count, bool))
        modes = jax.tree.map(lambda table: jnp.asarray(table[..., None]), modes)
    else:
        pattern = total(hit * 2 ** np.arange(count)[:, None])
        modes = jax.tree.map(
            lambda table: jnp.asarray(table).at[..., pattern].get(mode="promise_in_bounds"),
            every_pattern(tracker),
        )
    x, y = product(modes.projection, offsets)
    bending = modes.bending[:-1]
    u = strength(total(bending * x[:-1]) / total(bending**2))
    weights = 1 / (1 + u * modes.scattering)
    information = total(weights * bending**2)
    curvature = total(weights * bending * x[:-1]) / information
    left = jnp.stack([x - curvature * modes.bending, y])
    weighted = weights * left[:, :-1]
    variance = np.square(tracker.resolution)[:, None]
    return Correction(
        curvature=curvature,
        slopes=left[:, -1] - u * total(modes.slope_covariance * weighted),
        curvature_error=jax.lax.rsqrt(information),
        chi2=total(total(weighted * left[:, :-1])),
        residuals=variance * product(modes.projection[:-1].swapaxes(0, 1), weighted),
    )


def total(rows: Array) -> Array:
    """The sum over the last axis but one. Written out, it fuses with what is summed."""
    return functools.reduce(jnp.add, jnp.unstack(rows, axis=-2))


def product(matrices: Any, columns: Array) -> Array:
    """Each track's matrix times its column. Tracks lie along the last axis of both."""
    if matrices.shape[-1] == 1:
        return jnp.stack(
            [jnp.matmul(matrices[..., 0], view, precision="highest") for view in columns]
        )
    return total(matrices * columns[:, None])
