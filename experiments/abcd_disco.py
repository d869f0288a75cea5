"""ABCD closure on fresh events with a plain classifier, and with single and double DisCo.

python experiments/abcd_disco.py --out DIR [--seed N] [--quick]
"""

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate import ml
from diffadvocate.report.canvas import new_figure, open_frame

# The share of the background that each of the two cuts passes.
EFFICIENCIES = np.array([0.5, 0.3, 0.2, 0.1, 0.05])


def sample(rng, count):
    """Six entangled features, labels, and a mass that the best features are correlated with."""
    labels = np.arange(count) % 2
    z = rng.normal(size=(6, count))
    signal = (z.T * [0.7, 1, 0.8, 1, 1.2, 1] + [1.5, 1, 1, 0.8, 0.8, 0.6]).T
    z = np.where(labels, signal, z)
    mass = np.exp(0.32 * z[0] + 0.16 * z[1] + 0.18 * rng.normal(size=count))
    features = [
        np.exp(0.5 * z[0]),
        z[1] + 0.5 * z[0],
        z[2] + 0.3 * z[0] ** 2,
        z[3] + np.tanh(z[1]),
        z[4] * np.exp(0.2 * z[2]),
        z[5] + 0.5 * z[3],
    ]
    return np.stack(features, axis=1), labels, mass


def assess(axes, labels):
    background = [np.asarray(axis)[labels == 0] for axis in axes]
    cuts = [np.quantile(axis, 1 - EFFICIENCIES) for axis in background]
    scan = ml.closure_scan(*background, cuts)
    in_a = [(axes[0] > x) & (axes[1] > y) for x, y in zip(*cuts, strict=True)]
    return {
        "miss": np.diagonal(scan.estimate / scan.observed - 1).tolist(),
        "signal_in_a": [float(each[labels == 1].mean()) for each in in_a],
        "background_in_a": [float(each[labels == 0].mean()) for each in in_a],
        "rejection": [ml.rejection(axis, labels) for axis in axes],
    }


def study(seed, events, tested, quick):
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    features, labels, mass = sample(rng, events)
    fresh, truth, fresh_mass = sample(rng, tested)
    plain = ml.train_classifier(features, labels, key=key)
    trained = {"single": ml.train_single_disco(features, labels, mass, key=key)}
    if not quick:
        trained["single, λ = 100 alone"] = ml.train_single_disco(
            features, labels, mass, key=key, strength=100
        )
    trained["double"] = ml.train_double_disco(features, labels, key=key)
    result = {"plain": assess((plain(fresh), fresh_mass), truth)}
    for name, each in trained.items():
        axes = each(fresh) if name == "double" else (each(fresh), fresh_mass)
        result[name] = assess(axes, truth) | {"disco": each.disco, "reached": each.reached}
    return result


def draw(runs):
    figure = new_figure(3.2)
    closure, power = figure.subplots(1, 2)
    closure.axhspan(-0.1, 0.1, color="0.9")
    for index, name in enumerate(runs[0]):
        style = {"color": f"C{index}", "alpha": 0.7, "linewidth": 1}
        for run in runs:
            closure.plot(EFFICIENCIES, run[name]["miss"], **style)
            (line,) = power.plot(
                run[name]["signal_in_a"], np.reciprocal(run[name]["background_in_a"]), **style
            )
        line.set_label(name)
    closure.set(xlabel="background passed by each cut", ylabel="estimate / observed − 1")
    power.set(xlabel="signal efficiency of A", ylabel="background rejection of A", yscale="log")
    power.legend(frameon=False, fontsize="small")
    open_frame(closure)
    open_frame(power)
    return figure


def main():
    options = experiment_parser(__doc__.splitlines()[0], "one seed and fewer events").parse_args()
    seeds, events, tested = (1, 20_000, 100_000) if options.quick else (5, 200_000, 2_000_000)
    runs = [study(options.seed + run, events, tested, options.quick) for run in range(seeds)]
    result = {"events": events, "efficiencies": EFFICIENCIES.tolist(), "runs": runs}
    save(options.out, result)
    draw(runs).savefig(options.out / "abcd_disco.png", dpi=100)
    print(f"estimate / observed − 1 with cuts that pass {EFFICIENCIES}; each axis's rejection")
    for name in runs[0]:
        for run in runs:
            misses = (f"{miss:+7.1%}" for miss in run[name]["miss"])
            print(f"{name:22}", *misses, *(f"{each:6.1f}" for each in run[name]["rejection"]))


if __name__ == "__main__":
    main()
