import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special

from diffadvocate.advocate.lp import LPStatus
from diffadvocate.advocate.paper import PaperRecipe, evaluate, make_task, sweep_paper, train_paper
from diffadvocate.advocate.paper import passes as paper_passes
from diffadvocate.errors import InfeasibleError, InputError
from diffadvocate.io.models import load_model, save_model
from diffadvocate.nn.networks import MLP, softplus

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
COST = np.array([1.0, 0.0, 0.0])
ROWS = np.array([[0, 1, 0], [0, -1, 0], [0, -1.01, 1], [0, 0.99, -1]])
BOUNDS = np.array([1.03, -0.97, 0.0, 0.0])
# Unequal channels in unequal units. The first takes two chunks.
CHANNELS = [
    RNG.normal(centre, 1, (events, 2)) * [1, 50] + [0, 300]
    for centre, events in [((-1.5, 0), 8100), ((0, 1), 300), ((1, -1), 450)]
]
WEIGHTS = [RNG.normal(1, 0.7, 8100), None, RNG.uniform(size=450)]
# Every training here has this recipe and these shapes, so that it compiles once.
RECIPE = PaperRecipe((8,), penalty=None, learning_rate=1e-2, iterations=40, pretraining_steps=100)


def numpy_scores(params, features):
    values = features
    for depth in range(len(params["params"])):
        layer = params["params"][f"Dense_{depth}"]
        values = (np.logaddexp(0, values) if depth else values) @ layer["kernel"] + layer["bias"]
    return scipy.special.softmax(values, axis=1)


def numpy_h(params, channels):
    pairs = zip(channels, WEIGHTS, strict=True)
    return np.array([np.average(numpy_scores(params, x), axis=0, weights=u) for x, u in pairs])


def numpy_penalty(params, features, onset):
    slopes = [
        (numpy_scores(params, features + step) - numpy_scores(params, features - step)) / 2e-4
        for step in 1e-4 * np.eye(2)
    ]
    return np.mean(np.maximum(np.linalg.norm(slopes, axis=0) / onset - 1, 0) ** 2)


def train(cost=COST, rows=ROWS, bounds=BOUNDS, channels=CHANNELS, weights=WEIGHTS):
    return train_paper(KEY, channels, weights, cost, rows, bounds, RECIPE)


@pytest.mark.slow
def test_it_trains_in_float64():
    with jax.enable_x64():
        solution = train()
    assert solution.alpha.dtype == np.float64
    assert np.all(ROWS @ np.asarray(solution.efficiencies) <= BOUNDS + 1e-9)


@pytest.mark.slow
def test_a_seeded_training_resumes_and_is_saved(tmp_path):
    def interrupt(label, done, total):
        if (label, done) == ("advocate", 20):
            raise KeyboardInterrupt

    arguments, reports = (0, CHANNELS, WEIGHTS, COST, ROWS, BOUNDS, RECIPE), []
    with pytest.raises(KeyboardInterrupt):
        train_paper(*arguments, progress=interrupt, checkpoint=tmp_path)
    resumed = train_paper(*arguments, lambda *call: reports.append(call[1]), checkpoint=tmp_path)
    assert reports == [30, 40]
    save_model(resumed, tmp_path / "solution")
    loaded = load_model(tmp_path / "solution")
    jax.tree.map(np.testing.assert_array_equal, loaded, train())
    np.testing.assert_array_equal(loaded.w(CHANNELS[1]), resumed.w(CHANNELS[1]))
    assert len(repr(loaded)) < 100


@pytest.fixture(scope="module")
def solution():
    return train()


@pytest.fixture(scope="module")
def start():
    """A random network, the task and its standardised channels."""
    rng, widths = np.random.default_rng(1), (2, 5, 4, 3)
    layers = {
        f"Dense_{depth}": {"kernel": rng.normal(size=shape), "bias": rng.normal(0, 0.3, shape[1])}
        for depth, shape in enumerate(itertools.pairwise(widths))
    }
    pooled = np.concatenate(CHANNELS)
    standardised = [(x - pooled.mean(axis=0)) / pooled.std(axis=0) for x in CHANNELS]
    return {"params": layers}, make_task(CHANNELS, WEIGHTS, COST, ROWS, BOUNDS)[0], standardised


def test_softplus_and_its_derivatives():
    x = np.concatenate([np.linspace(-20, 20, 4001), [-1e30, 1e30]]).astype(np.float32)
    slope = jax.grad(softplus)
    value, first, second = jax.jit(jax.vmap(lambda x: (softplus(x), slope(x), jax.grad(slope)(x))))(
        x
    )
    sigmoid = scipy.special.expit(x.astype(float))
    np.testing.assert_allclose(value, np.logaddexp(0, x.astype(float)), rtol=1e-7, atol=1e-6)
    np.testing.assert_allclose(first, sigmoid, atol=1e-6)
    np.testing.assert_allclose(second, sigmoid * (1 - sigmoid), atol=1e-6)


@pytest.mark.slow
def test_loss_and_gradient_match_scipy_and_finite_differences(start):
    params, task, channels = start
    penalty = 0.05
    found = jax.jit(evaluate, static_argnums=0)(PaperRecipe((5, 4), penalty), params, task, KEY)
    h = numpy_h(params, channels)
    alpha = scipy.optimize.linprog(COST @ h, ROWS @ h, BOUNDS).x

    def loss(params):
        h = numpy_h(params, channels)
        excess = numpy_penalty(params, np.concatenate(channels), penalty)
        assert excess > 0.3
        return COST @ h @ alpha - np.log(abs(np.linalg.det(h))) + excess

    np.testing.assert_allclose(found.h_matrix, h, atol=1e-6)
    assert found.loss == pytest.approx(loss(params), rel=1e-4)
    flat, unflatten = (
        np.concatenate([x.ravel() for x in jax.tree.leaves(params)]),
        unraveller(params),
    )
    expected = [
        (loss(unflatten(flat + step)) - loss(unflatten(flat - step))) / 2e-5
        for step in 1e-5 * np.eye(len(flat))
    ]
    gradient = np.concatenate([np.ravel(x) for x in jax.tree.leaves(found.gradient)])
    np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max())


def unraveller(tree):
    leaves, structure = jax.tree.flatten(tree)
    edges = np.cumsum([leaf.size for leaf in leaves])[:-1]
    return lambda flat: structure.unflatten(
        [part.reshape(leaf.shape) for part, leaf in zip(np.split(flat, edges), leaves, strict=True)]
    )


def test_a_sampled_penalty_estimates_that_on_all_events(start):
    params, task, channels = start
    sampled = jax.jit(paper_passes.sampled_penalty, static_argnums=(0, 5))
    penalty, _ = sampled(MLP((5, 4, 3)), params, task.chunks, 0.1, KEY, 100_001)
    assert penalty == pytest.approx(numpy_penalty(params, np.concatenate(channels), 0.1), rel=0.02)


@pytest.mark.slow
def test_the_best_iterate_passes_the_checks_and_beats_the_classifier(solution):
    standardised = [(x - np.asarray(solution.centre)) / solution.scale for x in CHANNELS]
    efficiencies = numpy_h(solution.params, standardised) @ np.asarray(solution.alpha)
    np.testing.assert_allclose(solution.efficiencies, efficiencies, atol=1e-5)
    assert (ROWS @ efficiencies <= BOUNDS + 1e-5).all()
    assert np.average(solution.w(CHANNELS[0]), weights=WEIGHTS[0]) == pytest.approx(
        efficiencies[0], abs=1e-5
    )
    objective = solution.history.objective
    assert solution.objective == objective.min() < objective[0] - 0.02
    assert solution.at_last_iterate().objective == objective[-1]


def test_the_negative_cost_shifts_upwards():
    assert train(-COST).efficiencies[0] > 1.5


@pytest.mark.slow
def test_a_sweep_gives_each_point_its_own_solution(solution):
    signals = np.stack([CHANNELS[0] + [1.5, 0], CHANNELS[0]])
    sweep = sweep_paper(KEY, [signals, *CHANNELS[1:]], WEIGHTS, COST, ROWS, BOUNDS, RECIPE)
    np.testing.assert_allclose(sweep.history.objective[1], solution.history.objective, atol=1e-3)
    assert sweep.objective[0] > sweep.objective[1] + 0.2
    with pytest.raises(InputError, match="point"):
        sweep.w(CHANNELS[0])


@pytest.mark.slow
def test_iterations_without_an_optimum_are_reported_and_never_kept(solution):
    # Only the later networks part the channels well enough to meet this bound on the signal.
    objective = solution.history.objective
    rows = np.vstack([ROWS[1:], COST])
    bounds = np.append(BOUNDS[1:], objective[0] - 0.01)
    with pytest.warns(UserWarning, match="INFEASIBLE"):
        found = train(rows=rows, bounds=bounds)
    assert found.history.status[0] == LPStatus.INFEASIBLE
    assert found.history.stepped.all()
    assert found.objective == np.nanmin(found.history.objective)
    assert (rows @ found.efficiencies <= bounds + 1e-5).all()


def test_a_singular_h_leaves_the_parameters_finite():
    # The last channel's only events of any weight are those of the second.
    channels = [*CHANNELS[:2], np.concatenate([CHANNELS[1], CHANNELS[2][:150]])]
    with pytest.warns(UserWarning, match="not finite"):
        found = train(channels=channels, weights=[None, None, np.arange(450) < 300])
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(found.last.params))


def test_programs_that_never_have_an_optimum_are_errors():
    with pytest.raises(InfeasibleError, match="Widen"):
        train(bounds=np.array([0.9, -1.1, 0, 0]))
    with pytest.raises(InputError, match="UNBOUNDED"):
        train(-COST, bounds=np.array([np.inf, -0.97, 0, 0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": CHANNELS[:1]}, "two or more"),
        ({"channels": [*CHANNELS[:2], CHANNELS[2][:, :1]]}, "same features"),
        ({"channels": [CHANNELS[0], CHANNELS[1][:0], CHANNELS[2]]}, "Channel 1 has no events"),
        ({"channels": [CHANNELS[0], CHANNELS[1] * np.nan, CHANNELS[2]]}, "Channel 1 has NaN"),
        ({"weights": WEIGHTS[:2]}, "weights for 2"),
        ({"weights": WEIGHTS[::-1]}, "8100 events"),
        ({"weights": [-WEIGHTS[0], None, None]}, "positive sum"),
        ({"rows": ROWS.T}, "shapes"),
        ({"cost": COST * np.nan}, "finite"),
    ],
)
def test_bad_arguments_name_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        train(**change)


@pytest.mark.parametrize("change", [{"penalty": 0}, {"iterations": 0}, {"optimiser": "lbfgs"}])
def test_bad_recipes_name_the_setting(change):
    with pytest.raises(InputError, match=next(iter(change))):
        dataclasses.replace(RECIPE, **change)
