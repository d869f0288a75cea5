"""A small forward spectrometer as it is designed, and how the true one may deviate from that.

Lengths are in millimetres, and momenta in GeV.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.inputs import as_numbers, is_traced
from diffadvocate._util.settings import CEILING, EFFICIENCY, whole
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.simulation.validation import Bound, require

Deviation = Mapping[str, Any]
"""Named parameters, each 0 in the nominal detector, such as {"field": 1e-3, "x5": 0.02}."""

_OF_THE_WHOLE = ("field", "curvature")
_OF_EACH_PLANE = ("x", "y", "z", "material", "resolution", "inefficiency")
_RELATIVE = ("field", "material", "resolution")
_GEV_PER_TESLA_MM = 0.299792458e-3


@dataclass(frozen=True)
class TrackCuts:
    """Lost hits and hard cuts. A tracker that has them has no gradients.

    Attributes:
        hit_efficiency: The chance that a plane records a track that crosses it.
        hole: The radius of a dead region around the beam, over the plane's z.
        aperture: Half the side of a square plane, over its z.
        fewest_hits: A track with fewer fails.
        max_chi2: A track with a higher χ² for each degree of freedom fails.
    """

    hit_efficiency: float = 0.97
    hole: float = 0.012
    aperture: float = 0.3
    fewest_hits: int = 6
    max_chi2: float = 2.5

    def __post_init__(self) -> None:
        EFFICIENCY.check_fields(self, "hit_efficiency")
        whole(3).check_fields(self, "fewest_hits")
        CEILING.check_fields(self, "max_chi2")
        if not 0 <= self.hole < self.aperture:
            raise InputError("hole must be at least 0, and aperture above it.")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tracker:
    """Planes across the beam that each measure x and y, and a dipole that bends in x.

    This is the nominal detector, which the fit assumes. It is static under `jit`.

    Attributes:
        planes: Their z. Tracks start at the origin.
        resolution: Of a hit, in x and in y; one number, or one for each plane.
        thickness: In radiation lengths; one number, or one for each plane.
        field: In tesla. Where it is positive, positive tracks bend towards +x.
        magnet: The z at which the uniform field starts and ends.
        energy_loss: In GeV for each radiation length. The default is silicon's least.
        cuts: `TrackCuts()` turns on lost hits and hard cuts.
    """

    planes: Sequence[float] = (100, 400, 700, 2400, 2700, 7800, 8600, 9400)
    resolution: float | Sequence[float] = (0.012, 0.012, 0.012, 0.05, 0.05, 0.2, 0.2, 0.2)
    thickness: float | Sequence[float] = 0.06
    field: float = 1.0
    magnet: Sequence[float] = (3000, 7000)
    energy_loss: float = 0.036
    cuts: TrackCuts | None = None

    def __post_init__(self) -> None:
        if is_traced(*vars(self).values()):
            raise InputError("A Tracker is static. Vary it through the deviation instead.")
        count = np.size(self.planes)
        sizes = {"planes": count, "resolution": count, "thickness": count, "magnet": 2}
        for name, size in sizes.items():
            values = as_numbers(getattr(self, name), name).astype(float)
            if values.shape not in ((), (size,)) or not np.isfinite(values).all():
                raise InputError(f"Tracker.{name} needs {size} finite numbers, not {values}.")
            # Tuples can be hashed, and so be static.
            object.__setattr__(self, name, tuple(np.broadcast_to(values, size).tolist()))
        for name in ("planes", "magnet"):
            z = getattr(self, name)
            if z and (z[0] < 0 or np.any(np.diff(z) <= 0)):
                raise InputError(f"Tracker.{name} must rise, from a z of 0 or more; it is {z}.")
        if count < 3:
            raise InputError("A Tracker needs at least 3 planes.")
        require(
            Bound("Tracker.resolution", np.min(self.resolution), 0.0),
            Bound("Tracker.thickness", np.min(self.thickness), 0.0, strict=False),
            Bound("Tracker.energy_loss", self.energy_loss, 0.0, strict=False),
            Bound("Tracker.field", self.field),
        )
        for name in ("field", "energy_loss"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not self.field or self.planes[0] >= self.magnet[1] or self.planes[-1] <= self.magnet[0]:
            raise InputError("To measure a momentum, there must be a field between the planes.")
        if self.cuts is not None and not isinstance(self.cuts, TrackCuts):
            raise InputError(f"cuts must be TrackCuts(...) or None, not {self.cuts!r}.")
        if self.cuts and self.cuts.fewest_hits > count:
            raise InputError(f"fewest_hits is {self.cuts.fewest_hits}, with only {count} planes.")

    @property
    def deflection(self) -> np.ndarray:
        """What the field adds to dx/dz at each plane, for q/pz = 1/GeV."""
        inside = np.clip(self.planes, self.magnet[0], self.magnet[1]) - self.magnet[0]
        return _GEV_PER_TESLA_MM * self.field * inside

    @property
    def displacement(self) -> np.ndarray:
        """What the field adds to x at each plane, for q/pz = 1/GeV."""
        middle = (self.magnet[0] + np.clip(self.planes, self.magnet[0], self.magnet[1])) / 2
        return self.deflection * (self.planes - middle)

    @property
    def levers(self) -> np.ndarray:
        """How far a kink in the plane of each column moves the hit in the plane of each row."""
        return np.maximum(np.subtract.outer(self.planes, self.planes), 0)

    @property
    def loss_before_bend(self) -> np.ndarray:
        """The energy that each plane takes from a track before the magnet's centre."""
        return self.energy_loss * np.less(self.planes, np.mean(self.magnet)) * self.thickness

    def scattering(self, material: Any = 0.0, xp: Any = np) -> Any:
        """Highland's angle times βp in each plane, with a share `material` more than nominal."""
        thickness = np.asarray(self.thickness)
        logarithm = np.log(np.where(thickness > 0, thickness, 1)) + xp.log1p(material)
        return 0.0136 * np.sqrt(thickness) * xp.sqrt(1 + material) * (1 + 0.038 * logarithm)


def check_deviation(deviation: Deviation, tracker: Tracker) -> dict[str, Any]:
    """The parameters as floats. Of those that are traced, only name and shape are checked."""
    if not isinstance(tracker, Tracker):
        raise InputError(f"{tracker!r} is no Tracker. Make one with Tracker().")
    if not isinstance(deviation, Mapping):
        raise InputError(
            "The deviation must be a dict such as {'field': 1e-3}, or {} for none. "
            "From a vector, make it with dict(zip(names, vector))."
        )
    known, checked = _names(tracker), {}
    for name, given in deviation.items():
        if name not in known:
            raise unknown_name("tracker parameter", str(name), known)
        kind, value = known[name][0], as_numbers(given, name)
        shapes = [(), (len(tracker.planes),)] if name in _OF_EACH_PLANE else [()]
        if value.shape not in shapes:
            each = f", or one for each of {len(tracker.planes)} planes" * (len(shapes) - 1)
            raise InputError(f"{name} must be one number{each}. For several detectors, use vmap.")
        if kind == "inefficiency" and tracker.cuts is None:
            raise InputError(f"{name} needs lost hits. Give the Tracker cuts=TrackCuts().")
        if not is_traced(value):
            floor = -1.0 if kind in _RELATIVE else -math.inf
            require(Bound(name, value.min(), floor), Bound(name, value.max(), floor))
        checked[name] = value.astype(jnp.result_type(float))
    return checked


def by_kind(deviation: Deviation, tracker: Tracker) -> dict[str, Array]:
    """The parameters summed by kind, with a row for each plane. Absent kinds stay absent."""
    known, totals = _names(tracker), dict[str, Any]()
    for name, value in deviation.items():
        kind, reach = known[name]
        totals[kind] = totals.get(kind, 0) + value * reach
    return totals


def _names(tracker: Tracker) -> dict[str, tuple[str, Any]]:
    """Each parameter's kind, and the planes that it reaches."""
    planes = np.eye(len(tracker.planes))
    names: dict[str, tuple[str, Any]] = {kind: (kind, 1.0) for kind in _OF_THE_WHOLE}
    names |= {kind: (kind, planes.sum(axis=0)) for kind in _OF_EACH_PLANE}
    return names | {
        f"{kind}{index}": (kind, row) for kind in _OF_EACH_PLANE for index, row in enumerate(planes)
    }
