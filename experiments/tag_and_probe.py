"""A toy branching fraction of Bs → μμ, with and without a tag-and-probe calibration.

    python experiments/tag_and_probe.py --out DIR

`branching_fraction_problem` is tag_and_probe.toml in Python.
"""

from pathlib import Path

import numpy as np
from worked_examples import (
    Columns,
    b_to_k_leptons,
    leptons,
    on_both_leptons,
    parse_options,
    run_variants,
    select,
    simulate_samples,
    write_inputs,
)

from diffadvocate import Apply, Bins, Channel, Check, Map, Problem, efficiency
from diffadvocate.simulation import particle

ANALYSIS_FILE = Path(__file__).with_suffix(".toml")

JPSI_K = b_to_k_leptons("mu", "J/psi(1S)")
DECAYS = {
    "signal": particle("B_s0", *leptons("mu")),
    "normalisation": JPSI_K,
    "calibration": JPSI_K,
}


def branching_fraction_problem(samples: dict[str, Columns]) -> Problem:
    signal = select(samples["signal"], B_M=(5.25, 5.45))
    normalisation = select(samples["normalisation"], B_M=(5.18, 5.6))
    tagged = select(samples["calibration"], B_M=(5.18, 5.6), L1_PT=(1.3, np.inf))
    probe_bins = Bins("L2_PT", [0, 1, 2, 3, 5, np.inf]), Bins("L2_ETA", [2, 3, 4, 5])
    # Hard probes are rarer, so they are measured less well.
    tolerances = np.repeat([0.01, 0.01, 0.01, 0.015, 0.02], probe_bins[1].size)
    return Problem(
        channels={
            "signal": Channel(signal, apply=on_both_leptons("muon")),
            "normalisation": Channel(normalisation, apply=on_both_leptons("muon")),
            # The tag's efficiency cancels between passing and all probes.
            "calibration": Channel(tagged, apply=[Apply("muon", pt="L2_PT", eta="L2_ETA")]),
        },
        target=efficiency("signal", relative_to="normalisation", name="branching fraction"),
        checks=[
            Check(efficiency("normalisation", name="normalisation yield"), tolerance=0.1),
            Check(efficiency("calibration", bins=probe_bins, name="tag and probe"), tolerances),
        ],
        mismodelling={"muon": Map(["pt", "eta"], (0.8, 1.2), max_slope={"pt": 0.05, "eta": 0.05})},
    )


def variants(samples: dict[str, Columns]) -> dict[str, Problem]:
    problem = branching_fraction_problem(samples)
    normalisation_yield, calibration = problem.checks
    return {
        "calibrated": problem,
        "uncalibrated": problem.replace(
            checks=[normalisation_yield], spectators=[calibration.measurement]
        ),
    }


def main() -> None:
    options = parse_options(__doc__, ANALYSIS_FILE)
    samples = simulate_samples(DECAYS, options.seed, options.events)
    write_inputs(options.out, samples, ANALYSIS_FILE)
    run_variants(variants(samples), options)


if __name__ == "__main__":
    main()
