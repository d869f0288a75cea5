"""How much an adversary evens out the score's shape between couplings, and the AUC that it costs.

python experiments/adversarial.py --out out/adversarial
"""

import itertools

import jax
import numpy as np
import scipy.stats
from options import experiment_parser, save
from signal_families import fusion_higgs, z_and_jets

from diffadvocate import ml
from diffadvocate.report.canvas import new_figure, open_frame

TRAINED = (0.0, 0.5, 1.0)
TESTED = (0.0, 0.25, 0.5, 0.75, 1.0)
STRENGTHS = (0, 1, 3, 10, 20, 50)
DEFAULT = STRENGTHS.index(20)


def sample(rng, couplings, each):
    signal = [fusion_higgs(rng, each, coupling) for coupling in couplings]
    features = np.vstack([z_and_jets(rng, each * len(couplings)), *signal])
    labels = np.repeat([0, 1], each * len(couplings))
    return features, labels, np.repeat([np.nan] * len(couplings) + list(couplings), each)


def spread(scores, couplings):
    """The largest Kolmogorov distance between the scores of two couplings."""
    pairs = itertools.combinations([scores[couplings == each] for each in TESTED], 2)
    return max(scipy.stats.ks_2samp(*pair, method="asymp").statistic for pair in pairs)


def draw(result, scores, couplings):
    figure = new_figure(3.2)
    *panels, trade = figure.subplots(1, 3)
    for axes, lane in zip(panels, (0, DEFAULT), strict=True):
        for coupling in TESTED[::2]:
            chosen = scores[lane][couplings == coupling]
            axes.hist(
                chosen, np.linspace(0, 1, 26), density=True, histtype="step", label=f"{coupling:g}"
            )
        axes.set(title=f"α = {STRENGTHS[lane]}", xlabel="score of the signal", yscale="log")
    panels[0].legend(title="coupling", frameon=False)
    panels[0].set_ylabel("density")
    panels[1].sharey(panels[0])
    spreads, aucs = np.array(result["spread"]), np.array(result["auc"])
    trade.plot(spreads.T, aucs.T, ".-", color="#0072b2", linewidth=0.5)
    for strength, x, y in zip(STRENGTHS, spreads.mean(0), aucs.mean(0), strict=True):
        trade.annotate(f"α = {strength}", (x, y), (6, -12), textcoords="offset points", size=8)
    trade.axvspan(0, np.mean(result["floor"]), color="0.9")
    trade.set(xscale="log", xlim=(3e-3, 1), xlabel="Kolmogorov distance", ylabel="AUC")
    for axes in figure.axes:
        open_frame(axes)
    return figure


def main():
    options = experiment_parser(__doc__, "one seed, and fewer events and epochs").parse_args()
    seeds, trained, tested, epochs = (1, 2000, 5000, 30) if options.quick else (5, 8000, 50000, 100)
    result = {"strengths": STRENGTHS, "spread": [], "auc": [], "floor": []}
    for seed in range(options.seed, options.seed + seeds):
        rng = np.random.default_rng(seed)
        models = ml.train_adversarial(
            *sample(rng, TRAINED, trained),
            key=jax.random.key(seed),
            strength=STRENGTHS,
            settings=ml.FitSettings(epochs=epochs),
        )
        features, labels, couplings = sample(rng, TESTED, tested)
        scores = [np.asarray(model(features)) for model in models]
        result["spread"].append([float(spread(each, couplings)) for each in scores])
        result["auc"].append([ml.auc(each, labels) for each in scores])
        result["floor"].append(float(spread(rng.uniform(size=len(labels)), couplings)))
    spreads, aucs = np.array(result["spread"]), np.array(result["auc"])
    print(f"noise floor of the distance: {np.mean(result['floor']):.4f}")
    print("    α  distance  times less (lowest, highest)     AUC    cost")
    for strength, own, auc in zip(STRENGTHS, spreads.T, aucs.T, strict=True):
        less = spreads[:, 0] / own
        print(
            f"{strength:5} {own.mean():9.4f} {less.min():15.1f} {less.max():13.1f}"
            f" {auc.mean():7.4f} {(aucs[:, 0] - auc).mean():7.4f}"
        )
    save(options.out, result)
    draw(result, scores, couplings).savefig(options.out / "adversarial.png", dpi=110)


if __name__ == "__main__":
    main()
