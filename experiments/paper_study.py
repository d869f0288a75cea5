"""The paper's study by this package's advocates, with the counterparts of its Figs. 2 to 6.

    python experiments/paper_preset.py --out PRESET      # slow; optional
    python experiments/paper_study.py --out DIR --preset PRESET

With --preset, the published recipe is drawn beside the default. Give both the same seed.
"""

import json
from pathlib import Path

import study_figures
from options import experiment_parser, save
from paper_preset import load_sweep, show_progress, study_events
from study_problems import FEATURE_SETS, MASS_RATIOS, study_problems

import diffadvocate as da


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="few events and steps")
    parser.add_argument("--preset", type=Path, help="the output of paper_preset.py")
    options = parser.parse_args()
    events = 2000 if options.quick else 100_000
    study = study_events(options.seed, events)
    problems = study_problems(study)

    def swept(settings, problems=problems) -> dict[str, list[da.Side]]:
        results = da.sweep(
            list(problems.values()),
            key=options.seed,
            directions="down",
            settings=settings,
            progress=show_progress,
        )
        sides = dict(zip(problems, (result.down for result in results), strict=True))
        return {name: [sides[name, i] for i in range(len(MASS_RATIOS))] for name in FEATURE_SETS}

    training = da.NeuralSettings(block_steps=10) if options.quick else da.NeuralSettings()
    neural = swept(training)
    # The published recipe has no slopes either, so this is the like of it.
    free = {
        point: problem.with_maps(lambda assumed: da.Map(assumed.features, assumed.range))
        for point, problem in problems.items()
    }
    without_slopes = swept(training, free)
    exact = swept(da.ExactSettings(level=2 if options.quick else None))
    preset = json.loads((options.preset / "result.json").read_text()) if options.preset else {}
    scores = preset.get("sweeps", {})
    sweeps = {name: load_sweep(options.preset / f"{name}.npz") for name in scores}

    record = {"seed": options.seed, "events": events, "mass_ratios": MASS_RATIOS, "preset": scores}
    for method, sides in (("neural", neural), ("without_slopes", without_slopes), ("exact", exact)):
        record[method] = {
            name: {
                figure: [getattr(side, figure) for side in row]
                for figure in ("found", "found_error", "limit", "limit_error")
            }
            for name, row in sides.items()
        }
    save(options.out, record)
    figures = {
        "fig2_kinematics": study_figures.kinematics(study),
        "fig3_training": study_figures.training(neural, sweeps),
        "fig5_bias": study_figures.bias(record),
        "fig6_differential": study_figures.differential(study, neural, sweeps),
    }
    for label, maps in study_figures.worst_cases(neural, sweeps).items():
        figures[f"fig4_maps_{label}"] = study_figures.maps(study, maps, label)
    for name, figure in figures.items():
        figure.savefig(options.out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
