"""The counterparts of the paper's Figs. 2 to 6, for paper_study.py."""

from collections.abc import Callable
from functools import partial

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from study_problems import FEATURE_SETS, MASS_RATIOS, Columns, Study, stack_features

LABELS = {
    "pt_plus": "pT(μ⁺) [GeV]",
    "pt_minus": "pT(μ⁻) [GeV]",
    "max_p": "max p [GeV]",
    "max_pt": "max pT [GeV]",
    "min_pt": "min pT [GeV]",
    "opening_angle": "opening angle [rad]",
}
TITLES = {"pt_pt": "pT(μ⁺), pT(μ⁻)", "max_p_angle": "max p, angle", "max_pt_angle": "max pT, angle"}
RECIPES = {
    "default": "default advocate",
    "with_penalty": "paper's recipe, with penalty",
    "without_penalty": "paper's recipe, without penalty",
}
MASS = "m_V / m_B"
# For each recipe and feature set, w at each mass.
WorstCases = dict[str, dict[str, list[Callable[[Columns], np.ndarray]]]]


def _panels(rows: int, columns: int, size: float = 3.6, **options) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(1.15 * size * columns + 0.8, size * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def worst_cases(neural: dict, sweeps: dict) -> WorstCases:
    def on_columns(solution, features, columns):
        return np.asarray(solution.w(stack_features(columns, features)))

    cases: WorstCases = {"default": {name: [s.w for s in row] for name, row in neural.items()}}
    for name, features in FEATURE_SETS.items():
        for recipe in RECIPES:
            if sweep := sweeps.get(f"{name}_{recipe}"):
                points = map(sweep.point, range(len(MASS_RATIOS)))
                row = [partial(on_columns, point, features) for point in points]
                cases.setdefault(recipe, {})[name] = row
    return cases


def kinematics(study: Study) -> Figure:
    figure, axes = _panels(1, 2, sharey=True)
    for index, panel in enumerate(axes[0]):
        for name, columns in study.channels(index).items():
            points = columns["max_p"][:2000], columns["opening_angle"][:2000]
            panel.plot(*points, ".", markersize=1.5, label=name)
        panel.set(xlim=(0, 400), ylim=(0, 0.4), xlabel=LABELS["max_p"])
        panel.set_title(f"{MASS} = {MASS_RATIOS[index]}")
    axes[0, 0].set_ylabel(LABELS["opening_angle"])
    axes[0, 1].legend(markerscale=8)
    return figure


def training(neural: dict, sweeps: dict) -> Figure:
    curves = {"default": [1 + side.history for side in neural["pt_pt"]]}
    curves |= {r: sweeps[f"pt_pt_{r}"].history.objective for r in RECIPES if f"pt_pt_{r}" in sweeps}
    figure, axes = _panels(1, len(curves), sharey=True)
    for panel, (recipe, histories) in zip(axes[0], curves.items(), strict=True):
        for ratio, history in zip(MASS_RATIOS, histories, strict=True):
            panel.plot(history, color=matplotlib.colormaps["turbo"](ratio), lw=1, label=ratio)
        panel.set(xlabel="step", title=RECIPES[recipe], ylim=(-0.02, 1.1))
    axes[0, 0].set_ylabel(f"signal efficiency, by {TITLES['pt_pt']}")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), title=MASS, loc="outside right center")
    return figure


def maps(study: Study, cases: dict, recipe: str) -> Figure:
    shown = [0, 1, 2, 3, 4, 7]
    figure, axes = _panels(len(cases), len(shown), size=2.2, sharex="row", sharey="row")
    for row, (name, weightings) in zip(axes, cases.items(), strict=True):
        features = FEATURE_SETS[name]
        spans = [np.linspace(0, np.quantile(study.jpsi[each], 0.99), 100) for each in features]
        mesh = dict(zip(features, (axis.ravel() for axis in np.meshgrid(*spans)), strict=True))
        for panel, index in zip(row, shown, strict=True):
            w = weightings[index](mesh).reshape(100, 100)
            image = panel.pcolormesh(*spans, w, cmap="RdBu_r", vmin=0, vmax=2)
            panel.plot(
                *(study.signal[each][index, :400] for each in features), "k.", markersize=0.7
            )
            panel.set(xlabel=LABELS[features[0]], xlim=spans[0][[0, -1]], ylim=spans[1][[0, -1]])
            if name == next(iter(cases)):
                panel.set_title(f"{MASS} = {MASS_RATIOS[index]}")
        row[0].set_ylabel(LABELS[features[1]])
    figure.colorbar(image, ax=axes, label="w", extend="max", aspect=10 * len(cases))
    figure.suptitle(f"Worst cases of the {RECIPES[recipe]}; the dots are signal events")
    return figure


def bias(record: dict) -> Figure:
    figure, axes = _panels(1, len(FEATURE_SETS), sharey=True)
    for panel, name in zip(axes[0], FEATURE_SETS, strict=True):
        found, errors = (100 * np.abs(record["neural"][name][k]) for k in ("found", "found_error"))
        limit = -100 * np.array(record["exact"][name]["limit"])
        panel.fill_between(MASS_RATIOS, limit, color="0.88", label="limit, within range and slopes")
        panel.errorbar(
            MASS_RATIOS, found, errors, color="k", fmt="o-", ms=3, label="default: found"
        )
        free = -100 * np.array(record["without_slopes"][name]["found"])
        panel.plot(MASS_RATIOS, free, "o--", ms=3, color="k", label="default, without slopes")
        for recipe, colour in (("with_penalty", "C0"), ("without_penalty", "C3")):
            if scores := record["preset"].get(f"{name}_{recipe}"):
                best, last = (
                    -100 * np.array(s["training"]["shift"])
                    for s in (scores, scores["last_iterate"])
                )
                panel.plot(MASS_RATIOS, best, "s-", ms=3, color=colour, label=RECIPES[recipe])
                panel.plot(MASS_RATIOS, last, ":", color=colour, label="its last iterate")
        panel.set(xlabel=MASS, title=TITLES[name], ylim=(0, 103))
    axes[0, 0].set_ylabel("loss of signal efficiency [%]")
    figure.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def differential(study: Study, neural: dict, sweeps: dict) -> Figure:
    cases, index = worst_cases(neural, sweeps), MASS_RATIOS.index(0.3)
    figure, axes = _panels(2, len(cases), size=3, sharey="row", sharex="row")
    for column, (recipe, by_features) in zip(axes.T, cases.items(), strict=True):
        column[0].set_title(RECIPES[recipe])
        for panel, variable in zip(column, ("min_pt", "opening_angle"), strict=True):
            values = study.jpsi[variable]
            edges = np.quantile(values, np.linspace(0, 0.98, 15))
            counts, _ = np.histogram(values, edges)
            for name, weightings in by_features.items():
                weighted, _ = np.histogram(values, edges, weights=weightings[index](study.jpsi))
                colour = f"C{list(FEATURE_SETS).index(name)}"
                shifts = 100 * (weighted / counts - 1)
                panel.stairs(shifts, edges, baseline=None, color=colour, label=TITLES[name])
            panel.axhline(0, color="0.6", lw=0.8)
            panel.set_xlabel(LABELS[variable])
    for panel in axes[:, 0]:
        panel.set_ylabel(f"J/ψ bias [%], for {MASS} = 0.3")
    axes[0, 0].legend()
    return figure
