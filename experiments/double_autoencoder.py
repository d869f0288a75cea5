"""ABCD on two autoencoders' errors: closure on QCD jets, and injected signals as an excess.

python experiments/double_autoencoder.py --out out/double    # needs the extra `jets`
"""

from pathlib import Path

import jax
import numpy as np
from options import experiment_parser, save

from diffadvocate import ml
from diffadvocate.jets import jet_sample
from diffadvocate.report.canvas import SHADE, legend_above, new_figure, open_frame, shift_axis

# The seed and the number of events of each QCD sample.
TRAINING, TEST = ((0, 22_000), (1, 22_000)), ((2, 50_000),)
SIGNALS = ("top", "w", "semi_visible")
SIGNAL_SHARE = 0.01
EFFICIENCIES = (0.5, 0.3, 0.2, 0.1, 0.05)
# Only the first of those that run is also trained with each signal among its events.
TRAININGS = {
    "defaults": {},
    "stronger": {"strength": 30, "closure": 50},
    "disco-alone": {"strength": 10},
    "no-disco": {"strength": 0},
}


def jet_events(kind, samples, single, cache):
    """Eight features: four of each of two neighbours in the sample, or all of a single jet."""
    parts = [
        jet_sample(kind, count * (1 if single else 2), seed=seed, constituents=False, cache=cache)
        for seed, count in samples
    ]
    jets = np.concatenate([each.to_numpy() for each in parts])
    columns = [np.log1p(jets["mass"]), np.log(jets["multiplicity"]), jets["tau21"], jets["tau32"]]
    if single:
        columns += [jets["tau1"], jets["pt_dispersion"], jets["c2"], np.log1p(jets["d2"])]
    return np.column_stack(columns).reshape(-1, 8)


def load(single, cache):
    """For training and for the test: the background, and each signal in its share of that."""
    training, test = (jet_events("qcd", samples, single, cache) for samples in (TRAINING, TEST))
    first, second = (round(SIGNAL_SHARE * len(each)) for each in (training, test))
    # Neighbours can share a collision, so one event is left out between the two parts.
    found = {kind: jet_events(kind, [(2, first + 1 + second)], single, cache) for kind in SIGNALS}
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


def study(name, seeds, training, hidden, test, signals):
    """The runs by the signal that training held, and the first run's errors on the test."""
    results, plane = {}, None
    for trained_on, part in ({"none": training[:0]} | hidden).items():
        # The signal takes the place of some background, so that nothing compiles again.
        events = np.concatenate([part, training])[: len(training)]
        injected = signals if trained_on == "none" else {trained_on: signals[trained_on]}
        runs = results[trained_on] = []
        for seed in seeds:
            pair = ml.train_double_autoencoder(events, key=jax.random.key(seed), **TRAININGS[name])
            runs.append(judge(pair, test, injected))
            plane = plane or (pair(test), pair(next(iter(signals.values()))))
            for signal, excess in runs[-1]["excess"].items():
                label = f"{name}, seed {seed}; in training: {trained_on}; in the test: {signal}"
                print(f"{label:75}", *(f"{each:+7.1%}" for each in excess), flush=True)
    return results, plane


def draw(results, planes):
    """`results` are one training's, and `planes` the errors after each of several."""
    figure = new_figure(6.2)
    upper, lower = figure.subfigures(2)
    signals = list(results["none"][0]["excess"])
    panels = upper.subplots(1, len(planes), squeeze=False)[0]
    for axes, (name, ((x, y), signal)) in zip(panels, planes.items(), strict=True):
        axes.hexbin(x, y, xscale="log", yscale="log", bins="log", cmap="Greys", gridsize=50)
        (dots,) = axes.plot(*signal, ".", color="C3", markersize=2)
        cut = axes.axvline(np.quantile(x, 0.9), linewidth=0.8)
        axes.axhline(np.quantile(y, 0.9), linewidth=0.8)
        axes.set(title=name, xlabel="first error", ylabel="second error")
    legend_above(upper, {f"signal: {signals[1]}": dots, "cuts that pass 10%": cut})
    panels, entries = lower.subplots(1, len(signals), sharey=True), {}
    for axes, signal in zip(panels, signals, strict=True):
        axes.axhspan(-0.1, 0.1, color=SHADE)
        cases = {"trained on background": "none", "trained with the signal in it": signal}
        for colour, words in enumerate(list(cases)[: 1 if signal == "none" else 2]):
            curves = [run["excess"][signal] for run in results[cases[words]]]
            entries[words] = axes.plot(EFFICIENCIES, np.transpose(curves), color=f"C{colour}")[0]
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
    parser.add_argument("--runs", type=int, default=5, help="seeds for each training")
    parser.add_argument("--trainings", nargs="+", choices=TRAININGS, default=list(TRAININGS))
    parser.add_argument("--single", action="store_true", help="an event is one jet, not two")
    options = parser.parse_args()
    if options.quick:
        rng = np.random.default_rng(options.seed)
        samples, runs, names = [toy(rng, 12_000) for _ in range(2)], 1, options.trainings[:1]
    else:
        samples, runs, names = load(options.single, options.cache), options.runs, options.trainings
    (training, hidden), (test, signals) = samples
    seeds, results, planes = range(options.seed, options.seed + runs), {}, {}
    print(f"observed / estimate − 1, for cuts that each pass {EFFICIENCIES}")
    for name in names:
        held = hidden if name == names[0] else {}
        results[name], planes[name] = study(name, seeds, training, held, test, signals)
    figure = draw(results[names[0]], {name: planes[name] for name in (names[0], names[-1])})
    record = {"events": [len(training), len(test)], "efficiencies": EFFICIENCIES}
    save(options.out, record | {"results": results}, {"double_autoencoder": figure})


if __name__ == "__main__":
    main()
