"""Do the worst cases for the branching fraction move P5′, and do angular checks narrow them?"""

import jax
import numpy as np
from matplotlib.figure import Figure
from options import experiment_parser, save
from p5p_samples import ALL_OBSERVABLES, JPSI_ERROR, samples
from study_figures import MASS, TITLES
from study_problems import FEATURE_SETS, MASS_RATIOS, dimuon_columns, paper_problem, simulate_study

import diffadvocate as da
from diffadvocate.physics import angular_moments

WATCHED = ("P5p", "FL")
CHECKS = {"P5′": ("P5p",), "all observables": ALL_OBSERVABLES}
NARROWED_AT = 0.3


def angular_shifts(channel, worst_cases, events):
    """For each watched observable, its shift under each w."""
    columns = {name: values[:events] for name, values in channel.columns.items()}
    nominal = angular_moments(columns, columns["u"])
    moved = [angular_moments(columns, columns["u"] * w(columns)) for w in worst_cases]
    return {name: [each.value(name) - nominal.value(name) for each in moved] for name in WATCHED}


def plot(record):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for panel, name in zip(figure.subplots(1, 2), WATCHED, strict=True):
        panel.axhspan(-JPSI_ERROR, JPSI_ERROR, color="0.85", label="the J/ψ's tolerance")
        for index, (features, shifts) in enumerate(record["shifts"].items()):
            for channel, style in (("signal", "o-"), ("jpsi", ":")):
                label = f"{TITLES[features]}: {'K*μμ' if channel == 'signal' else 'J/ψ K*'}"
                values = shifts[channel][name]
                panel.plot(record["mass_ratios"], values, style, color=f"C{index}", label=label)
        panel.set(xlabel=MASS, ylabel=f"shift of {name.replace('p', '′')}")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    options = experiment_parser(__doc__, quick="few events, masses and features").parse_args()
    quick = options.quick
    sizes = (50_000, 100_000) if quick else (1_000_000, 10_000_000)
    ratios = (NARROWED_AT, 0.8) if quick else MASS_RATIOS
    settings = da.ExactSettings(level=2 if quick else 3)
    study = simulate_study(jax.random.key(options.seed), sizes[0] // 10, ratios)
    angular = samples(options.seed + 1, *sizes, further=lambda each: dimuon_columns(each.tracks))
    record = {"seed": options.seed, "events": sizes, "mass_ratios": ratios}
    record |= {"shifts": {}, "narrowed": {}}
    for name, features in list(FEATURE_SETS.items())[: 1 if quick else None]:
        problems = [paper_problem(study.channels(i), features) for i in range(len(ratios))]
        sides = [each.down for each in da.sweep(problems, directions="down", settings=settings)]
        record["shifts"][name] = {
            channel: angular_shifts(events, [side.w for side in sides], 2 * sizes[0])
            for channel, events in angular.items()
        }
        index = ratios.index(NARROWED_AT)
        brackets, problem = {"no angular check": sides[index]}, problems[index]
        for title, observables in CHECKS.items():
            checks = [da.Check(da.observable("kstar", each), JPSI_ERROR) for each in observables]
            checked = problem.replace(
                channels={**problem.channels, "kstar": angular["jpsi"]},
                checks=[*problem.checks, *checks],
            )
            brackets[title] = da.bound(checked, directions="down", settings=settings).down
        record["narrowed"][name] = {
            title: {"found": side.found, "limit": side.limit} for title, side in brackets.items()
        }
        largest = {
            f"{channel} {observable}": round(float(np.abs(values).max()), 4)
            for channel, shifts in record["shifts"][name].items()
            for observable, values in shifts.items()
        }
        print(name, largest, record["narrowed"][name], flush=True)
    save(options.out, record, {"branching": plot(record)})


if __name__ == "__main__":
    main()
