"""Compare the simulator with RapidSim and PHOTOS, sample by sample.

The folder holds any of the files named in `samples`: tree DecayTree, 13 TeV, LHCbGeneric
smearing, every track with 2 < η < 5 and pT > 0.3 GeV.
"""

from pathlib import Path

import jax
import numpy as np
import uproot
from matplotlib.figure import Figure
from options import experiment_parser, save
from scipy.stats import ks_2samp

from diffadvocate.physics import FourVector, eta, invariant_mass, opening_angle, p, pt
from diffadvocate.simulation import DECAYS, Particle, b_to_k_v, particle, simulate

TAIL_EDGE = 5.2  # GeV, four times the resolution below the B mass
PANELS = {
    "mup pT": ("pT(μ+) [GeV]", (0, 10)),
    "K p": ("p(K) [GeV]", (0, 200)),
    "K eta": ("η(K)", (2, 5)),
    "opening angle": ("μμ opening angle [rad]", (0, 0.4)),
    "mass": ("mass of all tracks [GeV]", (4.6, 5.4)),
}


def samples() -> dict[str, Particle]:
    b_mass = particle("B+").mass
    return {"Bu2KV_030": b_to_k_v(0.3 * b_mass), "Bu2KV_080": b_to_k_v(0.8 * b_mass)} | {
        name: build() for name, build in DECAYS.items() if name != "Bu2KV"
    }


@jax.jit
def quantities(tracks: dict[str, FourVector]) -> dict[str, jax.Array]:
    return {
        f"{label} {name}": function(track)
        for label, track in tracks.items()
        for name, function in {"p": p, "pT": pt, "eta": eta}.items()
    } | {
        "opening angle": opening_angle(tracks["mup"], tracks["mum"]),
        "mass": invariant_mass(*tracks.values()),
        "dimuon mass": invariant_mass(tracks["mup"], tracks["mum"]),
        **({"Kpi mass": invariant_mass(tracks["K"], tracks["pi"])} if "pi" in tracks else {}),
    }


def peak(mass: np.ndarray) -> dict[str, float]:
    """The width is half of the central 68% interval."""
    low, high = np.quantile(mass, [0.16, 0.84])
    return {"width": float(high - low) / 2, "tail": float(np.mean(mass < TAIL_EDGE))}


def compare(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict:
    distances = {
        name: float(ks_2samp(ours[name], theirs[name], method="asymp").statistic) for name in ours
    }
    kinematic = [distance for name, distance in distances.items() if "mass" not in name]
    return {
        "kolmogorov": distances,
        "largest_kinematic_distance": max(kinematic),
        "diffadvocate": peak(ours["mass"]),
        "rapidsim": peak(theirs["mass"]),
    }


def draw(axes, title: str, ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
    for axis, (name, (label, limits)) in zip(axes, PANELS.items(), strict=True):
        for values, source, style in (
            (theirs[name], "RapidSim", {"fill": True, "color": "0.8"}),
            (ours[name], "diffadvocate", {"color": "C3"}),
        ):
            counts, edges = np.histogram(values, 60, limits)
            axis.stairs(counts / len(values), edges, label=source, **style)
        axis.set(xlabel=label, xlim=limits, yscale="log" if name == "mass" else "linear")
    axes[0].set_ylabel(f"{title}\nshare of events")


def main() -> None:
    parser = experiment_parser(__doc__, quick="one sample, and fewer events")
    parser.add_argument("folder", type=Path, help="of the RapidSim files")
    arguments = parser.parse_args()

    paths = {name: arguments.folder / f"{name}.root" for name in samples()}
    found = {name: decay for name, decay in samples().items() if paths[name].exists()}
    if not found:
        parser.error(f"{arguments.folder} has none of {', '.join(p.name for p in paths.values())}")
    if arguments.quick:
        found = dict([next(iter(found.items()))])
    n = 100_000 if arguments.quick else 1_000_000

    figure = Figure(figsize=(15, 2.4 * len(found)), layout="constrained")
    grid = figure.subplots(len(found), len(PANELS), squeeze=False)
    results = {}
    print(f"{'sample':12}{'largest distance':>18}{'width / RapidSim':>18}{'tail / RapidSim':>18}")
    for index, (name, decay) in enumerate(found.items()):
        events = simulate(jax.random.fold_in(jax.random.key(arguments.seed), index), decay, n)
        with uproot.open(paths[name]) as file:
            columns = file["DecayTree"].arrays(library="np")
        tracks = {
            m.label: FourVector.from_columns(columns, m.label, m.mass) for m in decay.final_state
        }
        ours, theirs = jax.device_get((quantities(events.tracks), quantities(tracks)))

        result = results[name] = compare(ours, theirs) | {"acceptance": float(events.acceptance)}
        width, tail = (result["diffadvocate"][k] / result["rapidsim"][k] for k in ("width", "tail"))
        print(f"{name:12}{result['largest_kinematic_distance']:18.4f}{width:18.3f}{tail:18.3f}")
        draw(grid[index], name, ours, theirs)

    grid[0, 0].legend()
    arguments.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.out / "comparison.png", dpi=110)
    summary = {"seed": arguments.seed, "events": n, "samples": results}
    save(arguments.out, summary)


if __name__ == "__main__":
    main()
