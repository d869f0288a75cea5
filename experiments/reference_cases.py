"""Both advocates against known answers: Gaussians, and RapidSim's samples if they are given.

python experiments/reference_cases.py --out DIR [--rapidsim FOLDER]
"""

from pathlib import Path

import numpy as np
import scipy.stats
import uproot
from matplotlib.figure import Figure
from options import experiment_parser, save
from study_problems import FEATURE_SETS, dimuon_columns, paper_problem
from track_problems import TRACKS, event_map, track_columns, track_map

import diffadvocate as da
from diffadvocate.physics import FourVector

MUON_MASS = 0.1056584
EDGES = {"min_pt": [0, 0.6, 0.9, 1.2, 1.5, 2, 3, np.inf], "sum_pt": [0, 3, 3.5, 4, 5, 6, 8, np.inf]}
# The signal's file, the features, a J/ψ shape held within 2%, and the optima down and up of a
# general LP solver on about 110 × 110 knots, with all of RapidSim's events.
RAPIDSIM_CASES = [
    ("030", "pt_pt", None, -0.1483, 0.1489),
    ("080", "pt_pt", None, -0.1092, 0.1104),
    ("030", "max_p_angle", None, -0.2189, 0.2202),
    ("080", "max_p_angle", None, -0.0717, 0.0728),
    ("030", "max_pt_angle", None, -0.2307, 0.2317),
    ("080", "max_pt_angle", None, -0.0864, 0.0876),
    ("030", "pt_pt", "min_pt", -0.1423, 0.1429),
    ("030", "pt_pt", "sum_pt", -0.0927, 0.0932),
]
Cases = dict[str, tuple[da.Problem, float, float]]


def gaussian_cases(seed: int, events: int) -> Cases:
    """Unit Gaussians, 0 ≤ w ≤ 2 without slopes, and the control within 3%: a closed form."""
    rng, normal, cases = np.random.default_rng(seed), scipy.stats.norm, {}
    for dimensions in (2, 8):
        names = [f"x{axis}" for axis in range(dimensions)]
        for distance in (0, 0.5, 1, 2, 5):
            signal, control = rng.normal(size=(2, dimensions, events))
            points = {"signal": signal + distance / dimensions**0.5, "control": control}
            problem = da.Problem(
                {channel: dict(zip(names, x, strict=True)) for channel, x in points.items()},
                da.efficiency("signal"),
                [da.Check(da.efficiency("control"), 0.03)],
                da.Map(names, (0, 2)),
            )
            lowest = 2 * normal.cdf(normal.ppf(0.97 / 2) - distance) - 1
            cases[f"{dimensions} dimensions, {distance} apart"] = problem, lowest, -lowest
    return cases


def read_tracks(file: Path) -> dict[str, FourVector]:
    """All with a muon's mass, which enters no feature of the kaon."""
    with uproot.open(file) as opened:
        branches = opened["DecayTree"].arrays(library="np")
    return {track: FourVector.from_columns(branches, track, MUON_MASS) for track in TRACKS}


def track_cases(folder: Path) -> dict[str, da.Problem]:
    """They have no reference, so each limit is set against its found."""
    files = {"signal": "Bu2KV_030.root", "jpsi": "Bu2KJpsi.root"}
    channels = {name: track_columns(read_tracks(folder / file)) for name, file in files.items()}
    return {
        "three tracks' pT": event_map(channels, {"pt": 0.02}),
        "their pT and η": event_map(channels, {"pt": 0.02, "eta": 0.03}),
        "one map on each track": track_map(channels),
    }


def rapidsim_cases(folder: Path) -> Cases:
    def channel(name: str) -> dict:
        return dimuon_columns(read_tracks(folder / f"{name}.root"))

    controls = {"jpsi": channel("Bu2KJpsi"), "psi2s": channel("Bu2Kpsi2S")}
    cases = {}
    for mass, features, shape, down, up in RAPIDSIM_CASES:
        channels = {"signal": channel(f"Bu2KV_{mass}"), **controls}
        problem = paper_problem(channels, FEATURE_SETS[features])
        if shape:
            binned = da.efficiency("jpsi", "jpsi", bins=da.Bins(shape, EDGES[shape]))
            problem = problem.replace(checks=[*problem.checks, da.Check(binned, 0.02)])
        cases[" ".join(filter(None, [mass, features, shape]))] = problem, down, up
    return cases


def shares(cases: Cases, method: str, seed: int, settings: da.NeuralSettings | None) -> dict:
    """Each figure over the known answer, down and up."""
    results = da.sweep([case[0] for case in cases.values()], method, seed, settings=settings)
    figures = ["found", "found_error"] + ["limit"] * (method == "exact")
    return {
        f"{name}, {method}": {
            figure: [
                abs(getattr(side, figure) / known)
                for side, known in zip(result.sides.values(), answers, strict=True)
            ]
            for figure in figures
        }
        for (name, (_, *answers)), result in zip(cases.items(), results, strict=True)
    }


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="few events and steps")
    parser.add_argument("--rapidsim", type=Path, help="the folder with Bu2KV_030.root and the rest")
    options = parser.parse_args()
    settings = da.NeuralSettings(block_steps=10) if options.quick else None
    gaussians = gaussian_cases(options.seed, 2000 if options.quick else 100_000)
    record = shares(gaussians, "neural", options.seed, settings)
    if options.rapidsim:
        cases = rapidsim_cases(options.rapidsim)
        record |= shares(cases, "neural", options.seed, settings)
        record |= shares(cases, "exact", options.seed, None)
        for name, problem in track_cases(options.rapidsim).items():
            up = da.bound(problem, key=options.seed, directions="up").up
            print(f"{name}: found {up.found:.4f}, limit {up.limit:.4f}", flush=True)

    figure = Figure(figsize=(8, 1 + 0.25 * len(record)), layout="constrained")
    panel = figure.subplots()
    for row, (name, each) in enumerate(record.items()):
        print(f"{name:<36}", *(f"{k} {down:.3f} {up:.3f} " for k, (down, up) in each.items()))
        panel.errorbar(each["found"], [row - 0.15, row + 0.15], xerr=each["found_error"], fmt="k.")
        panel.plot(each.get("limit", [np.nan])[0], row, "C3|")
    panel.axvline(1, color="0.6")
    panel.set_yticks(range(len(record)), record)
    panel.set(xlabel="found (dots) and limit (bars), over the known answer", ylim=(len(record), -1))
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "reference_cases.png")
    save(options.out, record)


if __name__ == "__main__":
    main()
