"""W and top tagging with LundNet, beside a dense network on mass and N-subjettiness.

python experiments/lundnet.py --out out/lundnet    # needs the extra `jets`
"""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate import ml
from diffadvocate.jets import jet_sample
from diffadvocate.jets.lund_tree import LundTrees, lund_trees
from diffadvocate.ml.edge_conv import LundNet
from diffadvocate.ml.lundnet import LUNDNET_3, train_lundnet
from diffadvocate.report.canvas import new_figure, open_frame
from diffadvocate.report.lund_plane import plot_lund_plane

NAMES = {"qcd": "QCD", "w": "W", "top": "top"}
TRAINING = {"qcd": 20_000, "w": 20_000, "top": 20_000}
TEST = {"qcd": 20_000, "w": 6000, "top": 6000}
NARROW = LundNet(blocks=(32, 32, 32), fusion=96, hidden=64)
# Each tagger's options, and its epochs.
TAGGERS = {
    "dense": ({}, 100),
    "narrow-5": ({"network": NARROW}, 6),
    "narrow-3": ({"network": NARROW, "coordinates": LUNDNET_3}, 6),
    "narrow-5-cut": ({"network": NARROW, "kt_cut": 1.0}, 6),
    "published-5": ({}, 3),
}
LOGARITHMS, RATIOS = ("mass", "pt", "tau1", "tau2", "tau3"), ("tau21", "tau32")
EFFICIENCIES = np.linspace(0.2, 1, 41)


class Jets(NamedTuple):
    trees: LundTrees
    features: dict
    labels: np.ndarray
    weights: np.ndarray


def load(sizes, seed, cache):
    """QCD and each signal, which is weighted to QCD's pT spectrum so that this is no clue."""
    jets = np.concatenate(
        [jet_sample(kind, count, seed=seed, cache=cache) for kind, count in sizes.items()]
    )
    kinds, trees = np.repeat(list(sizes), list(sizes.values())), lund_trees(jets.constituents)
    features = {name: np.log(jets[name].to_numpy() + 1e-3) for name in LOGARITHMS}
    features |= {name: jets[name].to_numpy() for name in RATIOS}
    qcd, pt = kinds == "qcd", features["pt"]
    pt_bin = np.digitize(pt, np.quantile(pt[qcd], np.arange(1, 10) / 10))
    tasks = {}
    for signal in ("w", "top"):
        ratio = np.bincount(pt_bin, qcd) / np.bincount(pt_bin, kinds == signal)
        rows = qcd | (kinds == signal)
        columns = {name: column[rows] for name, column in features.items()}
        tasks[signal] = Jets(
            trees[rows], columns, ~qcd[rows], np.where(qcd, 1, ratio[pt_bin])[rows]
        )
    return tasks


def judge(name, training, test, seed, quick):
    options, epochs = TAGGERS[name]
    settings = ml.FitSettings(epochs=1 if quick else epochs, validation=0.1)
    train, field = (ml.train_classifier, 1) if name == "dense" else (train_lundnet, 0)
    model = train(
        training[field], *training[2:], key=jax.random.key(seed), settings=settings, **options
    )
    judged = np.asarray(model.logits(test[field])), test.labels, test.weights
    rng = np.random.default_rng(0)
    resampled = [
        ml.auc(*judged[:2], test.weights * rng.poisson(1, len(test.labels))) for _ in range(50)
    ]
    return {
        "auc": ml.auc(*judged),
        "auc_error": np.std(resampled),
        "rejection": ml.rejection(*judged),
        "passing": [1 / ml.rejection(*judged, efficiency=each) for each in EFFICIENCIES],
        "validation_loss": model.history.validation["loss"],
    }


def draw(results):
    figure = new_figure(3.4)
    for axes, (signal, taggers) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for name, runs in taggers.items():
            passing = np.mean([run["passing"] for run in runs], axis=0)
            axes.plot(EFFICIENCIES, 1 / np.ma.masked_equal(passing, 0), label=name)
        axes.set(yscale="log", xlabel=f"{NAMES[signal]} efficiency", ylabel="QCD rejection")
        open_frame(axes)
    axes.legend(frameon=False, fontsize="small")
    return figure


def main():
    parser = experiment_parser(__doc__, "500 jets of each kind, two taggers and one epoch")
    parser.add_argument("--cache", type=Path, help="the folder for the jets")
    parser.add_argument("--taggers", nargs="+", choices=TAGGERS, default=list(TAGGERS))
    parser.add_argument("--runs", type=int, default=3, help="seeds for each tagger")
    options = parser.parse_args()
    names, runs, sizes = options.taggers, options.runs, (TRAINING, TEST)
    if options.quick:
        names, runs, sizes = names[:2], 1, [dict.fromkeys(NAMES, 500)] * 2
    training, test = (load(*each, options.cache) for each in zip(sizes, (0, 2), strict=True))
    samples = {"QCD": test["w"].trees[~test["w"].labels]}
    samples |= {NAMES[signal]: jets.trees[jets.labels] for signal, jets in test.items()}
    plane = plot_lund_plane(samples)
    results = {signal: {} for signal in test}
    print("                       AUC  ± test   rejection at 50%")
    for seed in range(options.seed, options.seed + runs):
        for name in names:
            for signal, taggers in results.items():
                run = judge(name, training[signal], test[signal], seed, options.quick)
                taggers.setdefault(name, []).append(run)
                figures = "{auc:.4f}  {auc_error:.4f} {rejection:7.0f}".format(**run)
                print(f"{NAMES[signal]:4}{name:13} {seed}  {figures}")
    record = {"training": sizes[0], "test": sizes[1], "efficiencies": EFFICIENCIES, **results}
    save(options.out, record, {"lund_plane": plane, "rejection": draw(results)})


if __name__ == "__main__":
    main()
