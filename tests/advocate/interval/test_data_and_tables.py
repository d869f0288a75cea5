"""Data files and measured tables as statistical checks."""

import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.advocate.input_notes import input_notes
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.problem.weighting import Shape

ASSUMED = da.Map(["x"], (0.5, 1.5), {"x": 0.1})
EDGES = [-np.inf, 0.2, 0.7, 1.2, np.inf]
SHAPE = da.efficiency("c", "c", bins=da.Bins("x", EDGES), name="shape")
MEAN = da.mean("c", "x")


def simulated(seed=0, events=4000):
    rng = np.random.default_rng(seed)
    return {"s": {"x": rng.normal(0.3, 0.6, events)}, "c": {"x": rng.normal(0.7, 0.6, events)}}


def recorded(seed, events=3000, slope=0.0):
    """Signal, and a background that the weights subtract as sWeights would."""
    rng = np.random.default_rng([seed, 1])
    x = rng.normal(0.7, 0.6, rng.poisson(2 * events))
    x = x[rng.random(len(x)) < (1 + slope * (x - 0.7)) / 2]
    background = rng.uniform(-1, 2, rng.poisson(events))
    signs = np.where(rng.random(len(background)) < 0.5, 0.4, -0.4)
    return {"x": np.r_[x, background], "sw": np.r_[np.ones(len(x)), signs]}


def problem_of(checks, events=None, assumed=ASSUMED):
    return da.Problem(events or simulated(), da.efficiency("s", "c"), checks, assumed)


def both_checks(data):
    hard = da.Channel(data, "sw", cut=lambda events: events["x"] > -0.5)
    return [da.Check(SHAPE, data=da.Channel(data, "sw")), da.Check(MEAN, data=hard)]


def test_observed_values_and_their_covariance_are_those_of_repeated_data():
    control = simulated()["c"]["x"]

    def by_hand(data):
        x, w = data["x"], data["sw"]
        shares = np.histogram(x, EDGES, weights=w)[0] / w.sum()
        mean = np.average(x[x > -0.5], weights=w[x > -0.5]) - control.mean()
        return np.r_[shares / np.histogram(control, EDGES)[0] * len(control) - 1, mean]

    observed = Sample(problem_of(both_checks(recorded(0)))).observed
    np.testing.assert_allclose(observed.shifts, by_hand(recorded(0)), atol=1e-12)
    scatter = np.cov([by_hand(recorded(seed)) for seed in range(1500)], rowvar=False)
    scales = np.outer(observed.errors, observed.errors)
    np.testing.assert_allclose(observed.covariance / scales, scatter / scales, atol=0.12)
    assert observed.covariance[3, 4] / scales[3, 4] > 0.6


def test_data_in_slices_give_the_same(monkeypatch):
    whole = Sample(problem_of(both_checks(recorded(0)))).observed
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 5000)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 1024)
    sliced = Sample(problem_of(both_checks(recorded(0)))).observed
    np.testing.assert_allclose(sliced.shifts, whole.shifts, atol=1e-12)
    np.testing.assert_allclose(sliced.covariance, whole.covariance, rtol=1e-9)


def test_the_simulations_own_counts_add_to_the_noise_of_a_comparison_with_data():
    sample = Sample(problem_of([da.Check(SHAPE, data=da.Channel(recorded(0), "sw"))]))
    errors = np.sqrt(np.diag(Noise(sample, "all", {"w": Shape(1.0)}).covariance()))[1:]
    counts = np.histogram(simulated()["c"]["x"], EDGES)[0]
    np.testing.assert_allclose(errors, np.sqrt(1 / counts - 1 / 4000), rtol=1e-6)


@pytest.mark.slow
def test_pulls_from_data_have_unit_width():
    assumed, pulls, p_values = da.Map(["x"], (0.9, 1.1), {"x": 0.2}), [], []
    for seed in range(25):
        data = da.Channel(recorded(seed, 30_000, slope=0.03), "sw")
        check = da.Check(da.efficiency("c", "c", bins=da.Bins("x", count=12)), data=data)
        result = da.bound(problem_of([check], simulated(seed, 15_000), assumed))
        interval = result.interval
        assert interval.simulation_error > interval.data_error
        pulls.append(
            (interval.centre + 0.012) / np.hypot(interval.data_error, interval.simulation_error)
        )
        p_values.append(result.agreement.p_value)
    assert 0.6 < np.std(pulls) < 1.4
    assert abs(np.mean(pulls)) < 0.8
    assert min(p_values) > 0.005


def test_sparse_bins_are_not_weighted_by_their_own_fluctuations():
    """That would put the centre about one event in each bin too low, or 4% here."""
    events = simulated(events=40_000)
    events["c"] = da.Channel(events["c"], np.full(40_000, 1500 / 40_000))
    data = {"x": np.random.default_rng(4).normal(0.7, 0.6, 1500)}
    check = da.Check(da.efficiency("c", bins=da.Bins("x", count=60)), data=data)
    gentle = da.Map(["x"], (0.5, 1.5), {"x": 0.005})
    interval = da.bound(da.Problem(events, da.efficiency("c"), [check], gentle)).interval
    assert interval.centre == pytest.approx(0, abs=0.004)
    assert interval.data_error == pytest.approx(1500**-0.5, rel=0.03)


@pytest.mark.slow
def test_the_simulations_counts_keep_a_shift_within_reach():
    shape = da.efficiency("c", "c", bins=da.Bins("x", count=10))
    data = {"x": np.random.default_rng(1).normal(0.7, 0.6, 400_000)}
    problem = problem_of([da.Check(shape, data=data)])
    result = da.bound(problem)
    assert result.interval.simulation_error > 5 * result.interval.data_error
    assert result.down.limit < 0 < result.up.limit
    assert da.required_slope(problem, 0.8 * result.interval.low).factor < 1


def test_data_with_an_array_in_common_are_the_same_events():
    data = recorded(0)
    data["y"] = data["x"] + 0.01
    events = simulated()
    events["c"]["y"] = events["c"]["x"] + 0.01
    checks = [
        da.Check(MEAN, data=data),
        da.Check(da.mean("c", "y"), data=data | {"z": data["y"] + 1}),
    ]
    observed = Sample(problem_of(checks, events)).observed
    assert observed.covariance[0, 1] == pytest.approx(observed.covariance[0, 0])
    copied = {name: column[data["x"] > 0] for name, column in data.items()}
    with pytest.raises(da.InputError, match="same events"):
        Sample(problem_of([checks[0], da.Check(da.mean("c", "y"), data=copied)], events))


def test_advice_expects_further_checks_to_show_what_the_data_do():
    values = 1 + 0.04 * (np.array([-0.36, 0.36, 1.04, 1.76]) - 0.7)
    table = da.Table({"x": [-4, 0, 0.7, 1.4, 5]}, values, 0.002, calibration="c")
    assumed = da.Map(["x"], (0.8, 1.2), {"x": 0.05}, table=table)
    advice = da.advise(problem_of([], assumed=assumed), tolerance=0.001, bins=20)
    (best,) = advice.ranking
    assert best.interval.half_width < 0.7 * advice.current.interval.half_width
    assert best.interval.centre == pytest.approx(advice.current.interval.centre, abs=0.003)


def test_a_bin_without_an_error_is_still_in_the_weights():
    table = da.Table({"x": [0, 1, 2, 3]}, [0.9, 1.1, 0], [0, 0.01, 0.01], in_weights=True)
    assert table.correction({"x": np.array([0.5, 1.5, 2.5])}).tolist() == [0.9, 1.1, 1]


def test_data_measure_a_yield_against_normalised_weights():
    events = simulated()
    events["c"] = da.Channel(events["c"], np.full(4000, 0.5))
    check = da.Check(da.efficiency("c"), data={"x": np.zeros(2100)})
    result = da.bound(da.Problem(events, da.efficiency("c"), [check], ASSUMED))
    assert result.interval.centre == pytest.approx(0.05, abs=1e-3)
    assert result.interval.data_error == pytest.approx(2100**0.5 / 2000, rel=1e-3)
    assert result.interval.simulation_error == pytest.approx(1.05 / 4000**0.5, rel=0.1)
    assert "The weights of c predict the number of events in data." in result.assumptions


def test_a_table_without_a_calibration_may_have_been_measured_at_either_edge():
    x = np.random.default_rng(0).uniform(0, 1, 5000) ** 2
    table = da.Table({"x": [0, 1]}, [0.95], [0.001])
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.1}, table=table)
    problem = da.Problem({"s": {"x": x}}, da.efficiency("s"), [], assumed)
    result = da.bound(problem)
    # The worst map has the table's value at x = 1, and the events lie mostly near 0.
    expected = 0.1 * (1 - x.mean()) + 1.645 * 0.001
    assert result.interval.centre == pytest.approx(-0.05, abs=5e-4)
    assert result.interval.half_width == pytest.approx(expected, rel=0.02)
    assert da.verify(result, problem)["up"] == pytest.approx(result.up.limit)
    halved = da.sweep_slopes(problem, [0.5])[0].interval
    assert halved.half_width == pytest.approx(0.05 * (1 - x.mean()) + 1.645 * 0.001, rel=0.02)


def test_a_table_with_a_calibration_is_a_binned_check_without_its_empty_bins():
    events, edges = simulated(), [-3, 0, 0.5, 1, 1.5, 2.6, 9]
    values, errors = [0.97, 0.98, 0, 1.0, 1.01, 1.3], np.full(6, 0.004)
    table = da.Table({"x": edges}, values, errors, calibration="c")
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.1}, table=table)
    result = da.bound(problem_of([], events, assumed))
    kept = [(edges[:3], values[:2]), (edges[3:6], values[3:5])]
    checks = [
        da.Check(da.efficiency("c", bins=da.Bins("x", e)), observed=v, error=0.004) for e, v in kept
    ]
    expected = da.bound(problem_of(checks, events)).interval
    assert result.interval.centre == pytest.approx(expected.centre, abs=2e-4)
    assert result.interval.half_width == pytest.approx(expected.half_width, rel=0.03)
    assert result.agreement.checks[0].labels == (
        "-3 ≤ x < 0",
        "0 ≤ x < 0.5",
        "1 ≤ x < 1.5",
        "1.5 ≤ x < 2.6",
    )


def test_a_correlated_error_of_a_table_does_not_average_out():
    x = np.random.default_rng(0).uniform(0, 1, 5000)
    edges = {"x": np.linspace(0, 1, 26)}
    table = da.Table(edges, np.ones(25), 0.005, correlated={"method": 0.01})
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.1}, table=table)
    interval = da.bound(da.Problem({"s": {"x": x}}, da.efficiency("s"), [], assumed)).interval
    assert interval.data_error == pytest.approx(np.hypot(0.01, 0.001), rel=0.01)
    assert interval.hidden == pytest.approx(0.1 * 0.04 / 2, rel=0.3)


def with_data(data, measurement=SHAPE, *others):
    return Sample(problem_of([da.Check(measurement, data=data), *others]))


def with_table(features=("x",), slopes=None, **options):
    table = da.Table({"x": [0, 1, 2]}, [1, 1], 0.01, **options)
    return problem_of([], assumed=da.Map(features, (0.5, 1.5), slopes or {}, table=table))


X = recorded(0)["x"]
REFUSALS = {
    "column 'x' in channel 'c, as data for shape'": lambda: with_data({"y": X}),
    "have 0 events in the bin 1.2 ≤ x": lambda: with_data({"x": X[X < 1]}),
    "has no weights": lambda: with_data({"x": X}, da.efficiency("c")),
    "same events": lambda: with_data({"x": X}, SHAPE, da.Check(MEAN, data={"x": X[X > 0]})),
    "data for each of its channels": lambda: with_data({"x": X}, da.efficiency("s", "c")),
    "checks nothing": lambda: with_data({"x": X}, da.efficiency("c", "c")),
    "takes no others": lambda: da.Check(SHAPE, data={"x": X}, error=0.1),
    "another order": lambda: da.Table({"x": [0, 1, 2], "y": [0, 1]}, [[1, 1]], 0.1),
    "0 bins with a value and an error": lambda: da.Table({"x": [0, 1]}, [1], [0]),
    "no axis for the feature 'y'": lambda: with_table(["x", "y"], {"x": 1, "y": 1}),
    "Without a max_slope": with_table,
    "feature 'x' in the table's axes": lambda: with_table(["y"], {"y": 1}),
    "channel 'probe'": lambda: with_table(calibration="probe"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_by_its_cause(message):
    with pytest.raises(da.InputError, match=message):
        REFUSALS[message]()


@pytest.mark.parametrize(("last", "is_noted"), [(0.987, True), (0.988, False)])
def test_a_table_that_repeats_a_bin_gets_a_note(last, is_noted):
    table = da.Table({"x": [-3, 0, 1, 4]}, [0.99, 0.987, last], [0.01, 0.02, 0.02])
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.1}, table=table)
    notes = input_notes(Sample(problem_of([], assumed=assumed)))
    assert any("1 of the bins repeat" in note for note in notes) == is_noted


def test_a_table_whose_bins_are_repeated_gives_the_noise_of_the_table_itself():
    def noise_of_the_mean(repeats):
        edges = np.linspace(-2, 4, 2 * repeats + 1)
        table = da.Table({"x": edges}, *np.repeat([[0.99, 1.01], [0.01, 0.02]], repeats, axis=1))
        assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.1}, table=table)
        return np.sqrt(Sample(problem_of([], assumed=assumed)).observed.covariance.mean())

    assert noise_of_the_mean(1) == pytest.approx(np.hypot(0.01, 0.02) / 2)
    assert noise_of_the_mean(4) == pytest.approx(noise_of_the_mean(1))
