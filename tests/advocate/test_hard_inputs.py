"""Inputs on which a grid or a network can go blind, and so report too small a bias."""

import numpy as np
import pytest
import toys
from scipy.spatial import KDTree

import diffadvocate as da

ONE_CHECK = toys.CHECKS[:1]


def up(problem, method="exact"):
    return da.bound(problem, method, directions="up").up


def witness(channels, w):
    """The shift of an explicit w, after checking that it passes the 3% check."""
    shifts = {name: w(**columns).mean() - 1 for name, columns in channels.items()}
    assert abs(shifts["control"]) <= 0.03
    return shifts["signal"]


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("outlier", [1e9, -3e38])
def test_one_outlier_changes_next_to_nothing(dimensions, outlier):
    channels = toys.gaussians(dimensions=dimensions)
    clean = up(toys.problem(channels, checks=ONE_CHECK))
    for column in channels["control"].values():
        column[0] = outlier
    side = up(toys.problem(channels, checks=ONE_CHECK))
    assert side.limit == pytest.approx(clean.limit, rel=0.02)
    assert side.found == pytest.approx(clean.found, abs=4 * clean.found_error)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "neural"])
def test_a_fifth_of_the_events_at_a_sentinel(method):
    channels = toys.gaussians()
    for each in channels.values():
        each["x0"][:4000] = each["x1"][:4000] = -999_999
    known = witness(channels, lambda x0, x1: np.where(x0 < -99, 1, 1 + 0.3 * (x0 + x1)).clip(0, 2))
    side = up(toys.problem(channels), method)
    assert side.found > 0.3 * known
    if method == "exact":
        assert known < up(toys.problem(channels, checks=ONE_CHECK)).limit < 1.2 * known
    else:
        assert side.found > 0.85 * up(toys.problem(channels)).found


@pytest.mark.slow
def test_tails_over_many_decades():
    channels = {n: {c: np.exp(5 * v) for c, v in e.items()} for n, e in toys.gaussians().items()}
    known = witness(channels, lambda x0, x1: (0.3 * (x0 + x1)).clip(0, 1.41))
    signal, control = (0.3 * np.c_[*channels[name].values()] for name in ("signal", "control"))
    # Far out events lie so far apart that w can dip at each of the control's, within its slopes.
    is_lone = KDTree(signal).query(control, p=1)[0] > 2
    dips = KDTree(np.c_[control, np.where(is_lone, 0, control.sum(axis=1).clip(0, 1.8))])
    by_event = witness(
        channels, lambda x0, x1: dips.query(0.3 * np.c_[x0, x1, 0 * x0], p=1)[0].clip(0, 2)
    )
    side = up(toys.problem(channels, checks=ONE_CHECK))
    assert known < side.found < side.proof.attained < 1.15 * side.found
    assert 1.15 * side.found < by_event < side.limit <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("width", "slope"), [(0.003, 150), (0.0005, 40)])
def test_channels_that_differ_across_a_ridge_narrower_than_the_cells(width, slope):
    rng = np.random.default_rng(0)
    channels = {}
    # The channels share their places along the ridge, so that fitted noise does not cover the gap.
    along = rng.normal(size=50_000)
    for name, side in (("signal", 1), ("control", 0)):
        across = rng.normal(size=50_000)
        channels[name] = {"x0": along, "x1": along + width * (across + side)}
    known = witness(channels, lambda x0, x1: (1.025 + slope * (x1 - x0)).clip(0, 2))
    problem = toys.problem(channels, slope, ONE_CHECK)
    result = da.bound(problem, directions="up", settings=da.ExactSettings(3))
    assert result.up.proof.attained < known <= result.up.limit <= 1 + 1e-9
    is_loose = result.up.slack > result.up.limit / 3
    assert any("may be slack" in note for note in result.notes) == is_loose
    assert is_loose or result.up.limit < 1.2 * known


def test_the_limit_stays_within_what_the_range_allows():
    problem = toys.problem(toys.gaussians(0, 1, 4000), 1e6, ONE_CHECK, range=(0.5, 1.5))
    assert 0.45 < up(problem).limit <= 0.5 + 1e-6


def test_a_ceiling_out_of_reach_changes_nothing():
    channels = toys.gaussians(dimensions=1)
    low, high = (up(toys.problem(channels, range=(0, top))).limit for top in (100, 10_000))
    assert high == pytest.approx(low, rel=2e-3)


def test_bins_at_the_level_of_noise_leave_a_sensible_error():
    shape = da.efficiency("control", "control", bins=da.Bins("x0", count=50))
    side = up(toys.problem(toys.gaussians(), checks=[*ONE_CHECK, da.Check(shape, 0.03)]))
    assert 0.5 * side.limit < side.found < side.limit
    assert side.found_error < 0.05 * side.found


def test_a_function_is_read_afresh_for_each_problem():
    factors = []

    def scaled(efficiency):
        return factors[-1] * efficiency

    limits = []
    for factor in (1, 5):
        factors.append(factor)
        target = da.Measurement("scaled", [da.Sum("signal")], scaled)
        limits.append(up(toys.problem(toys.gaussians(0, 1, 2000), target=target)).limit)
    assert limits[1] == pytest.approx(5 * limits[0], rel=1e-3)


def test_a_column_that_one_channel_left_unfilled_is_pointed_out():
    channels = toys.gaussians(0, 1, 2000)
    channels["signal"]["x0"][:] = 0
    assert "Is it filled there?" in str(da.bound(toys.problem(channels)))


@pytest.mark.slow
def test_a_network_finds_a_difference_in_width_among_eight_features():
    channels = toys.gaussians(dimensions=8, distance=0)
    channels["signal"] = {name: 1.5 * column for name, column in channels["signal"].items()}

    def cone(**x):
        return (1.02 + 0.1 * (np.abs(list(x.values())).sum(axis=0) - 8 * 0.798)).clip(0, 2)

    side = up(toys.problem(channels, 0.1, ONE_CHECK), "auto")
    assert side.found > 0.88 * witness(channels, cone)
    rng = np.random.default_rng(0)
    assert toys.steepest(side.w, 2 * rng.normal(size=(5000, 8)), rng).max() < 0.1002
