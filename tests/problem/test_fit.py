"""Fitted quantities, against SciPy's fits, finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from scipy.stats import norm

import diffadvocate as da

EDGES = np.linspace(5.0, 5.6, 31)
EVENTS = 60_000


def gaussian(x, p):
    return jnp.exp(-0.5 * ((x - p["mass"]) / p["width"]) ** 2)


def peak_fit(channel="signal"):
    components = {"peak": gaussian, "flat": np.ones(30)}
    return da.Fit(channel, da.Bins("m", EDGES), components, {"mass": 5.25, "width": 0.05})


def masses(seed=0):
    rng = np.random.default_rng(seed)
    return np.r_[rng.normal(5.28, 0.03, EVENTS // 2), rng.uniform(5.0, 5.6, EVENTS // 2)]


def by_scipy(contents):
    """Mass, width, and the two yields."""

    def residuals(values):
        peak = np.diff(norm.cdf(EDGES, *values[:2]))
        expected = contents.sum() * (values[2] * peak / peak.sum() + values[3] / 30)
        deviances = 2 * (expected - contents + contents * np.log(contents / expected))
        return np.sign(contents - expected) * np.sqrt(np.abs(deviances))

    best = scipy.optimize.least_squares(residuals, [5.28, 0.03, 0.5, 0.5], "3-point", xtol=1e-14).x
    return best * [1, 1, contents.sum(), contents.sum()]


@pytest.mark.slow
def test_the_fit_and_its_derivatives_agree_with_scipy():
    contents, fit = np.histogram(masses(), EDGES)[0].astype(float), peak_fit()
    push = np.random.default_rng(1).normal(size=30) * np.sqrt(contents)
    with jax.enable_x64():
        result, slope = jax.jit(lambda at, along: jax.jvp(fit, (at,), (along,)))(contents, push)

    def flat(each):
        return [*(each.parameters[k] for k in fit.start), *(each.yields[k] for k in fit.components)]

    np.testing.assert_allclose(flat(result), by_scipy(contents), rtol=1e-6)
    differences = (by_scipy(contents + push) - by_scipy(contents - push)) / 2
    np.testing.assert_allclose(flat(slope), differences, rtol=0.01)


def test_many_fits_run_at_once_and_a_hopeless_one_is_nan():
    contents = np.stack(
        [np.histogram(masses(seed), EDGES)[0] for seed in range(3)] + [np.zeros(30)]
    )
    fitted = jax.jit(jax.vmap(peak_fit()))(contents).parameters["mass"]
    np.testing.assert_allclose(fitted[:3], [by_scipy(each)[0] for each in contents[:3]], atol=1e-5)
    assert np.isnan(fitted[3])


def test_a_fitted_mass_under_a_tilt_and_a_fitted_yield_as_check():
    """A Gaussian times 1 + s·x moves by s·σ², and SciPy's fit confirms the worst case."""
    columns = {"m": np.random.default_rng(0).normal(5.3, 0.05, EVENTS)}
    fit = da.Fit("s", da.Bins("m", EDGES), {"peak": gaussian}, {"mass": 5.25, "width": 0.07})
    problem = da.Problem(
        {"s": columns},
        fit.parameter("mass"),
        [da.Check(fit.yield_of("peak"), 0.001)],
        da.Map(["m"], (0.5, 1.5), {"m": 1.0}),
    )
    up = da.bound(problem, directions="up").up
    assert up.limit is None
    assert up.linearised == pytest.approx(0.05**2, rel=0.02)
    assert up.found == pytest.approx(0.05**2, rel=0.03)
    assert abs(up.checks[0].shift) <= 0.001
    weighted = np.average(columns["m"], weights=up.w(columns))
    assert weighted - columns["m"].mean() == pytest.approx(up.found, rel=0.03)


@pytest.mark.slow
def test_a_background_that_peaks_biases_a_fitted_yield():
    hidden = da.Background(["m"], (0, 0.2), {"m": 1}, hides_in="signal", flat_over={"m": (5, 5.6)})
    problem = da.Problem({"signal": {"m": masses()}}, peak_fit().yield_of("peak"), [], hidden)
    before = by_scipy(np.histogram(masses(), EDGES)[0])[2]
    for side in da.bound(problem).sides.values():
        data = da.mismodelled(problem, side.w, "signal")
        after = by_scipy(np.histogram(data.columns["m"], EDGES, weights=data.weights)[0])[2]
        assert after / before - 1 == pytest.approx(side.found, abs=3 * side.found_error)
        assert side.linearised == pytest.approx(side.found, rel=0.05)
        assert abs(side.found) > 0.05


def test_templates_recover_a_value_between_their_own():
    values = np.linspace(5.2, 5.4, 6)
    shapes = [7 * np.diff(norm.cdf(EDGES, value, 0.15)) for value in values]
    fit = da.Fit(
        "s", da.Bins("m", EDGES), {"s": da.Templates("mass", values, shapes)}, {"mass": 5.3}
    )
    result = fit(1000 * np.diff(norm.cdf(EDGES, 5.257, 0.15)))
    assert float(result.parameters["mass"]) == pytest.approx(5.257, abs=2e-5)


def test_a_density_that_has_changed_is_not_served_from_old_code():
    widths = [0.03]
    peak = {"peak": lambda x, p: gaussian(x, {"width": widths[0], "mass": p["mass"]})}
    fit = da.Fit("s", da.Bins("m", EDGES), peak, {"mass": 5.3})
    function = fit.parameter("mass").function
    before = function.as_of_now()
    assert function.as_of_now() == before
    widths[0] = 0.05
    assert function.as_of_now() != before


def bound_of(components, start):
    fit = da.Fit("s", da.Bins("m", EDGES), components, start)
    target = fit.yield_of(next(iter(components)))
    return da.bound(da.Problem({"s": {"m": masses()}}, target, [], da.Map(["m"], (0.9, 1.1))))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: da.Fit("s", da.Bins("m", count=5), {"a": np.ones(5)}), "finite edges"),
        (lambda: bound_of({"peak": gaussian}, {"mass": 5.3}), "Unknown parameter 'width'"),
        (lambda: bound_of({"peak": gaussian}, {"mass": 5300, "width": 30}), "zero in every bin"),
        (lambda: bound_of({"a": lambda x, p: np.exp(p["k"] * x)}, {"k": 0}), "jax.numpy"),
        (lambda: bound_of({"a": np.ones(29)}, {}), "29 bins"),
        (lambda: bound_of({"a": np.ones(30), "b": np.ones(30)}, {}), "cannot tell"),
        (lambda: peak_fit().yield_of("Peak"), "Did you mean 'peak'"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(da.InputError, match=message):
        attempt()


def test_bins_that_no_histogram_fills_do_not_stop_a_background():
    rng = np.random.default_rng(0)
    parts = rng.normal(5.2, 0.03, 20_000), rng.uniform(5.0, 5.4, 20_000)
    peak, rest = (np.histogram(each, EDGES)[0] for each in parts)
    fit = da.Fit("s", da.Bins("m", EDGES), {"peak": peak, "rest": rest})
    hidden = da.Background(["m"], (0, 0.3), {"m": 1e-9}, hides_in="s", flat_over={"m": (5, 5.6)})
    problem = da.Problem({"s": {"m": np.concatenate(parts)}}, fit.yield_of("rest"), [], hidden)
    up = da.bound(problem, directions="up").up
    # Two thirds of the 12,000 added events fall under the flat component.
    assert (up.found, up.linearised) == pytest.approx((0.4, 0.4), rel=0.03)


def test_sparse_templates_serve_within_their_values_and_not_beyond():
    rng, values = np.random.default_rng(0), np.linspace(5.25, 5.31, 7)
    shapes = [np.histogram(rng.normal(value, 0.03, 50_000), EDGES)[0] for value in values]
    fit = da.Fit("s", da.Bins("m", EDGES), {"s": da.Templates("m", values, shapes)}, {"m": 5.283})
    channels = {"s": {"m": rng.normal(5.28, 0.03, 50_000)}}

    def upwards(reach):
        shift = da.Shift([], (-reach, reach), of="m")
        return da.bound(da.Problem(channels, fit.parameter("m"), [], shift), directions="up").up

    assert upwards(0.015).found == pytest.approx(0.015, rel=0.03)
    with pytest.raises(da.InputError, match=r"worst case cannot be reached.*widen the templates"):
        upwards(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("widths", [-9, -5, 3, 7])
def test_a_narrow_peak_is_followed_far_from_the_start(widths):
    edges, mass = np.linspace(5, 5.6, 121), 5.28 + 0.008 * widths
    components = {"peak": gaussian, "flat": np.ones(120)}
    fit = da.Fit("s", da.Bins("m", edges), components, {"mass": 5.28, "width": 0.008})
    result = fit(30_000 * np.diff(norm.cdf(edges, mass, 0.008)) + 500)
    assert list(result.parameters.values()) == pytest.approx([mass, 0.008], rel=1e-4)


def crystal_ball(x, p):
    z, a, n = (x - p["mass"]) / p["width"], p["a"], p["n"]
    tail = (n / a) ** n * jnp.exp(-(a**2) / 2) * (n / a - a - z) ** -n
    return jnp.where(z > -a, jnp.exp(-(z**2) / 2), tail)


def argus(x, p):
    room = jnp.maximum(1 - (x / p["end"]) ** 2, 0)
    return x * jnp.sqrt(room) * jnp.exp(-p["bend"] * room)


@pytest.mark.slow
def test_densities_in_pieces_fit():
    expected = np.diff(scipy.stats.crystalball.cdf(EDGES, 1.5, 3, 5.28, 0.03))
    start = {"mass": 5.27, "width": 0.033, "a": 1.3, "n": 2.5}
    fitted = da.Fit("s", da.Bins("m", EDGES), {"peak": crystal_ball}, start)(1e4 * expected)
    assert list(fitted.parameters.values()) == pytest.approx([5.28, 0.03, 1.5, 3], rel=1e-3)

    expected = np.diff(scipy.stats.argus.cdf(EDGES, 4.0, scale=5.51))
    fit = da.Fit("s", da.Bins("m", EDGES), {"argus": argus}, {"end": 5.515, "bend": 6.0})
    assert list(fit(1e4 * expected).parameters.values()) == pytest.approx([5.51, 8], rel=0.01)


@pytest.mark.slow
def test_histograms_with_a_background_subtracted_fit_without_bias():
    rng, fit = np.random.default_rng(0), peak_fit()
    peak = 3000 * np.diff(norm.cdf(EDGES, 5.28, 0.03))
    toys = 1.0 * rng.poisson(peak + 400, (300, 30)) - rng.poisson(400, (300, 30))
    with jax.enable_x64():
        fits, push = jax.vmap(fit)(toys), rng.normal(size=30)
        slope = jax.jvp(fit, (toys[0],), (push,))[1].yields["peak"]
        ends = [fit(toys[0] + step * push).yields["peak"] for step in (-0.01, 0.01)]
    assert float(slope) == pytest.approx(np.diff(ends)[0] / 0.02, rel=1e-4)
    pairs = (fits.parameters["mass"], 5.28), (fits.parameters["width"], 0.03)
    for values, truth in (*pairs, (fits.yields["peak"], 3000)):
        values = np.asarray(values)
        assert abs(values.mean() - truth) < 3.5 * values.std() / np.sqrt(300) < 0.02 * truth
