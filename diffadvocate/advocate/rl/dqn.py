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
_ADAM = optax.scale_by_adam()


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
    updates_per_target: int = 50
    """After this many updates the target network is replaced."""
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
        if self.replay_capacity < self.steps_per_update:
            raise InputError("replay_capacity must be at least steps_per_update.")

    @property
    def steps_per_round(self) -> int:
        return self.steps_per_update * self.updates_per_target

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


class DQNState(NamedTuple):
    key_data: Array
    explorer: Explorer
    params: Any
    moments: optax.OptState
    replay: Replay


class _Draws(NamedTuple):
    """The random numbers of a step."""

    explore: Array
    action: Array
    resume: Array
    start: Array


@dataclasses.dataclass(frozen=True)
class DQN:
    """`init` and a step for `diffadvocate.train`. Both work under `jit` and `vmap`."""

    settings: DQNSettings

    def init(self, key: Array, environment: Environment) -> DQNState:
        key, network_key = jax.random.split(key)
        walk = environment.init()
        hidden = tuple(self.settings.hidden)
        params = values.init_network(network_key, hidden, environment.actions, walk.observation)
        explorer = Explorer(walk, walk.fit, Tally(jnp.int32(0), jnp.int32(0)))
        replay = Replay.empty(self.settings.replay_capacity, walk.observation.size)
        return DQNState(jax.random.key_data(key), explorer, params, _ADAM.init(params), replay)

    def step(
        self, state: DQNState, data: tuple[Environment, Tally]
    ) -> tuple[DQNState, tuple[Array, Episodes]]:
        """One round: all the steps and updates that share a target network.

        The schedule is in the loops' shapes, and needs no branch on a counter. Once the budget
        is spent nothing more is learnt, met or recorded.

        Returns:
            The state, and for each step whether an episode ended and how it stood.
        """
        settings, (environment, budget) = self.settings, data
        target_params = state.params

        def explore_and_update(state: DQNState, draws: Any) -> tuple[DQNState, Any]:
            step_draws, replay_draws = draws
            rate = settings.learning_rate * _share_left(state.explorer.done, budget)
            explorer, (transitions, moved, record) = jax.lax.scan(
                lambda explorer, draws: self._explore(explorer, draws, state.params, *data),
                state.explorer,
                step_draws,
            )
            replay = state.replay.add(transitions, moved)
            batch = replay.draw(replay_draws)
            gradient = jax.grad(values.loss)(state.params, target_params, batch, settings.discount)
            direction, moments = _ADAM.update(gradient, state.moments)
            params = optax.tree.add_scale(state.params, -rate * (replay.written > 0), direction)
            return DQNState(state.key_data, explorer, params, moments, replay), record

        key, draws = self._draw(jax.random.wrap_key_data(state.key_data), environment)
        state, record = jax.lax.scan(explore_and_update, state, draws)
        record = jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), record)
        return state._replace(key_data=jax.random.key_data(key)), record

    def _draw(self, key: Array, environment: Environment) -> tuple[Array, tuple[_Draws, Array]]:
        """A whole round's random numbers: one at a time, they would cost more than the steps."""
        settings = self.settings
        key, chance_key, start_key, replay_key = jax.random.split(key, 4)
        shape = (settings.updates_per_target, settings.steps_per_update)
        explore, action, resume = jax.random.uniform(chance_key, (3, *shape))
        steps = _Draws(
            explore,
            (action * environment.actions).astype(int),
            resume < settings.resume_share,
            environment.draw_starts(start_key, shape),
        )
        bits = jax.random.bits(replay_key, (shape[0], settings.batch), jnp.uint32)
        return key, (steps, (bits >> 1).astype(jnp.int32))

    def _explore(
        self,
        explorer: Explorer,
        draws: _Draws,
        params: Any,
        environment: Environment,
        budget: Tally,
    ) -> tuple[Explorer, Any]:
        before, best, done = explorer
        wanted = jnp.less(done.steps, budget.steps) & jnp.less(done.episodes, budget.episodes)
        greedy = values.log_shortfalls(params, before.observation).argmin()
        action = jnp.where(draws.explore < self.settings.epsilon(done.steps), draws.action, greedy)
        resume = draws.resume & jnp.isfinite(best.chi2) & (best.chi2_per_measurement >= SOLVED)
        start = jnp.where(resume, best.parameters, draws.start)
        walk, ended = environment.step(before, action, start, wanted)

        best = choose(walk.fit.chi2 < best.chi2, walk.fit, best)
        done = Tally(done.steps + wanted, done.episodes + ended)
        earned = reward(walk.fit.chi2_per_measurement)
        transition = Transitions(before.observation, walk.observation, action, earned, walk.success)
        moved = wanted & before.under_way
        return Explorer(walk, best, done), (transition, moved, (ended, walk.episode))


def _share_left(done: Tally, budget: Tally) -> Array:
    return jnp.minimum(
        *(jnp.divide(all - part, all) for part, all in zip(done, budget, strict=True))
    )
