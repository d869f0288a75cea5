"""Events drawn from an autoencoder's own density, exp(−error / T)."""

import math
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from diffadvocate.ml.anomaly.autoencoder import Autoencoder, is_dense, on_sphere
from diffadvocate.ml.langevin import Chains, langevin, normal

# The longest drift of one step, in standard deviations of the codes or of the features.
MAX_DRIFT = 0.5
# Codes stay within this many standard deviations of the events' mean code.
CODE_REACH = 4.0
# Metropolis-adjusted Langevin chains mix fastest near this (Roberts and Rosenthal, 1998).
ACCEPTANCE = 0.574


@flax.struct.dataclass
class Landscape:
    """An autoencoder as it scores, on flat events and codes with the chains along the last axis."""

    network: Autoencoder = flax.struct.field(pytree_node=False)
    event_shape: tuple[int, ...] = flax.struct.field(pytree_node=False)
    variables: Any

    def encode(self, events: Array) -> Array:
        if is_dense(self.network):
            codes = self._dense("encoder", events)
            return on_sphere(codes, axis=0) if self.network.spherical else codes
        return self._encode_rows(events.T).reshape(events.shape[1], -1).T

    def decode(self, codes: Array) -> Array:
        if is_dense(self.network):
            return self._dense("decoder", codes)
        rows = jnp.zeros((1, *self.event_shape), codes.dtype)
        shape = jax.eval_shape(self._encode_rows, rows).shape[1:]
        return self._apply("decode", codes.T.reshape(-1, *shape)).T

    def error(self, events: Array) -> Array:
        return ((self.decode(self.encode(events)) - events) ** 2).mean(axis=0)

    def _dense(self, part: str, columns: Array) -> Array:
        variables = {"params": self.variables["params"][part]}
        return getattr(self.network, part).on_columns(variables, columns)

    def _encode_rows(self, rows: Array) -> Array:
        return self._apply("encode", rows.reshape(-1, *self.event_shape))

    def _apply(self, method: str, rows: Array) -> Any:
        return self.network.apply(self.variables, rows, method=method)


class Replay(NamedTuple):
    """Where earlier chains ended, each as (batches, dimensions, chains)."""

    codes: Array
    events: Array
    """Without dimensions unless the chains persist."""
    code_mean: Array
    code_spread: Array
    pace: Array
    """The factor by which the step size has been adapted."""
    turn: Array
    """How many batches have been drawn. They take their turns in a ring."""


@flax.struct.dataclass
class Sampler:
    """The resolved `NAESettings`. Only its whole numbers need compiling again if they change."""

    steps: int = flax.struct.field(pytree_node=False)
    latent_steps: int = flax.struct.field(pytree_node=False)
    persistent: bool = flax.struct.field(pytree_node=False)
    metropolis: bool = flax.struct.field(pytree_node=False)
    step_size: Any
    latent_step_size: Any
    latent_temperature: Any
    temperature: Any
    replay: Any
    typical_error: Any
    """The unit of `latent_temperature`, and of the errors in the loss."""
    lower: Any
    upper: Any
    """The box in which the density is normalised, as (dimensions, 1)."""

    def fresh_replay(self, landscape: Landscape, events: Array, key: Array, shape: Any) -> Replay:
        """A buffer of (batches, chains) random codes, spread like those of `events`."""
        batches, chains = shape
        mean, spread = _moments(landscape, events)
        noise = normal(key, (len(mean), batches * chains))
        codes = _confined(landscape, mean, spread, mean + spread * noise)
        decoded = self._boxed(landscape.decode(codes)) if self.persistent else codes[:0]
        ring = (each.reshape(len(each), *shape).swapaxes(0, 1) for each in (codes, decoded))
        return Replay(*ring, mean, spread, jnp.float32(1), jnp.int32(0))  # type: ignore[call-arg]

    def starts(
        self, landscape: Landscape, replay: Replay, batches: Array, key: Array
    ) -> tuple[Chains, Array]:
        """The latent chains of some batches of the buffer, and where their input chains start."""
        mean, spread = replay.code_mean, replay.code_spread
        choice, fresh, walk = jax.random.split(key, 3)
        old_codes, old_events = (jnp.concatenate(ring[batches], axis=1) for ring in replay[:2])
        replayed = jax.random.uniform(choice, old_codes.shape[1:]) < self.replay
        codes = jnp.where(replayed, old_codes, mean + spread * normal(fresh, old_codes.shape))

        def energy(pulls: Array) -> Array:
            errors = landscape.error(self._boxed(landscape.decode(pulls * spread)))
            return errors / (self.latent_temperature * self.typical_error)

        def confine(pulls: Array) -> Array:
            return _confined(landscape, mean, spread, pulls * spread) / spread

        chains = langevin(
            energy,
            confine(codes / spread),
            walk,
            steps=self.latent_steps,
            step_size=self.latent_step_size,
            max_drift=MAX_DRIFT,
            confine=confine,
        )
        codes = chains.positions * spread
        events = self._boxed(landscape.decode(codes))
        if self.persistent:
            events = jnp.where(replayed, old_events, events)
        return chains._replace(positions=codes), events

    def relax(self, landscape: Landscape, starts: Array, key: Array, pace: Any) -> Chains:
        """The chains in input space, with a factor on the step size of all or of each."""
        return langevin(
            lambda events: landscape.error(events) / self.temperature,
            starts,
            key,
            steps=self.steps,
            # So that the drift is `step_size` times the residual, whatever the temperature.
            step_size=pace * self.step_size * self.temperature * len(starts) / 2,
            metropolis=self.metropolis,
            max_drift=MAX_DRIFT,
            confine=self._boxed,
        )

    def stored(
        self, landscape: Landscape, replay: Replay, codes: Array, negatives: Chains, events: Array
    ) -> Replay:
        """The buffer after one batch. A chain that diverged leaves its old entry there."""
        batch = replay.turn % len(replay.codes)

        def put(ring: Array, new: Array) -> Array:
            return ring.at[batch].set(jnp.where(negatives.diverged, ring[batch], new))

        kept = put(replay.events, negatives.positions) if self.persistent else replay.events
        surplus = negatives.acceptance.mean() - ACCEPTANCE if self.metropolis else 0
        pace = replay.pace * jnp.exp(0.2 * surplus)
        moments = _moments(landscape, events)
        return Replay(put(replay.codes, codes), kept, *moments, pace, replay.turn + 1)

    def _boxed(self, events: Array) -> Array:
        return jnp.clip(events, self.lower, self.upper)


def _moments(landscape: Landscape, events: Array) -> tuple[Array, Array]:
    """The mean and spread of new codes: those of the events' codes, or of the whole sphere."""
    codes = landscape.encode(events)
    mean, spread = codes.mean(axis=1, keepdims=True), codes.std(axis=1, keepdims=True) + 1e-6
    if landscape.network.spherical:
        return jnp.zeros_like(mean), jnp.full_like(spread, 1 / math.sqrt(len(codes)))
    return mean, spread


def _confined(landscape: Landscape, mean: Array, spread: Array, codes: Array) -> Array:
    if landscape.network.spherical:
        return on_sphere(codes, axis=0)
    return jnp.clip(codes, mean - CODE_REACH * spread, mean + CODE_REACH * spread)
