"""Saved files of every kind, and what they predict. Run as a script, it writes a new set.

A file in tests/data is written once, by the version that names its folder, and never again.
The script adds those that the folder lacks:

python tests/released.py tests/data/VERSION
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import diffadvocate as da
from diffadvocate import ml
from diffadvocate.io.results import advice_record
from diffadvocate.ml.langevin import langevin
from diffadvocate.nn.training import train


class OwnNetwork(nn.Module):
    @nn.compact
    def __call__(self, features, train=False):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Dense(3)(features))
        return nn.Dense(1)(nn.tanh(hidden))


class OwnEncoder(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.Dense(1)(nn.tanh(nn.Dense(3)(features)))


def table(array):
    return {"x": array[:, 0], "long_tail": np.exp(4 * array[:, 1])}


def jets(numbers):
    """(jets, particles, 3) of pT, rapidity and φ."""
    return np.stack([np.exp(2 + numbers[..., 0]), *(0.3 * numbers[..., 1:].T.swapaxes(1, 2))], -1)


EVENTS = np.sin(np.arange(12.0) ** 2).reshape(6, 2)
JETS = jets(np.sin(np.arange(90.0) ** 2).reshape(6, 5, 3))
IMAGES = np.sin(np.arange(54.0) ** 2).reshape(6, 3, 3)
OWN = {"own_network": OwnNetwork(), "own_encoder": OwnEncoder()}
TRACKS = {"first": EVENTS[:, 0], "second": EVENTS[:, 1]}
PREDICTIONS = {
    "classifier": lambda model: model(table(EVENTS)),
    "three_classes": lambda model: model(EVENTS),
    "own_network": lambda model: model(EVENTS),
    "single_disco": lambda model: model(EVENTS),
    "double_disco": lambda model: model(EVENTS),
    "adversarial": lambda model: model(EVENTS),
    "parametric": lambda model: [model(EVENTS, 1.5), model(EVENTS, 3.0)],
    "transfer": lambda model: [each(EVENTS) for each in (model, model.beta, model.gamma)],
    "lundnet": lambda model: model(JETS),
    "nested": lambda models: [each(EVENTS) for each in models["pair"]],
    "autoencoder": lambda model: [model(table(EVENTS)), *model.encode(table(EVENTS)).T],
    "image_autoencoder": lambda model: [model(IMAGES), model.reconstruct(IMAGES)[:, 1, 1]],
    "own_encoder": lambda model: model(EVENTS),
    "normalized_autoencoder": lambda model: [model.energy(EVENTS), model.autoencoder(EVENTS)],
    "double_autoencoder": lambda pair: pair(EVENTS),
    "abcd_estimate": lambda result: [result.estimate, result.contamination, *result.interval()],
    "prediction": lambda prediction: [prediction.total, prediction.error],
    "independence_test": lambda test: [test.p_value, test.statistic, *test.null],
    "hypotheses": lambda hypotheses: hypotheses.nearest(2 + EVENTS[:, 0]),
    "sweep": lambda fitted: [lane.history.best["loss"] for lane in fitted.lanes()],
    "chains": lambda chains: chains.positions,
    "training": lambda run: [run.state, *run.history],
    "settings": lambda both: [both[0].epochs, both[1].resolved((2,)).temperature],
}
RESULTS = (
    *("shift", "scale", "widening", "background", "physics_model", "parameters"),
    *("fit", "p5p", "advice"),
)
POINTS = {"x": np.linspace(-1, 1, 6)}


def figures_of(result):
    """Each side's figures, and its worst case at `POINTS`."""
    figures = []
    for side in result.sides.values():
        figures += [each for each in (side.found, side.limit, side.linearised) if each is not None]
        figures += [value for outcome in side.checks for value in np.ravel(outcome.shift)]
        if side.w.parameters:
            figures += side.w.parameters.values()
        else:
            figures += list(side.w.value("change", POINTS))
    return figures


def halving(checkpoint, progress=None):
    def halve(x, _):
        return x / 2, x

    return train(halve, jnp.float32(1), steps=4, block=2, checkpoint=checkpoint, progress=progress)


def weights_of(result):
    return [side.w(TRACKS, like) for side in result.sides.values() for like in ("signal", "ee")]


def trained_models():
    rng = np.random.default_rng(0)
    labels, thirds = np.arange(1200) % 2, np.arange(1200) % 3
    x = rng.normal(labels[:, None], size=(1200, 2))
    settings = ml.FitSettings(epochs=3, learning_rate=0.05)
    given = {"key": jax.random.key(0), "settings": settings}
    tiny = given | {"network": da.MLP((3, 1))}
    simulation = (x[1::2], np.full(600, 0.2))
    models = {
        "classifier": ml.train_classifier(table(x), labels, **tiny),
        "three_classes": ml.train_classifier(
            x + thirds[:, None], thirds, network=da.MLP((3, 3), jax.nn.relu), **given
        ),
        "own_network": ml.train_classifier(x, labels, network=OwnNetwork(), **given),
        "single_disco": ml.train_single_disco(x, labels, x[:, 0], target=0.5, **tiny),
        "double_disco": ml.train_double_disco(x, labels, strength=1, **tiny),
        "adversarial": ml.train_adversarial(x, labels, thirds, **tiny),
        "parametric": ml.train_parametric_network(x, labels, 1.0 + thirds, **tiny),
        "transfer": ml.train_transfer_factor(x[:500], x, simulation, simulation, **tiny),
        "lundnet": ml.train_lundnet(
            jets(rng.normal(0.5 * labels[:, None, None], size=(1200, 5, 3))),
            labels,
            coordinates=ml.LUNDNET_3,
            kt_cut=0.5,
            network=ml.LundNet((4, 4), 5, 6),
            **given,
        ),
    }
    return models | {"nested": {"pair": (models["adversarial"], models["single_disco"])}}


def other_objects(folder):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x, thirds = rng.normal(size=(600, 2)), np.arange(600) % 3
    settings = ml.FitSettings(epochs=3, learning_rate=0.05, validation_batch=16)
    given = {"key": key, "settings": settings}
    tiny = given | {"network": ml.dense_autoencoder(2, 1, (3,))}
    nae = ml.NAESettings("log_cosh", chains=16, steps=2)
    simulated = ml.Simulated(*x[:100].T, np.full(100, 0.2), 0.1)

    def ridge(slope, batch, context):
        return ((slope - 1) ** 2 * batch**2).mean() + context.hyper["ridge"] * slope**2

    return {
        "autoencoder": ml.train_autoencoder(table(x), **tiny),
        "image_autoencoder": ml.train_autoencoder(
            rng.normal(size=(600, 3, 3)),
            network=ml.dense_autoencoder(9, 2, (3,), spherical=True),
            **given,
        ),
        "own_encoder": ml.train_autoencoder(
            x, network=ml.Autoencoder(OwnEncoder(), da.MLP((3, 2))), **given
        ),
        "normalized_autoencoder": ml.train_normalized_autoencoder(x, nae=nae, **tiny),
        "double_autoencoder": ml.train_double_autoencoder(x, strength=1, **tiny),
        "abcd_estimate": ml.abcd(*x.T, (0.3, 0.2), subtract=simulated, signal=simulated),
        "prediction": da.load_model(folder / "transfer.npz").predict(x[:9], (x[:4], np.ones(4))),
        "independence_test": ml.independence_test(*x[:30].T, key=key, draws=9),
        "hypotheses": ml.Hypotheses.of(np.arange(600) % 2, 1.0 + thirds),
        "sweep": ml.fit(ridge, 0.0, x[:, 0], sweep={"ridge": [0.0, 3.0]}, **given),
        "chains": langevin(lambda at: at[0] ** 2, jnp.ones((1, 4)), key, steps=2, step_size=0.1),
        "training": halving(None),
        "settings": (settings, nae),
    }


def problems():
    rng = np.random.default_rng(0)
    channels = {
        name: {"x": rng.normal(centre, size=3000), "mass": rng.normal(size=3000)}
        for name, centre in (("signal", 0.7), ("control", 0.0))
    }
    window = da.efficiency("signal", bins=da.Bins("mass", [0.0, 1.0]))
    check = da.Check(da.mean("control", "mass"), 0.02)
    small, weights = (["x"], (-0.1, 0.1), {"x": 0.05}), (["x"], (0.8, 1.2), {"x": 0.1})
    kinds = {
        "shift": da.Shift(*small, of="mass"),
        "scale": da.Scale(*small, of="mass"),
        "widening": da.Widening(*small, of="mass", about=0.5),
        "background": da.Background(
            ["x"], (0, 0.2), {"x": 0.1}, hides_in="signal", flat_over={"x": (-2, 2)}
        ),
        "physics_model": da.PhysicsModel(*weights, channel="signal", generated=channels["control"]),
        "parameters": da.Parameters(
            {"c": (-0.2, 0.2)}, weights=lambda at, events: 1 + at["c"] * np.tanh(events["mass"])
        ),
    }
    fit = da.Fit(
        "signal",
        da.Bins("mass", np.linspace(-3, 3, 11)),
        {"peak": lambda mass, at: jnp.exp(-at["a"] * mass**2)},
        {"a": 1.0},
    )
    angles = rng.uniform(-1, 1, (3, 3000)) * [[1], [1], [3.14]]
    channels["signal"] |= dict(zip(("cos_theta_k", "cos_theta_l", "phi"), angles, strict=True))
    targets = {"fit": fit.yield_of("peak"), "p5p": da.observable("signal", "P5p")}
    targets |= {"background": da.efficiency("signal", bins=da.Bins("x", [0.0, 1.0]))}
    return {
        name: da.Problem(
            channels,
            targets.get(name, window),
            [check],
            {"change": kinds.get(name, da.Map(*weights))},
        )
        for name in RESULTS
    }


def result_with_two_maps():
    rng = np.random.default_rng(0)

    def channel(centre, *uses):
        columns = dict(zip(TRACKS, rng.normal(centre, size=(2, 2000)), strict=True))
        return da.Channel(columns, apply=[da.Apply(name, x=track) for name, track in uses])

    muons, electron = [("muon", track) for track in TRACKS], ("electron", "first")
    problem = da.Problem(
        {
            "signal": channel(0.7, *muons),
            "control": channel(0.0, *muons),
            "ee": channel(0.3, electron),
        },
        target=da.efficiency("signal", relative_to="ee"),
        checks=[da.Check(da.efficiency("control"), 0.03)],
        mismodelling=dict.fromkeys(("muon", "electron"), da.Map("x", (0.8, 1.2), {"x": 0.1})),
    )
    return da.bound(problem, settings=da.ExactSettings(level=2))


def expected_in(folder):
    files = sorted(folder.glob("expected*.json"))
    return {name: each for file in files for name, each in json.loads(file.read_text()).items()}


def write(folder):
    earlier, expected = expected_in(folder), {}

    def save_models(models):
        for name in models.keys() - earlier:
            da.save_model(models[name], folder / f"{name}.npz")
            expected[name] = PREDICTIONS[name](models[name])

    def stop(*_):
        raise KeyboardInterrupt

    if not earlier:
        save_models(trained_models())
        result = result_with_two_maps()
        da.save_result(result, folder / "two_maps")
        expected["two_maps"] = weights_of(result)
    save_models(other_objects(folder))
    settings = da.ExactSettings(level=2)
    for name, problem in problems().items():
        if name not in earlier:
            result = da.bound(problem, settings=settings)
            extras = advice_record(da.advise(problem)) if name == "advice" else None
            da.save_result(result, folder / name, extras)
            expected[name] = figures_of(result)
    if not (folder / "checkpoint").exists():
        with suppress(KeyboardInterrupt):
            halving(folder / "checkpoint", stop)
    lines = [f'"{name}": {json.dumps(np.asarray(expected[name]).tolist())}' for name in expected]
    number = len(list(folder.glob("expected*.json"))) + 1
    (folder / f"expected-{number}.json").write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
