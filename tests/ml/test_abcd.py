"""The ABCD estimate against counting by hand and pseudo-experiments, and its bound by SLSQP."""

import awkward
import jax
import numpy as np
import pytest
import scipy.optimize

import diffadvocate as da
from diffadvocate.ml import abcd_closure, closure_scan
from diffadvocate.ml.background.abcd_estimate import ABCDStatus, Simulated

CUTS = (0.5, 0.5)
# One event in each of A, B, C and D.
X, Y = np.array([[1.0, 1, 0, 0], [1, 0, 1, 0]])

traced = jax.jit(da.abcd)


def counted(*counts):
    return np.repeat(X, counts), np.repeat(Y, counts)


def by_hand(x, y, cuts, w):
    right, top = x > cuts[0], y > cuts[1]
    regions = right & top, right & ~top, ~right & top, ~right & ~top
    return (np.array([(w[region] ** k).sum() for region in regions]) for k in (1, 2))


@pytest.mark.parametrize("scan", [closure_scan, jax.jit(closure_scan)])
def test_a_scan_matches_counting_by_hand(scan):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 8, (2, 5000)) / 4
    w = rng.normal(1, 1, len(x))
    x_cuts, y_cuts = np.array([1.0, 0.25, 9.0, 1.0]), np.array([0.5, 0.1])
    result = scan(x, y, (x_cuts, y_cuts), w)
    for i, j in np.ndindex(4, 2):
        if x_cuts[i] == 9:
            assert result.status[i, j] == ABCDStatus.EMPTY_REGION
            assert np.isnan(result.estimate[i, j])
            continue
        yields, variances = by_hand(x, y, (x_cuts[i], y_cuts[j]), w)
        (a, b, c, d), relative = yields, variances / yields**2
        ratio = a * d / (b * c)
        expected = b * c / d, b * c / d * relative[1:].sum() ** 0.5, a, ratio - 1
        assert [field[i, j] for field in result[:4]] == pytest.approx(expected, rel=1e-5, abs=1e-6)
        assert result.non_closure_error[i, j] == pytest.approx(ratio * relative.sum() ** 0.5)


def test_nothing_is_rounded_across_a_cut():
    x, cuts = 1e9 + 1e-3 * X, (1e9 + 5e-4, 0.5)
    assert da.abcd(x, Y, cuts).yields == (1, 1, 1, 1)
    assert jax.jit(lambda w: da.abcd(x, Y, cuts, w).yields)(np.ones(4)) == (1, 1, 1, 1)
    # Both are 1 in float32, but only one side of each comparison is traced.
    assert jax.jit(lambda x: da.abcd(x, Y, (np.float64(1 - 1e-12), 0)).estimate)(X) == 1
    assert jax.jit(lambda cut: da.abcd(1 + 1e-12 * X, Y, (cut, 0)).estimate)(1.0) == 1
    integers = 10**9 + X.astype(int)
    assert jax.jit(lambda x: da.abcd(x, Y, (1e9 + 0.5, 0)).estimate)(integers) == 1
    # As in NumPy, an event at float32(0.1) is not above 0.1.
    assert da.abcd(np.float32(0.1 + X), Y, (0.1, 0.5)).estimate == 1


def test_sums_do_not_stall_where_float32_would():
    x, y = counted(1, 1, 1, 300_001)
    w = np.ones(len(x), np.float32)
    w[3] = 2**25
    for estimate in da.abcd, traced:
        assert estimate(x, y, CUTS, w).yields.d == 2**25 + 300_000


def test_subtraction_and_contamination():
    known = Simulated(X, Y, [5.0, 20, 10, 50], scale_error=0.1)
    signal = Simulated(X, Y, [1e-3, 2e-4, 1e-4, 1e-4])
    data = counted(30, 120, 110, 450)
    result = da.abcd(*data, CUTS, subtract=known, signal=signal)
    assert result.yields == (25, 100, 100, 400)
    assert (result.estimate, result.non_closure) == (25, 0)
    assert result.yield_errors.b**2 == pytest.approx(120 + 20**2)

    def with_known(scale):
        return da.abcd(*data, CUTS, subtract=[Simulated(X, Y, scale * np.array(known.weights))])

    plain, more = with_known(1), with_known(1 + 1e-6)
    moves = 1e5 * (np.array(more[:4]) - plain[:4])
    assert result.error == pytest.approx(np.hypot(plain.error, moves[0]))
    assert result.non_closure_error == pytest.approx(np.hypot(plain.non_closure_error, moves[3]))
    added = da.abcd(*data, CUTS, subtract=[known, Simulated(X, Y, -np.array(signal.weights))])
    assert result.contamination == pytest.approx((added.estimate - 25) / 1e-3, rel=1e-4)


def pseudo_experiments(means, draw_weights, known_means, trials=500):
    """The results, stacked, and the true mean in A. Simulated events have a weight of 1/3."""
    rng, results = np.random.default_rng(0), []
    while len(results) < trials:
        x, y = counted(*rng.poisson(means))
        other = counted(*rng.poisson(known_means * max(rng.normal(1, 0.1), 0)))
        simulated = counted(*rng.poisson(3 * known_means))
        result = closure_scan(
            np.r_[x, other[0]],
            np.r_[y, other[1]],
            CUTS,
            np.r_[draw_weights(rng, len(x)), np.ones(len(other[0]))],
            subtract=Simulated(*simulated, np.full(len(simulated[0]), 1 / 3), 0.1),
        )
        results += [result] if result.status == ABCDStatus.OK else []
    return jax.tree.map(lambda *each: np.concatenate(each), *results), means[0]


def unit(_, events):
    return np.ones(events)


def signed(rng, events):
    return rng.normal(1, 1, events)


@pytest.mark.parametrize(("draw_weights", "known"), [(unit, 0), (signed, 0), (unit, 200)])
def test_errors_cover(draw_weights, known):
    known_means = known * np.array([0.3, 2, 1, 1])
    result, truth = pseudo_experiments([200, 400, 500, 1000], draw_weights, known_means)
    low, high = result.interval()
    for covered in (
        abs(result.estimate - truth) < result.error,
        abs(result.non_closure) < result.non_closure_error,
        (low < truth) & (truth < high),
    ):
        assert covered.mean() == pytest.approx(0.683, abs=0.065)


def test_the_interval_covers_at_low_counts_where_the_error_does_not():
    result, truth = pseudo_experiments([1.5, 3, 4, 8], unit, np.zeros(4))
    low, high = result.interval(0.95)
    assert np.mean(truth < low) <= 0.025
    assert np.mean(truth > high) <= 0.025
    assert np.mean(truth > result.estimate + 1.96 * result.error) > 0.05


def test_the_interval_is_garwoods_when_one_count_is_small():
    interval = da.abcd(*counted(0, 3, 100_000, 100_000), CUTS).interval(0.9)
    assert interval == pytest.approx((0.8177, 7.7537), rel=0.01)


def test_slopes_in_the_weights_and_a_sweep_of_cuts():
    w = np.array([1.0, 2, 3, 4])
    slope = jax.jit(jax.grad(lambda w: da.abcd(X, Y, CUTS, w).estimate))(w)
    assert slope.tolist() == pytest.approx([0, 3 / 4, 2 / 4, -6 / 16])
    sweep = jax.jit(jax.vmap(lambda cut: da.abcd(X, Y, (cut, 0.5), w)))(np.array([0.5, 2.0]))
    np.testing.assert_equal(np.asarray(sweep.estimate), [1.5, np.nan])
    assert sweep.status.tolist() == [ABCDStatus.OK, ABCDStatus.EMPTY_REGION]


def test_failures_are_a_status_inside_jit():
    spoilt = np.r_[np.nan, X[1:]]
    assert traced(spoilt, Y, CUTS, np.ones(4)).status == ABCDStatus.NOT_FINITE
    assert traced(X, Y, (np.nan, 0.5), np.ones(4)).status == ABCDStatus.NOT_FINITE
    assert traced(X, Y, CUTS, np.array([1.0, 1, -1, 1])).status == ABCDStatus.YIELD_NOT_POSITIVE
    for estimate in da.abcd, traced:
        blind = estimate(spoilt, Y, CUTS, np.array([0.0, 1, 1, 1]))
        assert (blind.estimate, blind.non_closure, blind.non_closure_error) == (1, -1, 1)


def test_containers():
    assert (
        da.abcd(awkward.Array(X), Y.astype(bool)[:, None], np.array(CUTS), [1, 2, 3, 6]).estimate
        == 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1, 0, 1, 1]}, r"Region B \(x > 0.5, y ≤ 0.5\) is empty"),
        ({"x": [], "y": []}, "is empty"),
        ({"weights": [1, 1, -2, 1]}, "Region C .* sum to -2"),
        ({"subtract": Simulated([0], [0], [3])}, "Region D .* 1, less 3 of simulated"),
        ({"subtract": Simulated([0], [0], [0.1], np.nan)}, "scale_error"),
        ({"subtract": (X, Y)}, "Simulated"),
        ({"x": [1, 1, 0, np.nan]}, "NaN"),
        ({"x": [1, 0]}, "2 events"),
        ({"x": np.ones((4, 2))}, "one number for each event"),
        ({"cuts": 0.5}, "pair"),
        ({"cuts": (np.nan, 0.5)}, "cut is NaN"),
        ({"cuts": ([0.2, 0.5], 0.5)}, "closure_scan"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(da.InputError, match=message):
        da.abcd(**{"x": X, "y": Y, "cuts": CUTS} | change)


def test_the_hidden_non_closure_matches_slsqp():
    """With three values of x and two of y, w is six numbers. Events lie on the cuts."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 3, 6000).astype(float), rng.integers(0, 2, 6000).astype(float)
    cell, inside = (2 * x + y).astype(int), x <= 1

    def shift(w, keep, cuts):
        ratios = [1 + da.abcd(x, y, cuts, keep * u).non_closure for u in (w[cell], 1)]
        return ratios[0] / ratios[1] - 1

    steps = np.kron(np.diff(np.eye(3), axis=0), np.eye(2))
    best = scipy.optimize.minimize(
        lambda w: -shift(w, np.ones(len(x)), (1, 0)),
        np.ones(6),
        method="SLSQP",
        bounds=[(0.8, 1.2)] * 6,
        constraints=[
            scipy.optimize.LinearConstraint(steps, -0.05, 0.05),
            scipy.optimize.NonlinearConstraint(lambda w: shift(w, inside, (0, 0)), -0.02, 0.02),
        ],
    )
    validation = abcd_closure("qcd", "x", "y", (0, 0), x_range=(-np.inf, 1), name="validation")
    problem = da.Problem(
        {"qcd": {"x": x, "y": y}},
        abcd_closure("qcd", "x", "y", (1, 0)),
        [da.Check(validation, tolerance=0.02)],
        da.Map(["x", "y"], (0.8, 1.2), {"x": 0.05}),
    )
    side = da.bound(problem, directions="up").up
    assert side.linearised == pytest.approx(-best.fun, rel=2e-3)
    assert side.found == pytest.approx(-best.fun, rel=0.03)
    assert 1.1 * -best.fun > side.limit >= -best.fun > 0.1
    with pytest.raises(da.InputError, match="inside its range"):
        abcd_closure("qcd", "x", "y", (2, 0), x_range=(0, 1))


def test_float32_weights_are_summed_in_float64_over_several_chunks():
    x, y, weights = np.random.default_rng(0).normal(1, 1, (3, 70_000)).astype(np.float32)
    result = da.abcd(x, y, (0.5, 1.5), weights)
    wide, region = weights.astype(float), 2 * (x <= 0.5) + (y <= 1.5)
    np.testing.assert_allclose(result.yields, np.bincount(region, wide), rtol=1e-12)
    np.testing.assert_allclose(result.yield_errors, np.bincount(region, wide**2) ** 0.5, rtol=1e-12)
