"""Users' jet constituents, ragged or padded, as one checked table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from diffadvocate.errors import InputError

_POLAR = ("pt", "rapidity", "phi", "mass")
_CARTESIAN = ("px", "py", "pz", "E")
# No particle is beyond these, so larger values are other quantities or other units.
_MAX_RAPIDITY, _MAX_AZIMUTH = 20.0, 4 * np.pi
_FORMS = (
    "Give for each jet a list of records, or a dict of (jets, particles) arrays, with pt, "
    "rapidity or eta, phi and optionally mass, or with px, py, pz and E; or one array of shape "
    "(jets, particles, 3 or 4) in the order pt, rapidity, phi, mass. Pad with a pt of 0."
)


class Particles(NamedTuple):
    """All jets' constituents end to end, without padding, in float64."""

    pt: np.ndarray
    rapidity: np.ndarray
    phi: np.ndarray
    mass: np.ndarray
    counts: np.ndarray
    """How many belong to each jet."""


def read_particles(constituents: Any) -> Particles:
    try:
        columns, counts = _flat_columns(constituents)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read the constituents: {error}. {_FORMS}") from error
    pt = columns["pt"] if "pt" in columns else np.hypot(columns["px"], columns["py"])
    if not (real := pt != 0).all():
        counts = np.bincount(np.repeat(np.arange(len(counts)), counts)[real], minlength=len(counts))
        pt, columns = pt[real], {name: column[real] for name, column in columns.items()}
    if not all(np.isfinite(column).all() for column in columns.values()) or (pt < 0).any():
        raise InputError("constituents must be finite, with no negative pt. Pad with a pt of 0.")
    if "px" in columns:
        pz, phi = columns["pz"], np.arctan2(columns["py"], columns["px"])
        mass = np.sqrt(np.maximum(columns["E"] ** 2 - pz**2 - pt**2, 0))
        rapidity = np.arcsinh(pz / np.hypot(pt, mass))
    else:
        phi, mass = columns["phi"], columns.get("mass", np.zeros_like(pt))
        rapidity = columns["eta" if "eta" in columns else "rapidity"]
    if (abs(rapidity) > _MAX_RAPIDITY).any() or (abs(phi) > _MAX_AZIMUTH).any():
        raise InputError(
            f"The constituents reach a rapidity of {abs(rapidity).max():.3g} and a phi of "
            f"{abs(phi).max():.3g}, which must be in radians. {_FORMS}"
        )
    if "eta" in columns:
        rapidity = np.arcsinh(pt * np.sinh(rapidity) / np.hypot(pt, mass))
    return Particles(pt, rapidity, phi, mass, counts)


def _flat_columns(constituents: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    if isinstance(constituents, Mapping):
        columns = {name: _awkward(constituents[name]) for name in _chosen(list(constituents))}
    elif (array := _awkward(constituents)).fields:
        columns = {name: array[name] for name in _chosen(array.fields)}
    elif array.ndim == 2 and not ak.count(array):
        columns = dict.fromkeys(_POLAR, array)
    else:
        widths = set(ak.to_numpy(ak.ravel(ak.num(array, axis=2)))) if array.ndim == 3 else {0}
        if widths not in ({3}, {4}, set()):
            raise ValueError(f"they have the type {array.type}")
        columns = {name: array[..., at] for at, name in enumerate(_POLAR[: max(widths, default=3)])}
    if any(column.ndim != 2 for column in columns.values()):
        raise ValueError("each field must hold a list of numbers for each jet")
    counts = [ak.to_numpy(ak.fill_none(ak.num(column), 0)) for column in columns.values()]
    if not all(np.array_equal(each, counts[0]) for each in counts):
        raise ValueError("the fields differ in length")
    # A missing transverse momentum is padding, and any other missing value an error.
    fills = {name: 0.0 if name in ("pt", "px", "py") else np.nan for name in columns}
    flat = {name: ak.fill_none(ak.flatten(columns[name]), fills[name]) for name in columns}
    return {name: np.asarray(ak.to_numpy(each), float) for name, each in flat.items()}, counts[0]


def _awkward(values: Any) -> ak.Array:
    ragged = isinstance(values, ak.Array | list | tuple)
    return ak.Array(values if ragged else np.asanyarray(values))


def _chosen(fields: list[str]) -> list[str]:
    for along in ("rapidity", "eta"):
        if {"pt", along, "phi"} <= set(fields):
            return [name for name in ("pt", along, "phi", "mass") if name in fields]
    if not set(_CARTESIAN) <= set(fields):
        raise ValueError(f"they have the fields {fields}")
    return list(_CARTESIAN)
