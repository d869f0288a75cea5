"""A table without a calibration sample, whose bins have both tolerances and a common error."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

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


def least_chi2(values, covariance, tolerance, step):
    """Over w at the bins' centres, as its first value and its steps, and an offset for each bin."""
    count, whiten = len(values), np.linalg.inv(np.linalg.cholesky(covariance))
    design = whiten @ np.c_[np.tri(count), np.eye(count)]
    ends = np.r_[np.inf, np.full(count - 1, step), np.full(count, tolerance)]
    return 2 * scipy.optimize.lsq_linear(design, whiten @ values, (-ends, ends), "bvls").cost


def agreement_with(values, slope):
    count = len(values)
    errors = np.full(count, 0.002)
    table = da.Table({"x": np.arange(count + 1)}, values, errors, correlated={"common": 0.002})
    events = {"x": np.random.default_rng(0).uniform(0, count, 2000)}
    assumed = da.Map(["x"], (0.8, 1.2), {"x": slope}, table=table)
    problem = da.Problem({"s": events}, da.efficiency("s"), [], assumed)
    return da.bound(problem, directions="up").agreement


@pytest.mark.parametrize(("jump", "is_refuted"), [(0.02, False), (0.04, True)])
def test_each_bin_has_its_tolerance_only_once_in_the_chi2(jump, is_refuted):
    values = 1 + jump * (np.arange(12) >= 6) + np.random.default_rng(1).normal(0, 0.002, 12)
    covariance, slope = 0.002**2 * (np.eye(12) + 1), 0.004
    agreement = agreement_with(values, slope)
    expected = least_chi2(values, covariance, slope / 2, slope)
    assert agreement.chi2 == pytest.approx(expected, rel=0.01)
    assert agreement.is_refuted == is_refuted
    gentlest = agreement.gentlest * slope
    at_gentlest = least_chi2(values, covariance, gentlest / 2, gentlest)
    assert at_gentlest == pytest.approx(scipy.stats.chi2.ppf(0.95, 12), rel=0.08)


def test_a_tolerance_beside_a_covariance_matches_bounded_least_squares():
    """The map is constant, and only some of the checks have a tolerance."""
    rng = np.random.default_rng(2)
    mixing, observed = rng.normal(size=(6, 8)), 1 + rng.normal(0, 0.012, 6)
    covariance, tolerances = 1e-5 * mixing @ mixing.T, np.array([4, 4, 0, 8, 0, 4]) / 1e3
    x = {"x": rng.uniform(0, 1, 3000)}
    in_bins = da.efficiency("c", bins=da.Bins("x", count=6))
    check = da.Check(in_bins, tolerances, observed=observed, covariance=covariance)
    assumed = da.Map(["x"], (0.8, 1.2), {"x": 0.0})
    result = da.bound(da.Problem({"s": x, "c": x}, da.efficiency("s"), [check], assumed))
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    design, ends = whiten @ np.c_[np.ones(6), np.diag(tolerances)], np.r_[np.inf, np.ones(6)]
    best = scipy.optimize.lsq_linear(design, whiten @ observed, (-ends, ends), "bvls")
    assert result.agreement.chi2 == pytest.approx(2 * best.cost, rel=0.01)


def test_an_endless_tolerance_beside_observed_values_is_refused():
    with pytest.raises(da.InputError, match="a finite one"):
        da.Check(da.efficiency("control"), observed=1.0, error=0.01, tolerance=np.inf)
