"""What a simulation returns."""

import enum
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.physics import FourVector

MIN_EFFICIENCY = 1e-4
"""`simulate` gives up where it keeps a smaller share of its candidates than this."""


class Status(enum.IntEnum):
    """Why a simulation under `jit` or `vmap` failed. `Events.check` puts it into words."""

    OK = 0
    BAD_PARAMETERS = 1
    TOO_FEW_SELECTED = 2
    BAD_DENSITY = 3


_CAUSES = {
    Status.BAD_PARAMETERS: "A mass is below its threshold, or a parameter is NaN or out of range. "
    "The same call outside jit and vmap names it.",
    Status.TOO_FEW_SELECTED: f"The cuts keep fewer than 1 in {1 / MIN_EFFICIENCY:,.0f} events. "
    "Loosen the detector's min_pt (in GeV), min_eta or max_eta.",
    Status.BAD_DENSITY: "The decay's density is negative or not finite in some events. Angular "
    "coefficients must lie in the physical region; to go beyond it, use simulate_weighted.",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Events:
    """Simulated events; `events["mup"]` is a track. Under `vmap` every field gains an axis.

    Attributes:
        tracks: The final particles, by label.
        weights: One for each event; all 1 from `simulate`.
        acceptance: The share of the produced decays that pass the cuts.
        status: A `Status`. Unless it is OK, the momenta, weights and acceptance are NaN.
    """

    tracks: dict[str, FourVector]
    weights: Array
    acceptance: Array
    status: Array

    def __getitem__(self, label: str) -> FourVector:
        if label not in self.tracks:
            raise unknown_name("track", str(label), self.tracks)
        return self.tracks[label]

    @property
    def columns(self) -> dict[str, Array]:
        """`<label>_PX`, `_PY` and `_PZ` of every track, in GeV, as RapidSim names them."""
        return {
            f"{label}_P{axis}": component
            for label, track in self.tracks.items()
            for axis, component in zip("XYZ", (track.px, track.py, track.pz), strict=True)
        }

    def check(self) -> "Events":
        """Return these events, or raise an `InputError` if they failed under `jit` or `vmap`."""
        status = np.asarray(self.status)
        if status.any():
            first = np.flatnonzero(status)[0]
            where = f"Sample {first} of {status.size}: " if status.ndim else ""
            raise InputError(where + _CAUSES[Status(status.flat[first])])
        return self
