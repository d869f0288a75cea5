"""The fewest shapes that span how the bins of a target can move together."""

from collections.abc import Sequence

import numpy as np

from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.advocate.interval.ellipsoid import enclosing_shapes
from diffadvocate.advocate.interval.figures import Interval, Variations
from diffadvocate.advocate.interval.fit import best_fit
from diffadvocate.advocate.interval.tangent import Maps
from diffadvocate.events.sample import Sample
from diffadvocate.problem.binned import target_axes

# Shapes are dropped while together they stay under this share of every bin's width.
NEGLIGIBLE = 0.02


def variations_of(
    sample: Sample,
    multigrid: Multigrid | None,
    intervals: Sequence[Interval],
    weights: Sequence[np.ndarray],
) -> Variations:
    """What can hide is put into an ellipsoid, and the noise is added in quadrature.

    That is done on the linearised problem. Each bin is then stretched to its own proved reach.

    Args:
        sample: its first check is the binned target, with no bounds.
        weights: those of each bin's estimate.
    """
    fit, observed = best_fit(Maps.of(sample, multigrid)), sample.observed
    tangent, count = fit.tangent(), len(intervals)
    estimating = np.reshape(weights, (count, len(observed.rows)))
    responses = np.eye(count, len(tangent.shifts), 1)
    responses[:, observed.rows] = -estimating
    centre = np.array([each.centre for each in intervals])
    biases = np.array([each.hidden + each.tolerated for each in intervals])
    units = np.maximum([each.half_width for each in intervals], 1e-12)

    def farthest(directions: np.ndarray) -> np.ndarray:
        """(2, directions, bins): the ends of what can hide along each, in units of the widths."""
        points = [
            responses @ tangent.shifts_at(tangent.extreme(own @ responses))
            + estimating @ (observed.shifts + np.sign(own @ estimating) * observed.tolerances)
            for own in np.r_[-directions, directions] / units
        ]
        return ((points - centre) / units).reshape(2, -1, count)

    corners = farthest(np.eye(count))
    reaches = abs(np.diagonal(corners, axis1=1, axis2=2)).max(axis=0)
    axes = np.linalg.svd(corners.reshape(-1, count))[2]

    def reach(directions: np.ndarray) -> np.ndarray:
        return abs(np.einsum("sab,ab->sa", farthest(directions), directions)).max(axis=0)

    hidden = enclosing_shapes(reach, axes)
    hidden *= np.maximum(biases / np.maximum(reaches, 1e-6), units)
    noise = estimating @ observed.covariance @ estimating.T
    noise += responses @ np.nan_to_num(fit.noise.covariance()) @ responses.T
    variances = [each.data_error**2 + each.simulation_error**2 for each in intervals]
    noise += np.diag(np.maximum(variances - np.diag(noise), 0))
    edges = tuple(axis.closed_edges() for axis in target_axes(sample.measurements[1]))
    return Variations(edges, centre, _fewest(hidden.T @ hidden + noise))


def _fewest(covariance: np.ndarray) -> np.ndarray:
    widths = np.sqrt(np.diag(covariance)).clip(min=1e-300)
    values, vectors = np.linalg.eigh(covariance / widths / widths[:, None])
    shapes = (vectors * np.sqrt(values.clip(min=0))).T
    is_needed = np.cumsum(shapes**2, axis=0).max(axis=1) > NEGLIGIBLE**2
    return with_largest_up(shapes[is_needed][::-1] * widths)


def with_largest_up(shapes: np.ndarray) -> np.ndarray:
    """A shape's sign is free, and this choice does not depend on the linear algebra library."""
    largest = np.take_along_axis(shapes, abs(shapes).argmax(axis=1, keepdims=True), axis=1)
    return shapes * np.sign(largest)
