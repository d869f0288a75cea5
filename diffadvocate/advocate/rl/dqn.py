"""Deep Q-learning as a pure `init` and `step`, with the environment compiled in."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.advocate.parametric.hypothesis import BestFit
from diffadvocate.advocate.rl import values
from diffadvocate.advocate.rl.environment import (
    LARGEST_STEP,
    SOLVED,
    Environment,
    Episodes,
    Walk,
    choose,
    reward,
)
from diffadvocate.advocate.rl.replay import Replay, Transitions
from diffadvocate.advocate.rl.settings import UNLIMITED, DQNSettings


class Tally(NamedTuple):
    """An amount of experience: what is done, or a budget that ends with either of the two."""

    steps: Array | int = UNLIMITED
    episodes: Array | int = UNLIMITED


class Explorer(NamedTuple):
    """What changes at every step in the environment."""

    walk: Walk
    best: BestFit
    done: Tally
    refused_starts: Array
    """In a row."""


class Learner(NamedTuple):
    """What changes at every update: the network, and Adam's state."""

    network: values.Network
    moments: optax.OptState

    @classmethod
    def of(cls, network: values.Network) -> "Learner":
        return cls(network, optax.scale_by_adam().init(network))

    def stepped(self, gradient: values.Network, rate: Array) -> "Learner":
        direction, moments = optax.scale_by_adam().update(gradient, self.moments)
        return Learner(optax.tree.add_scale(self.network, -rate, direction), moments)


class DQNState(NamedTuple):
    key_data: Array
    explorer: Explorer
    learner: Learner
    replay: Replay


@dataclasses.dataclass(frozen=True)
class DQN:
    """Deep Q-learning as `init` and a step for `train`. Both work under `jit` and `vmap`."""

    settings: DQNSettings

    def init(self, key: Array, environment: Environment) -> DQNState:
        """Return the state before the first step: a random network and an empty memory."""
        walk = environment.init()
        inputs, hidden = walk.observation.size, tuple(self.settings.hidden)
        key, network_key = jax.random.split(key)
        network = values.init_network(network_key, inputs, hidden, environment.actions)
        none = jnp.int32(0)
        return DQNState(
            jax.random.key_data(key),
            Explorer(walk, walk.fit, Tally(none, none), none),
            Learner.of(network),
            Replay.empty(self.settings.replay_capacity, inputs),
        )

    def step(
        self, state: DQNState, data: tuple[Environment, Tally]
    ) -> tuple[DQNState, tuple[Array, Episodes]]:
        """One round: steps in the environment, and then the updates that they have earned.

        The network as the round finds it is the round's target network. So the schedule is in
        the loops' lengths, and needs no branch on a counter. Once the budget is spent nothing
        more is learnt, met or recorded.

        Args:
            data: the environment, and the budget.

        Returns:
            The state, and for each step whether an episode ended and how it stood.
        """
        settings, (environment, budget) = self.settings, data
        network = state.learner.network
        key, draw_key = jax.random.split(jax.random.wrap_key_data(state.key_data))
        # The whole round's random numbers: one at a time, they would cost more than the steps.
        for_steps = settings.steps_per_round * (3 + environment.step_unit.size)
        for_updates = settings.updates_per_round * settings.batch
        uniform = jax.random.uniform(draw_key, (for_steps + for_updates,))

        explorer, (transitions, moved, record) = jax.lax.scan(
            lambda explorer, uniform: self._explore(explorer, uniform, network, *data),
            state.explorer,
            uniform[:for_steps].reshape(settings.steps_per_round, -1),
        )
        replay = state.replay.add(transitions, moved)
        batches = replay.draw(uniform[for_steps:].reshape(-1, settings.batch))
        rate = settings.learning_rate * _share_left(state.explorer.done, budget)
        learner = self._learn(state.learner, batches, rate * (replay.written > 0))
        return DQNState(jax.random.key_data(key), explorer, learner, replay), record

    def _explore(
        self,
        explorer: Explorer,
        uniform: Array,
        network: values.Network,
        environment: Environment,
        budget: Tally,
    ) -> tuple[Explorer, Any]:
        before, best, done, refused_starts = explorer
        wanted = jnp.less(done.steps, budget.steps) & jnp.less(done.episodes, budget.episodes)
        epsilon = self.settings.epsilon(done.steps)
        [action] = act(network, before.observation[None], epsilon, uniform[:2, None])
        start = self._start(best, uniform[2:], environment)
        walk, ended = environment.step(before, action, start, wanted)

        best = choose(walk.fit.chi2 < best.chi2, walk.fit, best)
        done = Tally(done.steps + wanted, done.episodes + ended)
        refused_starts = jnp.where(walk.under_way | ended, 0, refused_starts + wanted)
        earned = reward(walk.fit.chi2_per_measurement)
        transition = Transitions(before.observation, walk.observation, action, earned, walk.success)
        moved = wanted & before.under_way
        return Explorer(walk, best, done, refused_starts), (
            transition,
            moved,
            (ended, walk.episode),
        )

    def _start(self, best: BestFit, uniform: Array, environment: Environment) -> Array:
        """Anywhere or, at times until there is a solution, near the best point."""
        share = self.settings.resume_share
        unsolved = jnp.isfinite(best.chi2) & (best.chi2_per_measurement >= SOLVED)
        # Steps of one size stay on a lattice, and a narrow minimum may lie between its points.
        reach = LARGEST_STEP * environment.step_unit * 1e-3 ** (uniform[0] / share)
        nearby = best.parameters + reach * (2 * uniform[1:] - 1)
        return jnp.where(unsolved & (uniform[0] < share), nearby, environment.point_at(uniform[1:]))

    def _learn(self, learner: Learner, batches: Transitions, rate: Array) -> Learner:
        def update(learner: Learner, lesson: tuple[Transitions, Array]) -> tuple[Learner, None]:
            targets = values.targets(learner.network, *lesson, self.settings.discount)
            gradient = jax.grad(values.loss)(learner.network, lesson[0], targets)
            # Waiting for the backward pass's last result lets XLA update the kernels in place.
            is_finite = jnp.isfinite(gradient[0].bias[0])
            return learner.stepped(gradient, rate * is_finite), None

        # The target network stands still, so it takes all the batches in one pass.
        later = values.log_shortfalls(
            learner.network, jax.lax.collapse(batches.next_observation, 0, 2)
        )
        later = later.reshape(-1, *batches.action.shape).swapaxes(0, 1)
        return jax.lax.scan(update, learner, (batches, later))[0]


def act(network: values.Network, observations: Array, epsilon: ArrayLike, uniform: Array) -> Array:
    """ε-greedy actions, from two rows of random numbers in [0, 1)."""
    random = (uniform[1] * (network[-1].bias.size - 1)).astype(int)
    return jnp.where(uniform[0] < epsilon, random, values.greedy_actions(network, observations))


def _share_left(done: Tally, budget: Tally) -> Array:
    shares = (jnp.divide(whole - part, whole) for part, whole in zip(done, budget, strict=True))
    return jnp.minimum(*shares)
