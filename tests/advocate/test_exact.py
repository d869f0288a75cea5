import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import toys

import diffadvocate as da
from diffadvocate.events.sample import Sample

COARSE = da.ExactSettings(level=2)


def limit(problem, sign=1, level=2):
    direction = "up" if sign > 0 else "down"
    return da.bound(problem, directions=direction, settings=da.ExactSettings(level)).sides[
        direction
    ]


@pytest.fixture(scope="module")
def example():
    problem = toys.problem(toys.gaussians())
    return problem, da.bound(problem)


@pytest.mark.parametrize(
    ("dimensions", "target", "sign"),
    [
        (1, "efficiency", -1),
        (2, "efficiency", 1),
        (2, "ratio", -1),
        (2, "mean", 1),
        (3, "ratio", 1),
    ],
)
def test_the_proved_optimum_is_that_of_highs(dimensions, target, sign):
    rng = np.random.default_rng(dimensions)
    events = toys.gaussians(dimensions, dimensions, 1500)
    weights = {name: rng.normal(1, 0.7, 1500) for name in events}  # 8% are negative.
    points = {name: np.stack(list(each.values()), axis=1) for name, each in events.items()}
    spacing = {1: 0.05, 2: 0.5, 3: 1.25}[dimensions]
    knots = [spacing * np.arange(-round(5 / spacing), round(6 / spacing) + 1)] * dimensions

    def share(name, f=1.0):
        return (
            np.r_[(weights[name] * f) @ toys.hat_functions(knots, points[name]), 0]
            / weights[name].sum()
        )

    control, second, signal = share("control"), share("second"), share("signal")
    one = np.eye(len(signal))[-1]
    upper = points["control"][:, 0] >= 0
    in_bin = share("control", upper) / np.average(upper, weights=weights["control"])
    rows = [control - 1.05 * one, 1.01 * one - control, second - 1.01 * control]
    rows += [0.99 * control - second, in_bin - 1.02 * control, 0.98 * control - in_bin]
    height = points["signal"][:, 0]
    measurement, above, below, nominal = {
        "efficiency": (da.efficiency("signal"), signal, one, 1),
        "ratio": (da.efficiency("signal", "second"), signal, second, 1),
        "mean": (
            da.mean("signal", "x0"),
            share("signal", height),
            signal,
            share("signal", height).sum(),
        ),
    }[target]
    expected = toys.highs_optimum(knots, 0.3, sign, above, below, rows) - nominal

    checks = [
        da.Check(da.efficiency("control"), interval=(0.01, 0.05)),
        toys.CHECKS[1],
        da.Check(da.efficiency("control", "control", bins=da.Bins("x0", [0, np.inf])), 0.02),
    ]
    channels = {name: da.Channel(events[name], weights[name]) for name in events}
    resolution = dict.fromkeys(toys.names(dimensions), spacing)
    found = limit(toys.problem(channels, 0.3, checks, measurement, resolution=resolution), sign)
    assert -1e-8 <= sign * (found.limit - expected) < 2e-4


def test_a_gentle_slope_gives_the_closed_form():
    """While w stays in its range the worst map is a plane, worth slope × Σ|distance|."""
    problem = toys.problem(toys.gaussians(events=100_000), slope=0.05, checks=toys.CHECKS[:1])
    result = da.bound(problem)
    expected = 0.03 + 0.05 * np.sqrt(2)
    for sign, side in ((-1, result.down), (1, result.up)):
        assert abs(sign * side.limit - expected) < 3 * side.limit_error + 0.01 * expected
        assert abs(sign * side.found - expected) < 3 * side.found_error + 0.01 * expected


def test_a_fine_resolution_gives_the_gaussian_closed_form():
    channels = toys.gaussians(dimensions=1, events=200_000)
    problem = toys.problem(channels, None, toys.CHECKS[:1], resolution={"x0": 0.1})
    side = da.bound(problem, directions="down").down
    expected = 2 * scipy.stats.norm.cdf(scipy.stats.norm.ppf(0.97 / 2) - 1) - 1
    assert side.limit == pytest.approx(expected, abs=3 * side.limit_error)


def test_the_certificate_gives_the_limit_and_the_slack_is_from_an_explicit_map(example):
    problem, result = example
    for sign, side in zip((-1, 1), result.sides.values(), strict=True):
        assert side.proof.verify(problem) == pytest.approx(side.limit, abs=1e-12)
        assert side.proof.attained == pytest.approx(side.proof.optima[-1], abs=1e-4)
        assert side.slack == sign * (side.limit - side.proof.attained) > 0
        assert side.slack < 0.08 * abs(side.limit)


def test_the_worst_case_is_a_function_that_keeps_its_promises(example):
    problem, result = example
    rng = np.random.default_rng(0)
    w, points = result.down.w, 3 * rng.normal(size=(20_000, 2))
    values = w(toys.columns(points))
    assert values.min() >= 0
    assert values.max() <= 2
    # Here found is weakened a little so as not to pass the limit; under a looser one it is not.
    assert toys.steepest(w, points, rng).max() <= 0.3
    whole = da.bound(problem, directions="down", settings=da.ExactSettings(effort=1 / 256)).down.w
    assert toys.steepest(whole, points, rng) == pytest.approx(0.3, rel=1e-4)
    fresh = {name: w(each).mean() for name, each in toys.gaussians(9, events=400_000).items()}
    assert fresh["signal"] - 1 == pytest.approx(result.down.found, abs=4 * result.down.found_error)
    for outcome in result.down.checks:
        assert outcome.low <= outcome.shift <= outcome.high
    traced = jax.jit(w)(toys.columns(jnp.asarray(points)))
    np.testing.assert_allclose(traced, values, atol=1e-5)
    assert result.down.found < 0.9 * result.down.limit
    assert "x0 and x1 alone" in result.assumptions[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dimensions", "seed"), [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2), (2, 3)]
)
def test_a_much_finer_grid_stays_under_the_limit(dimensions, seed):
    problem = toys.random_problem(100 + seed, dimensions, 5000)
    coarse, fine = (None, 7) if dimensions == 1 else (2, 4)
    assert limit(problem, level=fine).proof.optima[-1] <= limit(problem, level=coarse).limit + 2e-6


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_finer_grid_stays_under_the_limit_in_three_features(seed):
    problem = toys.random_problem(200 + seed, 3, 5000)
    coarse = limit(problem)
    assert coarse.proof.attained < limit(problem, level=3).proof.attained <= coarse.limit


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_found_does_not_beat_the_limit_and_a_check_never_widens_it(seed):
    problem = toys.random_problem(seed, 1 + seed % 2, 8000)
    shape = da.efficiency("control", "control", bins=da.Bins("x0", count=4))
    stricter = problem.replace(checks=[*problem.checks, da.Check(shape, 0.03)])
    before, after = da.bound(problem), da.bound(stricter)
    for sign, wide, narrow in zip(
        (-1, 1), before.sides.values(), after.sides.values(), strict=True
    ):
        assert sign * narrow.limit <= sign * wide.limit + 1e-5
        for side in (wide, narrow):
            assert sign * (side.found - side.limit) <= 0


def figures(problem):
    side = da.bound(problem, directions="up", settings=COARSE).up
    return np.array([side.found, side.limit, side.found_error, side.limit_error])


def test_units_the_order_of_rows_and_the_scale_of_weights_change_nothing():
    rng = np.random.default_rng(0)
    events, u = toys.gaussians(events=4000), rng.normal(1, 0.6, 4000)
    problem = toys.problem({name: da.Channel(each, u) for name, each in events.items()})
    order = rng.permutation(4000)
    changed = {
        name: da.Channel({"x0": 1000 * each["x0"][order], "x1": each["x1"][order]}, 7.3 * u[order])
        for name, each in events.items()
    }
    in_other_units = da.Map(["x0", "x1"], (0, 2), {"x0": 0.3e-3, "x1": 0.3})
    other = problem.replace(channels=changed, mismodelling=in_other_units)
    np.testing.assert_allclose(figures(other), figures(problem), rtol=1e-4)


def test_weight_two_is_two_copies_but_has_a_larger_error():
    events = toys.gaussians(events=4000)
    copies = np.random.default_rng(0).integers(1, 3, 4000)
    weighted = {name: da.Channel(each, copies) for name, each in events.items()}
    repeated = {n: {c: np.repeat(v, copies) for c, v in each.items()} for n, each in events.items()}
    grid = {"x0": 0.5, "x1": 0.5}
    first, second = (figures(toys.problem(each, resolution=grid)) for each in (weighted, repeated))
    np.testing.assert_allclose(first[:2], second[:2], rtol=1e-4)
    np.testing.assert_allclose(first[2:] / second[2:], np.sqrt(2.5 / 1.5), rtol=0.05)


@pytest.mark.slow
def test_errors_match_the_spread_of_pseudo_experiments():
    channels = (toys.gaussians(seed, 1, 4000) for seed in range(60))
    runs = np.array([figures(toys.problem(each, resolution={"x0": 0.5})) for each in channels])
    np.testing.assert_allclose(runs[:, 2:].mean(axis=0), runs[:, :2].std(axis=0), rtol=0.25)


@pytest.mark.parametrize("target", [None, da.efficiency("signal", "control")])
def test_prices_are_the_derivatives_by_the_tolerances(target):
    problem = toys.problem(toys.gaussians(), target=target, resolution={"x0": 0.5, "x1": 0.5})
    side = da.bound(problem, directions="up").up
    for index, check in enumerate(problem.checks):
        limits = []
        for step in (-5e-4, 5e-4):
            checks = list(problem.checks)
            checks[index] = da.Check(check.measurement, check.tolerance + step)
            limits.append(limit(problem.replace(checks=checks)).limit)
        assert side.checks[index].price == pytest.approx(
            np.diff(limits)[0] / 1e-3, rel=0.03, abs=0.01
        )


def test_discrete_features_need_no_slope():
    def channel(positive):
        return {"x0": np.where(np.arange(10_000) < positive, 1, -1)}

    channels = {"signal": channel(8000), "control": channel(5000)}
    side = da.bound(toys.problem(channels, None, toys.CHECKS[:1]), directions="up").up
    assert side.limit == pytest.approx(0.8 * 2 + 0.2 * 0.06 - 1, abs=1e-5)
    assert side.found == pytest.approx(side.limit, abs=3 * side.found_error)


def test_a_year_beside_a_continuous_feature():
    rng = np.random.default_rng(0)
    plain = toys.gaussians(dimensions=1)
    with_year = {n: each | {"x1": rng.integers(2016, 2019, 20_000)} for n, each in plain.items()}
    assumed = da.Map(["x0", "x1"], (0, 2), {"x0": 0.3})
    alone = limit(toys.problem(plain)).limit
    assert alone < limit(toys.problem(with_year).replace(mismodelling=assumed)).limit < 1.3 * alone


def test_two_hundred_bins_work_and_their_noise_is_pointed_out():
    shape = da.efficiency("control", "control", bins=da.Bins("x0", count=200), name="fine")
    problem = toys.problem(toys.gaussians(), checks=[*toys.CHECKS, da.Check(shape, 0.02)])
    result = da.bound(problem, directions="up", settings=COARSE)
    assert np.abs(result.up.checks[2].shift).max() <= 0.02
    assert 0.03 < result.up.found < result.up.limit
    assert any("'fine' is within twice the noise" in note for note in result.notes)


def test_a_conflict_names_only_the_checks_in_it():
    harmless = da.Check(da.mean("control", "x0", name="harmless"), 5.0)
    far = da.Check(da.efficiency("second"), interval=(0.1, 0.2))
    problem = toys.problem(toys.gaussians(dimensions=1), checks=[harmless, *toys.CHECKS, far])
    with pytest.raises(da.InfeasibleError) as refusal:
        da.bound(problem)
    assert all(repr(check.name) in str(refusal.value) for check in problem.checks[1:])
    assert "harmless" not in str(refusal.value)


def test_without_a_slope_there_is_only_a_floor():
    result = da.bound(toys.problem(toys.gaussians(), slope=None), "exact", directions="up")
    assert result.up.limit is None
    assert "only a floor" in result.notes[0]
    assert "only a floor" in result.headline


def test_a_ratio_whose_denominator_can_vanish_has_no_limit():
    channels = toys.gaussians(dimensions=1, second=-12)
    problem = toys.problem(channels, 1.0, toys.CHECKS[:1], da.efficiency("signal", "second"))
    result = da.bound(problem, directions="up")
    assert result.up.limit is None
    assert result.up.found > 100
    assert "denominator" in result.notes[0]


def test_grids_that_are_too_large_are_refused():
    with pytest.raises(da.InputError, match="Coarsen"):
        da.bound(toys.problem(toys.gaussians(events=500), resolution={"x0": 1e-9}))
    with pytest.raises(da.InputError, match="too large"):
        da.bound(toys.problem(toys.gaussians(events=500)), settings=da.ExactSettings(level=9))


@pytest.mark.slow
def test_streaming_gives_the_figures_of_one_chunk(monkeypatch):
    u = np.random.default_rng(0).lognormal(0, 0.7, 40_000)
    channels = {name: da.Channel(each, u) for name, each in toys.gaussians(events=40_000).items()}
    whole = figures(toys.problem(channels))
    proof = da.bound(toys.problem(channels), directions="up", settings=COARSE).up.proof
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 1000)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 7000)
    monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", 8000)
    sketched = sum(len(chunk.weights) for chunk in Sample(toys.problem(channels)).sketch)
    assert 15_000 < sketched < 30_000
    streamed = figures(toys.problem(channels))
    assert streamed[0] == pytest.approx(whole[0], rel=1e-6)
    assert proof.verify() == pytest.approx(whole[1], rel=1e-9)
    # A new proof has other knots, since they are placed on the thinned events.
    assert streamed[1] == pytest.approx(whole[1], rel=0.005)
    np.testing.assert_allclose(streamed[2:], whole[2:], rtol=0.05)
    assert not np.array_equal(streamed[2:], whole[2:])
