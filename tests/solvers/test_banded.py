"""The band factor's shortcuts, against dense algebra."""

import numpy as np
import scipy.linalg

from diffadvocate.solvers.interior_point.banded import BandCholesky


def test_copied_columns_and_empty_blocks_are_spared_without_changing_the_answer():
    rng, size = np.random.default_rng(0), 300
    band = np.r_[np.full((1, size), 6.0), rng.uniform(-1, 1, (2, size))]
    for end in (100, 110, 300):
        band[1, end - 1] = band[2, end - 2 : end] = 0
    lower = sum(np.diag(row[: size - k], -k) for k, row in enumerate(band))
    columns = rng.normal(size=(size, 12))
    columns[100:, :5] = columns[:110, 5:9] = 0
    columns = np.c_[columns, -columns, np.zeros(size)]
    expected = scipy.linalg.solve_triangular(np.linalg.cholesky(lower), columns, lower=True)

    factor = BandCholesky(band)
    assert factor.has_structure(columns)
    assert not factor.has_structure(rng.normal(size=columns.shape))
    solved, products = factor.whitened(columns)
    np.testing.assert_allclose(solved, expected, atol=1e-12)
    np.testing.assert_allclose(products, expected.T @ expected, atol=1e-10)
