"""What a result says of its conditions, and whether a binned correction as a hard check covers."""

import numpy as np
import pytest
import toys

import diffadvocate as da


@pytest.fixture(scope="module")
def example():
    """A binned correction, stated as a hard check on the uncorrected simulation."""
    rng = np.random.default_rng(0)
    signal, calibration = rng.normal(-0.1, 0.6, 100_000), rng.normal(0.7, 0.6, 100_000)
    edges = np.array([-np.inf, 0.0, 0.693, 1.099, 1.609, np.inf])
    table = np.array([0.9602, 0.9873, 1.0075, 1.0246, 1.0468])  # data over simulation

    in_bins = da.efficiency("calibration", bins=da.Bins("x", edges))
    problem = da.Problem(
        {"signal": {"x": signal}, "calibration": {"x": calibration}},
        target=da.efficiency("signal", relative_to="calibration"),
        checks=[da.Check(in_bins, observed=table, error=0.00025, n_sigma=2)],
        mismodelling=da.Map(["x"], range=(0.8, 1.2), max_slope={"x": 0.04}),
    )
    result = da.bound(problem)

    weights = [table[np.digitize(x, edges) - 1] for x in (signal, calibration)]
    correction = weights[0].mean() / weights[1].mean()
    remaining = [(1 + side.limit) / correction - 1 for side in (result.down, result.up)]
    return locals()


def test_a_binned_correction_as_a_check_covers_the_bias_that_remains(example):
    signal, calibration = example["signal"], example["calibration"]
    bins = np.digitize(calibration, example["edges"]) - 1
    low, high = example["remaining"]

    def remaining_bias(truth):
        table = np.bincount(bins, truth(calibration)) / np.bincount(bins)
        assert table == pytest.approx(example["table"], abs=0.0005)
        return truth(signal).mean() / truth(calibration).mean() / example["correction"] - 1

    # The ramp is as steep as is allowed, and lies beyond the limit with the table in the weights.
    ramp = remaining_bias(lambda x: 1 + 0.04 * (x - 0.7))
    bent = remaining_bias(lambda x: 1 + 0.04 * (np.maximum(x, -1.1) - 0.7))
    assert low <= ramp < bent <= high
    assert ramp < -0.003
    assert high - low < 0.005


def test_the_headline_says_when_the_simulation_fails_a_check(example):
    result = example["result"]
    assert result.failed_checks == ("calibration efficiency in bins of x",)
    assert "The simulation as it is (w = 1) fails the check 'calibr" in result.headline
    assert "within n_sigma = 2 errors" in result.assumptions[-1]


def test_a_passing_check_and_plain_weights_draw_no_comment():
    channels = toys.gaussians(dimensions=1, events=500)
    checks = [da.Check(da.efficiency("control"), observed=1.02, error=0.01, n_sigma=2.5)]
    for name, is_doubted in (("answer", False), ("nsig_sw", True), ("sWeight", True)):
        control = da.Channel({**channels["control"], name: np.ones(500)}, name)
        result = da.bound(toys.problem(channels | {"control": control}, checks=checks), "auto")
        assert "%. With every check passing" in result.headline
        assert "n_sigma = 2.5" in result.assumptions[-1]
        assert any("If it holds data" in note for note in result.notes) == is_doubted
