"""Deep Q-learning as a pure `init` and `step`, with the environment compiled in."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.advocate.hypothesis import BestFit, Hypothesis
from diffadvocate.advocate.rl import values
from diffadvocate.advocate.rl.environment import (
    SOLVED,
    Environment,
    Episodes,
    Walk,
    choose,
    reward,
)
from diffadvocate.advocate.rl.replay import Replay, Transitions
from diffadvocate.advocate.rl.simulator import Simulator
from diffadvocate.errors import InputError

UNLIMITED = 2**31 - 1


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= UNLIMITED:
        raise InputError(f"{name} must be a whole number from 1 to 2³¹ − 1, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class DQNSettings:
    """The agent and its environment. The first four defaults are the paper's."""

    discount: float = 0.99
    final_epsilon: float = 0.1
    epsilon_decay_steps: float = 1e4
    episode_length: int = 200
    step_unit: float | Sequence[float] | None = None
    """What a step of 1 is, for all parameters or for each. None is a sixth of each one's range."""
    observe_pulls: bool = True
    """Whether the network sees the pulls at the present point, beside the parameters."""
    resume_share: float = 0.25
    """The share of episodes that start from the best point so far, while that is no solution."""
    hidden: Sequence[int] = (64, 64)
    learning_rate: float = 1e-3
    """Adam's at the start. It falls linearly to zero over the training."""
    batch: int = 32
    steps_per_update: int = 4
    updates_per_round: int = 50
    """Steps and updates take turns in rounds, and each round has a new target network."""
    replay_capacity: int = 50_000

    def __post_init__(self) -> None:
        # Lists would make the settings unhashable, and so no static argument of `jit`.
        object.__setattr__(self, "hidden", tuple(np.ravel(self.hidden).tolist()))
        if self.step_unit is not None:
            object.__setattr__(self, "step_unit", tuple(np.ravel(self.step_unit).tolist()))
        for field in dataclasses.fields(self):
            if field.type is int:
                require_count(field.name, getattr(self, field.name))
        for width in self.hidden:
            require_count("Each width in hidden", width)
        for name in ("epsilon_decay_steps", "learning_rate", "step_unit"):
            value = getattr(self, name)
            if value is not None and not all(0 < x < math.inf for x in np.ravel(value)):
                raise InputError(f"{name} must be finite and above zero, not {value}.")
        for name in ("final_epsilon", "resume_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must lie from 0 to 1, not {getattr(self, name)}.")
        if not 0 <= self.discount < 1:
            raise InputError(f"discount must be at least 0 and below 1, not {self.discount}.")
        if self.replay_capacity < self.steps_per_round:
            raise InputError(f"replay_capacity must hold a round: {self.steps_per_round} steps.")

    @property
    def steps_per_round(self) -> int:
        return self.steps_per_update * self.updates_per_round

    def epsilon(self, steps: ArrayLike) -> Array:
        """The chance of a random action, after so many steps."""
        decay = jnp.exp(-jnp.asarray(steps) / self.epsilon_decay_steps)
        return self.final_epsilon + (1 - self.final_epsilon) * decay

    def environment(self, hypothesis: Hypothesis) -> Environment:
        span = hypothesis.high - hypothesis.low
        unit = span / 6 if self.step_unit is None else np.asarray(self.step_unit, float)
        if unit.size not in (1, span.size):
            raise InputError(f"step_unit needs one number, or {span.size}; it has {unit.size}.")
        simulator = None if hypothesis.traceable else Simulator(hypothesis)
        unit = jnp.asarray(unit * np.ones(span.size))
        return Environment(hypothesis, unit, self.episode_length, self.observe_pulls, simulator)


class Tally(NamedTuple):
    """An amount of experience: what is done, or a budget that ends with either of the two."""

    steps: ArrayLike = UNLIMITED
    episodes: ArrayLike = UNLIMITED


class Explorer(NamedTuple):
    """What changes at every step in the environment."""

    walk: Walk
    best: BestFit
    done: Tally


class Learner(NamedTuple):
    """What changes at every update: the network, and Adam's state."""

    network: values.Network
    mean: values.Network
    mean_square: values.Network
    updates: Array


class DQNState(NamedTuple):
    key_data: Array
    explorer: Explorer
    learner: Learner
    replay: Replay


@dataclasses.dataclass(frozen=True)
class DQN:
    """`init` and a step for `diffadvocate.train`. Both work under `jit` and `vmap`."""

    settings: DQNSettings

    def init(self, key: Array, environment: Environment) -> DQNState:
        walk = environment.init()
        inputs, hidden = walk.observation.size, tuple(self.settings.hidden)
        key, network_key = jax.random.split(key)
        network = values.init_network(network_key, inputs, hidden, environment.actions)
        zeros, none = optax.tree.zeros_like(network), jnp.int32(0)
        return DQNState(
            jax.random.key_data(key),
            Explorer(walk, walk.fit, Tally(none, none)),
            Learner(network, zeros, zeros, none),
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
        before, best, done = explorer
        wanted = jnp.less(done.steps, budget.steps) & jnp.less(done.episodes, budget.episodes)
        epsilon = self.settings.epsilon(done.steps)
        [action] = act(network, before.observation[None], epsilon, uniform[:2, None])
        unsolved = jnp.isfinite(best.chi2) & (best.chi2_per_measurement >= SOLVED)
        resume = unsolved & (uniform[2] < self.settings.resume_share)
        start = jnp.where(resume, best.parameters, environment.point_at(uniform[3:]))
        walk, ended = environment.step(before, action, start, wanted)

        best = choose(walk.fit.chi2 < best.chi2, walk.fit, best)
        done = Tally(done.steps + wanted, done.episodes + ended)
        earned = reward(walk.fit.chi2_per_measurement)
        transition = Transitions(before.observation, walk.observation, action, earned, walk.success)
        moved = wanted & before.under_way
        return Explorer(walk, best, done), (transition, moved, (ended, walk.episode))

    def _learn(self, learner: Learner, batches: Transitions, rate: Array) -> Learner:
        def update(learner: Learner, lesson: tuple[Transitions, Array]) -> tuple[Learner, None]:
            targets = values.targets(learner.network, *lesson, self.settings.discount)
            gradient = jax.grad(values.loss)(learner.network, lesson[0], targets)
            return adam(learner, gradient, rate), None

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


def adam(learner: Learner, gradient: values.Network, rate: Array) -> Learner:
    """optax's Adam, with the corrections folded into the rate: that saves three divisions."""
    count = learner.updates + 1
    mean = optax.tree.update_moment(gradient, learner.mean, 0.9, 1)
    mean_square = optax.tree.update_moment(gradient, learner.mean_square, 0.999, 2)
    rate = rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    network = jax.tree.map(
        lambda weight, mean, square: weight - rate * mean * jax.lax.rsqrt(square + 1e-16),
        *(learner.network, mean, mean_square),
    )
    return Learner(network, mean, mean_square, count)


def _share_left(done: Tally, budget: Tally) -> Array:
    shares = (jnp.divide(whole - part, whole) for part, whole in zip(done, budget, strict=True))
    return jnp.minimum(*shares)
