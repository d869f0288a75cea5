"""The three ways to make events: selected and unweighted, weighted, and bare."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax

from diffadvocate.errors import InputError
from diffadvocate.physics import FourVector
from diffadvocate.simulation import detector as detection
from diffadvocate.simulation import phase_space, random
from diffadvocate.simulation import production as producing
from diffadvocate.simulation.detector import Detector
from diffadvocate.simulation.events import MIN_EFFICIENCY, Events, Status
from diffadvocate.simulation.particles import Particle, Scalar
from diffadvocate.simulation.production import Production, b_production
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
    """Exactly `n` unweighted events whose visible tracks, once smeared, all pass the cuts.

    >>> events = simulate(jax.random.key(0), b_to_k_v(1.5), 100_000)
    >>> sweep = jax.vmap(lambda mass: simulate(key, b_to_k_v(mass), 100_000))(masses).check()

    Bad arguments, and cuts that keep next to nothing, raise an `InputError`. Under `jit` and
    `vmap` they set the status instead. For gradients, see `simulate_weighted`.
    """
    setup = _prepare(key, decay, production, detector)
    return _checked(_selected(setup, check_size(n), radiation))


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
    """`n` events before the cuts, each weighted by how far it passes them.

    Momenta and weights are differentiable in the masses, widths, production and detector. The
    cuts are sigmoids, so that a gradient sees the events that cross them: `softness` is their
    scale in η, and twice their scale in pT/GeV. The mean weight is the acceptance.

    >>> slope = jax.grad(lambda mass: simulate_weighted(key, b_to_k_v(mass), 10**6).acceptance)
    """
    setup = _prepare(key, decay, production, detector, Bound("softness", softness, 0.0))
    return _checked(_weighted(setup, check_size(n), radiation, softness))


def decay_at_rest(key: Array, decay: Particle, n: int, *, radiation: bool = False) -> Events:
    """`n` bare decays in the parent's rest frame: no production, smearing or cuts.

    The weights average 1. They vary only with a line shape, or a decay to three or more.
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
    if jnp.shape(key) == () and not jax.dtypes.issubdtype(
        getattr(key, "dtype", int), jax.dtypes.prng_key
    ):
        raise InputError(f"{key!r} is no random key. Make one with jax.random.key(seed).")
    check_chain(decay)
    if production is not None and detector is not None:
        bounds += tuple(setup_bounds(production, detector))
    valid = require(*decay_bounds(decay), *bounds)
    # One type for every number, or 3, 3.0 and an array's 3.0 would each compile anew.
    numbers = jax.tree.map(lambda x: jnp.asarray(x, float), (decay, production, detector))
    return _Setup(key, *numbers, jnp.asarray(valid, bool))


def _checked(events: Events) -> Events:
    return events if isinstance(events.status, jax.core.Tracer) else events.check()


def _batch_size() -> int:
    """A CPU is fastest while a batch stays in its cache; an accelerator needs far more."""
    return 2048 if jax.default_backend() == "cpu" else 2**17


class _Batch(NamedTuple):
    """Candidates before the cuts. The axes of `tracks` are the final state and the events."""

    tracks: FourVector
    weights: Array
    spare_uniform: Array


def _candidates(setup: _Setup, index: Array, radiation: bool) -> _Batch:
    decay, size = setup.decay, _batch_size()
    final_state = decay.final_state
    smearing = 0 if setup.detector is None else detection.DRAWS * len(final_state)
    rows = smearing + phase_space.draws(decay, radiation) + bool(phase_space.free_masses(decay))
    rows += 0 if setup.production is None else producing.DRAWS
    table = random.uniforms(random.key_words(setup.key), index, rows, size)
    uniforms = iter(table[smearing:])

    mass, line_weight = phase_space.parent_mass(decay, uniforms)
    if setup.production is None:
        parent = FourVector(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()), mass)
    else:
        parent = producing.produce(setup.production, mass, uniforms)
    final, weights = phase_space.cascade(decay, parent, radiation, uniforms)
    # Each inner mass cancels between its dm² and its own phase space; the parent's is left.
    weights = jnp.broadcast_to(weights * line_weight, size)

    tracks = jax.tree.map(
        lambda *rows: jnp.stack(rows).reshape(len(rows), -1),
        *(final[member.label] for member in final_state),
    )
    if setup.detector is not None:
        noise = table[:smearing].reshape(detection.DRAWS, len(final_state), size)
        smeared = detection.smear(setup.detector, tracks, noise)
        tracks = jax.tree.map(functools.partial(_where_visible, decay), smeared, tracks)
    return _Batch(tracks, weights, table[-1])


def _where_visible(decay: Particle, visible: Array, invisible: Array | bool | float) -> Array:
    flags = [[member.visible] for member in decay.final_state]
    return (
        visible
        if all(flag for (flag,) in flags)
        else jnp.where(jnp.array(flags), visible, invisible)
    )


def _events(
    decay: Particle, momenta: Array, weights: Array, acceptance: Array, status: Array
) -> Events:
    """Name the `momenta`, whose axes are the final state, xyz and the events."""
    poison = jnp.where(status == Status.OK, 1.0, jnp.nan)
    tracks = {
        member.label: FourVector(
            *(poison * row for row in momentum), jnp.full_like(weights, member.mass)
        )
        for member, momentum in zip(decay.final_state, momenta, strict=True)
    }
    return Events(tracks, poison * weights, poison * acceptance, status)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _weighted(setup: _Setup, n: int, radiation: bool, softness: Scalar | None) -> Events:
    @jax.checkpoint  # A gradient would otherwise keep kilobytes for each event.
    def batch(index: Array) -> Any:
        tracks, weights, _ = _candidates(setup, index, radiation)
        kept = weights
        if setup.detector is not None and softness is not None:
            efficiency = detection.efficiency(setup.detector, tracks, softness)
            kept *= _where_visible(setup.decay, efficiency, 1.0).prod(axis=0)
        return (
            [list(rows) for rows in zip(tracks.px, tracks.py, tracks.pz, strict=True)],
            weights,
            kept,
        )

    batches = lax.map(batch, jnp.arange(-(-n // _batch_size())))
    momenta, produced, kept = jax.tree.map(lambda rows: rows.reshape(-1)[:n], batches)
    weights = kept / produced.mean()
    status = jnp.where(setup.valid, Status.OK, Status.BAD_PARAMETERS)
    return _events(setup.decay, momenta, weights, weights.mean(), status)


class _Harvest(NamedTuple):
    momenta: Array
    count: Array
    batches: Array
    produced: Array
    accepted: Array
    max_weight: Array


@functools.partial(jax.jit, static_argnums=(1, 2))
def _selected(setup: _Setup, n: int, radiation: bool) -> Events:
    # A vmapped loop would copy every sample's whole output at each turn, and leave the cache.
    run = jax.custom_batching.sequential_vmap(lambda setup: _select(setup, n, radiation))
    return _refusing_gradients(run)(setup)


def _select(setup: _Setup, n: int, radiation: bool) -> Events:
    decay, detector, size = setup.decay, setup.detector, _batch_size()
    assert detector is not None

    def worth_going_on(harvest: _Harvest) -> Array:
        # The grace of 20 events keeps an unlucky start from ending a viable run.
        viable = harvest.count + 20 > harvest.batches * (size * MIN_EFFICIENCY)
        return setup.valid & viable & (harvest.count < n)

    def add_batch(harvest: _Harvest) -> _Harvest:
        tracks, weights, uniform = _candidates(setup, harvest.batches, radiation)
        keep = passed = _where_visible(decay, detection.passes(detector, tracks), True).all(axis=0)
        # The largest weight so far stands in for a bound that has no closed form. That
        # undersamples only the one-in-all-candidates-so-far share of phase space above it.
        max_weight = jnp.maximum(harvest.max_weight, weights.max())
        if phase_space.free_masses(decay):
            keep &= uniform * max_weight < weights
        rank = _running_count(keep)
        slots = jnp.where(keep, harvest.count + rank - 1, n)
        rows = tracks.momentum.swapaxes(0, 1)
        return _Harvest(
            momenta=harvest.momenta.at[slots].set(rows, mode="drop"),
            count=harvest.count + rank[-1],
            batches=harvest.batches + 1,
            produced=harvest.produced + weights.sum(),
            accepted=harvest.accepted + jnp.where(passed, weights, 0.0).sum(),
            max_weight=max_weight,
        )

    none, zero = jnp.zeros((), jnp.int32), jnp.zeros(())
    empty = _Harvest(jnp.zeros((n, len(decay.final_state), 3)), none, none, zero, zero, zero)
    harvest = lax.while_loop(worth_going_on, add_batch, empty)
    status = jnp.where(harvest.count < n, Status.TOO_FEW_SELECTED, Status.OK)
    status = jnp.where(setup.valid, status, Status.BAD_PARAMETERS)
    momenta = jnp.moveaxis(harvest.momenta, 0, -1)
    return _events(decay, momenta, jnp.ones(n), harvest.accepted / harvest.produced, status)


def _running_count(flags: Array) -> Array:
    """`cumsum`, from bit counts within words of 32 flags; on a CPU it is several times faster."""
    bits = jnp.arange(32, dtype=jnp.uint32)
    words = (flags.reshape(-1, 32).astype(jnp.uint32) << bits).sum(axis=1, dtype=jnp.uint32)
    within = lax.population_count(words[:, None] << (31 - bits)).astype(jnp.int32)
    totals = lax.population_count(words).astype(jnp.int32)
    return (within + (jnp.cumsum(totals) - totals)[:, None]).reshape(-1)


def _refusing_gradients(function: Callable[[_Setup], Events]) -> Callable[[_Setup], Events]:
    def refuse(*_: Any) -> NoReturn:
        raise InputError(
            "simulate has no gradient, since one would miss the events that cross its cuts. "
            "Use simulate_weighted."
        )

    guarded = jax.custom_jvp(function)
    guarded.defjvp(refuse)
    return guarded
