"""Decay chains, distributed as Lorentz-invariant phase space times their resonances' lines.

An n-body decay is n − 1 two-body steps: each sheds one daughter from a system of those that
remain. The weight of a chain is the product of its steps' momenta, over the density with which
the free masses were drawn (F. James, CERN 68-15).
"""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from diffadvocate.physics import FourVector, boost, breakup_momentum
from diffadvocate.simulation import radiation
from diffadvocate.simulation.lineshape import draw_mass, lowest_mass
from diffadvocate.simulation.particles import Particle
from diffadvocate.simulation.random import azimuth


def free_masses(decay: Particle) -> int:
    """How many masses vary from event to event. With none, all weights are equal."""
    return sum((p.width is not None) + max(len(p.daughters) - 2, 0) for p in decay.walk())


def draws(decay: Particle, radiate: bool) -> int:
    """The most random numbers that one event takes."""
    steps = len(decay.final_state) - 1
    return free_masses(decay) + steps * (2 + radiate * radiation.DRAWS)


def parent_mass(decay: Particle, uniforms: Iterator[Array]) -> tuple[Array, Array]:
    """The mass of the head of the chain, and its weight."""
    if decay.width is None:
        return jnp.asarray(decay.mass), jnp.ones(())
    return draw_mass(decay, jnp.inf, next(uniforms))


def cascade(
    particle: Particle, vector: FourVector, radiate: bool, uniforms: Iterator[Array]
) -> tuple[dict[str, FourVector], Array]:
    """The final particles that come of `particle` when it moves as `vector`, and their weight."""
    if not particle.daughters:
        return {particle.label: vector}, jnp.ones(())
    # Neutral ones go first, so that a charged pair radiates as the one dipole that it is.
    daughters = sorted(particle.daughters, key=lambda daughter: daughter.charge != 0)
    masses, weight = _daughter_masses(daughters, vector.mass, uniforms)

    vectors, system = [], vector
    for shed in range(len(daughters) - 1):
        rest, density = _remaining_mass(system.mass - masses[shed], masses[shed + 1 :], uniforms)
        weight *= breakup_momentum(system.mass, masses[shed], rest) / density
        charges = daughters[shed].charge, sum(d.charge for d in daughters[shed + 1 :])
        leaving, system = _two_body(
            system, (masses[shed], rest), charges if radiate else (0, 0), uniforms
        )
        vectors.append(leaving)

    final = {}
    for daughter, moving in zip(daughters, [*vectors, system], strict=True):
        descendants, factor = cascade(daughter, moving, radiate, uniforms)
        final |= descendants
        weight *= factor
    return final, weight


def _daughter_masses(
    daughters: list[Particle], mass: Array, uniforms: Iterator[Array]
) -> tuple[list[Array], Array]:
    """Each resonance draws from the room that the others leave, so no event is forbidden."""
    masses, weight = [jnp.asarray(lowest_mass(d)) for d in daughters], jnp.ones(())
    for index, daughter in enumerate(daughters):
        if daughter.width is not None:
            room = mass - sum(masses[:index] + masses[index + 1 :])
            masses[index], factor = draw_mass(daughter, room, next(uniforms))
            weight *= factor
    return masses, weight


def _remaining_mass(
    ceiling: Array, masses: list[Array], uniforms: Iterator[Array]
) -> tuple[Array, Array | float]:
    """The mass of a system of these particles, and the density with which it was drawn."""
    if len(masses) == 1:
        return masses[0], 1.0
    # The phase space of k slow particles grows as (kinetic energy)^((3k − 5)/2). Drawing from
    # that keeps the weights even where uniform masses would waste nearly every event.
    power, uniform = 1.5 * (len(masses) - 1), next(uniforms)
    lowest = sum(masses)
    kinetic = jnp.maximum(ceiling - lowest, 1e-12) * jnp.exp(jnp.log(uniform) / power)
    return lowest + kinetic, power * uniform / kinetic


def _two_body(
    parent: FourVector,
    masses: tuple[Array, Array],
    charges: tuple[int, int],
    uniforms: Iterator[Array],
) -> tuple[FourVector, FourVector]:
    """An isotropic decay. If a daughter is charged, a photon takes away some momentum."""
    height = next(uniforms)
    cos_theta, sin_theta = 2 * height - 1, 2 * jnp.sqrt(height * (1 - height))
    cos_phi, sin_phi = azimuth(next(uniforms))
    axis = sin_theta * cos_phi, sin_theta * sin_phi, cos_theta

    if any(charges):
        photon = radiation.photon_momentum(parent.mass, masses, charges, uniforms)
        # The pair decays with the mass that the photon leaves, and recoils against it.
        energy = parent.mass - jnp.abs(photon)
        pair_mass = jnp.sqrt(parent.mass * (energy - jnp.abs(photon)))
        momentum = breakup_momentum(pair_mass, *masses)
        first = (momentum * energy - photon * jnp.sqrt(momentum**2 + masses[0] ** 2)) / pair_mass
        second = -first - photon
    else:
        first = breakup_momentum(parent.mass, *masses)
        second = -first

    def moving(momentum: Array, mass: Array) -> FourVector:
        at_rest = FourVector(momentum * axis[0], momentum * axis[1], momentum * axis[2], mass)
        return boost(at_rest, parent)

    return moving(first, masses[0]), moving(second, masses[1])
