"""Angular observables as targets and checks. The reference is SciPy's SLSQP on exact moments."""

import numpy as np
import pytest
import scipy.optimize

import diffadvocate as da
from diffadvocate import physics
from diffadvocate.advocate.advice.scenarios import prepared, scenario
from diffadvocate.io.events.writing import write_events

LEVELS, SLOPE, RANGE = 6, 0.6, (0.3, 1.7)


def channel(seed, model, size=30_000):
    """With one discrete feature that follows the angles, so that w is six numbers."""
    rng = np.random.default_rng(seed)
    k, m, turn = rng.uniform(-1, 1, (3, size))
    angles = physics.Angles(k, m, np.pi * turn)
    score = k * (1 + np.cos(angles.phi)) + k**2 + 0.3 * seed * m + 0.2 * rng.normal(size=size)
    x = np.searchsorted(np.quantile(score, np.arange(1, LEVELS) / LEVELS), score)
    u = np.asarray(physics.model_weights(model, angles), float)
    return da.Channel({**angles._asdict(), "x": x, "u": u}, "u")


@pytest.fixture(scope="module")
def channels():
    return {"signal": channel(0, physics.SM_4_TO_6), "jpsi": channel(1, physics.JPSI_KSTAR)}


def shift_function(columns, name):
    k, m, phi = np.arccos(columns["cos_theta_k"]), np.arccos(columns["cos_theta_l"]), columns["phi"]
    terms = {
        "P4p": 25 / 8 * np.sin(2 * k) * np.sin(2 * m) * np.cos(phi),
        "P5p": 5 / 2 * np.sin(2 * k) * np.sin(m) * np.cos(phi),
        "FL": 2 - 2.5 * np.sin(k) ** 2,
        "P2": 5 / 4 * np.sin(k) ** 2 * np.cos(m),
    }
    sums = [np.bincount(columns["x"], columns["u"] * f) for f in (terms[name], np.sin(k) ** 2, 1)]

    def value(w):
        moment, sine, total = np.dot(sums, w)
        fl = 2 - 2.5 * sine / total
        return moment / total / {"FL": 1, "P2": 1 - fl}.get(name, np.sqrt(fl * (1 - fl)))

    return lambda w: value(w) - value(np.ones(LEVELS))


def best_of_many(channels, target, checks, sign):
    shift = shift_function(channels[target[0]].columns, target[1])
    limits = [scipy.optimize.LinearConstraint(np.diff(np.eye(LEVELS), axis=0), -SLOPE, SLOPE)]
    for name, tolerance in checks.items():
        function = shift_function(channels["jpsi"].columns, name)
        limits.append(scipy.optimize.NonlinearConstraint(function, -tolerance, tolerance))
    options = {"bounds": [RANGE] * LEVELS, "constraints": limits, "method": "SLSQP", "tol": 1e-11}
    starts = np.random.default_rng(0).uniform(0.7, 1.3, (8, LEVELS))
    fits = [scipy.optimize.minimize(lambda w: -sign * shift(w), w, **options) for w in starts]
    return -sign * min(fit.fun for fit in fits if fit.success)


@pytest.mark.parametrize(
    ("target", "checks", "slack"),
    [
        (("signal", "P5p"), {"P5p": 0.05}, 0.02),
        (("jpsi", "P5p"), {}, 0.02),
        (("signal", "P2"), {"P4p": 0.01, "FL": 0.01}, 0.02),
    ],
)
def test_the_limit_lies_just_beyond_the_true_worst_case(channels, target, checks, slack, tmp_path):
    problem = da.Problem(
        channels,
        da.observable(*target),
        [da.Check(da.observable("jpsi", name), tolerance) for name, tolerance in checks.items()],
        da.Map(["x"], RANGE, {"x": SLOPE}),
    )
    result = da.bound(problem)
    columns = channels[target[0]].columns
    nominal = physics.angular_moments(columns, columns["u"]).value(target[1])
    assert result.target.nominal == pytest.approx(float(nominal), abs=1e-5)
    loaded = da.load_result(da.save_result(result, tmp_path))
    for sign, side in zip((-1, 1), loaded.sides.values(), strict=True):
        best = best_of_many(channels, target, checks, sign)
        assert 1 - 1e-5 < side.limit / best < 1 + slack
        assert side.linearised == pytest.approx(best, rel=0.01)
        assert side.found == pytest.approx(best, abs=4 * side.found_error)
        assert side.proof.verify(problem) == pytest.approx(side.proof.proved)


def test_the_better_of_two_optima_is_found_and_scanned():
    """Away from zero, P5′ can grow with FL raised or lowered."""
    columns = channel(0, physics.AngularModel(FL=0.4, S5=-0.3)).columns
    columns["x"] = np.floor(LEVELS * abs(columns["cos_theta_k"])).astype(int)
    both = {"s": da.Channel(columns, "u")}
    problem = da.Problem(both, da.observable("s", "P5p"), [], da.Map("x", (0.5, 1.5), {"x": SLOPE}))
    raised, lowered = (
        shift_function(columns, "P5p")(np.clip(1 + way * SLOPE * (np.arange(6) - 2.8), 0.5, 1.5))
        for way in (1, -1)
    )
    assert lowered < 1.5 * raised < 0
    down = da.bound(problem, directions="down").down
    assert down.limit <= down.linearised < lowered
    assert down.found < 0.8 * lowered
    scanned = scenario("as it is", prepared(problem, da.ExactSettings(), 0.95))
    assert (scanned.kind, scanned.down) == ("limit", down.limit)


def test_no_limit_is_claimed_where_fl_can_reach_one(channels):
    columns = channels["signal"].columns
    sample = da.Channel({**columns, "x": np.floor(3 * abs(columns["cos_theta_k"]))}, "u")
    problem = da.Problem({"s": sample}, da.observable("s", "P5p"), [], da.Map(["x"], (0.01, 2)))
    result = da.bound(problem, directions="down")
    assert (result.down.limit, "FL reach 0 or 1" in result.notes[0]) == (None, True)
    assert result.down.found < -1


def test_a_check_on_a_mean_of_zero_acts_as_on_any_other_mean():
    x, y = np.random.default_rng(0).normal(size=(2, 20_000))

    def side(offset):
        channels = {"signal": {"x": x + 1}, "control": {"x": y, "f": y - y.mean() + offset}}
        check = da.Check(da.mean("control", "f"), 0.01)
        assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.3})
        problem = da.Problem(channels, da.mean("signal", "x"), [check], assumed)
        return da.bound(problem, directions="up").up

    assert side(0.0).found == pytest.approx(side(3.0).found, rel=1e-6)


def test_an_analysis_file_takes_observables_in_bins(channels, tmp_path):
    columns = dict(channels["signal"].columns)
    write_events(tmp_path / "a.npz", columns | {"phi": np.degrees(columns["phi"])})
    text = """
        [channels.signal]
        files = "a.npz"
        weight = "u"
        define = { phi = "phi * 0.017453292519943295" }
        [features]
        x = "x"
        [mismodelling]
        range = [0.5, 1.5]
        [target]
        channel = "signal"
        observable = "FL"
        [[spectators]]
        channel = "signal"
        observable = "P5p"
        bins = { of = "cos_theta_l", edges = [-1, 0, 1] }
    """
    (tmp_path / "a.toml").write_text(text)
    up = da.bound(da.load_analysis(tmp_path / "a.toml"), directions="up").up
    halves = [columns["u"] * (sign * columns["cos_theta_l"] > 0) for sign in (-1, 1)]
    expected = [physics.angular_moments(columns, each).value("P5p") for each in halves]
    np.testing.assert_allclose(up.spectators[0].nominal, expected, atol=1e-4)
    assert up.limit == pytest.approx(up.found, abs=4 * up.found_error)
    for old, new, message in [
        ('"FL"', '"FL"\nmean = "x"', "both a mean and an observable"),
        ('"FL"', '"P5prime"', "Did you mean 'P5p'"),
        ("0.017453292519943295", "1", "phi must be in radians"),
    ]:
        (tmp_path / "a.toml").write_text(text.replace(old, new))
        with pytest.raises(da.InputError, match=message):
            da.bound(da.load_analysis(tmp_path / "a.toml"))


def test_a_sweep_over_slopes_gives_what_each_problem_does(channels):
    problem = da.Problem(
        channels, da.observable("signal", "FL"), [], da.Map("x", RANGE, {"x": 0.1})
    )
    for factor, result in zip((0.5, 3), da.sweep_slopes(problem, (0.5, 3)), strict=True):
        alone = da.bound(problem.replace(mismodelling=da.Map("x", RANGE, {"x": 0.1 * factor})))
        assert (result.table(), result.assumptions) == (alone.table(), alone.assumptions)
