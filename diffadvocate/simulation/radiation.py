"""Final-state radiation in a two-body decay.

Soft photons have the spectrum b·dω/ω, where b is the eikonal current of the parent and its
daughters, squared and integrated over angles (Yennie, Frautschi and Suura, 1961). Their emission
is summed to all orders and given to one photon, which flies along a charged daughter.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.random_numbers import Draws
from diffadvocate.physics import breakup_momentum

FINE_STRUCTURE = 1 / 137.036


def photon_momentum(mass: Array, masses: Array, charges: np.ndarray, draws: Draws) -> Array:
    """The photon's momentum along the first daughter, in the parent's rest frame.

    Each row of `mass` is a decay; `masses` and `charges` have its two daughters on a first axis.
    """
    # A neutral daughter, which may be massless, drops out whatever its rapidity.
    speed = breakup_momentum(mass, *masses) / jnp.where(charges == 0, 1.0, masses)
    first, second = jnp.log(speed + jnp.sqrt(1 + speed**2))
    # artanh(β)/β − 1, for each pair of the three charges at relative velocity β.
    rapidities = jnp.maximum(jnp.stack([first, second, first + second]), 1e-2)
    dipoles = rapidities / jnp.tanh(rapidities) - 1
    strengths = np.stack([*(charges.sum(axis=0) * charges), -charges.prod(axis=0)])
    exponent = 2 * FINE_STRUCTURE / math.pi * (strengths * dipoles).sum(axis=0)

    # One number picks the daughter; its place within that daughter's share is uniform again.
    shares = charges**2 * dipoles[:2] + 1e-12
    split, uniform = shares[0] / (shares[0] + shares[1]), draws.uniform(len(mass))
    # Photons harden away from the split, so moving it changes none by a jump.
    along_first = uniform < split
    place = jnp.where(along_first, split - uniform, uniform - split) / jnp.where(
        along_first, split, 1 - split
    )

    # The spectrum in x = ω/ω_max is b/(x(1 + x)): within 7% of a lepton's splitting function
    # b(1 + (1 − x)²)/2x, and with a distribution function, (2x/(1 + x))^b, that inverts.
    root = jnp.exp(jnp.log(jnp.maximum(place, 1e-9)) / jnp.maximum(exponent, 1e-9))
    threshold = masses[0] + masses[1]
    highest = (mass - threshold) * (mass + threshold) / (2 * mass)
    return jnp.where(along_first, highest, -highest) * root / (2 - root)
