"""Inputs for timing every feature: skewed, correlated and weighted, unlike those of the studies."""

from pathlib import Path

import numpy as np

CHANNELS = {"signal": 0.9, "control": 1.2, "second": 1.3}
FEATURES = 8
ANALYSIS = """
[features]
pt = "hypot(px, py)"
eta = "eta"

[mismodelling]
range = [0.6, 1.4]
max_slope = { pt = 0.04, eta = 0.1 }

[target]
channel = "signal"

[[checks]]
channel = "control"
tolerance = 0.02

[[checks]]
channel = "second"
relative_to = "control"
tolerance = 0.01
"""


def channels(rng, events):
    """Three that hold `events` together, with 2% of the weights negative."""

    def columns(log_pt, count):
        pt, phi = rng.lognormal(log_pt, 0.6, count), rng.uniform(-np.pi, np.pi, count)
        eta = 2 + 3 * rng.beta(2, 1.5 + np.minimum(pt, 10) / 4)
        weight = rng.gamma(20, 0.05, count) * np.where(rng.random(count) < 0.02, -1, 1)
        table = {"pt": pt, "px": pt * np.cos(phi), "py": pt * np.sin(phi), "eta": eta, "u": weight}
        return {name: values.astype(np.float32) for name, values in table.items()}

    return {name: columns(log_pt, events // 3) for name, log_pt in CHANNELS.items()}


def analysis_file(rng, events, folder: Path, suffix="root") -> Path:
    from diffadvocate.io.events.writing import write_events

    folder.mkdir(parents=True, exist_ok=True)
    text = ""
    for name, columns in channels(rng, events).items():
        del columns["pt"]
        write_events(folder / f"{name}.{suffix}", columns)
        text += f'[channels.{name}]\nfiles = "{name}.{suffix}"\nweight = "u"\n\n'
    (folder / "analysis.toml").write_text(text + ANALYSIS)
    return folder / "analysis.toml"


def pairs(rng, events):
    """x, y and weights."""
    x = rng.lognormal(0, 0.7, events)
    columns = x, rng.gamma(2 + 0.1 * x), rng.gamma(8, 1 / 8, events)
    return [each.astype(np.float32) for each in columns]


def labelled(rng, events):
    """Features, labels and weights."""
    labels = (rng.random(events) < 0.4).astype(int)
    features = rng.standard_gamma(3, (events, FEATURES), np.float32)
    features *= 1 + np.float32(0.3) * labels[:, None].astype(np.float32)
    return features, labels, rng.gamma(8, 1 / 8, events)


def angles(rng, events):
    cos_k, cos_l = 2 * rng.beta(1.2, 1.1, (2, events)) - 1
    return {"cos_theta_k": cos_k, "cos_theta_l": cos_l, "phi": rng.uniform(-np.pi, np.pi, events)}


def constituents(rng, jets):
    """Sprays of 5 to 60 massless particles."""
    import awkward as ak

    counts = rng.integers(5, 61, jets)
    rapidity, phi = rng.laplace(0, 0.12, (2, counts.sum()))
    flat = {"pt": rng.lognormal(1, 1.3, len(phi)), "rapidity": rapidity, "phi": phi}
    return ak.unflatten(ak.zip(flat | {"mass": np.zeros(len(phi))}), counts)
