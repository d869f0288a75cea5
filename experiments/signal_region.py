"""A toy signal region with any number of electrons and a planted truth, exported to pyhf.

python experiments/signal_region.py --out DIR
"""

import json
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyhf
from options import save
from planted import bound_beside_truth, run, seeds, write_tree
from worked_examples import parse_options

ANALYSIS_FILE = Path(__file__).with_suffix(".toml")
TABLE_EDGES = {
    "abseta": np.linspace(0, 2.5, 6),
    "pt": np.array([20.0, 30, 40, 50, 70, 100, 140, 200, 300]),
}
STATISTICAL, SYSTEMATIC = 0.004, 0.003
EDGES = [20, 50, 100, 200, np.inf]
# The yields of the fit: the whole background, and the signal in each bin at μ = 1.
BACKGROUND, SIGNAL = 200_000, [0, 0, 500, 500]


def truth(eta: Any, pt: Any) -> Any:
    """The true over the simulated efficiency. It lies within the file's range and slopes."""
    return 0.96 + 0.035 * np.tanh((pt - 40) / 90) - 0.003 * eta**2


def nano_events(seed: int, size: int) -> dict[str, Any]:
    """With up to four electrons each, and a negative weight in 15% of them."""
    rng = np.random.default_rng(seed)
    counts = rng.choice(5, size, p=[0.15, 0.5, 0.3, 0.04, 0.01])
    electrons = {
        "pt": 10 + rng.gamma(1.5, 30, counts.sum()),
        "eta": rng.normal(0, 1.4, counts.sum()),
    }
    lists = {name: ak.unflatten(np.float32(each), counts) for name, each in electrons.items()}
    return {
        "Electron": ak.zip(lists),
        "MET_pt": np.float32(rng.gamma(2, 35, size)),
        "genWeight": np.float32(rng.choice([-225, 225], size, p=[0.15, 0.85])),
    }


def yields(events: dict[str, Any]) -> np.ndarray:
    """The simulated and the true one: of the whole region, and then of each bin."""
    electrons = events["Electron"]
    good = electrons[(electrons.pt > 20) & (abs(electrons.eta) < 2.5)]
    simulated = np.float64(events["genWeight"]) * (events["MET_pt"] > 30)
    true = simulated * ak.prod(truth(good.eta, good.pt), axis=1).to_numpy()
    summed = ak.sum(good.pt, axis=1).to_numpy()
    bins = np.array([np.histogram(summed, EDGES, weights=each)[0] for each in (simulated, true)])
    return np.c_[bins.sum(axis=1), bins]


def scale_factors(rng: np.random.Generator) -> dict[str, Any]:
    """In correctionlib's format. The probes are those of Z → ee, softer than the region's."""
    probes = rng.uniform(0, 2.5, 10**6), 20 + rng.exponential(25, 10**6)
    edges = list(TABLE_EDGES.values())
    counts, sums = (np.histogram2d(*probes, edges, weights=w)[0] for w in (None, truth(*probes)))
    values = rng.normal(sums / counts, STATISTICAL) + rng.normal(0, SYSTEMATIC)
    steps = {"sf": 0.0}
    for name, error in (("stat", STATISTICAL), ("syst", SYSTEMATIC)):
        steps |= {f"{name}_up": error, f"{name}_down": -error}
    binning = {"nodetype": "multibinning", "inputs": list(TABLE_EDGES), "flow": "clamp"}
    binning["edges"] = [each.tolist() for each in edges]
    tables = [
        {"key": key, "value": binning | {"content": (values + step).ravel().tolist()}}
        for key, step in steps.items()
    ]
    types = {"ValType": "string", "abseta": "real", "pt": "real"}
    correction = {
        "name": "Electron-ID-SF",
        "version": 1,
        "inputs": [{"name": name, "type": kind} for name, kind in types.items()],
        "output": {"name": "weight", "type": "real"},
        "data": {"nodetype": "category", "input": "ValType", "content": tables},
    }
    return {"schema_version": 2, "corrections": [correction]}


def workspace(background: np.ndarray, observed: np.ndarray) -> dict[str, Any]:
    strength = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "signal", "data": SIGNAL, "modifiers": [strength]},
        {"name": "background", "data": background.tolist(), "modifiers": []},
    ]
    config = {"poi": "mu", "parameters": [{"name": "mu", "bounds": [[-5, 5]], "inits": [0]}]}
    return {
        "channels": [{"name": "sr", "samples": samples}],
        "observations": [{"name": "sr", "data": observed.tolist()}],
        "measurements": [{"name": "search", "config": config}],
        "version": "1.0.0",
    }


def fitted_signal(path: Path) -> dict[str, float]:
    """μ, and by how many standard deviations the fit prefers it to none."""
    space = pyhf.Workspace(json.loads(path.read_text(encoding="utf-8")))
    model = space.model()
    best, cost = pyhf.infer.mle.fit(space.data(model), model, return_fitted_val=True)
    _, without = pyhf.infer.mle.fixed_poi_fit(0, space.data(model), model, return_fitted_val=True)
    fit = {"mu": best[model.config.poi_index], "sigmas": np.sqrt(max(without - cost, 0))}
    print("{}: μ = {mu:+.2f}, {sigmas:.1f} standard deviations from 0.".format(path.name, **fit))
    return fit


def main() -> None:
    options = parse_options(__doc__, ANALYSIS_FILE, events=(50_000, 5_000))
    own, fresh = seeds(options.seed)
    out, events = options.out, nano_events(own, options.events)
    write_tree(out / "nano.root", "Events", events)
    (out / "electron.json").write_text(json.dumps(scale_factors(np.random.default_rng([own, 1]))))
    samples = (yields(nano_events(seed, options.events)) for seed in fresh)
    truths = [true / simulated - 1 for simulated, true in samples]
    record = bound_beside_truth(ANALYSIS_FILE, truths, options)

    # The data hold no signal and do not fluctuate, so that any fitted μ is a bias.
    whole, *bins = yields(events)[0]
    background = BACKGROUND * np.array(bins) / whole
    observed = background * (1 + np.mean(truths, axis=0)[1:])
    before, after = out / "bound" / "workspace.json", out / "bound" / "exported.json"
    before.write_text(json.dumps(workspace(background, observed)))
    target = ["--sample", "sr/background", "--out", after, *["--overwrite"] * options.overwrite]
    run("export", out / "bound", "--pyhf", before, *target)
    save(out, record | {"fits": {path.stem: fitted_signal(path) for path in (before, after)}})


if __name__ == "__main__":
    main()
