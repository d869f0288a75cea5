"""A toy branching fraction with tracking, PID and trigger tables, and a planted truth.

python experiments/branching_fraction.py --out DIR
"""

from pathlib import Path

import numpy as np
import uproot
from planted import bound_beside_truth, seeds, write_tree
from uproot.writing.identify import to_TAxis, to_TH1x, to_TH2x
from worked_examples import Columns, b_to_k_leptons, parse_options, select, simulate_samples

ANALYSIS_FILE = Path(__file__).with_suffix(".toml")
JPSI_K = b_to_k_leptons("mu", "J/psi(1S)")
DECAYS = {"rare": b_to_k_leptons("mu"), "jpsi": JPSI_K}

# The true over the simulated efficiency. Each lies within the file's range and slopes.
TRUTH = {
    "tracking": lambda p, eta: 0.99 + 0.012 * np.tanh((p - 20) / 50) - 0.004 * (eta - 3.5),
    "muon_id": lambda p, eta: 0.96 + 0.025 * np.tanh((p - 10) / 30) + 0.005 * np.sin(2 * eta),
    "kaon_id": lambda p, eta: 1.02 - 0.06 * np.tanh(p / 60) + 0.008 * (eta - 3.5),
    "trigger": lambda max_pt: 0.95 + 0.05 * np.tanh((max_pt - 1.5) / 1.5),
}
PID_EDGES = [5, 10, 15, 20, 30, 40, 60, 90, 150], [2, 2.75, 3.5, 4.25, 5]
EDGES = {
    "tracking": ([5, 10, 20, 40, 80, 150], [2, 3.2, 5]),
    "muon_id": PID_EDGES,
    "kaon_id": PID_EDGES,
    "trigger": ([0.5, 1, 1.4, 1.8, 2.2, 2.6, 3, 3.5, 4, 5, 7, 10],),
}
PROBES = {"tracking": "L1", "muon_id": "L2", "kaon_id": "K", "trigger": None}
TRACKS = {"tracking": ("L1", "L2", "K"), "muon_id": ("L1", "L2"), "kaon_id": ("K",)}
SIMULATED_EFFICIENCY = 0.9
# Calibration data outnumber the simulated probes by this factor.
DATA_PER_PROBE = 10


def features(events: Columns, track: str | None) -> Columns:
    """Those of a track, or those of the event."""
    if track is None:
        return {"max_pt": np.maximum(events["L1_PT"], events["L2_PT"])}
    eta = events[f"{track}_ETA"]
    return {"p": events[f"{track}_PT"] * np.cosh(eta), "eta": eta}


def selected(events: Columns) -> Columns:
    momenta = {f"{track}_P": features(events, track)["p"] for track in TRACKS["tracking"]}
    return select(events | momenta, B_M=(5.18, 5.6), **dict.fromkeys(momenta, (5, 150)))


def measured(name: str, probes: Columns, rng: np.random.Generator) -> list[np.ndarray]:
    """By tag and probe: the efficiency and its error in data, then in simulation."""
    places, truth = np.transpose(list(probes.values())), TRUTH[name](**probes)
    counts, sums = (np.histogramdd(places, EDGES[name], weights=w)[0] for w in (None, truth))
    tries, figures = DATA_PER_PROBE * counts.astype(int).clip(1), []
    for ratio in (sums / counts.clip(1), 1.0):
        passing = rng.binomial(tries, SIMULATED_EFFICIENCY * ratio) / tries
        # A real table has empty bins too, where few tracks go.
        passing = np.where(counts < 20, 0, passing)
        figures += [passing, np.sqrt(passing * (1 - passing) / tries)]
    return figures


def histogram(name: str, values: np.ndarray, errors: np.ndarray) -> object:
    """A TH1D or TH2D with errors, whose first axis is in MeV."""
    momentum, *others = (np.array(each, float) for each in EDGES[name])
    axes = [to_TAxis("axis", "", len(e) - 1, e[0], e[-1], e) for e in (1000 * momentum, *others)]
    contents, squares = (np.pad(each, 1).T.ravel() for each in (values, errors**2))
    make, statistics = (to_TH2x, 8) if others else (to_TH1x, 5)
    return make(None, "", contents, *[1.0] * statistics, squares, *axes)


def write_tables(folder: Path, calibration: Columns, rng: np.random.Generator) -> np.ndarray:
    """And their calibration samples. Returns the tracking table, which goes into the weights."""
    ratios = {}
    for name, track in PROBES.items():
        probes = features(calibration, track)
        write_tree(folder / f"{name}_probes.root", "Probes", probes)
        data, data_error, simulation, simulation_error = measured(name, probes, rng)
        with uproot.recreate(folder / f"{name}.root") as file, np.errstate(invalid="ignore"):
            ratios[name] = ratio = np.nan_to_num(data / simulation)
            error = np.nan_to_num(np.hypot(data_error, ratio * simulation_error) / simulation)
            if name.endswith("_id"):
                file["data"] = histogram(name, data, data_error)
                file["simulation"] = histogram(name, simulation, simulation_error)
            else:
                file["ratio"] = histogram(name, ratio, error)
    return np.where(ratios["tracking"] > 0, ratios["tracking"], 1)


def tracking_weight(events: Columns, table: np.ndarray) -> np.ndarray:
    def factor(track: str) -> np.ndarray:
        axes = zip(features(events, track).values(), EDGES["tracking"], strict=True)
        return table[tuple(np.digitize(values, edges[1:-1]) for values, edges in axes)]

    return np.prod([factor(track) for track in TRACKS["tracking"]], axis=0)


def true_shift(samples: dict[str, Columns], table: np.ndarray) -> np.ndarray:
    """It is measured from the weights that the analysis has, which hold the tracking table."""

    def efficiency(events: Columns) -> float:
        uses = [(name, track) for name in TRUTH for track in TRACKS.get(name, [None])]
        true = np.prod([TRUTH[name](**features(events, track)) for name, track in uses], axis=0)
        return true.sum() / tracking_weight(events, table).sum()

    rare, jpsi = select(selected(samples["rare"]), Q2=(1.1, 6)), selected(samples["jpsi"])
    return np.array([efficiency(rare) / efficiency(jpsi) - 1])


def main() -> None:
    options = parse_options(__doc__, ANALYSIS_FILE, events=(100_000, 5_000))
    own, fresh = seeds(options.seed)
    samples = simulate_samples(DECAYS | {"calibration": JPSI_K}, own, options.events)
    calibration = selected(samples.pop("calibration"))
    table = write_tables(options.out, calibration, np.random.default_rng(own))
    for name, events in samples.items():
        weights = {"tracking_weight": tracking_weight(events, table)}
        write_tree(options.out / f"{name}.root", "DecayTree", events | weights)
    truths = [true_shift(simulate_samples(DECAYS, seed, options.events), table) for seed in fresh]
    bound_beside_truth(ANALYSIS_FILE, truths, options)


if __name__ == "__main__":
    main()
