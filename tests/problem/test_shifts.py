"""Scales, resolutions and parameters, against closed forms and a second analysis of the events."""

import numpy as np
import pytest
from scipy.stats import norm

import diffadvocate as da
from diffadvocate.problem import channel as channel_module

EVENTS = 60_000


def falling(seed, mean, events=EVENTS):
    rng = np.random.default_rng(seed)
    return {"pt": rng.exponential(mean, events), "eta": rng.uniform(0, 1, events)}


def peak(seed=0):
    rng = np.random.default_rng(seed)
    columns = {"m": rng.normal(size=EVENTS), "eta": rng.uniform(0, 1, EVENTS)}
    return {"signal": da.Channel(columns, cut=lambda events: abs(events["m"]) < 1)}


def in_window(shift=0.0, width=1.0):
    return (norm.cdf(1, shift, width) - norm.cdf(-1, shift, width)) / (2 * norm.cdf(1) - 1) - 1


def agrees(side, truth):
    assert side.limit is None
    assert side.found == pytest.approx(truth, abs=4 * side.found_error)
    assert side.linearised == pytest.approx(truth, abs=4 * side.linearised_error)
    assert side.found_error < 0.1 * abs(truth)


def scale_problem(scale=None, **changes):
    signal = da.Channel(falling(0, 1), cut=lambda events: events["pt"] > 2)
    return da.Problem(
        {"signal": signal, "control": falling(1, 3)},
        da.efficiency("signal"),
        [da.Check(da.mean("control", "pt"), 0.09)],
        scale or da.Scale([], (-0.1, 0.1), of="pt"),
    ).replace(**changes)


def test_a_checked_scale_moves_events_across_a_cut():
    result = da.bound(scale_problem())
    for side, scale in zip(result.sides.values(), (-0.03, 0.03), strict=True):
        agrees(side, np.exp(2 - 2 / (1 + scale)) - 1)
        assert side.w.parameters["scale"] == pytest.approx(scale, rel=0.02)
        assert abs(side.checks[0].shift) <= 0.09
    assert "the scale of pt" in result.headline


@pytest.fixture(scope="module")
def tilted():
    """The signal lies at high η, the control everywhere: the worst scale is a straight line."""
    problem = scale_problem(da.Scale(["eta"], (-0.2, 0.2), {"eta": 0.1}, of="pt"))
    columns = falling(0, 1)
    columns["eta"] = np.sqrt(columns["eta"])
    signal = da.Channel(columns, cut=problem.channels["signal"].cut)
    problem = problem.replace(channels={**problem.channels, "signal": signal})
    return problem, da.bound(problem, settings=da.ExactSettings(level=2))


def test_a_smooth_scale_reaches_its_closed_form(tilted):
    _, result = tilted
    eta = np.sqrt(np.linspace(0, 1, 2001))
    for side, sign in zip(result.sides.values(), (-1, 1), strict=True):
        scale = sign * (0.03 + 0.1 * (eta - 0.5))
        agrees(side, np.exp(2 - 2 / (1 + scale)).mean() - 1)
        values = side.w.value("scale", {"eta": eta})
        assert np.all(np.abs(np.diff(values)) <= 0.1 * np.diff(eta) * (1 + 1e-6) + 1e-12)


def test_the_mismodelled_events_show_the_shift(tilted):
    problem, result = tilted
    columns = problem.channels["signal"].columns
    by_hand = columns["pt"] * (1 + result.up.w.value("scale", columns))
    data = da.mismodelled(problem, result.up.w, "signal")
    np.testing.assert_allclose(data.columns["pt"], by_hand[by_hand > 2])
    shift = data.weights.sum() / (columns["pt"] > 2).sum() - 1
    assert shift == pytest.approx(result.up.found, abs=3 * result.up.found_error)
    with pytest.raises(da.InputError, match="more than a factor"):
        result.up.w(columns)


def test_it_is_saved_and_reported(tilted, tmp_path):
    problem, result = tilted
    da.save_result(result, tmp_path)
    loaded = da.load_result(tmp_path)
    assert str(loaded) == str(result)
    assert loaded.up.w.value("scale", {"eta": 0.3}) == result.up.w.value("scale", {"eta": 0.3})
    assert "pt is multiplied by" in da.report.report_html(loaded, problem)


def test_a_shift_with_no_slope_at_the_start_is_found():
    problem = da.Problem(peak(), da.efficiency("signal"), [], da.Shift([], (-0.3, 0.5), of="m"))
    agrees(da.bound(problem, directions="down").down, in_window(shift=0.5))


def test_a_wider_peak_loses_events():
    widening = da.Widening([], (-0.2, 0.5), of="m", about=0)
    result = da.bound(da.Problem(peak(), da.efficiency("signal"), [], widening))
    agrees(result.down, in_window(width=1.5))
    agrees(result.up, in_window(width=0.8))


def test_each_track_moves_and_a_derived_mass_follows():
    rng = np.random.default_rng(0)
    columns = {"a": rng.gamma(9, 1, 4000), "b": rng.gamma(9, 1, 4000)}
    both = [da.Apply("scale", pt="a"), da.Apply("scale", pt="b")]
    product = da.mean("pair", lambda events: events["a"] * events["b"])
    channels = {"pair": da.Channel(columns, apply=both)}
    result = da.bound(da.Problem(channels, product, [], da.Scale([], (-0.1, 0.2), of="pt")))
    shifts = [side.linearised / result.target.nominal for side in result.sides.values()]
    assert shifts == pytest.approx([0.9**2 - 1, 1.2**2 - 1], rel=2e-3)


def test_an_efficiency_and_a_scale_act_together():
    efficiency = da.Map(["eta"], (0.95, 1.05), resolution={"eta": 0.5})
    scale = da.Scale([], (-0.1, 0.1), of="pt")
    result = da.bound(
        scale_problem(mismodelling={"w": efficiency, "scale": scale}), directions="up"
    )
    agrees(result.up, 1.05 * np.exp(2 - 2 / 1.03) - 1)


def test_a_channel_in_slices_gives_the_same(monkeypatch):
    whole = da.bound(scale_problem(), directions="up").up
    monkeypatch.setattr(channel_module, "IN_MEMORY_EVENTS", 20_000)
    monkeypatch.setattr(channel_module, "CHUNK_EVENTS", 20_000)
    sliced = da.bound(scale_problem(), directions="up").up
    assert sliced.linearised == pytest.approx(whole.linearised, rel=0.02)
    assert sliced.linearised_error == pytest.approx(whole.linearised_error, rel=0.1)


def test_the_error_of_a_migration_matches_its_scatter():
    def up(seed):
        signal = da.Channel(falling(seed, 1, 4000), cut=lambda events: events["pt"] > 1)
        scale = da.Scale([], (-0.1, 0.1), of="pt")
        return da.bound(
            da.Problem({"s": signal}, da.efficiency("s"), [], scale), directions="up"
        ).up

    pulls = [(side.found - np.expm1(1 - 1 / 1.1)) / side.found_error for side in map(up, range(30))]
    assert abs(np.mean(pulls)) < 0.6
    assert 0.65 < np.std(pulls) < 1.4


def coupling_problem(weights, bounds=(-0.5, 0.3), **options):
    channels = {"signal": {"x": np.random.default_rng(0).normal(size=EVENTS)}}
    target = da.mean("signal", lambda events: events["x"] ** 2)
    return da.Problem(
        channels, target, [], da.Parameters({"c": bounds}, weights=weights, **options)
    )


def test_a_coupling_that_enters_squared_is_found_at_the_further_end():
    problem = coupling_problem(lambda p, events: 1 + (p["c"] * events["x"]) ** 2)
    result = da.bound(problem, directions="up")
    agrees(result.up, (1 + 3 * 0.25) / (1 + 0.25) - 1)
    assert result.up.w.parameters == pytest.approx({"c": -0.5}, abs=1e-4)
    assert "c from -0.5 to 0.3" in da.report.report_html(result, problem)


def test_an_optimum_inside_the_bounds_is_found():
    problem = coupling_problem(lambda p, e: 1 + np.sin(4 * p["c"]) * e["x"] ** 2 / 4, (-0.1, 0.7))
    up = da.bound(problem, directions="up").up
    agrees(up, (1 + 3 / 4) / (1 + 1 / 4) - 1)
    assert up.w.parameters["c"] == pytest.approx(np.pi / 8, abs=0.02)


def test_a_check_pins_one_mixture_of_parameters_and_leaves_the_other():
    def moved(p, events):
        return {"pt": events["pt"] * (1 + p["common"] + p["odd"] * events["charge"])}

    rng = np.random.default_rng(0)
    pt = rng.gamma(9, 1, 2000)
    channels = {
        "plus": {"pt": pt, "charge": np.ones(2000)},
        "both": {"pt": np.tile(pt, 8), "charge": np.repeat([1.0, -1.0], 8000)},
    }
    parameters = da.Parameters({"common": (-0.1, 0.1), "odd": (-0.02, 0.03)}, columns=moved)
    check = da.Check(da.mean("both", "pt"), 0.01 * pt.mean())
    result = da.bound(da.Problem(channels, da.mean("plus", "pt"), [check], parameters))
    assert result.up.linearised / pt.mean() == pytest.approx(0.04, rel=0.01)
    assert result.down.w.parameters == pytest.approx({"common": -0.01, "odd": -0.02}, abs=1e-3)


def test_the_advisor_proposes_the_shape_of_what_moves():
    advice = da.advise(scale_problem(checks=[da.Check(da.mean("control", "pt"), 0.3)]), bins=3)
    assert advice.ranking[0].name == "control shape in pt"
    assert advice.ranking[0].width < 0.5 * advice.current.width


def test_a_sample_that_was_cut_before_is_refused():
    columns = falling(0, 1)
    columns["pt"] += 2
    for cut in (None, lambda events: events["pt"] > 2):
        problem = scale_problem(target=da.mean("signal", "pt"))
        channels = {**problem.channels, "signal": da.Channel(columns, cut=cut)}
        with pytest.raises(da.InputError, match="ends abruptly at 2"):
            da.bound(problem.replace(channels=channels))


def test_a_column_worked_out_beforehand_is_noticed():
    problem = scale_problem()
    columns = problem.channels["signal"].columns
    signal = da.Channel({**columns, "hard": columns["pt"] > 2}, cut="hard")
    problem = problem.replace(channels={**problem.channels, "signal": signal})
    assert any("does not change 'signal efficiency'" in note for note in da.bound(problem).notes)
    with pytest.raises(da.InputError, match="changes no measurement"):
        da.bound(problem.replace(checks=[]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: da.Scale([], (0.99, 1.01), of="pt"), "hold 0"),
        (lambda: da.Widening([], (-2, 1), of="m", about=0), "-1 or above"),
        (lambda: da.Parameters({"c": (1, 2)}, weights=max), "nominal"),
        (lambda: da.Parameters({"c": (-1, 1)}), "needs `weights` or `columns`"),
        (lambda: da.Channel({"x": [1]}, cut=np.array([True])), "cut must be"),
        (lambda: da.bound(scale_problem(), "neural"), "only reweights"),
        (lambda: da.bound(scale_problem(da.Scale([], (-1, 1), of="PT"))), "Did you mean 'pt'"),
        (lambda: scale_problem(da.Scale([], (-1, 1), of="pt", channels="sig")), "Unknown channel"),
        (lambda: da.bound(coupling_problem(lambda p, e: 2 + p["c"] * e["x"])), "not 1 at"),
        (
            lambda: da.bound(
                coupling_problem(lambda p, e: 1 + p["c"] * np.random.default_rng().random(e.size))
            ),
            "two answers",
        ),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(da.InputError, match=message):
        attempt()


def hard(events):
    return np.hypot(events["px"], events["py"]) > 2


def stretched(p, events):
    return {name: events[name] * (1 + p["s"]) for name in ("px", "py")}


@pytest.mark.parametrize(
    "assumed",
    [
        da.Scale([], (-0.02, 0.02), of=["px", "py"]),
        da.Parameters({"s": (0, 0.02)}, columns=stretched),
    ],
)
def test_an_earlier_cut_is_noticed_though_no_column_ends_at_it(assumed):
    pt, angle = falling(0, 1).values()
    columns = {"px": pt * np.cos(7 * angle), "py": pt * np.sin(7 * angle)}

    def upwards(rows):
        signal = da.Channel({name: values[rows] for name, values in columns.items()}, cut=hard)
        problem = da.Problem({"signal": signal}, da.efficiency("signal"), [], assumed)
        return da.bound(problem, directions="up").up

    agrees(upwards(pt > 1.5), np.exp(2 - 2 / 1.02) - 1)
    with pytest.raises(da.InputError, match="none could come in"):
        upwards((pt > 2) | (pt < 1e-4))


@pytest.mark.parametrize("half_width", [3, 4, 5])
def test_a_window_far_out_in_a_tail_is_no_earlier_cut(half_width):
    signal = da.Channel(peak()["signal"].columns, cut=lambda events: abs(events["m"]) < half_width)
    shift = da.Shift([], (-2, 2), of="m")
    result = da.bound(da.Problem({"s": signal}, da.efficiency("s"), [], shift), directions="down")
    assert result.down.found == pytest.approx(-norm.sf(half_width - 2), rel=0.3, abs=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_check_with_no_slope_at_the_start_stops_the_shift(seed):
    channels = {"signal": peak(seed + 10)["signal"].columns, "control": peak(seed)["signal"]}
    checks = [da.Check(da.efficiency("control"), -in_window(0.4))]
    shift = da.Shift([], (-0.7 - 0.3 * seed, 0.7 + 0.3 * seed), of="m")
    result = da.bound(da.Problem(channels, da.mean("signal", "m"), checks, shift))
    for side, truth in ((result.down, -0.4), (result.up, 0.4)):
        assert side.found == pytest.approx(truth, abs=0.04)
        assert side.linearised == pytest.approx(truth, abs=0.04)


def test_the_best_corner_that_passes_is_found_among_many():
    def moved(p, events):
        values = np.array(list(p.values()))
        return {"pt": events["pt"] + values @ values, "eta": events["eta"] + values.sum()}

    assumed = da.Parameters(dict.fromkeys("abcdefgh", (-1, 1)), columns=moved)
    checks = [da.Check(da.mean("s", "eta"), 0.01)]
    problem = da.Problem({"s": falling(0, 1, 2000)}, da.mean("s", "pt"), checks, assumed)
    up = da.bound(problem, directions="up").up
    assert (up.found, up.linearised) == pytest.approx((8, 8), rel=1e-3)
    with pytest.raises(da.InputError, match="Nothing can depend on 'eta'"):
        da.advise(problem, checks, further_features=["eta"])


def test_an_apply_list_cannot_drop_a_shift_in_silence():
    channels = {"signal": da.Channel(falling(0, 1), apply=[]), "control": falling(1, 1)}
    with pytest.raises(da.InputError, match="list of channel 'signal' leaves 'scale' out"):
        da.Problem(channels, da.efficiency("signal"), [], da.Scale([], (-0.1, 0.1), of="pt"))


def test_a_cut_worked_out_beforehand_is_noticed_though_the_target_moves():
    columns = falling(0, 1, 5000)
    signal = da.Channel({**columns, "hard": columns["pt"] > 1}, cut="hard")
    problem = da.Problem({"s": signal}, da.mean("s", "pt"), [], da.Scale([], (0, 0.1), of="pt"))
    assert any("moves no event across it" in note for note in da.bound(problem).notes)
