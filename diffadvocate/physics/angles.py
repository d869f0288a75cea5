"""The three angles of B0 → K*0(Kπ) μμ, in LHCb's convention."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.inputs import as_numbers, column, is_traced
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.physics.vectors import FourVector, to_rest_frame

SUSPECT_MASS_RATIO = 2000


class Angles(NamedTuple):
    """The angles of `decay_angles`, for each event. `_asdict()` gives them as columns."""

    cos_theta_k: Any
    cos_theta_l: Any
    phi: Any

    @classmethod
    def of(cls, columns: "Angles | Mapping[str, ArrayLike]") -> "Angles":
        """Return a table's three columns, checked to be cosines and radians unless traced."""
        table: Any = columns._asdict() if isinstance(columns, Angles) else columns
        arrays = [_checked(name, column(table, name)) for name in cls._fields]
        if len({each.shape for each in arrays}) > 1 or arrays[0].ndim != 1 or not arrays[0].size:
            shapes = [each.shape for each in arrays]
            raise InputError(f"The angles need one number for each event, not the shapes {shapes}.")
        return cls(*arrays)


def _checked(name: str, values: Any) -> Any:
    if is_traced(values):
        return values
    widest, meaning = (2 * math.pi, "in radians") if name == "phi" else (1, "a cosine")
    if values.size and not (reach := max(-values.min(), values.max())) <= 1.001 * widest:
        raise InputError(f"{name} must be {meaning} in every event, but reaches {reach:.4g}.")
    return values if values.dtype.kind == "f" else values.astype(float)


def decay_angles(
    kaon: FourVector,
    pion: FourVector,
    mu_plus: FourVector,
    mu_minus: FourVector,
    kaon_charge: ArrayLike = 1,
) -> Angles:
    """Compute the three angles of B0 → K*0(Kπ) μμ from momenta in any one frame.

    θ_K lies between the kaon in the Kπ frame and the Kπ direction in the B frame. θ_l lies between
    the μ+ in the dimuon frame and the dimuon's direction in the B frame. In the B frame, with n_l
    along μ+ × μ− and n_K along K × π, cos φ = n_l·n_K and sin φ = (n_l × n_K)·p̂(Kπ).

    Args:
        kaon_charge: above 0 for a B0, below 0 for a B0bar; one number, or one for each event. A
            B0bar gets the angles of its CP image: the muons swap, and sin φ changes sign.

    Returns:
        The `Angles` cos θ_K, cos θ_l and φ of each event.
    """
    charge = as_numbers(kaon_charge, "kaon_charge")
    if not is_traced(charge) and not np.all((charge > 0) | (charge < 0)):
        raise InputError("kaon_charge must be above 0 for a B0 and below 0 for a B0bar, never 0.")
    leaves, tree = jax.tree.flatten((kaon, pion, mu_plus, mu_minus, charge))

    def of_leaves(*leaves: Any) -> Any:
        return _angles(*jax.tree.unflatten(tree, leaves))

    if is_traced(leaves) or not any(map(np.ndim, leaves)):
        angles, ratios = of_leaves(*leaves)
    else:
        angles, ratios = row_by_row(of_leaves, *np.broadcast_arrays(*leaves))
    if is_traced(ratios):
        return angles
    ratios = np.asarray(ratios)[~np.isnan(ratios)]
    if ratios.size and (mass_ratio := ratios.mean(dtype=float)) > SUSPECT_MASS_RATIO:
        raise InputError(
            f"The four tracks make {mass_ratio:.0f} times the kaon's mass, where a B makes 11. "
            "Are the momenta in MeV and the masses in GeV? Use one unit."
        )
    return angles


@jax.jit
def _angles(
    kaon: FourVector, pion: FourVector, mu_plus: FourVector, mu_minus: FourVector, charge: Array
) -> tuple[Angles, Array]:
    flavour = jnp.where(charge > 0, 1.0, jnp.where(charge < 0, -1.0, jnp.nan))
    cos_k, cos_l, cos_phi, sin_phi = angle_cosines(kaon, pion, mu_plus, mu_minus)
    # Swapping the muons turns φ by π.
    angles = Angles(cos_k, flavour * cos_l, jnp.arctan2(sin_phi, flavour * cos_phi))
    return angles, ((kaon + pion) + (mu_plus + mu_minus)).mass / kaon.mass


def angle_cosines(
    kaon: FourVector, pion: FourVector, mu_plus: FourVector, mu_minus: FourVector
) -> tuple[Array, Array, Array, Array]:
    """cos θ_K, cos θ_l, cos φ and sin φ of a B0."""
    hadrons, dimuon = kaon + pion, mu_plus + mu_minus
    parent = hadrons + dimuon
    kaon, mu_plus, hadrons, dimuon = (
        to_rest_frame(each, parent) for each in (kaon, mu_plus, hadrons, dimuon)
    )
    axis = _unit((hadrons.px, hadrons.py, hadrons.pz))
    # Boosts along the axis leave the planes' normals alone.
    to_kaon, to_muon = (
        _unit((each.px, each.py, each.pz))
        for each in (to_rest_frame(kaon, hadrons), to_rest_frame(mu_plus, dimuon))
    )
    kaon_normal, muon_normal = _cross(to_kaon, axis), _cross(axis, to_muon)
    cos_phi, sin_phi = _unit(
        (_dot(muon_normal, kaon_normal), _dot(_cross(muon_normal, kaon_normal), axis))
    )
    return _dot(to_kaon, axis).clip(-1, 1), -_dot(to_muon, axis).clip(-1, 1), cos_phi, sin_phi


# On a CPU, separate components vectorise over the events, where a last axis of 3 would not.
_Vector = tuple[Array, ...]


def _dot(a: _Vector, b: _Vector) -> Any:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _cross(a: _Vector, b: _Vector) -> _Vector:
    return tuple(a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3))


def _unit(vector: _Vector) -> _Vector:
    scale = 1 / jnp.sqrt(jnp.maximum(_dot(vector, vector), 1e-30))
    return tuple(scale * each for each in vector)
