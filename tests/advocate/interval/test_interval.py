"""The interval against published half-widths, closed forms, an independent solver and toys."""

import json

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import toys
from scipy.special import ndtri

import diffadvocate as da
from diffadvocate.advocate.interval.figures import half_length
from diffadvocate.solvers.interior_point.mehrotra import Lattice, solve_on_lattice

SLOPE = 0.05
ASSUMED = da.Map(["x"], (0.5, 1.5), {"x": SLOPE})


def channels(seed=0, events=20_000):
    rng = np.random.default_rng(seed)
    return {"s": {"x": rng.normal(0.3, 0.6, events)}, "c": {"x": rng.normal(0.7, 0.6, events)}}


def shape(bins):
    """Equally filled bins of the control, and the mean of x − 0.7 in each."""
    z = ndtri(np.arange(bins + 1) / bins)
    means = -0.6 * bins * np.diff(scipy.stats.norm.pdf(z))
    return da.efficiency("c", bins=da.Bins("x", 0.7 + 0.6 * z)), means


def measured(bins, slope=0.0, seed=0, events=20_000, error=None, noise=1, assumed=ASSUMED):
    """The true w is 1 + slope·(x − 0.7), so the true shift is −0.4·slope."""
    (measurement, means), error = shape(bins), error or 0.005 * np.sqrt(bins / 20)
    scatter = noise * error * np.random.default_rng([seed, 1]).normal(size=bins)
    check = da.Check(measurement, observed=1 + slope * means + scatter, error=error)
    return da.Problem(channels(seed, events), da.efficiency("s", "c"), [check], assumed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bins", "at_68", "at_95"),
    [(5, 0.00271, 0.0036), (20, 0.00099, 0.00188), (200, 0.00083, 0.00164)],
)
def test_the_half_widths_are_those_of_donohos_interval(bins, at_68, at_95):
    result = da.bound(measured(bins, slope=0.03, events=150_000))
    interval = result.interval
    assert interval.half_width == pytest.approx(at_95, rel=0.05)
    assert interval.at(0.6827).half_width == pytest.approx(at_68, rel=0.05)
    assert interval.low <= result.down.limit <= result.down.found < result.up.found
    assert result.up.found <= result.up.limit <= interval.high
    assert abs(interval.centre + 0.012) < 1.5 * interval.half_width
    assert sum(interval.parts.values()) == pytest.approx(interval.half_width)
    assert next(iter(interval.prospects)) == ("finer bins" if bins == 5 else "more data")


def test_the_half_length_is_the_quantile_of_a_folded_gaussian():
    for bias, sigma, cl in [(0, 1, 0.95), (0.3, 2, 0.6827), (5, 0.1, 0.99), (2, 1, 0.9)]:
        expected = scipy.stats.foldnorm.ppf(cl, bias / sigma, scale=sigma)
        assert half_length(bias, sigma, 1 - cl) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_soft_rows_give_the_optimum_of_their_quadratic_cost(seed):
    rng, size = np.random.default_rng(seed), 12
    edges = np.arange(1, size), np.arange(size - 1)
    lattice = Lattice(np.zeros(size), np.ones(size), *edges, np.full(size - 1, 0.1))
    cost, rows, bounds = rng.normal(size=size), rng.normal(size=(4, size)), rng.normal(size=4)
    softness = 10 ** rng.uniform(-1, 1, 4)

    def total(w):
        return cost @ w + np.sum(np.maximum(rows @ w - bounds, 0) ** 2 / softness) / 2

    slopes = scipy.optimize.LinearConstraint(lattice.differences.toarray(), -0.1, 0.1)
    best = scipy.optimize.minimize(
        total, np.full(size, 0.5), bounds=[(0, 1)] * size, constraints=slopes, tol=1e-12
    )
    solution = solve_on_lattice(lattice, cost, rows, bounds, softness=softness)
    assert total(solution.x) == pytest.approx(best.fun, abs=1e-4)
    excess = np.maximum(rows @ solution.x - bounds, 0)
    np.testing.assert_allclose(solution.multipliers, excess / softness, atol=2e-3)


def test_a_constant_map_gives_the_weighted_mean_of_correlated_checks():
    errors, observed = np.array([0.01, 0.02]), np.array([1.03, 1.05])
    covariance = np.outer(errors, errors) * [[1, -0.4], [-0.4, 1]]
    weights = np.linalg.solve(covariance, np.ones(2))
    first = da.Check(da.efficiency("c", name="first"), observed=1.03, error=0.01)
    second = da.Check(da.efficiency("s"), observed=1.05, error=0.02, correlation={"first": -0.4})
    binned = da.Check(shape(2)[0], observed=observed, covariance=covariance)
    for checks in ([first, second], [binned]):
        constant = da.Map(["x"], (0.5, 1.5), {"x": 0})
        result = da.bound(da.Problem(channels(events=500), da.efficiency("s"), checks, constant))
        assert result.interval.centre == pytest.approx(weights @ observed / weights.sum() - 1, 1e-2)
        assert result.interval.half_width == pytest.approx(1.96 / weights.sum() ** 0.5, rel=0.01)
        chi2 = 0.02**2 / (covariance * [[1, -1], [-1, 1]]).sum()
        assert result.agreement.chi2 == pytest.approx(chi2, abs=0.01)
        assert result.agreement.p_value == pytest.approx(scipy.stats.chi2.sf(chi2, 2), abs=0.01)


def test_hard_checks_give_the_limits_with_the_noise_of_the_simulation():
    problem = toys.problem(toys.gaussians(dimensions=1, events=3000))
    result = da.bound(problem, cl=0.9)
    error = max(side.limit_error for side in result.sides.values())
    assert result.interval.high == pytest.approx(result.up.limit + ndtri(0.9) * error)
    assert result.interval.low == pytest.approx(result.down.limit - ndtri(0.9) * error)
    assert result.interval.tolerated > 0.02
    assert result.agreement is None
    assert result.headline.startswith("At 90% confidence, correct signal efficiency by ")
    upwards = da.bound(problem, directions="up").interval
    assert upwards.low == -np.inf
    assert upwards.high == pytest.approx(result.up.limit + ndtri(0.95) * result.up.limit_error)
    assert da.bound(problem.replace(mismodelling=da.Map(["x0"], (0, 2))), "exact").interval is None


def test_a_hard_check_and_a_tolerance_act_beside_the_noise():
    """The shape alone leaves the level to the hard check, which then adds to the width."""
    measurement, means = shape(20)
    relative = da.efficiency("c", "c", bins=measurement.sums[0].bins)
    noisy = da.Check(relative, observed=1 + 0.02 * means, error=0.005)
    checks = [noisy, da.Check(da.efficiency("c"), 0.01)]
    interval = da.bound(da.Problem(channels(), da.efficiency("s"), checks, ASSUMED)).interval
    assert interval.tolerated == pytest.approx(0.01, rel=0.03)
    assert interval.half_width == pytest.approx(0.01 + 0.0005 + 1.645 * 0.0008, rel=0.03)
    biased = da.Check(da.efficiency("s"), 0.01, observed=1.02, error=0.001)
    interval = da.bound(da.Problem(channels(), da.efficiency("s"), [biased], ASSUMED)).interval
    assert (interval.centre, interval.half_width) == pytest.approx((0.02, 0.01165), rel=0.01)
    assert interval.tolerated == pytest.approx(0.01, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("slope", [SLOPE, 0.0])
def test_the_interval_covers(slope):
    """At 60%, so that a few toys can tell. The steepest ramp is the worst case."""
    problems = [measured(8, slope, seed, events=1500) for seed in range(30)]
    intervals = [result.interval for result in da.sweep(problems, cl=0.6)]
    covered = sum(each.low <= -0.4 * slope <= each.high for each in intervals)
    assert covered >= scipy.stats.binom.ppf(0.01, 30, 0.6)
    pulls = [
        (each.centre + 0.4 * slope) / np.hypot(each.data_error, each.simulation_error)
        for each in intervals
    ]
    assert 0.65 < np.std(pulls) < 1.35


def test_data_that_need_steeper_slopes_refute_the_assumptions():
    problem = measured(20, slope=3 * SLOPE, noise=0)
    result = da.bound(problem)
    assert result.agreement.is_refuted
    assert result.interval is None
    assert result.up.limit is None
    assert "refute" in result.headline
    # A ramp that is too gentle by d misses the bins by d times their means.
    short = np.sqrt(scipy.stats.chi2.ppf(0.95, 20)) * 0.005 / np.linalg.norm(shape(20)[1])
    assert result.agreement.gentlest_slopes["w"]["x"] == pytest.approx(3 * SLOPE - short, rel=0.03)
    chi2 = np.sum((2 * SLOPE * shape(20)[1] / 0.005) ** 2)
    assert result.agreement.chi2 == pytest.approx(chi2, rel=0.05)
    with pytest.raises(da.InfeasibleError, match="refute"):
        da.advise(problem)


def test_data_just_beyond_the_allowed_edge_still_get_an_interval_of_full_length():
    interval = da.bound(measured(20, slope=1.17 * SLOPE, noise=0)).interval
    assert interval.low < -0.4 * 1.17 * SLOPE - 0.001
    assert interval.high > -0.4 * SLOPE


def test_data_far_more_precise_than_the_simulation_are_not_refuted():
    rng = np.random.default_rng(0)
    events = {
        n: {"x": c["x"], "y": rng.normal(size=4000)} for n, c in channels(events=4000).items()
    }
    assumed = da.Map(["x", "y"], (0.5, 1.5), {"x": SLOPE, "y": 0.01})
    problem = measured(10, SLOPE / 2, error=1e-5).replace(channels=events, mismodelling=assumed)
    interval = da.bound(problem).interval
    assert interval.low < -0.01 < interval.high
    assert interval.simulation_error > interval.data_error


def test_the_width_is_broken_down_by_map():
    events = {n: da.Channel(c, apply=[da.Apply(n)]) for n, c in channels(events=2000).items()}
    maps = dict.fromkeys(events, da.Map(["x"], (0.8, 1.2), {"x": 0.1}))
    checks = [
        da.Check(da.efficiency("s"), observed=1, error=0.002),
        da.Check(da.efficiency("c"), observed=1, error=0.006),
    ]
    interval = da.bound(da.Problem(events, da.efficiency("s", "c"), checks, maps)).interval
    assert interval.half_width == pytest.approx(1.96 * np.hypot(0.002, 0.006), rel=0.04)
    assert interval.by_map["c"] / interval.half_width == pytest.approx(0.9, abs=0.02)
    assert sum(interval.by_map.values()) == pytest.approx(interval.half_width)


@pytest.mark.slow
def test_a_double_ratio_as_a_statistical_check_takes_its_share_of_the_risk():
    rng = np.random.default_rng(0)
    events = {
        f"{mode}_{flavour}": da.Channel(
            {"x": rng.normal(mean, 0.6, 4000)}, apply=[da.Apply(flavour)]
        )
        for mode, mean in (("rare", 0.3), ("jpsi", 0.7))
        for flavour in ("mm", "ee")
    }
    maps = dict.fromkeys(("mm", "ee"), da.Map(["x"], (0.95, 1.05), {"x": 0.05}))
    ratio = da.efficiency(["rare_mm", "jpsi_ee"], ["rare_ee", "jpsi_mm"])
    check = da.Check(ratio, observed=1.01, error=0.005)
    interval = da.bound(da.Problem(events, ratio, [check], maps)).interval
    assert interval.centre == pytest.approx(0.01, abs=0.001)
    assert 1.96 * 0.005 < interval.half_width < 2.5 * 0.005


def test_a_result_with_data_is_saved_loaded_and_verified(tmp_path):
    problem = measured(10, 0.02, events=4000)
    result = da.bound(problem, cl=0.9)
    record = json.loads(da.save_result(result, tmp_path).read_text())
    assert record["interval"]["cl"] == 0.9
    assert record["interval"]["centre"] == result.interval.centre
    loaded = da.load_result(tmp_path)
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(
        loaded.agreement.checks[0].fitted, result.agreement.checks[0].fitted
    )
    assert da.verify(loaded, problem) == pytest.approx(
        {"down": result.down.limit, "up": result.up.limit}
    )
    assert result.up.proof.verify() == pytest.approx(result.up.limit)
    assert jax.jit(lambda r: r.interval.half_width)(result) == pytest.approx(
        result.interval.half_width, 1e-4
    )
    for other in (
        measured(10, 0.03, events=4000),
        measured(10, 0.02, events=4000, error=0.01, noise=0.35355),
    ):
        with pytest.raises(da.InputError, match=r"changed|errors"):
            da.verify(loaded, other)


def test_advice_ranks_by_the_interval():
    problem = measured(3, events=5000)
    candidates = [
        da.Check(shape(bins)[0], observed=1, error=error)
        for bins, error in ((3, 0.001), (12, 0.05), (12, 0.003))
    ]
    advice = da.advise(problem, candidates)
    widths = [each.interval.half_width for each in advice.ranking]
    assert widths == sorted(widths)
    best = da.bound(problem.replace(checks=[*problem.checks, candidates[2]])).interval
    assert widths[0] == pytest.approx(best.half_width, rel=0.05)
    assert advice.most_useful == "finer bins"


@pytest.mark.slow
def test_many_features_and_networks_take_statistical_checks():
    rng, problem = np.random.default_rng(1), measured(8, 0.02)
    events = {n: c | {k: rng.normal(size=20_000) for k in "abc"} for n, c in channels().items()}
    assumed = da.Map(list("xabc"), (0.5, 1.5), {"x": SLOPE} | dict.fromkeys("abc", 1e-4))
    plain = da.bound(problem)
    interval = da.bound(problem.replace(channels=events, mismodelling=assumed)).interval
    assert interval.centre == pytest.approx(plain.interval.centre, abs=5e-4)
    assert 0.98 < interval.half_width / plain.interval.half_width < 1.25
    neural = da.bound(problem, "neural")
    assert neural.interval is None
    assert plain.down.limit - 5e-4 < neural.down.found < neural.up.found < plain.up.limit + 5e-4


def test_a_moving_mismodelling_is_held_by_statistical_checks():
    events = {"s": {"x": np.random.default_rng(0).normal(10, 1, 5000)}}
    mean = da.mean("s", "x")
    check = da.Check(mean, observed=events["s"]["x"].mean() + 0.3, error=0.1)
    problem = da.Problem(events, mean, [check], da.Scale([], (-0.1, 0.1), of="x"))
    result = da.bound(problem)
    assert result.interval is None
    assert (result.down.found, result.up.found) == pytest.approx((0.104, 0.496), abs=0.01)
    fit = da.minimise_chi2(problem)
    assert fit.named["scale"] == pytest.approx(0.03, abs=1e-3)


BINS = shape(3)[0]
REFUSALS = {
    "not positive: its correlations": lambda: da.Check(
        BINS, observed=1, covariance=[[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]
    ),
    "not positive: it has a variance": lambda: da.Check(BINS, observed=1, covariance=-np.eye(3)),
    "not symmetric": lambda: da.Check(BINS, observed=1, covariance=np.tri(3)),
    "square matrix": lambda: da.Check(BINS, observed=1, covariance=[1, 1, 1]),
    "one of error and covariance": lambda: da.Check(
        BINS, observed=1, error=1, covariance=np.eye(3)
    ),
    "finite observed": lambda: da.Check(BINS, observed=[1, np.nan, 1], error=0.1),
    "a covariance of 2": lambda: with_checks(da.Check(BINS, observed=1, covariance=np.eye(2))),
    "3 bins but 2 observed": lambda: with_checks(da.Check(BINS, observed=[1, 1], error=0.1)),
    "checks together is not positive": lambda: with_checks(
        da.Check(da.efficiency("s", name="a"), observed=1, error=0.1),
        da.Check(BINS, observed=1, error=0.1, correlation={"a": 0.9}),
    ),
    "statistical check 'b'": lambda: with_checks(
        da.Check(BINS, observed=1, error=0.1, correlation={"b": 0.1})
    ),
    "0.95 for 95%": lambda: da.bound(measured(3), cl=95),
    "bound again": lambda: with_checks().interval.at(0.99),
    "limit takes hard checks": lambda: da.limit(measured(3), "up"),
}


def with_checks(*checks):
    return da.bound(da.Problem(channels(events=500), da.efficiency("s"), checks, ASSUMED))


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_by_its_cause(message):
    with pytest.raises(da.InputError, match=message):
        REFUSALS[message]()
