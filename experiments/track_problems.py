"""B⁺ → K⁺ μ⁺μ⁻ with maps of many features, and with maps on every track. Momenta are in GeV."""

from collections.abc import Mapping

import numpy as np

import diffadvocate as da
from diffadvocate.physics import FourVector, eta, p, pt

TRACKS = ("mup", "mum", "K")
Channels = Mapping[str, Mapping[str, np.ndarray]]
HELD = da.Check(da.efficiency("jpsi"), 1e-4)


def track_columns(tracks: Mapping[str, FourVector]) -> dict[str, np.ndarray]:
    quantities = {"pt": pt, "eta": eta, "p": p}
    columns = {
        f"{name}_{t}": np.asarray(f(tracks[t])) for name, f in quantities.items() for t in TRACKS
    }
    harder = np.maximum(columns["pt_mup"], columns["pt_mum"])
    return columns | {"max_pt": harder, "min_pt": np.minimum(columns["pt_mup"], columns["pt_mum"])}


def event_map(channels: Channels, slopes: Mapping[str, float]) -> da.Problem:
    """One ±20% map of these quantities of all three tracks, with the J/ψ's efficiency held."""
    by_column = {f"{name}_{track}": slope for name, slope in slopes.items() for track in TRACKS}
    assumed = da.Map(list(by_column), (0.8, 1.2), by_column)
    return da.Problem(_only(channels, "signal", "jpsi"), da.efficiency("signal"), [HELD], assumed)


def track_map(channels: Channels) -> da.Problem:
    """One ±10% map of pT and η on each of the three tracks, with the J/ψ's efficiency held."""
    uses = [da.Apply("w", pt=f"pt_{track}", eta=f"eta_{track}") for track in TRACKS]
    applied = {n: da.Channel(c, apply=uses) for n, c in _only(channels, "signal", "jpsi").items()}
    assumed = da.Map(["pt", "eta"], (0.9, 1.1), {"pt": 0.02, "eta": 0.03})
    return da.Problem(applied, da.efficiency("signal"), [HELD], assumed)


def ten_factors(channels: Channels, scale: float = 1.0) -> da.Problem:
    """Three maps of three features on each track, a trigger map, and three checks in 16 bins.

    `scale` multiplies each map's slopes and its range about 1.
    """
    slopes = {"pt": 0.004 * scale, "eta": 0.006 * scale, "p": 0.0002 * scale}
    span = (1 - 0.02 * scale, 1 + 0.02 * scale)
    maps = {name: da.Map(list(slopes), span, slopes) for name in ("tracking", "pid", "isolation")}
    uses = [da.Apply(name, **{f: f"{f}_{t}" for f in slopes}) for name in maps for t in TRACKS]
    trigger = dict.fromkeys(("max_pt", "min_pt"), 0.01 * scale)
    maps["trigger"] = da.Map(list(trigger), (1 - 0.05 * scale, 1 + 0.05 * scale), trigger)
    applied = {
        name: da.Channel(columns, apply=[*uses, da.Apply("trigger")])
        for name, columns in _only(channels, "signal", "jpsi").items()
    }
    checks = [
        da.Check(da.efficiency("jpsi", "jpsi", bins=da.Bins(column, count=16)), 0.02)
        for column in ("max_pt", "pt_K", "eta_K")
    ]
    return da.Problem(applied, da.efficiency("signal", "jpsi"), checks, maps)


def _only(channels: Channels, *names: str) -> dict:
    return {name: channels[name] for name in names}
