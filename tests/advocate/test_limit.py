"""`limit` against `bound`, an independent solver, and finite differences."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import toys

import diffadvocate as da
from diffadvocate.advocate.differentiable.bin_edges import crossings
from diffadvocate.advocate.exact.grid_maps import edges_of
from diffadvocate.advocate.proof.search import anchors
from diffadvocate.events.terms import Ingredients, terms_of
from diffadvocate.solvers.interior_point.compiled import solve_compiled
from diffadvocate.solvers.interior_point.lattice import Lattice


def turned(knobs, dimensions, events, target=None, checks=(), tracks=1, width=0.4):
    """Its knobs turn a feature, the weights, a tolerance, the slopes and the range."""
    rng, names = np.random.default_rng(0), toys.names(dimensions)
    signal, control = (
        {name: rng.gamma(shape, 1, events) for name in (*names, "y")} for shape in (4, 3)
    )
    signal["x0"] = signal["x0"] + 0.3 * knobs[0]
    weights = rng.normal(1, 0.5, events) * (1 + 0.3 * knobs[1] * np.tanh(control["x0"] - 3))
    uses = [da.Apply("w"), da.Apply("w", x0="y")][:tracks]
    slopes = dict.fromkeys(names, 0.15 / tracks**2 * (1 + knobs[3]))
    return da.Problem(
        {"s": da.Channel(signal, apply=uses), "c": da.Channel(control, weights, uses)},
        target or da.efficiency("s"),
        [da.Check(da.efficiency("c"), 0.03 * (1 + knobs[2])), *checks],
        da.Map(names, (1 - width * (1 + knobs[4]), 1 + width), slopes),
    )


def calls_back(function, *arguments):
    return "callback" in str(jax.make_jaxpr(function)(*arguments))


def assert_follows_bound(direction, precision, *sizes, **options):
    """Its value, and its gradient by finite differences of `bound`'s limit."""

    def proved(knobs):
        problem = turned(knobs, *sizes, **options)
        return da.bound(problem, directions=direction).sides[direction].limit

    def limit(knobs):
        return da.limit(turned(knobs, *sizes, **options), direction)

    value, gradient = jax.jit(jax.value_and_grad(limit))(jnp.zeros(5))
    assert value == pytest.approx(proved(np.zeros(5)), rel=precision)
    expected = [(proved(each) - proved(-each)) / 0.06 for each in 0.03 * np.eye(5)]
    np.testing.assert_allclose(gradient, expected, rtol=0.05, atol=0.002 * abs(value))
    return calls_back(limit, jnp.zeros(5))


@pytest.mark.slow
def test_a_mean_of_a_numpy_function_in_one_feature():
    target = da.mean("s", lambda events: np.sqrt(events["x0"] + 1))
    assert_follows_bound("down", 1e-3, 1, 400, target=target)


@pytest.mark.slow
def test_the_gradient_follows_the_edges_of_equally_filled_bins():
    shape = da.Check(da.efficiency("c", "c", bins=da.Bins("x0", count=4)), 0.02)
    assert_follows_bound("up", 1e-3, 1, 5000, target=da.efficiency("s", "c"), checks=[shape])


@pytest.mark.slow
def test_few_events_in_several_features_are_solved_on_the_host():
    assert assert_follows_bound("up", 1e-4, 3, 120, target=da.efficiency("s", "c"))


@pytest.mark.slow
def test_a_plane_is_compiled():
    """Here `bound` wastes more, in proportion to the slopes, so the differences are its own."""

    def limit(knobs):
        return da.limit(turned(knobs, 2, 8000), "up")

    assert not calls_back(limit, jnp.zeros(5))
    both = jax.jit(jax.value_and_grad(limit))
    value, gradient = both(np.zeros(5))
    up = da.bound(turned(np.zeros(5), 2, 8000), directions="up").up
    assert max(up.proof.attained, 0.97 * up.limit) < value < 1.03 * up.limit
    expected = [(both(each)[0] - both(-each)[0]) / 0.1 for each in 0.05 * np.eye(5)]
    np.testing.assert_allclose(gradient, expected, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("events", "relative_to"), [(2000, "control"), (20_000, None)])
def test_a_plane_with_similar_control_channels(events, relative_to):
    """Their multipliers are large, and far from those of a coarse grid."""
    channels = toys.gaussians(seed=3, events=events)

    def problem(knobs):
        weights = 1 + knobs[0] * np.tanh(channels["control"]["x0"])
        own = channels | {"control": da.Channel(channels["control"], weights)}
        second = da.Check(da.efficiency("second", "control"), 0.01 * (1 + knobs[1]))
        target = da.efficiency("signal", relative_to)
        return toys.problem(own, 0.3 * (1 + knobs[2]), [toys.CHECKS[0], second], target)

    both = jax.jit(jax.value_and_grad(lambda knobs: da.limit(problem(knobs), "up")))
    value, gradient = both(np.zeros(3))
    up = da.bound(problem(np.zeros(3)), directions="up").up
    assert max(up.proof.attained, 0.95 * up.limit) < value < 1.05 * up.limit
    expected = [(both(each)[0] - both(-each)[0]) / 0.06 for each in 0.03 * np.eye(3)]
    np.testing.assert_allclose(gradient, expected, rtol=0.05)


def with_similar_controls(knobs, events, relative_to=None):
    """In three features. Its knobs turn a feature, the weights, a tolerance and the slopes."""
    channels = toys.gaussians(seed=3, dimensions=3, events=events)
    channels["signal"]["x0"] = channels["signal"]["x0"] + 0.3 * knobs[0]
    weights = 1 + knobs[1] * np.tanh(channels["control"]["x0"])
    channels["control"] = da.Channel(channels["control"], weights)
    checks = [toys.CHECKS[0], da.Check(da.efficiency("second", "control"), 0.01 * (1 + knobs[2]))]
    return toys.problem(
        channels, 0.3 * (1 + knobs[3]), checks, da.efficiency("signal", relative_to)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "relative_to"), [("up", None), ("down", "control")])
def test_steps_on_single_events_reach_the_exact_program(direction, relative_to, monkeypatch):
    """`bound` solves so few events exactly, while `limit` is made to treat them as many."""

    def exact(knobs):
        problem = with_similar_controls(knobs, 500, relative_to)
        return da.bound(problem, directions=direction).sides[direction]

    expected = [(exact(each).limit - exact(-each).limit) / 0.1 for each in 0.05 * np.eye(4)]
    side = exact(np.zeros(4))
    monkeypatch.setattr(anchors, "MOST_OWN_NODES", 100)
    value, gradient = jax.value_and_grad(
        lambda knobs: da.limit(with_similar_controls(knobs, 500, relative_to), direction)
    )(jnp.zeros(4))
    assert abs(side.proof.attained) <= abs(value) < 1.005 * abs(side.limit)
    np.testing.assert_allclose(gradient, expected, rtol=0.05, atol=0.003 * abs(value))


@pytest.mark.slow
def test_many_events_in_three_features_follow_their_own_differences():
    """The multipliers of a grid leave a limit that is 12% looser, and a gradient 60% off.

    Under `jit` the events are rounded to float32, so the two searches differ a little.
    """

    def limit(knobs):
        return da.limit(with_similar_controls(knobs, 2000), "up")

    value, gradient = jax.jit(jax.value_and_grad(limit))(jnp.zeros(4))
    up = da.bound(with_similar_controls(np.zeros(4), 2000), directions="up").up
    assert up.proof.attained < value == pytest.approx(up.limit, rel=1e-3)
    expected = [(limit(each) - limit(-each)) / 0.2 for each in 0.1 * np.eye(4)]
    np.testing.assert_allclose(gradient, expected, rtol=0.05, atol=0.003 * value)


@pytest.mark.slow
def test_a_feature_of_too_many_events_to_refine():
    """The unfinished flow between them would give too small a derivative."""
    shape = da.efficiency("c", "c", bins=da.Bins("x0", edges=[0, 1.5, 2.5, 3.5, 5, np.inf]))

    def limit(shift):
        knobs = [shift, 0, 0, 0, 0]
        return da.limit(turned(knobs, 3, 30_000, checks=[da.Check(shape, 0.02)]), "up")

    np.testing.assert_allclose(jax.grad(limit)(0.0), limit(0.5) - limit(-0.5), rtol=0.15)


@pytest.mark.slow
def test_events_cross_a_fixed_edge_as_their_density_says():
    x = scipy.special.ndtri((np.arange(20_000) + 0.5) / 20_000)

    def sums(offset):
        read = Ingredients(np.int32(0), None, [(x + offset, np.array([-1, 0.5, np.inf]))])
        ones = jnp.ones(len(x))
        return terms_of([read, *crossings(read)], ones / len(x), ones, 2).sums()

    lower, upper = scipy.stats.norm.pdf([-1, 0.5])
    np.testing.assert_allclose(jax.jacfwd(sums)(0.0), [lower - upper, upper], rtol=0.02)


@pytest.mark.slow
def test_one_map_on_two_tracks():
    assert_follows_bound("up", 1e-4, 1, 2000, tracks=2, width=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dimensions", "events", "sign"), [(1, 2000, 1), (2, 5000, -1), (3, 300, 1)]
)
def test_a_slope_of_next_to_nothing_has_its_derivative(dimensions, events, sign):
    """The signal is the control moved by 1 in each feature, so each slope adds itself."""
    names = toys.names(dimensions)
    control = np.random.default_rng(0).normal(size=(dimensions, events))
    channels = {
        name: dict(zip(names, values, strict=True))
        for name, values in (("s", control + 1), ("c", control))
    }

    def limit(slope):
        assumed = da.Map(names, (0.5, 1.5), dict.fromkeys(names, 0.03) | {"x0": slope})
        checks = [da.Check(da.efficiency("c"), 0.03)]
        problem = da.Problem(channels, da.efficiency("s"), checks, assumed)
        return da.limit(problem, "up" if sign > 0 else "down")

    slopes = jnp.array([0, 1e-7, 0.01])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(limit)))(slopes), sign, rtol=0.05)
    if dimensions == 1:
        assert jax.grad(limit)(0.0) == pytest.approx(sign, rel=0.05)


def on_three_tracks(low, high, slope, tolerance=0.03):
    rng, tracks = np.random.default_rng(1), ("a", "b", "c")
    uses = [da.Apply("w", x=name) for name in tracks]
    channels = {
        name: da.Channel({track: rng.gamma(shape, 1, 4000) for track in tracks}, apply=uses)
        for name, shape in (("s", 4), ("c", 3))
    }
    checks = [da.Check(da.efficiency("c"), tolerance)]
    return da.Problem(
        channels, da.efficiency("s"), checks, da.Map(["x"], (low, high), {"x": slope})
    )


@pytest.mark.slow
def test_the_higher_orders_of_a_product_follow_the_range_and_the_slope():
    """The worst case itself feels them far less than the limit does."""

    def proved(numbers):
        return da.bound(on_three_tracks(*numbers), directions="up").up.limit

    numbers = np.array([0.7, 1.3, 0.08])
    limit = jax.jit(lambda numbers: da.limit(on_three_tracks(*numbers), "up"))
    steps = np.diag([0.015, 0.015, 0.004])
    expected = [(proved(numbers + s) - proved(numbers - s)) / (2 * s.sum()) for s in steps]
    np.testing.assert_allclose(jax.grad(limit)(numbers), expected, rtol=0.05, atol=0.01)


@pytest.mark.slow
def test_a_product_has_derivatives_at_the_edge_of_what_may_be_stated():
    """With a check that allows anything, the limit is high³ − 1."""

    def unchecked(high):
        return da.limit(on_three_tracks(0.98, high, 1e-4, tolerance=1.0), "up")

    highs = jnp.array([1.0, 1.02])
    np.testing.assert_allclose(jax.vmap(jax.grad(unchecked))(highs), 3 * highs**2, rtol=0.02)

    # To first order, a slope adds for each track the distance between the channels' means.
    by_slope = jax.grad(lambda slope: da.limit(on_three_tracks(0.9, 1.1, slope), "up"))(0.0)
    assert by_slope == pytest.approx(3 * (4 - 3), rel=0.1)


def test_only_assumptions_that_are_differentiated_cost_further_proofs():
    def callbacks(argnums):
        limit = jax.jit(lambda *numbers: da.limit(on_three_tracks(*numbers), "up"))
        traced = jax.make_jaxpr(jax.grad(limit, argnums))(0.6, 1.4, 0.15, 0.03)
        return str(traced).count("pure_callback[")

    assert (callbacks(3), callbacks((0, 2))) == (1, 3)


@pytest.mark.slow
def test_stacked_problems_are_one_vmap_and_nan_marks_those_without_a_limit():
    channels = jax.tree.map(np.float32, toys.gaussians(dimensions=1, events=500))
    channels["signal"] = da.Channel(channels["signal"], cut=lambda events: events["x0"] < 2)
    shape = da.efficiency("control", "control", bins=da.Bins("x0", count=4))

    def problem(observed):
        checks = [
            da.Check(da.efficiency("control"), interval=(-np.inf, 0.02)),
            da.Check(shape, observed=np.array(observed), error=0.02, n_sigma=2),
        ]
        return toys.problem(channels, checks=checks, range=(0.5, 1.5))

    problems = [problem([1, 1, 1, 1.0]), problem([0.95, 1, 1, 1.06]), problem([1.2, 1.2, 1.2, 1.2])]
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *problems)
    limits = jax.jit(jax.vmap(lambda each: da.limit(each, "up")))
    assert not calls_back(limits, stacked)
    # Batched LAPACK calls can deadlock on a CPU.
    lowered = limits.trace(stacked).lower(lowering_platforms=("cpu",)).as_text()
    assert not re.search(r"lapack_.*: \(tensor<\d+x\d+x\d+xf", lowered)
    *values, conflicting = limits(stacked)
    for value, each in zip(values, problems, strict=False):
        up = da.bound(each, directions="up").up
        assert up.proof.attained - 1e-6 <= value <= 1.001 * up.limit
    assert np.isnan(conflicting)


@pytest.mark.slow
def test_the_host_gives_nan_inside_jit_and_names_the_cause_outside():
    channels = toys.gaussians(events=100)

    def limit(observed):
        check = da.Check(da.efficiency("control"), observed=observed, error=0.01, n_sigma=1)
        return da.limit(toys.problem(channels, checks=[check]), "down")

    assert np.isnan(jax.jit(jax.value_and_grad(limit))(3.0)).all()
    with pytest.raises(da.InfeasibleError, match="control efficiency"):
        limit(3.0)


def test_problems_without_a_limit_are_refused():
    channels = toys.gaussians(dimensions=1, events=200)
    curved = da.Measurement("root", [da.Sum("signal")], jnp.sqrt)
    for problem, direction, cause in [
        (toys.problem(channels, target=curved), "up", "curved function"),
        (toys.problem(channels, slope=None), "up", "neither a max_slope"),
        (toys.problem(channels), "upwards", "Unknown direction"),
    ]:
        with pytest.raises(da.InputError, match=cause):
            da.limit(problem, direction)


def test_the_compiled_program_matches_highs():
    rng = np.random.default_rng(0)
    knots = [np.sort(rng.normal(size=size)) for size in (7, 5)]
    cost, rows = rng.normal(size=35), rng.normal(size=(3, 35))
    bounds = rows.sum(axis=1) + 0.1
    walls, one = np.c_[rows, -bounds], np.eye(36)[-1]
    expected = toys.highs_optimum(knots, 0.7, -1, np.r_[cost, 0], one, walls)
    arrays = np.zeros(35), np.full(35, 2.0), *edges_of(knots, (0.7, 0.7))
    with jax.enable_x64():
        solve = jax.jit(lambda own, *program: solve_compiled(Lattice(*own), *program, block=6))
        x = np.asarray(solve(arrays, cost, rows, bounds).x)
    assert cost @ x == pytest.approx(expected, abs=1e-4)
