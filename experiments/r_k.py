"""A toy R_K: how far can the double ratio move while r_J/ψ is flat and agrees with 1?

    python experiments/r_k.py --out DIR

`r_k_problem` is r_k.toml in Python. The other problems each change one thing in it.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from worked_examples import (
    Columns,
    b_to_k_leptons,
    on_both_leptons,
    parse_options,
    run_variants,
    select,
    simulate_samples,
    write_inputs,
)

from diffadvocate import Apply, Bins, Channel, Check, Map, Measurement, Problem, efficiency

ANALYSIS_FILE = Path(__file__).with_suffix(".toml")

DECAYS = {
    f"{mode}_{flavour}{flavour}": b_to_k_leptons(flavour, resonance)
    for mode, resonance in (("rare", None), ("jpsi", "J/psi(1S)"), ("psi2s", "psi(2S)"))
    for flavour in ("mu", "e")
}

# Electrons radiate more, so their windows reach further down.
Q2_WINDOWS = {
    "rare_mumu": (1.1, 6.0),
    "rare_ee": (1.1, 6.0),
    "jpsi_mumu": (8.68, 10.09),
    "jpsi_ee": (6.0, 12.96),
    "psi2s_mumu": (12.5, 14.2),
    "psi2s_ee": (9.92, 16.4),
}
MASS_WINDOWS = {"muon": (5.18, 5.6), "electron": (4.88, 6.2)}

RANGE = (0.8, 1.2)
TRACK_MAP = Map(["pt", "eta"], RANGE, max_slope={"pt": 0.05, "eta": 0.05})
EVENT_MAP = Map(["min_pt", "ANGLE"], RANGE, max_slope={"min_pt": 0.05, "ANGLE": 1.0})


def lepton_of(channel: str) -> str:
    return "electron" if channel.endswith("ee") else "muon"


def r_k_problem(samples: dict[str, Columns]) -> Problem:
    channels = {}
    for name, columns in samples.items():
        kept = select(columns, Q2=Q2_WINDOWS[name], B_M=MASS_WINDOWS[lepton_of(name)])
        kept["min_pt"] = np.minimum(kept["L1_PT"], kept["L2_PT"])
        kept["max_pt"] = np.maximum(kept["L1_PT"], kept["L2_PT"])
        channels[name] = Channel(kept, apply=on_both_leptons(lepton_of(name)))

    def r_jpsi(name: str, *axes: Bins) -> Measurement:
        return efficiency("jpsi_mumu", "jpsi_ee", bins=axes, per_bin=bool(axes), name=name)

    softer = Bins("min_pt", [0, 0.8, 1.2, 1.6, 2.2, 3, np.inf])
    plane = Bins("max_pt", [0, 2.5, 4, np.inf]), Bins("ANGLE", [0, 0.06, 0.12, np.inf])
    return Problem(
        channels,
        target=efficiency(["rare_mumu", "jpsi_ee"], ["rare_ee", "jpsi_mumu"], name="R_K"),
        checks=[
            Check(r_jpsi("r_J/psi"), observed=0.99, error=0.015, n_sigma=2),
            Check(r_jpsi("r_J/psi in min pT", softer), tolerance=0.04),
            Check(r_jpsi("r_J/psi in max pT and angle", *plane), tolerance=0.05),
        ],
        mismodelling={"muon": TRACK_MAP, "electron": TRACK_MAP},
        spectators=[
            efficiency(["psi2s_mumu", "jpsi_ee"], ["psi2s_ee", "jpsi_mumu"], name="R_psi(2S)")
        ],
    )


def with_shared_map(problem: Problem) -> Problem:
    """Electrons are taken to be mismodelled exactly as muons are."""
    uses = on_both_leptons("lepton")
    channels = {name: replace(each, apply=uses) for name, each in problem.channels.items()}
    return problem.replace(channels=channels, mismodelling={"lepton": TRACK_MAP})


def with_event_maps(problem: Problem) -> Problem:
    """One use of a map for each event keeps every efficiency linear in w, so there is a limit."""
    channels = {
        name: replace(each, apply=[Apply(lepton_of(name))])
        for name, each in problem.channels.items()
    }
    maps = {"muon": EVENT_MAP, "electron": EVENT_MAP}
    return problem.replace(channels=channels, mismodelling=maps)


def variants(samples: dict[str, Columns]) -> dict[str, Problem]:
    problem = r_k_problem(samples)
    integrated = problem.replace(checks=problem.checks[:1])
    return {
        "track_maps": problem,
        "track_maps_integrated_check": integrated,
        "shared_map": with_shared_map(problem),
        "event_maps": with_event_maps(problem),
        "event_maps_integrated_check": with_event_maps(integrated),
    }


def main() -> None:
    options = parse_options(__doc__, ANALYSIS_FILE)
    samples = simulate_samples(DECAYS, options.seed, options.events)
    write_inputs(options.out, samples, ANALYSIS_FILE)
    run_variants(variants(samples), options)


if __name__ == "__main__":
    main()
