"""The ellipsoid about a set that is known only by its reach."""

import numpy as np
import pytest

from diffadvocate.advocate.interval.ellipsoid import enclosing_shapes


def shapes_about(points):
    axes = np.linalg.svd(points, full_matrices=False)[2]
    return enclosing_shapes(lambda directions: abs(directions @ points.T).max(axis=1), axes)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (2, 2), (4, 1), (4, 3), (5, 5), (9, 9)])
def test_it_holds_every_point(size, rank):
    rng = np.random.default_rng(size + rank)
    points = rng.exponential(size=(40, rank)) @ rng.normal(size=(rank, size))
    shapes = shapes_about(points)
    pulls = np.linalg.lstsq(shapes.T, points.T)[0].T
    np.testing.assert_allclose(pulls @ shapes, points, atol=1e-9)
    assert 0.5 < np.linalg.norm(pulls, axis=1).max() <= 1 + 1e-9


def test_it_is_closer_about_a_ball_than_the_one_through_the_corners_of_a_box():
    shapes = enclosing_shapes(lambda directions: np.linalg.norm(directions, axis=1), np.eye(4))
    radii = np.linalg.svd(shapes)[1]
    assert 1 <= radii.min() <= radii.max() < 0.75 * np.sqrt(4)


def test_a_point_needs_no_width():
    assert not shapes_about(np.zeros((4, 3))).any()
