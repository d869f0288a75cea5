"""Minibatch fitting, models, the plain classifier, and model files."""

import dataclasses

import awkward as ak
import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from diffadvocate import MLP, InputError, load_model, save_model
from diffadvocate._util.stored_arrays import pack
from diffadvocate.ml import FitSettings, Model, classification_loss, fit, train_classifier
from diffadvocate.ml.training.fitting import Evaluation

KEY = jax.random.key(0)
ROWS = np.arange(100.0)
LAST_FIFTH = ROWS >= 80
SLOW = FitSettings(epochs=40, batch_size=80, optimiser=optax.sgd(0.1), patience=3)


def drift(position, batch, context):
    """Training moves on by 0.1 an epoch. Validation likes `goal`, but nothing before `least`."""
    if context.training:
        return Evaluation(-position, context.state + batch.sum())
    shortfall = jnp.maximum(context.hyper["least"] - position, 0)
    loss = jnp.log(context.hyper["goal"] / position) ** 2
    return Evaluation(loss, None, {"rows": batch.sum()}, shortfall)


def drifted(goal, least=0.0, settings=SLOW, loss=drift):
    sweep = {"goal": goal, "least": np.broadcast_to(least, 2)}
    return fit(
        loss, 0.0, ROWS, key=KEY, settings=settings, state=0.0, sweep=sweep, held_out=LAST_FIFTH
    )


def test_each_lane_keeps_its_own_best_epoch_and_state():
    fitted = drifted([0.3, 1.2])
    assert fitted.parameters == pytest.approx([0.3, 1.2])
    assert fitted.history.best_epoch.tolist() == [2, 11]
    assert fitted.state == pytest.approx(np.array([3, 12]) * ROWS[:80].sum())
    last = fitted.lanes()[1]
    assert len(last.history.training["loss"]) == 12 + SLOW.patience
    assert last.history.best["rows"] == ROWS[80:].sum()


def test_a_requirement_outranks_the_loss_and_the_patience():
    fitted = drifted([0.3, 0.3], least=[0.95, 9.0])
    assert fitted.parameters == pytest.approx([1.0, 4.0], rel=1e-5)
    assert fitted.shortfall == pytest.approx([0.0, 5.0], rel=1e-5)


def test_divergence_names_the_lane():
    with pytest.raises(InputError, match="diverged in epoch 1 of lane 1"):
        drifted([0.3, -1.0])


def test_a_checkpoint_resumes_to_the_same_result(tmp_path):
    done = []

    def interrupt(label, epoch, epochs):
        done.append(epoch)
        if len(done) == 5:
            raise KeyboardInterrupt

    settings = dataclasses.replace(SLOW, checkpoint=tmp_path / "run", progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        drifted([0.3, 1.2], settings=settings)
    chex.assert_trees_all_equal(drifted([0.3, 1.2], settings=settings), drifted([0.3, 1.2]))
    assert done == list(range(1, 16))
    with pytest.raises(InputError, match="other events"):
        drifted([0.3, 1.3], settings=settings)


def test_least_squares_on_a_pytree_compiles_once():
    traces = []

    def loss(slope, batch, context):
        traces.append(context.training)
        x, (y,) = batch["x"].sum(axis=(1, 2)), batch["y"]
        return jnp.mean((slope * x - y) ** 2) + context.hyper["ridge"] * slope**2

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1600, 2, 2))
    total = x.sum(axis=(1, 2))
    y = 2 * total + rng.normal(size=1600)
    for seed, ridge, epochs in ((0, 0.0, 60), (1, 3.0, 70)):
        settings = FitSettings(epochs, learning_rate=0.05 + seed / 100, validation=0.0)
        events = {"x": x, "y": (y,)}
        fitted = fit(loss, 0.0, events, key=seed, settings=settings, hyper={"ridge": ridge})
        exact = np.mean(total * y) / (np.mean(total**2) + ridge)
        assert fitted.parameters == pytest.approx(exact, abs=0.005)
    assert traces == [True]


def test_seeds_strata_averages_and_adjustments():
    def loss(position, batch, context):
        return Evaluation(-position, metrics={"first": batch[0], "state": context.state})

    def count(state, training, validation, hyper):
        return state + 1

    settings = dataclasses.replace(SLOW, epochs=3, batch_size=20, validation_batch=10)
    keys, rare = jax.random.split(KEY), ROWS % 20 == 0
    options = {"state": 0.0, "adjust": count, "strata": rare, "average": True}
    fitted = fit(loss, jax.random.normal, ROWS, key=keys, settings=settings, **options)
    assert (fitted.held_out.sum(), fitted.held_out[rare].sum()) == (20, 1)
    starts = np.array([jax.random.normal(key) for key in keys])
    assert fitted.parameters == pytest.approx(starts + np.mean([0.9, 1.0, 1.1, 1.2]), abs=1e-5)
    assert fitted.history.training["state"].tolist() == [[0, 1, 2]] * 2
    assert len(set(fitted.history.training["first"][0])) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": (ROWS, ROWS[1:])}, "one length"),
        ({"events": ROWS[:0]}, "not empty"),
        ({"events": {"x": ROWS * np.nan}}, "'x'.*not finite"),
        ({"events": ROWS[:1]}, "held out"),
        ({"sweep": {"a": [1, 2], "b": [1]}}, "each lane"),
        ({"held_out": [1, 2]}, "booleans"),
        ({"key": "seed"}, "random key"),
    ],
)
def test_bad_fits(options, message):
    with pytest.raises(InputError, match=message):
        fit(drift, 0.0, **{"events": ROWS, "key": KEY, **options})


@pytest.mark.parametrize(
    "options", [{"epochs": 0}, {"batch_size": 2.5}, {"validation": 1}, {"learning_rate": np.nan}]
)
def test_bad_settings(options):
    with pytest.raises(InputError, match=next(iter(options))):
        FitSettings(**options)


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_loss_is_scikit_learns(outputs):
    rng = np.random.default_rng(outputs)
    logits, labels = rng.normal(size=(50, outputs)), rng.integers(max(outputs, 2), size=50)
    weights = rng.uniform(-0.5, 3, 50)
    odds = np.exp(logits if outputs > 1 else np.c_[0 * logits, logits])
    expected = log_loss(labels, odds / odds.sum(axis=1, keepdims=True), sample_weight=weights)
    assert jax.jit(classification_loss)(logits, labels, weights) == pytest.approx(expected, 1e-5)


def shifted_normals(count=12_000):
    """Once the negative weights cancel their surplus, the log of the likelihood ratio is 2x."""
    rng = np.random.default_rng(0)
    labels, surplus = np.arange(count) % 2, np.arange(count) % 10 >= 8
    x = rng.normal(np.where(surplus, 0.5, 2 * labels - 1), np.where(surplus, 0.5, 1))
    weights = np.where(surplus & (np.arange(count) % 20 >= 10), -1, 1) * np.where(labels, 1e-6, 50)
    return {"x": 1e9 + x, "constant": np.full(count, 7)}, labels, weights


GRID = {"x": 1e9 + np.linspace(-1.5, 1.5, 7), "constant": np.full(7, 7)}
TRUE_SCORES = expit(2 * (GRID["x"] - 1e9))


@pytest.fixture(scope="module")
def model():
    return train_classifier(*shifted_normals(), key=KEY)


def test_the_score_is_the_likelihood_ratio_with_offsets_and_negative_weights(model):
    assert np.asarray(model(GRID)) == pytest.approx(TRUE_SCORES, abs=0.04)


def test_columns_are_read_by_name(model):
    other = {"label": np.zeros(7), "constant": GRID["constant"], "x": GRID["x"]}
    for table in (other, pa.table(other), ak.Array(other), ak.to_numpy(ak.Array(other))):
        np.testing.assert_array_equal(model(table), model(GRID))
    with pytest.raises(InputError, match="by name"):
        model(np.ones((7, 2)))
    with pytest.raises(InputError, match="Did you mean 'X'"):
        model({"X": GRID["x"], "constant": GRID["constant"]})
    with pytest.raises(InputError, match="named columns"):
        dataclasses.replace(model, names=None)(GRID)
    with pytest.raises(InputError, match=r"shape \(7, 3\)"):
        dataclasses.replace(model, names=None)(np.ones((7, 3)))


def test_a_model_is_an_argument_of_jit(model):
    centred = dataclasses.replace(model, centre=model.centre - [1e9, 0])
    scores = jax.jit(Model.__call__)(centred, GRID | {"x": GRID["x"] - 1e9})
    np.testing.assert_allclose(scores, model(GRID), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": np.ones(100)}, "0 for background"),
        ({"labels": 2 * (ROWS % 2) - 1}, "0 for background"),
        ({"labels": ROWS[1:] % 2}, "100 events in features but 99"),
        ({"weights": 1 - 2 * (ROWS % 2)}, "class 1 sum to -50"),
        ({"weights": ROWS[1:]}, "each of 100"),
        ({"features": np.c_[ROWS, ROWS * np.nan]}, "100 values in features"),
        ({"features": {"jets": ak.Array([[1, 2], []] * 50)}}, "regular array"),
        ({"network": MLP((2,))}, "must give 1 logit"),
        ({"network": MLP}, "flax.linen module"),
    ],
)
def test_bad_classifiers(options, message):
    with pytest.raises(InputError, match=message):
        train_classifier(**{"features": np.c_[ROWS, ROWS], "labels": ROWS % 2, **options}, key=KEY)


class OwnNetwork(nn.Module):
    width: int = 16
    activation: object = nn.tanh

    @nn.compact
    def __call__(self, x, train):
        x = self.activation(nn.BatchNorm(not train, momentum=0.9)(nn.Dense(self.width)(5 * x)))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(x))


def test_an_own_network_trains_saves_and_is_checked(tmp_path):
    own = train_classifier(*shifted_normals(), key=KEY, network=OwnNetwork())
    assert np.asarray(own(GRID)) == pytest.approx(TRUE_SCORES, abs=0.05)
    variances = 25 * own.parameters["Dense_0"]["kernel"][0] ** 2
    assert own.state["batch_stats"]["BatchNorm_0"]["var"] == pytest.approx(variances, 0.2, 0.05)
    path = tmp_path / "own.npz"
    save_model(own, path)
    np.testing.assert_array_equal(load_model(path, OwnNetwork())(GRID), own(GRID))
    for network, message in (
        (None, "network=OwnNetwork"),
        (OwnNetwork(width=4), r"\(16,\) in the file and \(4,\)"),
        (OwnNetwork(activation=nn.relu), "other outputs"),
    ):
        with pytest.raises(InputError, match=message):
            load_model(path, network)


def test_models_come_back_from_their_file(model, tmp_path):
    path = tmp_path / "model.npz"
    save_model({"pair": (model, model), "cut": 0.9}, path)
    with pytest.raises(InputError, match="Cannot save a function"):
        save_model(drift, path)
    loaded = load_model(path)
    chex.assert_trees_all_equal(loaded, {"pair": (model, model), "cut": 0.9})
    np.testing.assert_array_equal(loaded["pair"][1](GRID), model(GRID))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        load_model(path)
    with pytest.raises(InputError, match="Cannot read"):
        load_model(tmp_path / "absent")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 3}, "format 3"),
        ({"format": 1, "model": ("instance", "fractions", "Fraction", {}, None)}, "not know"),
        (
            {
                "format": 1,
                "model": ("instance", "diffadvocate.ml.training.fitting", "Path", {}, None),
            },
            "know",
        ),
    ],
)
def test_a_file_builds_only_the_packages_own_classes(content, message, tmp_path):
    (tmp_path / "file").write_bytes(pack(content))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "file")
