"""Final-state radiation in a two-body decay.

Soft photons have the spectrum b·dω/ω, where b is the eikonal current of the parent and its
daughters, squared and integrated over angles (Yennie, Frautschi and Suura, 1961). Their emission
is summed to all orders and given to one photon, which flies along a charged daughter.
"""

import math
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from diffadvocate.physics import breakup_momentum

FINE_STRUCTURE = 1 / 137.036
DRAWS = 2


def photon_momentum(
    mass: Array, masses: tuple[Array, Array], charges: tuple[int, int], uniforms: Iterator[Array]
) -> Array:
    """The photon's momentum along the first daughter, in the parent's rest frame."""
    momentum = breakup_momentum(mass, *masses)
    # A neutral daughter, which may be massless, drops out whatever its rapidity.
    first, second = (
        jnp.arcsinh(momentum / daughter) if charge else jnp.ones(())
        for daughter, charge in zip(masses, charges, strict=True)
    )
    own_first, own_second = _dipole(first), _dipole(second)
    dipoles = sum(charges) * (charges[0] * own_first + charges[1] * own_second)
    dipoles -= charges[0] * charges[1] * _dipole(first + second)
    exponent = jnp.maximum(2 * FINE_STRUCTURE / math.pi * dipoles, 1e-9)

    # The spectrum in x = ω/ω_max is b/(x(1 + x)): within 7% of a lepton's splitting function
    # b(1 + (1 − x)²)/2x, and with a distribution function, (2x/(1 + x))^b, that inverts.
    root = jnp.exp(jnp.log(next(uniforms)) / exponent)
    threshold = masses[0] + masses[1]
    energy = root / (2 - root) * ((mass - threshold) * (mass + threshold) / (2 * mass))

    shares = charges[0] ** 2 * own_first, charges[1] ** 2 * own_second
    return jnp.where(next(uniforms) * (shares[0] + shares[1]) < shares[0], energy, -energy)


def _dipole(rapidity: Array) -> Array:
    """artanh(β)/β − 1, for two charges of relative velocity β = tanh(rapidity)."""
    rapidity = jnp.maximum(rapidity, 1e-2)
    return rapidity / jnp.tanh(rapidity) - 1
