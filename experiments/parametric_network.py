"""A parametric network against dedicated ones and one trained on a mixture, under both rules.

python experiments/parametric_network.py --out out/parametric
"""

from functools import partial

import jax
import numpy as np
from options import experiment_parser, save
from signal_families import continuum, heavy_flavour, long_lived, resonance

from diffadvocate import ml
from diffadvocate.ml.classifiers.parametric_network import NETWORK
from diffadvocate.report.canvas import new_figure, open_frame

# Every second mass is left out of training.
MASSES = {"sampled": np.arange(500.0, 1501, 125), "observed": np.arange(1.0, 5.1, 0.5)}
TITLES = {"sampled": "dijet resonance", "observed": "long-lived lepton"}
WINDOW = 0.1


def sample(rng, rule, masses, each):
    """Features, labels and the parameter, with `each` signal and background events a mass."""
    true = np.repeat(masses, each)
    labels = np.repeat([0, 1], len(true))
    if rule == "sampled":
        observed = np.full(len(true), np.nan)
        features = continuum(rng, len(true)), resonance(rng, true)
    else:
        # The search looks in a window of reconstructed mass about each hypothesis.
        observed = rng.uniform(min(masses) - WINDOW, max(masses) + WINDOW, len(true))
        features = heavy_flavour(rng, observed), long_lived(rng, true)
    return np.vstack(features), labels, np.concatenate([observed, true])


def compare(rule, seed, each, tested):
    """Each network's AUC at every mass. A dedicated one has `each` events of either class."""
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    features, labels, parameter = sample(rng, rule, MASSES[rule][::2], each)
    parametric = ml.train_parametric_network(features, labels, parameter, key=key, background=rule)
    train_plain = partial(ml.train_classifier, key=key, network=NETWORK)
    mixture = train_plain(features, labels)
    if rule == "observed":
        raw = train_plain(np.column_stack([features, parameter]), labels)
    rows = []
    for mass in MASSES[rule]:
        dedicated = train_plain(*sample(rng, rule, [mass], each)[:2])
        test, truth, _ = sample(rng, rule, [mass], tested)
        logits = {
            "dedicated": dedicated.logits(test),
            "parametric": parametric.logits(test, mass),
            "mixture": mixture.logits(test),
        }
        if rule == "observed":
            logits["raw observable"] = raw.logits(np.column_stack([test, np.full(len(test), mass)]))
        rows.append({name: ml.auc(values, truth) for name, values in logits.items()})
    return {name: [row[name] for row in rows] for name in rows[0]}


def draw(result):
    figure = new_figure(3.4)
    for axes, (rule, study) in zip(figure.subplots(1, 2), result.items(), strict=True):
        for (name, aucs), style in zip(study["auc"].items(), ("k-", "o", "s-", "^"), strict=False):
            axes.plot(study["masses"], np.mean(aucs, axis=0), style, markersize=4, label=name)
        axes.set(title=f"{TITLES[rule]}: {rule}", xlabel="mass (GeV); ticks: trained", ylabel="AUC")
        axes.set_xticks(study["masses"][::2])
        axes.legend(frameon=False, fontsize="small")
        open_frame(axes)
    return figure


def main():
    options = experiment_parser(__doc__, "one seed and fewer events").parse_args()
    seeds, each, tested = (1, 1000, 5000) if options.quick else (5, 10000, 50000)
    result = {}
    for rule, masses in MASSES.items():
        runs = [compare(rule, options.seed + run, each, tested) for run in range(seeds)]
        aucs = {name: [run[name] for run in runs] for name in runs[0]}
        result[rule] = {"masses": masses.tolist(), "auc": aucs}
        print(f"{rule}: the parametric network's AUC minus another's, lowest and highest")
        for name in [name for name in aucs if name != "parametric"]:
            lead = np.subtract(aucs["parametric"], aucs[name])
            trained, left_out = lead[:, ::2], lead[:, 1::2]
            print(
                f"  {name:15} trained {trained.min():+.4f} {trained.max():+.4f}"
                f"   left out {left_out.min():+.4f} {left_out.max():+.4f}"
            )
    save(options.out, result)
    draw(result).savefig(options.out / "parametric_network.png", dpi=110)


if __name__ == "__main__":
    main()
