"""An epoch of a classifier, of single and double DisCo and of a transfer factor, against PyTorch.

python benchmarks/training.py --out out/training
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import jax
import numpy as np
from torch import nn
from torch_training import (
    cross_entropy,
    disco,
    mlp,
    our_epoch_seconds,
    torch_epoch_seconds,
    use_fast_allocator,
)

from diffadvocate import ml
from diffadvocate.ml.model import HIDDEN

EVENTS, FEATURES = 51_200, 8
# DisCo training needs some. PyTorch leaves as many out, and is spared their evaluation.
VALIDATION = 0.02
STRENGTH = 30.0
TARGET = 2.0
KEY = jax.random.key(0)


def network(activation=nn.ReLU):
    return mlp(FEATURES, (*HIDDEN, 1), activation)


def classifier(features, labels, weights, activation=nn.ReLU):
    """Each case gives our call, and PyTorch's (loss, parameters, arrays) for each training."""
    net = network(activation)

    def loss(x, y, w):
        return cross_entropy(net(x)[:, 0], y, w)

    def ours(settings):
        ml.train_classifier(features, labels, weights, key=KEY, settings=settings)

    return ours, [(loss, list(net.parameters()), (features, labels, weights))]


def single_disco(features, labels, weights):
    net, variable = network(), features[:, 0]

    def loss(x, y, w, v):
        logits, rows = net(x)[:, 0], y == 0
        penalty = disco(logits[rows].sigmoid(), v[rows], w[rows])
        return cross_entropy(logits, y, w) + STRENGTH * penalty

    def ours(settings):
        ml.train_single_disco(
            features, labels, variable, weights, key=KEY, strength=STRENGTH, settings=settings
        )

    return ours, [(loss, list(net.parameters()), (features, labels, weights, variable))]


def double_disco(features, labels, weights):
    nets = nn.ModuleList([network(), network()])

    def loss(x, y, w):
        logits, rows = [net(x)[:, 0] for net in nets], y == 0
        penalty = disco(*(each[rows].sigmoid() for each in logits), w[rows])
        return sum(cross_entropy(each, y, w) for each in logits) + STRENGTH * penalty

    def ours(settings):
        ml.train_double_disco(
            features, labels, weights, key=KEY, strength=STRENGTH, settings=settings
        )

    return ours, [(loss, list(nets.parameters()), (features, labels, weights))]


def transfer_factor(features, labels, weights):
    """Three trainings, each on two of four samples."""
    first_half = np.arange(EVENTS) < EVENTS // 2
    rows = [(labels == in_c) & (first_half == data) for data in (1, 0) for in_c in (1, 0)]
    weights = np.where(first_half, weights, 0.3 * weights)
    theirs = []
    for above, below in ((0, 1), (2, 3), (3, 1)):
        used = rows[above] | rows[below]
        theirs += classifier(features[used], rows[above][used], weights[used], nn.SiLU)[1]

    def ours(settings):
        samples = [(features[each], weights[each]) for each in rows]
        ml.train_transfer_factor(*samples, key=KEY, settings=settings)

    return ours, theirs


def compare(ours, theirs, batch_size, clock):
    """Medians over three rounds, in which the two take turns."""
    rounds = []
    for _ in range(3):
        torch_seconds = 0.0
        for loss, parameters, arrays in theirs:
            trained = [array[: round(len(array) * (1 - VALIDATION))] for array in arrays]
            torch_seconds += torch_epoch_seconds(loss, parameters, trained, batch_size, clock=clock)
        jax_seconds = our_epoch_seconds(ours, batch_size, validation=VALIDATION, clock=clock)
        rounds.append((torch_seconds, jax_seconds))
    torch_seconds, jax_seconds = map(statistics.median, zip(*rounds, strict=True))
    return {
        "torch_seconds": torch_seconds,
        "jax_seconds": jax_seconds,
        "ratio": torch_seconds / jax_seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[512, 2048])
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    options = parser.parse_args()
    use_fast_allocator()
    clock = time.process_time if options.cpu_time else time.perf_counter
    rng = np.random.default_rng(0)
    labels = np.arange(EVENTS) % 2
    features = rng.normal(0.4 * labels[:, None], size=(EVENTS, FEATURES))
    weights = rng.uniform(0.5, 1.5, EVENTS)

    print(f"One epoch on {EVENTS:,} events of {FEATURES} features. The target is {TARGET:g}×.")
    print(f"{'':18}{'batch':>6}{'PyTorch, s':>12}{'JAX, s':>10}{'ratio':>8}")
    rows = []
    for case in (classifier, single_disco, double_disco, transfer_factor):
        for batch_size in options.batch_sizes:
            times = compare(*case(features, labels, weights), batch_size, clock)
            rows.append({"case": case.__name__, "batch_size": batch_size, **times})
            theirs, ours, ratio = times.values()
            print(f"{case.__name__:18}{batch_size:6}{theirs:12.3f}{ours:10.3f}{ratio:8.1f}")
    options.out.mkdir(parents=True, exist_ok=True)
    result = {"events": EVENTS, "target": TARGET, "epochs": rows}
    (options.out / "result.json").write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
