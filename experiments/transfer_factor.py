"""Recover a planted transfer factor in four features, with networks and with bins.

python experiments/transfer_factor.py --out DIR [--seed N] [--quick]
"""

import itertools

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate.ml import FitSettings, train_transfer_factor
from diffadvocate.report.canvas import new_figure, open_frame

FEATURES = ("pt", "eta", "met", "isolation")
# The binned factor's candidates: the number of equally filled bins in each feature.
BINNINGS = list(itertools.product((1, 2, 3, 5, 8), repeat=4))
SHAPE_BINS = 10


def planted(x):
    pt, eta, met, isolation = x.T
    turn_on = 0.3 + np.tanh(pt / 60) * (1 + 0.15 * eta**2)
    return 0.25 * turn_on * np.exp(0.35 * np.tanh((met - 30) / 20) * (1 + isolation) - isolation)


def draw(rng, count, hardness):
    """Events whose momenta grow with `hardness`."""
    z = rng.normal(size=(4, count))
    pt, met = (
        30 * np.exp(0.5 * (z[0] + hardness)),
        30 * np.exp(0.3 * (z[0] + hardness) + 0.4 * z[1]),
    )
    return np.stack([pt, 2.4 * np.tanh(0.6 * z[2]), met, 1 / (1 + np.exp(-z[3] - 0.3 * z[1]))], 1)


def region(rng, fakes, prompt, hardness, passing=False):
    """Data, and a simulation of its prompt part with 10% negative weights.

    Prompt events are harder than fakes, so that γ nears 1 at high momenta.
    """
    fake = draw(rng, rng.poisson(fakes), hardness)
    if passing:
        fake = fake[rng.random(len(fake)) < planted(fake)]
    data = np.concatenate([fake, draw(rng, rng.poisson(prompt), 1.5)])
    count = rng.poisson(2 * prompt)
    weights = rng.choice([1, -1], count, p=[0.9, 0.1]) / (2 * 0.8)
    return data, (draw(rng, count, 1.5), weights)


def binned_factor(c, d, bins):
    """The usual factor: (data − simulation) in C over the same in D, bin by bin.

    A bin without fakes in D takes the inclusive factor, and no bin is negative.
    """
    inner = [np.quantile(x, np.arange(1, n) / n) for x, n in zip(d[0].T, bins, strict=True)]

    def index(x):
        return np.ravel_multi_index(list(map(np.searchsorted, inner, x.T)), bins)

    above, below = (
        np.bincount(index(data), minlength=np.prod(bins))
        - np.bincount(index(simulation), weights, np.prod(bins))
        for data, (simulation, weights) in (c, d)
    )
    table = np.divide(above, below, np.full(len(above), above.sum() / below.sum()), where=below > 0)
    return lambda x: np.maximum(table, 0)[index(x)]


def spectra(deciles, weights):
    return np.array([np.bincount(each, weights) for each in deciles])


def study(seed, events, settings):
    rng = np.random.default_rng(seed)
    c = region(rng, events, 0.1 * events, 0, passing=True)
    d = region(rng, events, 0.2 * events, 0)
    # The fakes of B alone, and many of them, so that only the factors' errors are compared.
    fakes = draw(rng, 100_000, 0.4)
    truth = planted(fakes)
    deciles = fakes.T.argsort().argsort() * SHAPE_BINS // len(fakes)
    true_spectra = spectra(deciles, truth)

    def errors(factor):
        values = np.asarray(factor(fakes))
        ratios = spectra(deciles, values) / true_spectra
        return {
            "factor_error": float(np.sqrt(np.mean((values / truth - 1) ** 2))),
            "shape_error": float(np.sqrt(np.mean((ratios - 1) ** 2))),
            "yield_error": float(values.sum() / truth.sum() - 1),
            "ratios": ratios.tolist(),
        }

    key = jax.random.key(seed)
    factor = train_transfer_factor(c[0], d[0], c[1], d[1], key=key, settings=settings)
    # The binning is chosen with the truth in hand, for each figure anew: no analysis does better.
    binned = [errors(binned_factor(c, d, bins)) | {"bins": bins} for bins in BINNINGS]
    prediction = factor.predict(*region(rng, events, 0.2 * events, 0.4))
    return {
        "networks": errors(factor),
        "best_bins_for_factor": min(binned, key=lambda each: each["factor_error"]),
        "best_bins_for_shapes": min(binned, key=lambda each: each["shape_error"]),
        "share_with_gamma_above_0.9": float(np.mean(factor.gamma(d[0]) > 0.9)),
        "largest_factor": float(factor(d[0]).max()),
        "fakes_in_a": {
            "predicted": prediction.total,
            "error": prediction.error,
            "true": events * truth.mean(),
        },
    }


def plot(runs, path):
    figure = new_figure(2.8)
    panels = figure.subplots(1, len(FEATURES), sharey=True)
    methods = {"best_bins_for_shapes": ("best bins", "C1"), "networks": ("three networks", "C0")}
    for index, (panel, feature) in enumerate(zip(panels, FEATURES, strict=True)):
        panel.axhline(1, color="0.5", linewidth=0.8)
        for method, (label, colour) in methods.items():
            ratios = np.array([run[method]["ratios"][index] for run in runs])
            lines = panel.plot(np.arange(SHAPE_BINS) + 1, ratios.T, color=colour, alpha=0.7)
            lines[0].set_label(label)
        panel.set(xlabel=f"decile of {feature}")
        open_frame(panel)
    panels[0].set(ylabel="fakes in A, predicted / true")
    panels[-1].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = experiment_parser(__doc__.splitlines()[0], "one small sample and few epochs")
    parser.add_argument("--events", type=int, default=100_000, help="fakes in region D")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (1 if options.quick else 5))
    events = options.events // 5 if options.quick else options.events
    settings = FitSettings(epochs=30) if options.quick else FitSettings()
    runs = [study(seed, events, settings) for seed in seeds]
    save(options.out, {"events": events, "runs": runs})
    plot(runs, options.out / "transfer_factor.png")
    for method in ("networks", "best_bins_for_factor", "best_bins_for_shapes"):
        for figure in ("factor_error", "shape_error", "yield_error"):
            print(f"{method:22}{figure:14}", *(f"{run[method][figure]:7.1%}" for run in runs))


if __name__ == "__main__":
    main()
