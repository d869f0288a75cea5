"""A toy R_K in two bins of q², with checks of r_J/ψ from sWeighted data, and a planted truth.

python experiments/r_k_in_bins.py --out DIR
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
from planted import bound_beside_truth, seeds, write_tree
from scipy.stats import norm
from worked_examples import Columns, b_to_k_leptons, parse_options, select, simulate_samples

ANALYSIS_FILE = Path(__file__).with_suffix(".toml")
DECAYS = {
    f"{mode}_{flavour}{flavour}": b_to_k_leptons(flavour, resonance)
    for mode, resonance in (("rare", None), ("jpsi", "J/psi(1S)"))
    for flavour in ("mu", "e")
}
WINDOWS = {"mumu": (5.18, 5.6), "ee": (4.88, 6.2)}
Q2_EDGES = 0.1, 1.1, 6.0

# A track's true over its simulated efficiency. Each lies within the file's range and slopes.
TRUTH = {
    "mumu": lambda pt, eta: 0.98 + 0.015 * np.tanh((pt - 2) / 2) + 0.003 * (eta - 3.5),
    "ee": lambda pt, eta: 0.93 + 0.06 * np.tanh((pt - 2) / 2.5) - 0.012 * (eta - 3.5),
}
# The decays in data for each simulated one, and the background for each decay that is seen.
LUMINOSITY, BACKGROUND = 0.9, 0.3
# The mass with the J/ψ constrained, which the sWeights come from.
PEAK, FIT_RANGE = norm(5.279, 0.02), (5.1, 5.6)


def true_weight(events: Columns, flavour: str) -> np.ndarray:
    tracks = [TRUTH[flavour](events[f"{each}_PT"], events[f"{each}_ETA"]) for each in ("L1", "L2")]
    return np.prod(tracks, axis=0)


def recorded(decays: Columns, flavour: str, rng: np.random.Generator) -> Columns:
    """The decays that the true detector sees, among background with softer leptons."""
    decays = select(decays, B_M=WINDOWS[flavour])
    rows = np.arange(len(decays["B_M"]))
    signal = rows[rng.random(len(rows)) < LUMINOSITY * true_weight(decays, flavour)]
    background = rng.choice(rows, rng.poisson(BACKGROUND * len(signal)))
    columns = {}
    for name in ("L1_PT", "L2_PT", "L1_ETA", "L2_ETA"):
        softening = 0.8 if name.endswith("PT") else 1
        columns[name] = np.r_[decays[name][signal], softening * decays[name][background]]
    mass = np.r_[PEAK.rvs(len(signal), rng), rng.uniform(*FIT_RANGE, len(background))]
    return columns | {"B_M_constrained": mass, "sweight": sweights(mass)}


def sweights(mass: np.ndarray) -> np.ndarray:
    """Fit the two yields, and give the signal's sPlot weights."""
    shapes = np.stack([PEAK.pdf(mass), np.full(len(mass), 1 / np.ptp(FIT_RANGE))])
    yields = np.full(2, len(mass) / 2)
    for _ in range(50):
        scaled = shapes / (yields @ shapes)
        yields *= scaled.sum(axis=1)
    return np.linalg.solve(scaled @ scaled.T, scaled)[0]


def true_shifts(samples: dict[str, Columns]) -> np.ndarray:
    def muons_over_electrons(mode: str, **windows: tuple[float, float]) -> float:
        muons, electrons = (
            true_weight(select(samples[f"{mode}_{flavour}"], B_M=window, **windows), flavour).mean()
            for flavour, window in WINDOWS.items()
        )
        return muons / electrons

    spans = [(Q2_EDGES[0], Q2_EDGES[-1]), *pairwise(Q2_EDGES)]
    rare = np.array([muons_over_electrons("rare", Q2=span) for span in spans])
    return rare / muons_over_electrons("jpsi") - 1


def main() -> None:
    options = parse_options(__doc__, ANALYSIS_FILE, events=(40_000, 5_000))
    own, fresh = seeds(options.seed)
    in_data = {f"data_{flavour}": DECAYS[f"jpsi_{flavour}"] for flavour in WINDOWS}
    rng = np.random.default_rng(own)
    for name, events in simulate_samples(DECAYS | in_data, own, options.events).items():
        if name in in_data:
            events = recorded(events, name.removeprefix("data_"), rng)
        else:
            events["luminosity_weight"] = np.full(options.events, LUMINOSITY)
        write_tree(options.out / f"{name}.root", "DecayTree", events)
    truths = [true_shifts(simulate_samples(DECAYS, seed, options.events)) for seed in fresh]
    bound_beside_truth(ANALYSIS_FILE, truths, options)


if __name__ == "__main__":
    main()
