"""A jet's high-level features, from its constituents."""

from typing import Any

import awkward as ak
import numpy as np

from diffadvocate._util.extras import from_extra
from diffadvocate._util.settings import POSITIVE
from diffadvocate.errors import InputError

_COORDINATES = ("pt", "rapidity", "phi", "mass")


def coordinates(momenta: ak.Array) -> ak.Array:
    """pt, rapidity, phi and mass, from px, py, pz and E."""
    px, py, pz, energy = (momenta[name] for name in ("px", "py", "pz", "E"))
    pt = np.hypot(px, py)
    mass = np.sqrt(np.maximum(energy**2 - pz**2 - pt**2, 0))
    values = (pt, np.arcsinh(pz / np.hypot(pt, mass)), np.arctan2(py, px), mass)
    return ak.zip(dict(zip(_COORDINATES, values, strict=True)))


def azimuth_difference(first: Any, second: Any) -> Any:
    difference = first - second
    return difference - 2 * np.pi * np.floor(difference / (2 * np.pi) + 0.5)


def substructure(constituents: ak.Array, radius: float = 1.0) -> ak.Array:
    """Compute each jet's kinematics and substructure variables from its constituents.

    Args:
        constituents: for each jet a list of records with pt, rapidity, phi and mass.
        radius: the jets' own, which scales N-subjettiness.

    Returns:
        One record for each jet, with the fields that docs/topics/jets.md defines.
    """
    POSITIVE.check(radius=radius)
    constituents = _checked(constituents)
    momenta = _momenta(constituents)
    jet = coordinates(ak.zip({name: ak.sum(momenta[name], axis=1) for name in momenta.fields}))
    pt = constituents.pt
    features = {name: jet[name] for name in jet.fields}
    features["multiplicity"] = ak.num(pt)
    features["pt_dispersion"] = np.sqrt(ak.sum(pt**2, axis=1)) / ak.sum(pt, axis=1)
    return ak.zip(features | _shapes(momenta, radius))


def _checked(constituents: ak.Array) -> ak.Array:
    constituents = ak.Array(constituents)
    if constituents.ndim != 2 or not set(_COORDINATES) <= set(constituents.fields):
        raise InputError(
            "constituents must hold, for each of one or more jets, a list of records with "
            f"{', '.join(_COORDINATES)}; not {constituents.type}."
        )
    constituents = ak.values_astype(constituents[list(_COORDINATES)], np.float64)
    constituents = ak.from_regular(ak.drop_none(constituents, axis=1))
    if not np.isfinite(ak.to_numpy(ak.ravel(constituents))).all() or ak.any(constituents.pt < 0):
        raise InputError("constituents must be finite, with no negative pt.")
    # Padding would count as particles.
    constituents = constituents[constituents.pt > 0]
    if not len(constituents) or ak.any(ak.num(constituents) == 0):
        raise InputError("There must be a jet, and every jet needs a constituent with pt > 0.")
    return constituents


def _momenta(particles: ak.Array) -> ak.Array:
    transverse_mass = np.hypot(particles.pt, particles.mass)
    return ak.zip(
        {
            "px": particles.pt * np.cos(particles.phi),
            "py": particles.pt * np.sin(particles.phi),
            "pz": transverse_mass * np.sinh(particles.rapidity),
            "E": transverse_mass * np.cosh(particles.rapidity),
        }
    )


def _shapes(momenta: ak.Array, radius: float) -> dict[str, np.ndarray]:
    fastjet = from_extra("fastjet")
    # So wide a radius joins all that it is given into one jet.
    definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, 100.0)
    tree = fastjet.ClusterSequence(momenta, definition)
    tau1, tau2, tau3 = ak.to_numpy(tree.njettiness(njets=[1, 2, 3], beta=1.0, R0=radius)).T
    e2, e3 = (
        ak.to_numpy(tree.exclusive_jets_energy_correlator(npoint=points, beta=1, func="generic"))
        for points in (2, 3)
    )
    return {
        "tau1": tau1,
        "tau2": tau2,
        "tau3": tau3,
        "tau21": _ratio(tau2, tau1),
        "tau32": _ratio(tau3, tau2),
        "e2": e2,
        "c2": _ratio(e3, e2**2),
        "d2": _ratio(e3, e2**3),
    }


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 for jets with too few constituents to have the ratio."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
