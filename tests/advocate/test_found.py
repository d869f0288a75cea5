"""Both advocates search where the target and the checks have their weight."""

import itertools

import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample

TENT = 0.289


def falling_tail(seed=0, size=2000, unit=1.0, shuffled=False, other=False):
    """A pT⁻⁵ spectrum in weighted slices. A tent shifts the target's bin by +28.9%."""
    rng, slices = np.random.default_rng(seed), np.array([20, 50, 150, 400, 1000, 3000.0])
    above = (slices / 20) ** -4
    pairs = itertools.pairwise(above)
    pt = np.concatenate([20 * rng.uniform(b, a, size) ** -0.25 for a, b in pairs])
    events = {"pt": unit * pt, "eta": rng.uniform(-2.5, 2.5, len(pt))}
    # With `other`, the bins are in a function of the feature, which only the events reveal.
    of, scale = (lambda events: 2 * events["pt"], 2 * unit) if other else ("pt", unit)
    events["u"] = np.repeat(-np.diff(above) / size, size)
    rows = rng.permutation(len(pt)) if shuffled else slice(None)
    low, middle, high = (
        da.efficiency("s", bins=da.Bins(of, scale * np.array(edges)), name=str(edges))
        for edges in ((150, 200), (200, 300), (300, 400))
    )
    return da.Problem(
        {"s": da.Channel({name: each[rows] for name, each in events.items()}, "u")},
        middle,
        [da.Check(low, 0.02), da.Check(high, 0.02)],
        da.Map(["pt", "eta"], (0.5, 1.5), {"pt": 0.005 / unit, "eta": 0.05}),
    )


def rare_corner(seed=0, size=20_000):
    """Weights over ten decades, a target where both features are large, and checks around it.

    Also the shift by a pyramid that passes them.
    """
    x, y = np.random.default_rng(seed).uniform(0, 12, (2, size))
    channel = da.Channel({"x": x, "y": y, "r": np.maximum(abs(x - 9), abs(y - 9))}, np.exp(-x - y))
    inner, ring = (
        da.efficiency("s", bins=da.Bins("r", edges), name=str(edges))
        for edges in ((0, 1), (1.5, 2.5))
    )
    checks = [da.Check(ring, 0.02), da.Check(da.efficiency("s"), 0.02)]
    assumed = da.Map(["x", "y"], (0.5, 1.5), {"x": 0.3, "y": 0.3})
    r = channel.columns["r"]
    pyramid = np.average(0.3 * (1.5 - r), weights=channel.weights * (r <= 1))
    return da.Problem({"s": channel}, inner, checks, assumed), pyramid


def grid_optimum(problem):
    sample, multigrid = prepare(problem)
    top = multigrid.grids.top
    maximum = multigrid.slp("all", top).maximise(
        1, sample.intervals, multigrid.outline(None, top), 1e-4
    )
    return maximum.reach


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "neural"])
def test_a_bin_in_a_falling_tail_is_found(method):
    results = da.sweep([falling_tail(seed) for seed in range(3)], method, 0, directions="up")
    assert min(each.up.found for each in results) > 0.85 * TENT


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "neural"])
def test_a_rare_corner_is_found(method):
    problem, pyramid = rare_corner()
    found = da.bound(problem, method, 0, directions="up").up.found
    assert found > max(pyramid, 0.85 * grid_optimum(problem))


def test_the_grid_resolves_the_tail_whatever_the_order_units_and_slices(monkeypatch):
    optimum = grid_optimum(falling_tail())
    assert optimum > TENT
    for change in ({"unit": 1000.0}, {"shuffled": True}, {"other": True}):
        assert grid_optimum(falling_tail(**change)) == pytest.approx(optimum, rel=1e-4)
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 1000)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 3000)
    assert grid_optimum(falling_tail()) == pytest.approx(optimum, rel=1e-4)
    monkeypatch.setattr("diffadvocate.events.survey.KEPT_EVENTS", 2000)
    assert grid_optimum(falling_tail()) == pytest.approx(optimum, rel=0.01)


def test_a_target_that_selects_by_its_quantity_is_resolved_too():
    problem = falling_tail()
    window = da.Sum("s", lambda events: (events["pt"] >= 200) & (events["pt"] <= 300))
    target = da.Measurement("window", [window], lambda total: total, relative=True)
    assert grid_optimum(problem.replace(target=target)) == pytest.approx(
        grid_optimum(problem), rel=1e-3
    )


def test_a_large_channels_sketch_keeps_the_tail(monkeypatch):
    problem = falling_tail(size=20_000)
    shapes = da.bound(falling_tail(), directions="up").up.w.shapes
    whole = np.diag(Noise(Sample(problem), "all", shapes).covariance())
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 1000)
    monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", 4000)
    sketched = Sample(problem)
    assert sum(len(chunk.weights) for chunk in sketched.sketch) < 5000
    np.testing.assert_allclose(
        np.diag(Noise(sketched, "all", shapes).covariance()), whole, rtol=0.2
    )
