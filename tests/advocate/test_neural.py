import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import toys

import diffadvocate as da

# Problems of one structure share a compiled program, so the tests reuse few structures.
ONE_CHECK = toys.CHECKS[:1]


def lowest_efficiency(distance):
    return 2 * scipy.stats.norm.cdf(scipy.stats.norm.ppf(0.97 / 2) - distance)


@pytest.mark.parametrize("dimensions", [2, 8])
@pytest.mark.slow
def test_the_gaussian_closed_form_from_no_distance_to_a_large_one(dimensions):
    distances = [0.0, 0.5, 1.5, 6.0]
    channels = [toys.gaussians(i, dimensions, 100_000, d) for i, d in enumerate(distances)]
    problems = [toys.problem(each, None, ONE_CHECK) for each in channels]
    same, *apart = da.sweep(problems, directions="down")
    assert same.down.found == pytest.approx(-0.03, abs=2 * same.down.found_error + 1e-6)
    assert "no more than a constant w" in same.notes[-1]
    for result, distance in zip(apart, distances[1:], strict=True):
        expected = lowest_efficiency(distance) - 1
        assert expected - 3 * result.down.found_error - 1e-6 <= result.down.found <= 0.95 * expected
        assert (result.method, result.down.limit, len(result.notes)) == ("neural", None, 1)


@pytest.fixture(scope="module")
def skewed():
    problem = toys.random_problem(2, 2, 40_000)
    return problem, da.bound(problem)


@pytest.mark.slow
def test_ten_seeds_all_come_near_the_exact_advocate(skewed):
    problem, exact = skewed
    for seed in range(10):
        result = da.bound(problem, "neural", seed, directions="down")
        assert exact.down.limit - 2 * result.down.found_error < result.down.found
        assert result.down.found < 0.93 * exact.down.found


@pytest.mark.slow
def test_well_separated_channels_and_random_problems_stay_within_the_limit():
    problems = [toys.problem(toys.gaussians(distance=5.0))]
    problems += [toys.random_problem(seed, 2, 20_000) for seed in (0, 1, 3)]
    for problem in problems:
        side, exact = (da.bound(problem, m, directions="up").up for m in ("neural", "exact"))
        # Where noise dominates, the two advocates' maps differ by it.
        floor = min(0.9 * exact.found, exact.found - 2 * side.found_error)
        assert floor < side.found < exact.limit + 2 * side.found_error


@pytest.mark.slow
def test_nearly_parallel_checks_with_large_multipliers():
    problem = toys.problem(toys.gaussians(events=100_000, distance=2.0, second=0.15))
    side, exact = (da.bound(problem, m, directions="up").up for m in ("neural", "exact"))
    assert exact.checks[1].price > 5
    assert side.found > 0.92 * exact.found


def test_the_worst_case_keeps_to_range_and_slopes_and_repeats_with_its_seed(skewed):
    problem, _ = skewed
    side = da.bound(problem, "neural", jax.random.key(3), directions="up").up
    rng = np.random.default_rng(0)
    points = rng.standard_t(2, (50_000, 2))
    values = side.w(toys.columns(points))
    assert 0 <= values.min() < values.max() <= 2
    slopes = toys.steepest(side.w, points.clip(-50, 50), rng) / problem.mismodelling.slopes
    assert np.all((slopes > 0.9) & (slopes < 1.002))
    np.testing.assert_allclose(
        jax.jit(side.w)(toys.columns(jnp.asarray(points))), values, atol=1e-4
    )
    assert all(outcome.low <= outcome.shift <= outcome.high for outcome in side.checks)
    assert da.bound(problem, "neural", 3, directions="up").up.found == side.found


def test_an_interrupted_run_resumes_to_the_same_answer(skewed, tmp_path):
    problem, _ = skewed

    def interrupt(label, done, total):
        if label == "Training" and done > 0.8 * total:
            raise KeyboardInterrupt

    options = {"method": "neural", "directions": "up"}
    with pytest.raises(KeyboardInterrupt):
        da.bound(problem, **options, progress=interrupt, checkpoint=tmp_path)
    labels = []
    resumed = da.bound(
        problem, **options, progress=lambda *a: labels.append(a[0]), checkpoint=tmp_path
    )
    assert labels.count("Training") == 1
    assert resumed.up.found == da.bound(problem, **options).up.found


@pytest.mark.slow
def test_bins_means_negative_weights_and_an_off_centre_interval():
    rng = np.random.default_rng(0)
    events = toys.gaussians(events=60_000)
    channels = {name: da.Channel(each, rng.normal(1, 0.6, 60_000)) for name, each in events.items()}
    checks = [
        da.Check(da.efficiency("control"), interval=(0.02, 0.06)),
        da.Check(da.efficiency("control", "control", bins=da.Bins("x0", count=8)), 0.03),
        da.Check(da.mean("second", "x1"), 0.05),
    ]
    problem = toys.problem(channels, checks=checks, target=da.efficiency("signal", "control"))
    neural, exact = (da.bound(problem, method) for method in ("neural", "exact"))
    for sign, side, best in zip((-1, 1), neural.sides.values(), exact.sides.values(), strict=True):
        assert (
            0.9 * sign * best.found < sign * side.found < sign * best.limit + 2 * side.found_error
        )
        assert all(np.all((c.low <= c.shift) & (c.shift <= c.high)) for c in side.checks)


@pytest.mark.slow
def test_a_product_over_tracks_with_a_resolution():
    both = [da.Apply("track", x="x0"), da.Apply("track", x="x1")]
    channels = {name: da.Channel(each, apply=both) for name, each in toys.gaussians().items()}
    track = da.Map(["x"], (0.7, 1.3), {"x": 0.15}, {"x": 1.0})
    problem = da.Problem(channels, da.efficiency("signal"), toys.CHECKS, {"track": track})
    side = da.bound(problem, "neural", directions="down").down
    assert side.found == pytest.approx(da.bound(problem, directions="down").down.limit, rel=0.1)
    ends, middle = (side.w({"x": np.array(x)}, [da.Apply("track")]) for x in ([1.0, 2.0], [1.5]))
    assert middle == pytest.approx(ends.mean(), abs=1e-5)


@pytest.mark.slow
def test_the_papers_recipe_is_judged_on_held_out_events():
    recipe = da.PaperRecipe(penalty=None, iterations=50, pretraining_steps=300)
    problem = toys.problem(toys.gaussians(events=4000))
    result = da.bound(problem, settings=recipe, directions="down")
    assert result.method == "paper"
    assert -1 < result.down.found < -0.1
    assert all(outcome.low <= outcome.shift <= outcome.high for outcome in result.down.checks)
    assert "does not keep to the range" in result.assumptions[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nueral"}, "Did you mean 'neural'"),
        ({"directions": "Down"}, "Did you mean 'down'"),
        ({"method": "exact", "settings": da.NeuralSettings()}, "no settings for the exact"),
    ],
)
def test_bad_arguments_name_their_cause(skewed, options, message):
    with pytest.raises(da.InputError, match=message):
        da.bound(skewed[0], **options)
