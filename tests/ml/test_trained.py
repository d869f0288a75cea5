"""What all trained objects share: JAX's transformations, their members, and ensembles."""

import inspect
from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import released

import diffadvocate as da
from diffadvocate import ml
from diffadvocate.errors import InputError

FOLDER = Path(__file__).parents[1] / "data" / "0.1.0"
EVENTS = released.EVENTS.astype(np.float32)
TABLE = released.table(EVENTS)
INPUTS = {
    **dict.fromkeys(("classifier", "autoencoder"), (TABLE,)),
    **dict.fromkeys(("three_classes", "own_network", "double_disco", "transfer"), (EVENTS,)),
    **dict.fromkeys(("normalized_autoencoder", "double_autoencoder"), (EVENTS,)),
    "parametric": (EVENTS, np.linspace(1, 3, 6)),
    "image_autoencoder": (released.IMAGES,),
    "lundnet": (released.JETS,),
}
FAST = ("classifier", "double_disco", "parametric", "transfer", "normalized_autoencoder")
KINDS = [pytest.param(name, marks=() if name in FAST else pytest.mark.slow) for name in INPUTS]


def saved(name):
    return da.load_model(FOLDER / f"{name}.npz", released.OWN.get(name))


def assert_close(found, expected):
    chex.assert_trees_all_equal_shapes(found, expected)
    chex.assert_trees_all_close(found, expected, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_jit_and_vmap_give_the_plain_scores(name):
    model, inputs = saved(name), INPUTS[name]
    expected = model(*inputs)
    in_batches = partial(jax.tree.map, lambda rows: rows.reshape(2, 3, *rows.shape[1:]))
    assert_close(jax.jit(model)(*inputs), expected)
    assert_close(jax.jit(jax.vmap(model))(*inputs), expected)
    over_batches = jax.vmap(lambda model, batch: model(*batch), (None, 0))
    assert_close(jax.jit(over_batches)(model, in_batches(inputs)), in_batches(expected))
    assert_close(model(*jax.tree.map(lambda rows: rows[0], inputs)), first(expected))


def first(tree):
    return jax.tree.map(lambda rows: rows[0], tree)


@pytest.mark.parametrize("name", KINDS)
def test_the_gradient_by_a_model_is_that_of_finite_differences(name):
    def total(model):
        return jnp.sum(jnp.stack(jax.tree.leaves(model(*INPUTS[name]))) ** 2)

    model, step = saved(name), 1e-3
    gradient = jax.device_get(jax.jit(jax.grad(total))(model))
    # By the logarithm of each number, since a long tail's scale is tiny.
    gradient = jax.tree.map(np.multiply, gradient, model)
    norm = np.sqrt(sum(np.sum(leaf**2) for leaf in jax.tree.leaves(gradient)))
    up, down = (
        total(jax.tree.map(lambda x, slope, s=s: x * (1 + s * slope / norm), model, gradient))
        for s in (step, -step)
    )
    assert float(up - down) / (2 * step) == pytest.approx(norm, rel=0.02)


@pytest.mark.parametrize("name", INPUTS)
def test_all_have_the_same_members_print_briefly_and_survive_flattening(name):
    model = saved(name)
    assert model.models
    assert all(isinstance(each, ml.Model) for each in model.models)
    assert callable(model.logits)
    assert repr(model).startswith(type(model).__name__)
    assert "3 epochs" in repr(model)
    assert len(repr(model)) < 300
    again = jax.tree.map(jnp.asarray, model)
    assert again.history.best_epoch == model.history.best_epoch
    assert again.history.best == model.history.best


def test_logits_are_the_scores_before_their_link():
    pair, factor = saved("double_disco"), saved("transfer")
    assert_close(tuple(map(jax.nn.sigmoid, pair.logits(EVENTS))), pair(EVENTS))
    assert_close(jnp.exp(factor.logits(EVENTS)), factor(EVENTS))


def test_another_best_epoch_compiles_nothing():
    chex.clear_trace_counter()
    model, score = saved("classifier"), jax.jit(chex.assert_max_traces(lambda m: m(TABLE), n=1))
    for epoch in np.arange(2, dtype=np.int32):
        score(model.replace(history=model.history._replace(best_epoch=epoch)))


@pytest.mark.slow
def test_a_gradient_by_constituents_is_refused():
    with pytest.raises(InputError, match="no gradient by the constituents"):
        jax.grad(lambda jets: saved("lundnet")(jets).sum())(released.JETS)


LABELS, THIRDS = np.arange(600) % 2, np.arange(600) % 3
X = np.random.default_rng(0).normal(LABELS[:, None], size=(600, 2))
TINY, CODER = {"network": da.MLP((3, 1))}, {"network": ml.dense_autoencoder(2, 1, (3,))}
TRAININGS = {
    "train_classifier": ((X, LABELS), TINY),
    "train_single_disco": ((X, LABELS, X[:, 0]), TINY | {"strength": 1}),
    "train_double_disco": ((X, LABELS), TINY | {"strength": 1}),
    "train_adversarial": ((X, LABELS, THIRDS), TINY),
    "train_parametric_network": ((X, LABELS, THIRDS), TINY),
    "train_transfer_factor": ((X[:200], X), TINY),
    "train_autoencoder": ((X,), CODER),
    "train_double_autoencoder": ((X,), CODER | {"strength": 1}),
    "train_normalized_autoencoder": ((X,), CODER | {"nae": ml.NAESettings(chains=16, steps=2)}),
    "train_lundnet": (
        (released.jets(np.random.default_rng(0).normal(size=(600, 5, 3))), LABELS),
        {"network": ml.LundNet((4,), 5, 6)},
    ),
}
KEYS = jax.random.split(jax.random.key(0))


def test_every_training_takes_key_progress_and_checkpoint_alike():
    assert {name for name in dir(ml) if name.startswith("train_")} == set(TRAININGS)
    for name in ("key", "progress", "checkpoint"):
        shared = inspect.signature(ml.fit).parameters[name]
        for training in TRAININGS:
            assert inspect.signature(getattr(ml, training)).parameters[name] == shared


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "train_classifier" else pytest.mark.slow) for n in TRAININGS],
)
def test_an_ensemble_holds_the_single_trainings_resumes_and_is_saved(name, tmp_path):
    arguments, options = TRAININGS[name]
    train = partial(getattr(ml, name), *arguments, **options, settings=ml.FitSettings(epochs=2))
    inputs = INPUTS.get(name.removeprefix("train_").removesuffix("_network"), (EVENTS,))
    inputs = (EVENTS,) if inputs[0] is TABLE else inputs
    labels = []
    job = {"checkpoint": tmp_path / "run", "progress": lambda label, *_: labels.append(label)}
    ensemble = train(key=KEYS, **job)
    assert labels[-1].endswith("member 2 of 2")
    singles = [train(key=key)(*inputs) for key in KEYS]
    assert not np.allclose(*singles)
    expected = jax.tree.map(lambda *each: np.stack(each), *singles)
    assert_close(ensemble(*inputs), expected)
    assert len(ensemble) == len(ensemble.history) == len(list(ensemble)) == 2

    labels.clear()
    da.save_model(train(key=KEYS, **job), tmp_path / "ensemble.npz")
    assert labels == []
    assert_close(jax.jit(da.load_model(tmp_path / "ensemble.npz"))(*inputs), expected)


@pytest.mark.slow
def test_a_sweep_with_several_keys_gives_an_ensemble_for_each_strength():
    settings = ml.FitSettings(epochs=2)
    train = partial(ml.train_adversarial, X, LABELS, THIRDS, **TINY, settings=settings)
    _, strong = train(key=KEYS, strength=[0, 50])
    assert_close(strong[1](EVENTS), train(key=KEYS[1], strength=50)(EVENTS))
