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
SIGNALS = ("w", "semi_visible", "top")
EFFICIENCIES = (0.5, 0.3, 0.2, 0.1, 0.05)
# Only the first training of a run is also trained with each signal among its events.
TRAININGS = {
    "defaults": {},
    "stronger": {"strength": 30, "closure": 50},
    "disco-alone": {"strength": 10},
    "no-disco": {"strength": 0},
}
QUICK = {
    "network": ml.dense_autoencoder(8, hidden=()),
    "settings": ml.FitSettings(epochs=30, learning_rate=0.03),
}


def jet_pairs(kind, samples, cache):
    """Events of two jets that are neighbours in the sample, with four features of each."""
    parts = [
        jet_sample(kind, 2 * count, seed=seed, constituents=False, cache=cache).to_numpy()
        for seed, count in samples
    ]
    jets = np.concatenate(parts)
    columns = np.log1p(jets["mass"]), np.log(jets["multiplicity"]), jets["tau21"], jets["tau32"]
    return np.column_stack(columns).reshape(-1, 8)


def load(share, cache):
    """For training and for the test: the background, and each signal in its share of that."""
    training, test = (jet_pairs("qcd", samples, cache) for samples in (TRAINING, TEST))
    first, second = (round(share * len(each)) for each in (training, test))
    # Neighbours can share a collision, so one event is left out between the two parts.
    found = {kind: jet_pairs(kind, [(2, first + 1 + second)], cache) for kind in SIGNALS}
    return (
        (training, {kind: each[:first] for kind, each in found.items()}),
        (test, {kind: each[-second:] for kind, each in found.items()}),
    )


def toy(share, rng, count=25_000):
    wide = rng.normal(0, 2.5, (round(share * count), 8))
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


def study(name, goal, seeds, training, hidden, test, signals):
    """The runs by the signal that training held, and the first run's errors on the test."""
    results, plane = {}, None
    for trained_on, part in ({"none": training[:0]} | hidden).items():
        # The signal takes the place of some background, so that nothing compiles again.
        events = np.concatenate([part, training])[: len(training)]
        injected = signals if trained_on == "none" else {trained_on: signals[trained_on]}
        runs = results[trained_on] = []
        for seed in seeds:
            pair = ml.train_double_autoencoder(events, key=jax.random.key(seed), **goal)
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
        (dots,) = axes.plot(*np.asarray(signal)[:, :400], ".", color="C3", markersize=2)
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
        __doc__, "Gaussians in place of jets, and one short training of linear networks"
    )
    parser.add_argument("--cache", type=Path, help="the folder for the jets")
    parser.add_argument("--runs", type=int, default=5, help="seeds for each training")
    parser.add_argument("--trainings", nargs="+", choices=TRAININGS, default=list(TRAININGS))
    parser.add_argument("--share", type=float, default=0.01, help="signal over background")
    options = parser.parse_args()
    if options.quick:
        rng = np.random.default_rng(options.seed)
        samples, runs, goals = [toy(options.share, rng) for _ in range(2)], 1, {"linear": QUICK}
    else:
        samples, runs = load(options.share, options.cache), options.runs
        goals = {name: TRAININGS[name] for name in options.trainings}
    (training, hidden), (test, signals) = samples
    seeds, results, planes = range(options.seed, options.seed + runs), {}, {}
    print(f"observed / estimate − 1, for cuts that each pass {EFFICIENCIES}")
    names = list(goals)
    for name, goal in goals.items():
        held = hidden if name == names[0] else {}
        results[name], planes[name] = study(name, goal, seeds, training, held, test, signals)
    figure = draw(results[names[0]], {name: planes[name] for name in (names[0], names[-1])})
    record = {"events": [len(training), len(test)], "share": options.share}
    record |= {"efficiencies": EFFICIENCIES, "results": results}
    save(options.out, record, {"double_autoencoder": figure})


if __name__ == "__main__":
    main()
