"""A table without a calibration sample, whose bins have both tolerances and a common error."""

import numpy as np

import diffadvocate as da


def test_the_best_fit_follows_the_table():
    values, errors = np.linspace(0.94, 0.99, 30), np.full(30, 0.002)
    table = da.Table({"x": np.arange(31)}, values, errors, correlated={"common": 0.002})
    events = {"x": np.random.default_rng(0).uniform(0, 30, 2000)}
    assumed = da.Map(["x"], (0.8, 1.2), {"x": 0.01}, table=table)
    result = da.bound(da.Problem({"s": events}, da.efficiency("s"), [], assumed), directions="up")
    (fit,) = result.agreement.checks
    assert np.all(abs(fit.fitted - fit.observed) < fit.error)
    assert np.all(result.up.checks[0].shift - fit.observed < fit.tolerance + 4.5 * fit.error)
