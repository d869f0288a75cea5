"""Decay chains, distributed as Lorentz-invariant phase space times their resonances' lines.

An n-body decay is n − 1 two-body steps: each sheds one daughter from a system of those that
remain. The weight of a chain is the product of its steps' momenta, over the density with which
the free masses were drawn: each step's 1/mass cancels against the dm² of that mass.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.fusion import computed_once
from diffadvocate._util.random_numbers import Draws
from diffadvocate.physics import FourVector, boost, breakup_momentum
from diffadvocate.simulation.lineshape import draw_mass, lowest_mass
from diffadvocate.simulation.particles import Particle
from diffadvocate.simulation.radiation import photon_momentum


class Chain(NamedTuple):
    """A chain with its masses drawn. Body 0 is the parent, and step s makes 2s + 1 and 2s + 2."""

    masses: list[Array]
    charges: list[int]
    mothers: list[int]  # the body that each step splits
    final: dict[str, int]  # the body of each final particle
    weights: Array


def free_masses(decay: Particle) -> int:
    """How many masses vary from event to event. With none, all weights are equal."""
    return sum((p.width is not None) + max(len(p.daughters) - 2, 0) for p in decay.walk())


def draw_chain(decay: Particle, draws: Draws) -> Chain:
    """Draw every free mass, and lay the chain out as two-body steps."""
    mass, weights = jnp.asarray(decay.mass), jnp.ones(())
    if decay.width is not None:
        mass, weights = draw_mass(decay, jnp.inf, draws.uniform(1)[0])
    masses, charges, mothers, final = [mass], [decay.charge], [], {}

    waiting = [(decay, 0)]
    while waiting:
        particle, body = waiting.pop()
        if not particle.daughters:
            final[particle.label] = body
            continue
        # Neutral ones go first, so that a charged pair radiates as the one dipole that it is.
        daughters = sorted(particle.daughters, key=lambda daughter: daughter.charge != 0)
        own, factor = _daughter_masses(daughters, masses[body], draws)
        weights *= factor
        for shed, daughter in enumerate(daughters[:-1]):
            rest, density = _remaining_mass(masses[body] - own[shed], own[shed + 1 :], draws)
            weights *= breakup_momentum(masses[body], own[shed], rest) / density
            waiting.append((daughter, len(masses)))
            mothers.append(body)
            masses += [own[shed], rest]
            charges += [daughter.charge, charges[body] - daughter.charge]
            body = len(masses) - 1
        waiting.append((daughters[-1], body))
    return Chain(masses, charges, mothers, final, weights)


def cascade(chain: Chain, parent: Array, radiate: bool, draws: Draws) -> list[Array]:
    """The momentum of every body from the parent's, each with axes (xyz, event).

    Until the boosts, the steps are rows of one array, so that their code compiles once.
    """
    masses = jnp.stack(jnp.broadcast_arrays(*chain.masses)).reshape(len(chain.masses), -1)
    mothers = jnp.stack([masses[body] for body in chain.mothers])
    daughters = jnp.stack([masses[1::2], masses[2::2]])
    charges = np.array([chain.charges[1::2], chain.charges[2::2]])[..., None]
    along_axis = _momenta_at_rest(mothers, daughters, charges * radiate, draws)

    height = draws.uniform(len(mothers))
    cos_phi, sin_phi = draws.azimuth(len(mothers))
    sin_theta = 2 * jnp.sqrt(height * (1 - height))
    axes = jnp.stack([sin_theta * cos_phi, sin_theta * sin_phi, 2 * height - 1], axis=1)

    def in_lab(step: int, mother: Array) -> Array:
        px, py, pz = axes[step, :, None] * along_axis[:, step]
        at_rest = FourVector(px, py, pz, daughters[:, step])
        moving = boost(at_rest, FourVector(mother[0], mother[1], mother[2], mothers[step]))
        return jnp.stack([moving.px, moving.py, moving.pz], axis=1)

    momenta = [parent]
    for step, body in enumerate(chain.mothers):
        momenta += list(computed_once(partial(in_lab, step, momenta[body]), draws.batch))
    return momenta


def _momenta_at_rest(mass: Array, masses: Array, charges: np.ndarray, draws: Draws) -> Array:
    """Both daughters' momenta along the axis of each step. A photon takes away the balance."""
    if not charges.any():
        momentum = breakup_momentum(mass, *masses)
        return jnp.stack([momentum, -momentum])
    photon = photon_momentum(mass, masses, charges, draws)
    # The pair decays with the mass that the photon leaves, and recoils against it.
    energy = mass - jnp.abs(photon)
    # Rounding could take a pair of electrons below its threshold.
    pair_mass = jnp.sqrt(jnp.maximum(mass * (energy - jnp.abs(photon)), masses.sum(axis=0) ** 2))
    momentum = breakup_momentum(pair_mass, *masses)
    first = (momentum * energy - photon * jnp.sqrt(momentum**2 + masses[0] ** 2)) / pair_mass
    both = computed_once(lambda: lax.complex(first, -first - photon), draws.batch)
    return jnp.stack([both.real, both.imag])


def _daughter_masses(
    daughters: list[Particle], mass: Array, draws: Draws
) -> tuple[list[Array], Array]:
    """Each resonance draws from the room that the others leave, so no event is forbidden."""
    masses, weight = [jnp.asarray(lowest_mass(d)) for d in daughters], jnp.ones(())
    for index, daughter in enumerate(daughters):
        if daughter.width is not None:
            room = mass - sum(masses[:index] + masses[index + 1 :])
            masses[index], factor = draw_mass(daughter, room, draws.uniform(1)[0])
            weight *= factor
    return masses, weight


def _remaining_mass(
    ceiling: Array, masses: list[Array], draws: Draws
) -> tuple[Array, Array | float]:
    """The mass of a system of these particles, and the density with which it was drawn."""
    if len(masses) == 1:
        return masses[0], 1.0
    # The phase space of k slow particles grows as (kinetic energy)^((3k − 5)/2). Drawing from
    # that keeps the weights even where uniform masses would waste nearly every event.
    power, uniform = 1.5 * (len(masses) - 1), draws.uniform(1)[0]
    lowest = sum(masses)
    kinetic = jnp.maximum(ceiling - lowest, 1e-12) * jnp.exp(jnp.log(uniform) / power)
    return lowest + kinetic, power * uniform / kinetic
