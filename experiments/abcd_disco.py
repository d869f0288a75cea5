"""The ABCD estimates of single DisCo, double DisCo and two autoencoders, on fresh events.

python experiments/abcd_disco.py --out DIR [--seed N] [--quick]
"""

from contextlib import suppress

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate import InputError, ml
from diffadvocate.report.canvas import new_figure, open_frame

# The share of the background that each of the two cuts passes.
EFFICIENCIES = (0.5, 0.2, 0.1, 0.05, 0.03, 0.01)
# The signal that is planted in the test, over its background.
SIGNAL_SHARE = 0.01


def sample(rng, background, signal):
    """Six entangled features, labels, and a mass that the best features are correlated with."""
    labels, count = np.repeat([0, 1], [background, signal]), background + signal
    z = rng.normal(size=(6, count))
    shifted = (z.T * [0.7, 1, 0.8, 1, 1.2, 1] + [1.5, 1, 1, 0.8, 0.8, 0.6]).T
    z = np.where(labels, shifted, z)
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


def scan(model, features, mass):
    """The pull and the relative error at each efficiency, or NaN where the cuts are refused."""
    variable = mass if len(model.models) == 1 else None
    pulls, errors = np.full((2, len(EFFICIENCIES)), np.nan)
    for index, efficiency in enumerate(EFFICIENCIES):
        with suppress(InputError):
            result = model.abcd(features, efficiency=efficiency, variable=variable)
            noise = np.hypot(result.error, result.yield_errors.a)
            pulls[index] = (result.observed - result.estimate) / noise
            errors[index] = result.error / result.estimate
    return pulls.tolist(), errors.tolist()


def study(seed, events, tested, quick):
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    features, labels, mass = sample(rng, events, events // 10)
    fresh, _, fresh_mass = sample(rng, tested, round(SIGNAL_SHARE * tested))
    trained = {
        "single DisCo": ml.train_single_disco(features, labels, mass, key=key),
        "double DisCo": ml.train_double_disco(features, labels, key=key),
    }
    if not quick:
        trained["two autoencoders"] = ml.train_double_autoencoder(features[:events], key=key)
    result = {}
    for name, model in trained.items():
        pulls, errors = scan(model, fresh[:tested], fresh_mass[:tested])
        result[name] = {"pull": pulls, "error": errors, "signal": scan(model, fresh, fresh_mass)[0]}
    return result


def draw(runs):
    figure = new_figure(3.2)
    panels = dict(zip(("pull", "signal"), figure.subplots(1, 2), strict=True))
    for (kind, axes), title in zip(panels.items(), ("background", "with a signal"), strict=True):
        axes.axhspan(-3, 3, color="0.9")
        for index, name in enumerate(runs[0]):
            curves = np.transpose([run[name][kind] for run in runs])
            lines = axes.plot(EFFICIENCIES, curves, color=f"C{index}", alpha=0.7, linewidth=1)
            lines[0].set_label(name)
        axes.set(title=title, xlabel="share passed by each cut", ylabel="pull")
        open_frame(axes)
    panels["signal"].legend(frameon=False, fontsize="small")
    return figure


def main():
    options = experiment_parser(__doc__.splitlines()[0], "one seed and fewer events").parse_args()
    seeds, events, tested = (1, 10_000, 50_000) if options.quick else (10, 50_000, 200_000)
    runs = []
    print(f"pulls, errors, and pulls with a signal, for cuts that pass {EFFICIENCIES}")
    for seed in range(options.seed, options.seed + seeds):
        runs.append(study(seed, events, tested, options.quick))
        for name, figures in runs[-1].items():
            rows = (" ".join(f"{each:6.3f}" for each in row) for row in figures.values())
            print(f"{name:16} seed {seed}", *rows, sep=" | ", flush=True)
    record = {"events": events, "efficiencies": EFFICIENCIES, "runs": runs}
    save(options.out, record, {"abcd_disco": draw(runs)})


if __name__ == "__main__":
    main()
