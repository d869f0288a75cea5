"""The paper's study by its own recipe, downwards, with and without the gradient penalty.

    python experiments/paper_preset.py --out DIR

After each sweep over the masses it rewrites result.json and adds <sweep>.npz, which
`load_sweep` turns back into the solutions. `study_events` gives their events again.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.traverse_util
import jax
import numpy as np
from options import experiment_parser, save
from study_problems import (
    FEATURE_SETS,
    JPSI_TOLERANCE,
    MASS_RATIOS,
    RATIO_TOLERANCE,
    Study,
    simulate_study,
    stack_features,
)

from diffadvocate.advocate.h_matrix import weighted_efficiency
from diffadvocate.advocate.paper import History, Iterate, PaperRecipe, PaperSolution, sweep_paper

# Over the efficiencies of the signal, the J/ψ and the ψ(2S).
COST = np.array([1.0, 0.0, 0.0])
ROWS = np.array([[0, 1, 0], [0, -1, 0], [0, -1 - RATIO_TOLERANCE, 1], [0, 1 - RATIO_TOLERANCE, -1]])
BOUNDS = np.array([1 + JPSI_TOLERANCE, JPSI_TOLERANCE - 1, 0, 0])

# A feature set, and whether the penalty is on. The sweeps of the paper's Fig. 5 come first.
SWEEPS = [
    ("max_p_angle", True),
    ("pt_pt", True),
    ("max_pt_angle", True),
    ("max_p_angle", False),
    ("pt_pt", False),
    ("max_pt_angle", False),
]


def study_events(seed: int, events: int, fresh: bool = False) -> Study:
    """The events of the training or, with `fresh`, as many independent ones."""
    return simulate_study(jax.random.fold_in(jax.random.key(seed), int(fresh)), events)


def save_sweep(path: Path, sweep: PaperSolution) -> None:
    fields = sweep._asdict() | {"history": sweep.history._asdict(), "last": sweep.last._asdict()}
    np.savez(path, **flax.traverse_util.flatten_dict(fields, sep="/"))


def load_sweep(path: Path) -> PaperSolution:
    """The solutions at all masses: `load_sweep(path).point(2).w(features)` is w at 0.3."""
    with np.load(path) as arrays:
        fields = flax.traverse_util.unflatten_dict(dict(arrays), sep="/")
    history, last = History(**fields.pop("history")), Iterate(**fields.pop("last"))
    return PaperSolution(**fields, history=history, last=last)


def fresh_efficiencies(sweep: PaperSolution, fresh: Study, features: Sequence[str]) -> np.ndarray:
    return np.array(
        [
            [
                weighted_efficiency(sweep.point(index).w(stack_features(columns, features)))
                for columns in fresh.channels(index).values()
            ]
            for index in range(len(MASS_RATIOS))
        ]
    )


def shifts(efficiencies: np.ndarray) -> dict[str, list[float]]:
    """The signal's shift and the two checks, at each mass."""
    signal, jpsi, psi2s = np.asarray(efficiencies, float).T
    values = {"shift": signal, "jpsi": jpsi, "psi2s_over_jpsi": psi2s / jpsi}
    return {name: (value - 1).tolist() for name, value in values.items()}


def scored(sweep: PaperSolution, fresh: Study, features: Sequence[str]) -> dict[str, Any]:
    return {
        "training": shifts(sweep.efficiencies),
        "fresh": shifts(fresh_efficiencies(sweep, fresh, features)),
        "largest_alpha": np.max(sweep.alpha, axis=1).tolist(),
    }


def show_progress(label: str, done: int, total: int) -> None:
    if done % 100 == 0 or done == total:
        print(f"  {label} {done}/{total}", file=sys.stderr, flush=True)


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="few events, iterations and sweeps")
    parser.add_argument(
        "--penalty-events",
        type=int,
        default=4096,
        help="the penalty's random sample in each iteration; 0 takes all events",
    )
    options = parser.parse_args()
    recipe = PaperRecipe(penalty_events=options.penalty_events or None)
    events, sweeps = 100_000, SWEEPS
    if options.quick:
        recipe = dataclasses.replace(recipe, iterations=20, pretraining_steps=100)
        events, sweeps = 2000, [SWEEPS[0], SWEEPS[3]]
    training, fresh = (study_events(options.seed, events, again) for again in (False, True))
    key = jax.random.fold_in(jax.random.key(options.seed), 2)

    options.out.mkdir(parents=True, exist_ok=True)
    result = {"seed": options.seed, "events": events, "mass_ratios": MASS_RATIOS, "sweeps": {}}
    for feature_set, penalised in sweeps:
        name = f"{feature_set}_{'with' if penalised else 'without'}_penalty"
        print(name, file=sys.stderr, flush=True)
        features = FEATURE_SETS[feature_set]
        used = recipe if penalised else dataclasses.replace(recipe, penalty=None)
        channels = [stack_features(columns, features) for columns in training]
        sweep = sweep_paper(key, channels, None, COST, ROWS, BOUNDS, used, show_progress)
        save_sweep(options.out / f"{name}.npz", sweep)
        result["sweeps"][name] = {
            "features": features,
            "recipe": dataclasses.asdict(used),
            **scored(sweep, fresh, features),
            "best_iteration": np.nanargmin(sweep.history.objective, axis=1).tolist(),
            "last_iterate": scored(sweep.at_last_iterate(), fresh, features),
        }
        save(options.out, result)
        print(name, *(f"{shift:+.3f}" for shift in result["sweeps"][name]["training"]["shift"]))


if __name__ == "__main__":
    main()
