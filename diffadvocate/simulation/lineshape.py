"""The mass of a resonance, from a relativistic Breit–Wigner line, or of a continuum."""

import math

import jax.numpy as jnp
from jax import Array

from diffadvocate._util.random_numbers import azimuth
from diffadvocate.physics import breakup_momentum
from diffadvocate.simulation.particles import Particle, Scalar

REACH = 15
"""A line ends this many widths from its pole."""

RADIUS = 3.0
"""Of the Blatt–Weisskopf barrier, in 1/GeV."""


def threshold(particle: Particle) -> Scalar:
    """The least mass that makes its daughters."""
    return sum(map(lowest_mass, particle.daughters), 0.0)


def lowest_mass(particle: Particle) -> Scalar:
    if particle.width is None:
        return particle.mass
    reach = 0 if particle.continuum else REACH * particle.width
    return jnp.maximum(particle.mass - reach, threshold(particle))


def draw_mass(particle: Particle, ceiling: Scalar, uniform: Array) -> tuple[Array, Array]:
    """Masses up to `ceiling` from a Cauchy line, and the weights that make it the true one.

    The weights hold the propagator and the barrier. The phase space of the decay that makes the
    resonance, and of its own, is the caller's.
    """
    assert particle.width is not None
    if particle.continuum:
        lowest = lowest_mass(particle)
        span = jnp.maximum(jnp.minimum(particle.mass + particle.width, ceiling) - lowest, 0)
        return lowest + span * uniform, span
    pole, half_width = particle.mass, particle.width / 2
    highest = jnp.minimum(pole + REACH * particle.width, ceiling)
    low, high = (jnp.arctan((end - pole) / half_width) for end in (lowest_mass(particle), highest))
    cosine, sine = azimuth(0.5 + (low + (high - low) * uniform) / (2 * math.pi))
    offset = half_width * sine / cosine
    mass = pole + offset

    barrier, width = jnp.ones(()), particle.width
    if len(particle.daughters) == 2 and all(d.width is None for d in particle.daughters):
        masses = [daughter.mass for daughter in particle.daughters]
        momentum, at_pole = breakup_momentum(mass, *masses), breakup_momentum(pole, *masses)
        barrier = _barrier(momentum, particle.orbital) / _barrier(at_pole, particle.orbital)
        width = width * barrier * (momentum / at_pole) * (pole / mass)
    propagator = pole**2 / ((offset * (mass + pole)) ** 2 + (pole * width) ** 2)
    return mass, barrier * propagator * (offset**2 + half_width**2) * (high - low)


def _barrier(momentum: Array, orbital: int) -> Array:
    """The squared Blatt–Weisskopf factor, 1/|z·h_L(z)|² with z = momentum × radius."""
    square = (RADIUS * momentum) ** 2
    hankel = sum(
        math.perm(orbital + k, 2 * k) * math.comb(2 * k, k) / 4**k * square ** (orbital - k)
        for k in range(orbital + 1)
    )
    return square**orbital / hankel
