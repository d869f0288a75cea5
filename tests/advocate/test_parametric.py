"""The parametric advocate, against SciPy, closed forms and plain NumPy sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from jax.tree_util import Partial

import diffadvocate as da
from diffadvocate import physics
from diffadvocate.advocate.parametric.programs import recognisable

TIMES = np.linspace(0, 3, 12)
BOUNDS = [(0, 5), (0, 5), (-2, 2), (0, 8)]


def ringing(k, xp=jnp):
    return k[0] * xp.exp(-k[1] * TIMES) + k[2] * xp.sin(k[3] * TIMES)


def test_the_global_minimum_agrees_with_scipy_started_at_the_truth():
    rng, truth = np.random.default_rng(0), np.array([2, 1, 1, 6.5])
    covariance = 0.05**2 * 0.6 ** np.abs(np.subtract.outer(range(12), range(12)))
    measured = rng.multivariate_normal(ringing(truth, np), covariance)

    def chi2(k):
        return (ringing(k, np) - measured) @ np.linalg.solve(covariance, ringing(k, np) - measured)

    reference = scipy.optimize.minimize(chi2, truth, method="BFGS")
    assert scipy.optimize.minimize(chi2, np.mean(BOUNDS, 1), method="BFGS").fun > 9 * reference.fun
    hypothesis = da.Hypothesis(ringing, measured, covariance=covariance, bounds=BOUNDS)
    for seed in range(5):
        best = da.minimise_chi2(hypothesis, seed)
        assert best.chi2 == pytest.approx(reference.fun, abs=2e-3)
        np.testing.assert_allclose(best.parameters, reference.x, atol=3e-3)


def test_a_new_hypothesis_sees_a_variable_that_has_changed():
    def predict(k):
        return k + offset

    evaluate = jax.jit(da.Hypothesis.chi2)
    for offset in (1.0, 2.0):
        hypothesis = da.Hypothesis(predict, 0, error=1, bounds=[(-1, 1)])
        assert evaluate(hypothesis, jnp.zeros(1)) == offset**2


@pytest.mark.slow
def test_a_narrow_valley_a_bound_and_undefined_regions_under_vmap_and_grad():
    def predict(offset, k):
        return jnp.array([jnp.log(k[0]) + offset, k[0] * k[1], k[2]])

    def fitted(offset):
        options = {"error": [1, 1e-3, 1], "bounds": [(-3, 1), (-3, 3), (0, 1)]}
        best = da.minimise_chi2(da.Hypothesis(Partial(predict, offset), [-1, 0.1, 3], **options))
        return best.parameters[0], best

    offsets = jnp.array([0.0, 1.0])
    slopes, best = jax.vmap(jax.grad(fitted, has_aux=True))(offsets)
    first = np.exp(-1 - offsets)
    np.testing.assert_allclose(best.parameters, np.c_[first, 0.1 / first, [1, 1]], rtol=5e-3)
    np.testing.assert_allclose(best.chi2, 4, atol=1e-3)
    np.testing.assert_allclose(slopes, -first, rtol=0.03)


@pytest.fixture(scope="module")
def channels():
    rng = np.random.default_rng(0)

    def channel(model, size=200_000):
        k, m, turn = rng.uniform(-1, 1, (3, size))
        angles, boost = physics.Angles(k, m, np.pi * turn), rng.lognormal(0.5, 0.7, size)
        tilt = 0.9 * m + 0.1 * k * np.cos(angles.phi)
        pt = {"pt_same": 0.3 + boost * (1 + tilt), "pt_opposite": 0.3 + boost * (1 - tilt)}
        u = physics.model_weights(model, angles) * rng.choice([1, -1], size, p=[0.9, 0.1])
        return da.Channel(
            {**angles._asdict(), **pt, "u": np.asarray(u), "name": np.full(size, "B0")}, "u"
        )

    return {"signal": channel(physics.SM_4_TO_6), "jpsi": channel(physics.JPSI_KSTAR)}


@pytest.mark.slow
def test_reweighting_gives_the_plain_sums_and_recovers_a_planted_w(channels):
    signal, jpsi = (each.columns for each in channels.values())
    edges = [0, 1, 2, 4]

    def w(k, events):
        return k[0] + k[1] * events["pt_same"]

    def by_hand(k):
        weights = signal["u"] * w(k, signal)
        sums = [
            np.histogram(signal["pt_same"], edges, weights=u)[0] for u in (weights, signal["u"])
        ]
        p5p = physics.angular_moments(signal, weights).value("P5p")
        return np.r_[sums[0] / sums[1], p5p, np.average(jpsi["pt_same"], weights=jpsi["u"])]

    measurements = [
        da.efficiency("signal", "jpsi", bins=da.Bins("pt_same", edges)),
        da.observable("signal", "P5p"),
        da.mean("jpsi", "pt_same"),
    ]
    arguments = {"signal": w, "jpsi": None}, channels, measurements, by_hand([0.8, 0.05])
    options = {"error": 0.01, "bounds": [(0.5, 1.5), (0, 0.2)]}
    hypothesis = da.reweighting(*arguments, **options)
    np.testing.assert_allclose(hypothesis.predictions([1.1, 0.1]), by_hand([1.1, 0.1]), atol=2e-5)
    best = da.minimise_chi2(hypothesis, starts=2)
    np.testing.assert_allclose(best.parameters, [0.8, 0.05], atol=2e-4)
    shifted = da.reweighting(*arguments, **options, expected=np.arange(5)).predictions([1.1, 0.1])
    np.testing.assert_allclose(
        shifted, np.arange(5) + by_hand([1.1, 0.1]) - by_hand([1, 0]), atol=2e-5
    )


def test_a_hard_cut_and_gradients_that_overflow_do_not_stop_the_fit():
    x = np.random.default_rng(0).uniform(0, 20, 20_000)
    events = {"x": x, "number": 10**8 + np.arange(len(x)), "low": x < 10}

    def w(k, events):
        turn_on = 1 - 0.5 / (1 + jnp.exp((events["x"] - k[0]) / 0.1))
        cut = jnp.where((events["x"] > k[1]) & (events["number"] % 2 == 1), 0.5, 1)
        return jnp.where(~events["low"], cut, turn_on) * events.get("absent", 1)

    halves = da.efficiency("a", bins=da.Bins("x", [0, 10, 20]))
    options = {"error": 0.002, "bounds": [(0, 10), (10, 20)]}
    hypothesis = da.reweighting(w, {"a": events}, halves, [0.85, 0.95], **options)
    best = da.minimise_chi2(hypothesis, starts=1)
    assert best.chi2 < 0.01
    np.testing.assert_allclose(best.parameters, [3, 18], atol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("pt_scale", [1.0, 5.0, 50.0])
def test_the_summary_of_the_events_matches_their_full_sums(channels, pt_scale):
    measurements = [da.observable(name, "P5p") for name in channels]
    hypothesis = da.linear_muons(channels, measurements, [0, 0], error=1, pt_scale=pt_scale)
    points = np.random.default_rng(1).uniform(-3, 3, (40, 2))
    points = np.r_[points, points[:5] / 50, [[0, 0], [0.9, -3], [3, 3], [-3, -3], [1, 0]]]

    tables = [each.columns for each in channels.values()]
    polar = [(np.arccos(t["cos_theta_k"]), np.arccos(t["cos_theta_l"]), t["phi"]) for t in tables]
    terms = [(np.sin(2 * k) * np.sin(m) * np.cos(phi), np.sin(k) ** 2) for k, m, phi in polar]

    def full(k):
        values = []
        for columns, (f5, f1s) in zip(tables, terms, strict=True):
            w = columns["u"].astype(float)
            for slope, name in zip(k, ("pt_same", "pt_opposite"), strict=True):
                w *= np.maximum(0.1, (1 - slope) + 2 * slope / pt_scale * columns[name])
            fl = 2 - 2.5 * (w @ f1s) / w.sum()
            values.append(2.5 * (w @ f5) / w.sum() / np.sqrt(fl * (1 - fl)))
        return np.array(values)

    summary = jax.jit(jax.vmap(hypothesis.predictions))(points)
    np.testing.assert_allclose(summary, list(map(full, points)), atol=1e-4)
    if pt_scale == 5:
        slopes = scipy.optimize.approx_fprime(np.zeros(2), full)
        automatic = jax.jit(jax.jacfwd(hypothesis.predictions))(jnp.zeros(2))
        np.testing.assert_allclose(automatic, slopes, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": lambda k, events: events["pt_sam"]}, "Did you mean 'pt_same'"),
        ({"w": lambda k, events: events["phi"][:, None]}, "one number for each"),
        ({"w": lambda k, events: np.log(events["pt_same"])}, "jax.numpy"),
        ({"w": lambda k, events: k[0] + k[1] * events["phi"]}, "more parameters are read"),
        ({"w": {"jpsi": None}}, "no function for channel 'signal'"),
        ({"measurements": da.efficiency("sginal")}, "Did you mean 'signal'"),
        ({"measured": [1, 1]}, "measured has 2"),
        ({"expected": np.nan}, "finite"),
        ({"error": 0}, "above zero"),
        ({"error": None, "covariance": [[-1]]}, "positive definite"),
        ({"bounds": (0, 1)}, "rising pair"),
    ],
)
def test_bad_input_names_its_cause(channels, changes, message):
    usual = {"w": lambda k, events: k[0], "measurements": da.efficiency("signal"), "measured": 1}
    with pytest.raises(da.InputError, match=message):
        da.reweighting(channels=channels, **usual | {"error": 1, "bounds": [(0, 1)]} | changes)


def test_a_search_is_compiled_once_for_hypotheses_that_compute_the_same(caplog):
    def line(slope, offsets):
        return da.Hypothesis(
            lambda k: slope * k[0] + jnp.mean(offsets), [5], error=0.1, bounds=[(-9, 9)]
        )

    def best(*arguments):
        return float(da.minimise_chi2(line(*arguments), starts=2).parameters[0])

    assert best(2.0, np.ones(5000)) == pytest.approx(2, abs=1e-3)
    with jax.log_compiles():
        assert best(2.0, np.full(5000, 3.0)) == pytest.approx(1, abs=1e-3)
    assert "_minimise" not in caplog.text
    assert best(4.0, np.ones(5000)) == pytest.approx(1, abs=1e-3)


def test_callbacks_and_traced_variables_are_never_taken_for_each_other():
    def called_back(level):
        def predict(k):
            kind = jax.ShapeDtypeStruct((), k.dtype)
            return k + jax.pure_callback(lambda: np.asarray(level, kind.dtype), kind)

        return predict

    def best(predict):
        hypothesis = da.Hypothesis(predict, [5], error=0.1, bounds=[(-9, 9)])
        return da.minimise_chi2(hypothesis, starts=1).parameters[0]

    np.testing.assert_allclose([best(called_back(level)) for level in (1, 2)], [4, 3], atol=1e-3)
    closed_over = jax.jit(lambda level: best(lambda k: k + level))
    assert closed_over(3.0) == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    "of_column",
    [
        lambda x: x,
        lambda x: x / x.mean(),
        lambda x: x / len(x),
        lambda x: x[::-1],
        lambda x: x * np.arange(1000) / 1000,
        lambda x: jax.jit(lambda y: y - y.mean())(x) if isinstance(x, jax.Array) else x - x.mean(),
    ],
)
def test_a_w_that_looks_at_other_events_never_sees_padding(of_column):
    x = np.linspace(0, 1, 1000) ** 2
    hypothesis = da.reweighting(
        lambda k, events: 1 + k[0] * of_column(events["x"]),
        {"signal": {"x": x}},
        [da.mean("signal", "x")],
        [0.4],
        error=0.01,
        bounds=[(0, 1)],
    )
    truth = np.average(x, weights=1 + 0.9 * of_column(x))
    assert float(hypothesis.predictions([0.9])[0]) == pytest.approx(truth, rel=2e-6)


@pytest.mark.slow
def test_hypotheses_with_equal_values_but_other_gradients_get_their_own_searches():
    def best(predict):
        hypothesis = da.Hypothesis(predict, [5], error=0.1, bounds=[(-9, 9)])
        return float(da.minimise_chi2(hypothesis, starts=2).parameters[0])

    best(lambda k: 2 * jax.lax.stop_gradient(k))
    assert best(lambda k: 2 * k) == pytest.approx(2.5, abs=1e-3)


def test_a_hypothesis_may_sum_its_own_arrays_in_float64():
    offsets = np.full(1000, 3.0)

    def predict(k):
        with jax.enable_x64():
            return (k.astype(float) + jnp.mean(jnp.asarray(offsets))).astype(np.float32)

    hypothesis = da.Hypothesis(predict, [5], error=0.1, bounds=[(-9, 9)])
    assert da.minimise_chi2(hypothesis, starts=2).parameters[0] == pytest.approx(2, abs=1e-3)


def test_programs_that_differ_in_a_number_an_order_or_an_inner_function_are_told_apart():
    def alike(predict):
        return recognisable(da.Hypothesis(predict, [5], error=1, bounds=[(-9, 9)] * 2))

    predictions = [
        lambda k: k[0] - 2 * k[1],
        lambda k: k[0] - 3 * k[1],
        lambda k: k[1] - 2 * k[0],
        lambda k: (lambda a, b: b - a)(k[0], 2 * k[1]),
        lambda k: jax.jit(lambda x: x[0] + 1)(k),
        lambda k: jax.jit(lambda x: x[0] + 2)(k),
    ]
    evaluate = jax.jit(da.Hypothesis.predictions)
    found = [evaluate(alike(each), jnp.array([1.0, 4.0]))[0] for each in predictions]
    np.testing.assert_array_equal(found, [-7, -11, 2, 7, 2, 3])
