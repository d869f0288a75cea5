"""Answers that must not depend on how the numbers happen to be stored or scaled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial

import diffadvocate as da
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.advocate.sequential_lp import clearly_fails
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.events.sums import pull_spread
from diffadvocate.solvers.interior_point.mehrotra import Lattice, solve_on_lattice

RNG = np.random.default_rng(0)
SIGNAL, CONTROL = RNG.gamma(4, 1, 8000), RNG.gamma(3, 1, 8000)
CHECK = da.Check(da.efficiency("c"), 0.03)


def problem(signal, control, slope=None, target=None, check=CHECK):
    assumed = da.Map(["x"], (0.5, 1.5), {} if slope is None else {"x": slope})
    channels = {"s": {"x": signal, "far": signal + 1e9}, "c": {"x": control, "far": control + 1e9}}
    return da.Problem(channels, target or da.efficiency("s"), [check], assumed)


def maximum(problem):
    sample, multigrid = prepare(problem)
    top = multigrid.grids.top
    return multigrid.slp("all", top).maximise(
        1, sample.intervals, multigrid.outline(None, top), 1e-4
    )


def dealt(values):
    rng, odds = np.random.default_rng(0), np.linspace(2, 1, len(values))
    return rng.choice(values, 8000), rng.choice(values, 8000, p=odds / odds.sum())


@pytest.mark.parametrize(
    "values", [[0.1, 0.2, 0.3], 0.1 * np.arange(1, 51), [1e6 + 0.1, 1e6 + 0.7]]
)
def test_float32_and_float64_are_the_same_categories(values, tmp_path):
    signal, control = dealt(values)
    mixed = problem(signal.astype(np.float32), control)
    features = np.concatenate([chunk.features[0] for chunk in Sample(mixed).sketch])
    np.testing.assert_array_equal(np.unique(features), values)
    plain, result = da.bound(problem(signal, control)), da.bound(mixed)
    assert result.up.found == pytest.approx(plain.up.found, rel=1e-9)
    da.save_result(result, tmp_path)
    for w in (result.up.w, da.load_result(tmp_path).up.w):
        np.testing.assert_array_equal(w({"x": np.float32(values)}), w({"x": np.array(values)}))
    with jax.enable_x64():
        traced = jax.jit(result.up.w)({"x": jnp.array(np.float32(values), float)})
    np.testing.assert_allclose(traced, result.up.w({"x": np.array(values)}), rtol=1e-12)


def test_a_shift_sees_the_same_categories():
    signal, control = dealt([0.1, 0.2, 0.3])

    def found(kind):
        channels = {"s": {"x": signal.astype(kind), "m": SIGNAL}, "c": {"x": control, "m": CONTROL}}
        shift = da.Shift(["x"], (-0.1, 0.1), of="m", natural_edges=True)
        checked = da.Problem(
            channels, da.mean("s", "m"), [da.Check(da.mean("c", "m"), 0.01)], shift
        )
        return da.bound(checked, directions="up").up.found

    assert found(np.float32) == pytest.approx(found(float), rel=1e-9)


@pytest.mark.parametrize(
    ("signal", "control"),
    [
        ([2.0**24, 5], [2.0**24 + 1, 5]),
        ([0.1, float(np.float32(0.1))], [0.1, 0.5]),
        ([float(np.float32(0.1)), 0.5], [0.1, 0.1 + 1e-12]),
        ([0.1, 0.5], [0.1 + 1e-9, 0.5]),
    ],
    ids=["runs", "both in one channel", "two originals", "no image"],
)
def test_distinct_values_stay_apart(signal, control):
    sample = Sample(problem(np.resize(signal, 1000), np.resize(control, 1000)))
    np.testing.assert_array_equal(sample.features["w"][0].categories, np.union1d(signal, control))


@pytest.mark.parametrize("slope", [0, 1e-14, 1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4])
def test_a_tiny_slope_adds_only_what_it_can(slope):
    ramp = 0.03 + slope * (SIGNAL.mean() - CONTROL.mean())
    assert maximum(problem(SIGNAL, CONTROL, slope)).reach == pytest.approx(ramp, abs=2e-6)


def events_program(seed):
    """On a graph of events, with arcs and weights over many decades, and some arcs twice."""
    rng, size = np.random.default_rng(seed), 300
    x = rng.normal(size=(size, rng.integers(1, 4)))
    x = [
        x * 10 ** rng.uniform(-13, -3),
        x * 10 ** rng.uniform(-12, 1, (size, 1)),
        x[rng.integers(30, size=size)] + 10 ** rng.uniform(-13, -4) * x * (x > 0),
        x * 10 ** rng.uniform(-12, 0, x.shape[1]),
    ][seed % 4]
    heads, tails = np.repeat(np.arange(size), 8), scipy.spatial.KDTree(x).query(x, 8)[1].ravel()
    steps = np.abs(x[heads] - x[tails]).sum(axis=1)
    weights = np.exp(rng.choice([0, 5]) * rng.normal(size=size))
    weights = weights * (rng.integers(3, size=size) == np.arange(3)[:, None])
    signal, control, second = weights / weights.sum(axis=1, keepdims=True)
    rows = np.array([control, -control, second - 1.01 * control, 0.99 * control - second])
    lattice = Lattice(np.full(size, 0.5), np.full(size, 1.5), heads, tails, steps)
    return lattice, signal, rows, np.array([1.03, -0.97, 0, 0])


@pytest.mark.parametrize("seed", range(24))
def test_the_solver_closes_its_gap_on_wild_graphs(seed):
    lattice, cost, rows, bounds = events_program(seed)
    w, multipliers, flows = solve_on_lattice(lattice, cost, rows, bounds)
    assert np.all(rows @ w <= bounds + 1e-8)
    assert np.all(np.abs(lattice.differences @ w) <= lattice.steps + 1e-14)
    reduced = cost + multipliers @ rows + flows @ lattice.differences
    least = np.minimum(reduced * lattice.low, reduced * lattice.high).sum()
    least -= multipliers @ bounds + np.abs(flows) @ lattice.steps
    assert cost @ w == pytest.approx(least, abs=5e-6)


@pytest.mark.parametrize("bins", [1, 40])
def test_the_error_of_a_mean_ignores_an_offset(bins):
    def solved(of):
        binned = da.Sum("c", of, axis := da.Bins("x", count=bins)), da.Sum("c", None, axis)
        sums = [*binned, da.Sum("c", of), da.Sum("c")]
        excess = da.Measurement("excess", sums, lambda a, b, c, d: a / b - 2 * c / d)
        return Sample(problem(SIGNAL, CONTROL, 0.1, da.mean("s", of), da.Check(excess, 1.0)))

    near, far = solved("x"), solved("far")
    shapes = da.bound(problem(SIGNAL, CONTROL, 0.1), directions="up").up.w.shapes
    errors = (np.diag(Noise(each, "all", shapes).covariance()) ** 0.5 for each in (near, far))
    np.testing.assert_allclose(*errors, rtol=1e-3)
    np.testing.assert_allclose(pull_spread(near), pull_spread(far), rtol=1e-3)


@pytest.mark.parametrize("tolerance", [1e-12, 1e-18])
def test_a_tolerance_below_rounding_is_no_failure(tolerance):
    check = da.Check(da.efficiency("c", bins=da.Bins("x", count=8)), tolerance)
    tight = problem(SIGNAL, CONTROL, 0.1, check=check)
    sample, top = Sample(tight), maximum(tight)
    assert not clearly_fails(sample, top.point, sample.intervals)
    looser = tight.replace(checks=[da.Check(check.measurement, 1e-7)])
    assert top.reach == pytest.approx(maximum(looser).reach, abs=2e-6)


def test_an_offset_hides_no_failure():
    check = da.Check(da.mean("c", "far"), interval=(0.1, 0.2))
    sample, multigrid = prepare(problem(SIGNAL, CONTROL, 0.1, check=check))
    point = multigrid.slp("all", 0).at(multigrid.family(0).unchanged)
    assert clearly_fails(sample, point, sample.intervals)


def test_a_one_sided_check_of_a_mean_ignores_an_offset():
    def found(of):
        check = da.Check(da.mean("c", of), interval=(-np.inf, 0.05))
        checked = problem(SIGNAL, CONTROL, 0.1, da.efficiency("s", "c"), check)
        return da.bound(checked, directions="up").up.found

    assert found("far") == pytest.approx(found("x"), rel=0.01)
