"""Saved files of every kind, and what they predict. Run as a script, it writes a new set.

A set in tests/data is written once, by the version that names it, and never again:

python tests/released.py tests/data/VERSION
"""

import json
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

import diffadvocate as da
from diffadvocate import ml


class OwnNetwork(nn.Module):
    @nn.compact
    def __call__(self, features, train=False):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Dense(3)(features))
        return nn.Dense(1)(nn.tanh(hidden))


def table(array):
    return {"x": array[:, 0], "long_tail": np.exp(4 * array[:, 1])}


def jets(numbers):
    """(jets, particles, 3) of pT, rapidity and φ."""
    return np.stack([np.exp(2 + numbers[..., 0]), *(0.3 * numbers[..., 1:].T.swapaxes(1, 2))], -1)


EVENTS = np.sin(np.arange(12.0) ** 2).reshape(6, 2)
JETS = jets(np.sin(np.arange(90.0) ** 2).reshape(6, 5, 3))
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
}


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


def write(folder):
    expected = {}
    for name, model in trained_models().items():
        da.save_model(model, folder / f"{name}.npz")
        expected[name] = np.asarray(PREDICTIONS[name](model)).tolist()
    result = result_with_two_maps()
    da.save_result(result, folder / "two_maps")
    expected["two_maps"] = np.asarray(weights_of(result)).tolist()
    lines = ",\n".join(f'"{name}": {json.dumps(each)}' for name, each in expected.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
