"""Four-vectors, in forms that stay accurate in float32 at any boost."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.inputs import column


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FourVector:
    """A momentum and a mass in GeV, each an array over events.

    The mass is stored, not the energy: at 1 TeV, E² − p² in float32 is off by several times a
    muon's squared mass. `a + b` is the sum of two, with its invariant mass.
    """

    px: Array
    py: Array
    pz: Array
    mass: Array

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, ArrayLike], label: str, mass: ArrayLike
    ) -> "FourVector":
        """Return the track in the columns `<label>_PX`, `_PY` and `_PZ`, with this mass."""
        momenta = (column(columns, f"{label}_P{axis}") for axis in "XYZ")
        px, py, pz = (jnp.asarray(1.0 * each) for each in momenta)
        return cls(px, py, pz, jnp.full_like(px, mass))

    @property
    def energy(self) -> Array:
        """The energy, in GeV."""
        return jnp.sqrt(_dot(self, self) + self.mass**2)

    @property
    def momentum(self) -> Array:
        """The three-momentum, along a new last axis."""
        return jnp.stack([self.px, self.py, self.pz], axis=-1)

    def __add__(self, other: "FourVector") -> "FourVector":
        # E₁E₂ − p₁·p₂ = (E₁E₂ − p₁p₂) + p₁p₂(1 − cos θ), each part written without a difference.
        p1, p2, m1, m2 = p(self), p(other), self.mass, other.mass
        collinear = ((m1 * p2) ** 2 + (m2 * p1) ** 2 + (m1 * m2) ** 2) / (
            self.energy * other.energy + p1 * p2
        )
        angular = p1 * p2 * _squared_chord(self, other, -1.0)
        mass = jnp.sqrt(m1**2 + m2**2 + 2 * collinear + angular)
        return FourVector(self.px + other.px, self.py + other.py, self.pz + other.pz, mass)


def p(vector: FourVector) -> Array:
    """Return the magnitude of the momentum, in GeV."""
    return jnp.sqrt(_dot(vector, vector))


def pt(vector: FourVector) -> Array:
    """Return the momentum transverse to the beam, which runs along z, in GeV."""
    return jnp.sqrt(vector.px**2 + vector.py**2)


def eta(vector: FourVector) -> Array:
    """Return the pseudorapidity −ln tan(θ/2), where θ is the angle to the beam."""
    return jnp.arcsinh(vector.pz / pt(vector))


def phi(vector: FourVector) -> Array:
    """Return the azimuth around the beam, from −π to π."""
    return jnp.arctan2(vector.py, vector.px)


def opening_angle(a: FourVector, b: FourVector) -> Array:
    """Return the angle between two momenta in radians, precise below a milliradian too."""
    return 2 * jnp.arctan2(
        jnp.sqrt(_squared_chord(a, b, -1.0)), jnp.sqrt(_squared_chord(a, b, 1.0))
    )


def invariant_mass(*vectors: FourVector) -> Array:
    """Return the mass of the sum of some four-vectors, in GeV."""
    return functools.reduce(operator.add, vectors).mass


def boost(vector: FourVector, frame: FourVector) -> FourVector:
    """Return `vector`, given in the rest frame of `frame`, in the frame in which that is given."""
    along = (_dot(vector, frame) / (frame.energy + frame.mass) + vector.energy) / frame.mass
    return FourVector(
        vector.px + along * frame.px,
        vector.py + along * frame.py,
        vector.pz + along * frame.pz,
        vector.mass,
    )


def to_rest_frame(vector: FourVector, frame: FourVector) -> FourVector:
    """Return `vector` in the rest frame of `frame`. It is the inverse of `boost`.

    Its usual form subtracts two numbers that are γ² times their difference. In light-cone
    components along the frame's direction it only scales one up and the other down.
    """
    momentum = jnp.sqrt(jnp.maximum(_dot(frame, frame), 1e-30))
    nx, ny, nz = frame.px / momentum, frame.py / momentum, frame.pz / momentum
    along = vector.px * nx + vector.py * ny + vector.pz * nz
    x, y, z = vector.px - along * nx, vector.py - along * ny, vector.pz - along * nz
    large = vector.energy + jnp.abs(along)
    small = (vector.mass**2 + x**2 + y**2 + z**2) / large
    doppler = (frame.energy + momentum) / frame.mass
    ahead, behind = jnp.where(along < 0, small, large), jnp.where(along < 0, large, small)
    along = (ahead / doppler - behind * doppler) / 2
    return FourVector(x + along * nx, y + along * ny, z + along * nz, vector.mass)


def breakup_momentum(mass: ArrayLike, first: ArrayLike, second: ArrayLike) -> Array:
    """Return the momentum of either daughter when `mass` decays at rest to two given masses.

    Below the threshold it is next to 0.
    """
    total, difference = jnp.add(first, second), jnp.subtract(first, second)
    above = jnp.maximum(mass - total, 0.0)
    product = above * (mass + total) * (mass - difference) * (mass + difference)
    # The floor keeps the gradient finite at threshold.
    return jnp.sqrt(jnp.maximum(product, 1e-24)) / (2 * mass)


def _dot(a: FourVector, b: FourVector) -> Array:
    return a.px * b.px + a.py * b.py + a.pz * b.pz


def _squared_chord(a: FourVector, b: FourVector, sign: float) -> Array:
    """|â + sign·b̂|² of the two directions. The floors let a vector at rest through."""
    scale_a, scale_b = 1 / jnp.maximum(p(a), 1e-18), sign / jnp.maximum(p(b), 1e-18)
    return (
        (scale_a * a.px + scale_b * b.px) ** 2
        + (scale_a * a.py + scale_b * b.py) ** 2
        + (scale_a * a.pz + scale_b * b.pz) ** 2
    )
