"""The three ways to make events: selected and unweighted, weighted, and bare."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.fusion import computed_once
from diffadvocate._util.inputs import is_traced
from diffadvocate._util.precise import dot
from diffadvocate._util.random_numbers import Draws
from diffadvocate._util.sizes import capacity, first_rows
from diffadvocate.errors import InputError
from diffadvocate.physics import FourVector
from diffadvocate.simulation import detector as detection
from diffadvocate.simulation import phase_space
from diffadvocate.simulation.detector import Detector
from diffadvocate.simulation.events import MIN_EFFICIENCY, Events, Status
from diffadvocate.simulation.particles import Particle, Scalar
from diffadvocate.simulation.production import Production, b_production, produce
from diffadvocate.simulation.validation import (
    Bound,
    check_chain,
    check_size,
    decay_bounds,
    require,
    setup_bounds,
)

_13_TEV = b_production(13)
_LHCB = Detector()


def simulate(
    key: Array,
    decay: Particle,
    n: int,
    *,
    production: Production = _13_TEV,
    detector: Detector = _LHCB,
    radiation: bool = True,
) -> Events:
    """Simulate the production, the decay and the measurement of a particle.

    Bad arguments, and cuts that keep next to nothing, raise an `InputError`. Under `jit` and
    `vmap` they set the status instead. For gradients, see `simulate_weighted`.

    Args:
        decay: the chain, from `particle` or `named_decay`.
        production: the parent's spectra, by default those of b hadrons at 13 TeV.
        detector: the smearing and the cuts, by default like LHCb's.
        radiation: whether charged particles radiate photons in the decay.

    Returns:
        Exactly `n` unweighted `Events` whose visible tracks, once smeared, all pass the cuts.

    >>> from diffadvocate import b_to_k_v
    >>> at_mass = lambda mass: simulate(jax.random.key(0), b_to_k_v(mass), 1000)
    >>> jax.vmap(at_mass)(jnp.array([1.0, 2.0])).check()["mup"].px.shape
    (2, 1000)
    """
    setup = _prepare(key, decay, production, detector, *setup_bounds(production, detector))
    n = check_size(n)
    events = _checked(_selected(setup, n, n if is_traced(setup) else capacity(n), radiation))
    tracks, weights = first_rows([(events.tracks, events.weights)], n)
    return dataclasses.replace(events, tracks=tracks, weights=weights)


def simulate_weighted(
    key: Array,
    decay: Particle,
    n: int,
    *,
    production: Production = _13_TEV,
    detector: Detector = _LHCB,
    radiation: bool = True,
    softness: Scalar = 0.03,
) -> Events:
    """Simulate differentiably. The arguments are those of `simulate`.

    Momenta and weights are differentiable in the masses, widths, production and detector. The
    cuts are sigmoids, so that a gradient sees the events that cross them: `softness` is their
    scale in η, and twice their scale in pT/GeV. The mean weight is the acceptance.

    Returns:
        `n` `Events` from before the cuts, each weighted by how far it passes them.

    >>> from diffadvocate import b_to_k_v
    >>> key = jax.random.key(0)
    >>> slope = jax.grad(lambda mass: simulate_weighted(key, b_to_k_v(mass), 10**6).acceptance)
    """
    bounds = *setup_bounds(production, detector), Bound("softness", softness, 0.0)
    setup = _prepare(key, decay, production, detector, *bounds)
    return _checked(_weighted(setup, check_size(n), radiation, softness))


def decay_at_rest(key: Array, decay: Particle, n: int, *, radiation: bool = False) -> Events:
    """Simulate bare decays in the parent's rest frame, without production, smearing or cuts.

    Returns:
        `n` `Events` whose weights average 1. These vary only with a line shape, a density, or a
        decay to three or more.
    """
    return _checked(_weighted(_prepare(key, decay), check_size(n), radiation, None))


class _Setup(NamedTuple):
    key: Array
    decay: Particle
    production: Production | None
    detector: Detector | None
    valid: Array


def _prepare(
    key: Array,
    decay: Particle,
    production: Production | None = None,
    detector: Detector | None = None,
    *bounds: Bound,
) -> _Setup:
    if not hasattr(key, "dtype"):
        raise InputError(f"{key!r} is no random key. Make one with jax.random.key(seed).")
    check_chain(decay)
    valid = require(*decay_bounds(decay), *bounds)
    # One type for every number, or 3, 3.0 and an array's 3.0 would each compile anew.
    decay, production, detector = jax.tree.map(
        lambda x: jnp.asarray(x, float), (decay, production, detector)
    )
    return _Setup(key, decay, production, detector, jnp.asarray(valid, bool))


def _checked(events: Events) -> Events:
    return events if isinstance(events.status, jax.core.Tracer) else events.check()


def _batch_size() -> int:
    """A CPU is fastest while a batch stays in its cache; an accelerator needs far more."""
    return 4096 if jax.default_backend() == "cpu" else 2**16


def _candidates(
    setup: _Setup, batch: Array, size: int, radiation: bool
) -> tuple[Array, Array, Draws]:
    """Events before the cuts: momenta with axes (xyz, final particle, event), and weights."""
    decay, production, detector = setup.decay, setup.production, setup.detector
    steps, free = len(decay.final_state) - 1, phase_space.free_masses(decay)
    produced = production is not None
    draws = Draws(
        setup.key,
        batch,
        size,
        # The last one is left for the caller, to unweight with.
        uniforms=2 * produced + free + steps * (1 + radiation) + _weights_vary(decay),
        azimuths=produced + steps,
        normals=0 if detector is None else 3 * (steps + 1),
    )
    chain = phase_space.draw_chain(decay, draws)
    parent = jnp.zeros((3, size)) if production is None else produce(production, draws)
    bodies = phase_space.cascade(chain, parent, radiation, draws)
    true = jnp.stack([bodies[chain.final[member.label]] for member in decay.final_state], axis=1)

    def measured(detector: Detector) -> Array:
        return _where_visible(decay, detection.smear(detector, true, draws), true)

    momenta = true if detector is None else computed_once(lambda: measured(detector), batch)
    weights = jnp.broadcast_to(chain.weights, size)
    if decay.density is not None:
        weights *= computed_once(
            functools.partial(decay.density, _tracks(decay, true.swapaxes(0, 1))), batch
        )
    return momenta, weights, draws


def _weights_vary(decay: Particle) -> bool:
    return phase_space.free_masses(decay) > 0 or decay.density is not None


def _where_visible(decay: Particle, visible: Array, invisible: Array | bool | float) -> Array:
    flags = [[member.visible] for member in decay.final_state]
    return (
        visible
        if all(flag for (flag,) in flags)
        else jnp.where(jnp.array(flags), visible, invisible)
    )


def _tracks(decay: Particle, momenta: Any) -> dict[str, FourVector]:
    """Name the `momenta`, which are indexed by final particle, xyz and event."""
    return {
        member.label: FourVector(px, py, pz, jnp.full_like(px, member.mass))
        for member, (px, py, pz) in zip(decay.final_state, momenta, strict=True)
    }


def _nan_unless(ok: Array, values: Array) -> Array:
    """A failure must not look like a result. As a product, it spoils gradients too."""
    return values * jnp.where(ok, 1.0, jnp.nan)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _weighted(setup: _Setup, n: int, radiation: bool, softness: Scalar | None) -> Events:
    fewest = -(-n // _batch_size())
    # Batches that divide n leave nothing to trim, which saves a copy of the whole sample.
    batches = next((count for count in range(fewest, 2 * fewest) if n % count == 0), fewest)

    @jax.checkpoint  # A gradient would otherwise keep every intermediate of every event.
    def make(batch: Array) -> Any:
        momenta, produced, _ = _candidates(setup, batch, -(-n // batches), radiation)
        kept = produced
        if setup.detector is not None and softness is not None:
            efficiency = detection.efficiency(setup.detector, momenta, softness)
            kept *= math.prod(_where_visible(setup.decay, efficiency, 1.0))
        by_track = _nan_unless(setup.valid, momenta).swapaxes(0, 1)
        return [list(track) for track in by_track], kept, produced

    made = lax.map(make, jnp.arange(batches))
    momenta, kept, produced = jax.tree.map(lambda rows: rows.reshape(-1)[:n], made)
    if setup.detector is None and not _weights_vary(setup.decay):
        kept = produced = jnp.ones(n)  # As they are all equal, XLA may drop them from the loop.
    weights = kept / _nan_unless(setup.valid, produced.mean())
    status = jnp.where(setup.valid, Status.OK, Status.BAD_PARAMETERS)
    return Events(_tracks(setup.decay, momenta), weights, weights.mean(), status)


class _Harvest(NamedTuple):
    momenta: Array
    filled: Array
    batches: Array
    produced: Array
    accepted: Array
    max_weight: Array
    min_weight: Array


@functools.partial(jax.jit, static_argnums=(2, 3))
def _selected(setup: _Setup, n: Array, room: int, radiation: bool) -> Events:
    """Arrays of the length `room`, whose first `n` rows are the events."""
    # A vmapped loop would copy every sample's whole output at each turn, and leave the cache.
    run = jax.custom_batching.sequential_vmap(
        lambda both: _select(both[0], both[1], room, radiation)
    )
    momenta, acceptance, status = _refusing_gradients(run)((setup, n))
    results = momenta[..., :room].swapaxes(0, 1), jnp.ones(room), acceptance
    momenta, weights, acceptance = (_nan_unless(status == Status.OK, part) for part in results)
    return Events(_tracks(setup.decay, momenta), weights, acceptance, status)


def _select(setup: _Setup, n: Array, room: int, radiation: bool) -> tuple[Array, Array, Array]:
    decay, detector, size = setup.decay, setup.detector, _batch_size()
    assert detector is not None
    # Moving a whole batch would cost more than the usual cuts keep. Events are independent, so
    # dropping any beyond the quota biases nothing.
    quota = size * 3 // 8

    def worth_going_on(harvest: _Harvest) -> Array:
        # The grace of 20 events keeps an unlucky start from ending a viable run.
        viable = harvest.filled + 20 > harvest.batches * (size * MIN_EFFICIENCY)
        return setup.valid & viable & (harvest.filled < n)

    def add_batch(harvest: _Harvest) -> _Harvest:
        momenta, weights, draws = _candidates(setup, harvest.batches, size, radiation)
        keep = passed = _where_visible(decay, detection.passes(detector, momenta), True).all(axis=0)
        # The largest weight so far stands in for a bound that has no closed form. That
        # undersamples only the one-in-all-candidates-so-far share of phase space above it.
        max_weight = jnp.maximum(harvest.max_weight, weights.max())
        if _weights_vary(decay):
            keep &= draws.uniform(1)[0] * max_weight < weights
        rank = _running_count(keep)
        # The others go to one spare slot: to drop them would take a branch that is hard to predict.
        slots = jnp.where(keep, jnp.minimum(rank - 1, quota), quota)
        kept = jnp.zeros(quota + 1, jnp.int32).at[slots].set(jnp.arange(size, dtype=jnp.int32))[:-1]
        # Whatever lies beyond the last kept event is overwritten by the next batch.
        packed = momenta.at[:, :, kept].get(mode="promise_in_bounds")
        return _Harvest(
            momenta=lax.dynamic_update_slice_in_dim(harvest.momenta, packed, harvest.filled, 2),
            filled=harvest.filled + jnp.minimum(rank[-1], quota),
            batches=harvest.batches + 1,
            produced=harvest.produced + weights,
            accepted=harvest.accepted + jnp.where(passed, weights, 0.0),
            max_weight=max_weight,
            min_weight=jnp.minimum(harvest.min_weight, weights.min()),
        )

    none, zero = jnp.zeros((), jnp.int32), jnp.zeros(())
    empty = _Harvest(
        jnp.zeros((3, len(decay.final_state), room + quota)),
        none,
        none,
        jnp.zeros(size),
        jnp.zeros(size),
        zero,
        zero,
    )
    harvest = lax.while_loop(worth_going_on, add_batch, empty)
    status = jnp.where(harvest.filled < n, Status.TOO_FEW_SELECTED, Status.OK)
    if decay.density is not None:
        # Coefficients on the physical boundary dip below zero once they are rounded.
        is_density = harvest.min_weight / harvest.max_weight > -1e-3
        status = jnp.where(is_density & (harvest.max_weight < jnp.inf), status, Status.BAD_DENSITY)
    status = jnp.where(setup.valid, status, Status.BAD_PARAMETERS)
    return harvest.momenta, harvest.accepted.sum() / harvest.produced.sum(), status


def _running_count(flags: Array) -> Array:
    """`cumsum` as two products with triangular matrices, which on a CPU is several times faster."""
    rows = flags.reshape(-1, 32).astype(jnp.float32)
    within = dot(rows, np.tri(32, dtype=np.float32).T)
    before = dot(np.tri(len(rows), k=-1, dtype=np.float32), within[:, -1])
    return (within + before[:, None]).astype(jnp.int32).reshape(-1)


def _refusing_gradients(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def refuse(*_: Any) -> NoReturn:
        raise InputError(
            "simulate has no gradient, since one would miss the events that cross its cuts. "
            "Use simulate_weighted."
        )

    guarded = jax.custom_jvp(function)
    guarded.defjvp(refuse)
    return guarded
