"""Langevin chains, many at once in one compiled loop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from diffadvocate._util.random_numbers import key_words, threefry


class Chains(NamedTuple):
    """Where the Langevin chains ended, and whether each `diverged` on the way."""

    positions: Array
    """As (dimensions, chains). A chain that diverged is back at its start."""
    diverged: Array
    acceptance: Array
    """The share of each chain's steps that were taken."""


class _Point(NamedTuple):
    positions: Array
    energies: Array
    drift: Array


def langevin(
    energy: Callable[[Array], Array],
    starts: Array,
    key: Array,
    *,
    steps: int,
    step_size: Any,
    metropolis: bool = False,
    max_drift: Any = math.inf,
    confine: Callable[[Array], Array] = lambda positions: positions,
) -> Chains:
    """Draw from the density exp(−E) by steps of x ← x − λ ∇E + √(2λ) ε, with Gaussian noise ε.

    A chain has diverged if it meets an energy or a force that is not finite, or if its energy
    rises far more than heat explains. The positions can be differentiated in reverse mode, with
    the noise and Metropolis's choices held fixed.

    Args:
        energy: from (dimensions, chains) to each chain's E. With the chains along the last axis,
            narrow networks fill a CPU's vector registers.
        step_size: λ, for all chains or for each.
        metropolis: reject steps so that the density is exact. Else its error is of the order of λ.
        max_drift: λ ∇E is shortened to this root mean square over the dimensions.
        confine: brings positions back into the allowed region. With `metropolis`, a step that
            needs it is rejected.

    Returns:
        The `Chains` after `steps` steps from `starts`, which is (dimensions, chains).

    >>> starts, key = jnp.zeros((1, 20_000)), jax.random.key(0)
    >>> chains = langevin(lambda x: (x[0] - 3) ** 2 / 2, starts, key, steps=300, step_size=0.03)
    >>> round(float(chains.positions.mean()), 1), round(float(chains.positions.std()), 1)
    (3.0, 1.0)
    """
    width = jnp.sqrt(2 * step_size)

    def surveyed(positions: Array) -> _Point:
        energies, pull_back = jax.vjp(energy, positions)
        drift = step_size * pull_back(jnp.ones_like(energies))[0]
        excess = (drift**2).mean(axis=0) / max_drift**2
        # A force that is not finite makes the energy NaN.
        return _Point(positions, energies + 0 * excess, drift * lax.rsqrt(jnp.maximum(excess, 1)))

    def step(old: _Point, index: Array) -> tuple[_Point, Any]:
        noise, chance = _draws(key, starts.shape, index)
        # Step 0 only surveys the start, so that the energy is compiled once.
        free = old.positions - old.drift + (index > 0) * width * noise
        confined = jnp.where(index > 0, confine(free), free).astype(starts.dtype)
        new = surveyed(confined)
        if not metropolis:
            return new, (new.energies, jnp.ones(new.energies.shape, bool))
        back = (old.drift + new.drift) / width - noise
        odds = old.energies - new.energies + (noise**2 - back**2).sum(axis=0) / 2
        taken = (index == 0) | ((jnp.log(chance) < odds) & (confined == free).all(axis=0))
        kept = jax.tree.map(lambda this, last: jnp.where(taken, this, last), new, old)
        return kept, (new.energies, taken)

    first = _Point(starts, jnp.zeros_like(starts[0]), jnp.zeros_like(starts))
    last, (energies, taken) = lax.scan(step, first, jnp.arange(steps + 1, dtype=jnp.uint32))
    # In equilibrium each dimension holds an energy of about 1/2.
    ceiling = 2 * abs(energies[0]) + 10 * len(starts) + 100
    diverged = ~(jnp.isfinite(energies).all(axis=0) & (last.energies <= ceiling))
    return Chains(jnp.where(diverged, starts, last.positions), diverged, taken[1:].mean(axis=0))


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """As `jax.random.normal`, which on a CPU would cost more than a small network's gradient."""
    return _draws(key, shape, 0)[0]


def _draws(key: Array, shape: tuple[int, ...], stream: Any) -> tuple[Array, Array]:
    """Gaussian numbers, and one uniform number for each chain."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    left, right = threefry(key_words(key), jnp.uint32(stream), counters)
    first, second = (((bits >> 9).astype(jnp.float32) + 0.5) / 2**23 for bits in (left, right[0]))
    return 2**0.5 * lax.erf_inv(2 * first - 1), second
