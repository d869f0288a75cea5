"""ABCD on two autoencoders' errors: closure on QCD jet pairs, and injected signals as an excess.

python experiments/double_autoencoder.py --out out/double    # needs the extra `jets`
"""

from pathlib import Path

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate import ml
from diffadvocate.jets import jet_sample
from diffadvocate.ml.autoencoder import dense_autoencoder
from diffadvocate.ml.double_autoencoder import train_double_autoencoder
from diffadvocate.report.canvas import SHADE, legend_above, new_figure, open_frame, shift_axis

# The seed and the number of events of each QCD sample.
TRAINING, TEST = ((0, 35_000), (1, 35_000)), ((2, 120_000),)
SIGNALS = ("top", "w", "semi_visible")
SIGNAL_SHARE = 0.01
EFFICIENCIES = (0.5, 0.3, 0.2, 0.1, 0.05)
# Each training's options, and its learning rate.
TRAININGS = {
    "defaults": ({}, 0.003),
    "disco-alone": ({"strength": 10}, 0.003),
    "linear": ({"network": dense_autoencoder(8, hidden=())}, 0.02),
    "no-disco": ({"strength": 0}, 0.003),
}
EPOCHS = 50


def jet_pairs(kind, samples, cache):
    """Events of two jets that are neighbours in the sample, with four features of each."""
    parts = [
        jet_sample(kind, 2 * count, seed=seed, constituents=False, cache=cache).to_numpy()
        for seed, count in samples
    ]
    jets = np.concatenate(parts)
    columns = np.log1p(jets["mass"]), np.log(jets["multiplicity"]), jets["tau21"], jets["tau32"]
    return np.column_stack(columns).reshape(-1, 8)


def load(signals, cache):
    """For training and for the test: the background, and each signal in its share of that."""
    training, test = (jet_pairs("qcd", samples, cache) for samples in (TRAINING, TEST))
    first, second = (round(SIGNAL_SHARE * len(each)) for each in (training, test))
    # Neighbours can share a collision, so one event is left out between the two parts.
    found = {kind: jet_pairs(kind, [(2, first + 1 + second)], cache) for kind in signals}
    return (
        (training, {kind: each[:first] for kind, each in found.items()}),
        (test, {kind: each[-second:] for kind, each in found.items()}),
    )


def toy(rng, count):
    wide = rng.normal(0, 2.5, (round(SIGNAL_SHARE * count), 8))
    return rng.normal(size=(count, 8)), {"wide": wide}


def judge(pair, background, signals):
    """observed / estimate − 1 at each efficiency, without a signal and with each."""
    samples = {name: np.concatenate([background, each]) for name, each in signals.items()}
    scans = {
        name: [pair.abcd(events, efficiency=each) for each in EFFICIENCIES]
        for name, events in ({"none": background} | samples).items()
    }
    return {
        "excess": {name: [each.non_closure for each in scan] for name, scan in scans.items()},
        "error": [each.non_closure_error for each in scans["none"]],
        "validation": pair.history.best,
    }


def draw(results, planes):
    figure = new_figure(6.2)
    upper, lower = figure.subfigures(2)
    for axes, (name, errors) in zip(
        upper.subplots(1, len(planes), squeeze=False)[0], planes.items(), strict=True
    ):
        (x, y), (signal_x, signal_y) = errors
        axes.hexbin(x, y, xscale="log", yscale="log", bins="log", cmap="Greys", gridsize=50)
        axes.plot(signal_x[:300], signal_y[:300], ".", color="C3", markersize=2)
        axes.axvline(np.quantile(x, 0.9), linewidth=0.8)
        axes.axhline(np.quantile(y, 0.9), linewidth=0.8)
        axes.set(title=name, xlabel="first error", ylabel="second error")
    by_signal = next(iter(results.values()))
    panels = lower.subplots(1, len(by_signal), sharey=True, squeeze=False)[0]
    for axes, signal in zip(panels, by_signal, strict=True):
        axes.axhspan(-0.1, 0.1, color=SHADE)
        entries = {}
        for colour, name in enumerate(list(results)[:2]):
            for trained_on in sorted({"none", signal} & set(results[name])):
                curves = [run["excess"][signal] for run in results[name][trained_on]]
                style, words = ("-", "") if trained_on == "none" else ("--", ", signal in training")
                lines = axes.plot(EFFICIENCIES, np.transpose(curves), style, color=f"C{colour}")
                entries[name + words] = lines[0]
        axes.set(title=f"signal: {signal}", xscale="log", xlabel="% passed by each cut")
        axes.set_xticks(EFFICIENCIES, [f"{100 * each:g}" for each in EFFICIENCIES])
        axes.minorticks_off()
    shift_axis(panels[0].yaxis, True, "observed / estimate − 1")
    legend_above(lower, entries)
    for axes in figure.axes:
        open_frame(axes)
    return figure


def main():
    parser = experiment_parser(
        __doc__, "Gaussians in place of jets, one seed, and only the first training"
    )
    parser.add_argument("--cache", type=Path, help="the folder for the jets")
    parser.add_argument("--runs", type=int, default=3, help="seeds for each training")
    parser.add_argument("--trainings", nargs="+", choices=TRAININGS, default=list(TRAININGS))
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    samples = (
        [toy(rng, 20_000) for _ in range(2)] if options.quick else load(SIGNALS, options.cache)
    )
    (training, hidden), (test, signals) = samples
    seeds = range(options.seed, options.seed + (1 if options.quick else options.runs))
    trainings = options.trainings[:1] if options.quick else options.trainings
    results, planes = {name: {} for name in trainings}, {}
    print(f"observed / estimate − 1, for cuts that each pass {EFFICIENCIES}")
    for name in trainings:
        goal, rate = TRAININGS[name]
        settings = ml.FitSettings(epochs=EPOCHS, learning_rate=rate)
        for trained_on in ["none"] if name == "no-disco" else ["none", *hidden]:
            # The signal takes the place of some background, so that nothing compiles again.
            events = np.concatenate([hidden.get(trained_on, training[:0]), training])
            events = events[: len(training)]
            injected = signals if trained_on == "none" else {trained_on: signals[trained_on]}
            runs = results[name][trained_on] = []
            for seed in seeds:
                key = jax.random.key(seed)
                pair = train_double_autoencoder(events, key=key, settings=settings, **goal)
                runs.append(judge(pair, test, injected))
                if name in (trainings[0], trainings[-1]) and name not in planes:
                    planes[name] = pair(test), pair(signals["wide" if options.quick else "w"])
                for signal, excess in runs[-1]["excess"].items():
                    label = f"{name}, seed {seed}; in training: {trained_on}; in the test: {signal}"
                    print(f"{label:75}", *(f"{each:+7.1%}" for each in excess), flush=True)
    record = {"events": [len(training), len(test)], "efficiencies": EFFICIENCIES}
    save(options.out, record | {"results": results}, {"double_autoencoder": draw(results, planes)})


if __name__ == "__main__":
    main()
