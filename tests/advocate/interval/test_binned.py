"""Targets with bins: each bin's figures, and how the bins move together."""

import json

import numpy as np
import pytest

import diffadvocate as da

RNG = np.random.default_rng(0)
SIGNAL = {"x": RNG.uniform(0, 3, 6000), "jets": RNG.integers(0, 4, 6000)}
CONTROL = {"x": RNG.uniform(0, 3, 6000)}
EDGES = [0, 1, 2, 3]


def problem_of(target, slope=0.05, checks=None):
    checks = [da.Check(da.efficiency("c"), 0.01)] if checks is None else checks
    assumed = da.Map(["x"], (0.7, 1.3), {"x": slope})
    return da.Problem({"s": SIGNAL, "c": CONTROL}, target, checks, assumed)


@pytest.fixture(scope="module")
def binned():
    problem = problem_of(da.efficiency("s", bins=da.Bins("x", EDGES)))
    return problem, da.bound(problem)


def test_each_bin_has_the_figures_of_its_own_problem(binned):
    problem, result = binned
    assert [each.target.name for each in result.bins] == [
        f"s efficiency for {low} ≤ x < {low + 1}" for low in range(3)
    ]
    # A ramp puts an outer bin one unit of x from the control's mean.
    assert result.bins[0].up.limit == pytest.approx(0.01 + 0.05, rel=0.03)
    alone = da.bound(problem.replace(target=da.efficiency("s", bins=da.Bins("x", [1, 2]))))
    assert result.bins[1].interval.high == pytest.approx(alone.interval.high, rel=1e-6)
    assert result.up.limit == pytest.approx(da.bound(problem_of(da.efficiency("s"))).up.limit, 1e-3)
    assert result.variations.correlation[0, 2] < 0 < result.variations.correlation[0, 1]


def test_the_variations_span_random_allowed_maps(binned):
    variations, rng, sizes = binned[1].variations, np.random.default_rng(1), []
    knots, cells = np.linspace(0, 3, 31), np.digitize(SIGNAL["x"], EDGES) - 1
    for _ in range(300):
        signs = np.sign(np.sin(rng.uniform(0, 4) * knots + rng.uniform(0, 7)))
        values = np.cumsum(0.005 * signs)
        values += rng.choice([-0.01, 0.01]) - np.interp(CONTROL["x"], knots, values).mean()
        shifts = np.bincount(cells, np.interp(SIGNAL["x"], knots, values)) / np.bincount(cells)
        pulls = np.linalg.lstsq(variations.shapes.T, shifts - variations.centre)[0]
        np.testing.assert_allclose(pulls @ variations.shapes + variations.centre, shifts, atol=1e-3)
        sizes.append(np.linalg.norm(pulls))
    assert 0.6 < max(sizes) <= 1


def test_a_constant_map_needs_one_variation_and_data_move_its_centre():
    check = da.Check(da.efficiency("c"), observed=0.95, error=0.01)
    result = da.bound(problem_of(da.efficiency("s", bins=da.Bins("x", count=3)), 0, [check]))
    np.testing.assert_allclose(result.variations.shapes, [[0.01] * 3], rtol=0.02)
    np.testing.assert_allclose(result.variations.centre, -0.05, atol=1e-4)
    np.testing.assert_allclose(result.variations.edges[0][1:-1], [1, 2], atol=0.06)


def test_an_event_on_an_inner_edge_counts_once():
    target = da.mean("s", "x", bins=da.Bins("jets", [0, 1, 3]))
    result = da.bound(problem_of(target), directions="up")
    means = [SIGNAL["x"][kept].mean() for kept in (SIGNAL["jets"] == 0, SIGNAL["jets"] > 0)]
    assert [each.target.nominal for each in result.bins] == pytest.approx(means)
    assert result.variations is None


def test_bins_can_act_on_some_channels_of_a_ratio():
    bins = da.Bins("jets", [0, 2, 4], channels=["s"])
    result = da.bound(problem_of(da.efficiency("c", "s", bins=bins)), directions="up")
    few = {"x": SIGNAL["x"][SIGNAL["jets"] < 2]}
    alone = problem_of(da.efficiency("c", "s")).replace(channels={"s": few, "c": CONTROL})
    assert result.bins[0].up.limit == pytest.approx(da.bound(alone).up.limit, rel=0.02)
    with pytest.raises(da.InputError, match="channel 'other'"):
        da.efficiency("c", "s", bins=da.Bins("jets", count=2, channels="other"))


def test_a_binned_result_is_saved_loaded_and_verified(binned, tmp_path):
    problem, result = binned
    path = da.save_result(result, tmp_path)
    record = json.loads(path.read_text())
    assert {"name", "down", "up", "interval"} <= record["bins"][2].keys()
    loaded = da.load_result(tmp_path)
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(loaded.variations.shapes, result.variations.shapes)
    np.testing.assert_array_equal(loaded.bins[1].up.w(SIGNAL), result.bins[1].up.w(SIGNAL))
    da.verify(loaded, problem)
    record["bins"][1]["up"]["limit"] *= 0.9
    path.write_text(json.dumps(record))
    with pytest.raises(da.InputError, match="its proof gives"):
        da.verify(da.load_result(tmp_path), problem)


def test_a_shape_leads_with_its_bins_and_gets_no_advice_on_its_total():
    problem = problem_of(da.efficiency("s", "s", bins=da.Bins("x", EDGES)))
    result = da.bound(problem)
    assert result.headline.startswith("Each bin has its own uncertainty, of up to ±5.")
    with pytest.raises(da.InputError, match="are a shape"):
        da.advise(problem)
