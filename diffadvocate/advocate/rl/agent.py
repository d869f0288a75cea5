"""Train the RL advocate, and play its policy."""

import dataclasses
import math
import zlib
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.keys import as_key, as_keys
from diffadvocate._util.progress import Progress
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.parametric.from_problem import as_hypothesis
from diffadvocate.advocate.parametric.hypothesis import BestFit, Hypothesis
from diffadvocate.advocate.rl.dqn import DQN, DQNState, Tally, act
from diffadvocate.advocate.rl.environment import Environment, Episodes, Walk
from diffadvocate.advocate.rl.settings import DQNSettings, require_count
from diffadvocate.advocate.rl.values import Network, as_model, highest_value, log_shortfalls
from diffadvocate.errors import InputError
from diffadvocate.ml.training.model import Model
from diffadvocate.nn.training import train
from diffadvocate.problem.problem import Problem

_PAPER_EPISODES = 3000
_STEPS_PER_BLOCK = 4000
# After so many starts in a row without finite predictions, the search gives up.
_START_ATTEMPTS = 2000
_NO_START = (
    "predict gave NaN or infinity at one random start after another. "
    "Narrow the bounds to where it is defined."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agent(Pytree):
    """A trained policy, and what it met on the way. It is a pytree, and `save_model` saves it.

    Attributes:
        best: the lowest χ² met in training, with its parameters.
        episodes: the training's finished episodes, in order.
        steps: the predictions that training took: one for each move, and one for each start.
        network: the layers of the Q network.
        settings: those of the training.
        frame: the measured values, their errors and the bounds that it was trained for.
        hypothesis: what it searches. A saved agent has none, until `with_hypothesis` returns it.
    """

    best: BestFit
    episodes: Episodes
    steps: int
    network: Network
    settings: DQNSettings
    frame: np.ndarray
    hypothesis: Hypothesis | None = dataclasses.field(default=None, metadata={"stored": False})

    leaves = ("best", "episodes", "steps", "network", "frame")

    def __repr__(self) -> str:
        return f"Agent(steps={self.steps}, best={self.best})"

    @property
    def history(self) -> Episodes:
        """How the training went: its `episodes`."""
        return self.episodes

    @property
    def models(self) -> tuple[Model]:
        """The Q network, from the environment's observations to logits that rise with Q."""
        return (as_model(self.network),)

    @property
    def environment(self) -> Environment:
        """The walk through the hypothesis's parameters in which the agent acts."""
        if self.hypothesis is None:
            raise InputError(
                "A saved agent does not hold your functions. Hand them back with "
                "agent.with_hypothesis(hypothesis), or with the problem."
            )
        return self.settings.environment(self.hypothesis)

    def with_hypothesis(self, hypothesis: Hypothesis | Problem) -> "Agent":
        """Return a loaded agent joined to the hypothesis or problem that it was trained on."""
        hypothesis = as_hypothesis(hypothesis)
        frame = _frame(hypothesis)
        if frame.shape != self.frame.shape or not np.allclose(frame, self.frame, 1e-6, 0):
            raise InputError("The agent was trained for other measured values, errors or bounds.")
        return dataclasses.replace(self, hypothesis=hypothesis)

    def logits(self, parameters: ArrayLike) -> Array:
        """Evaluate the action values Q: the discounted reward that the agent expects of each move.

        Args:
            parameters: a vector of the P parameters, or several as (points, P).

        Returns:
            Q, of shape (2P,) or (points, 2P). Action i raises parameter i, and P + i lowers it.
        """
        environment, points = self.environment, jnp.asarray(parameters, float)
        hypothesis, size = environment.hypothesis, environment.low.size
        if points.ndim > 2 or points.shape[-1:] != (size,):
            raise InputError(f"Give ({size},) or (points, {size}) parameters, not {points.shape}.")
        rows = points.reshape(-1, size)

        def pulls_at(point: Array) -> Array:
            return hypothesis.pulls(hypothesis.predictions(point))

        is_plain = not hypothesis.traceable
        pulls = jnp.stack(list(map(pulls_at, rows))) if is_plain else jax.lax.map(pulls_at, rows)
        seen = jax.vmap(environment.observe)(rows, pulls, jnp.sum(pulls**2, axis=1))
        shortfalls = jnp.expm1(log_shortfalls(self.network, seen).T)
        return highest_value(self.settings.discount) - shortfalls.reshape(*points.shape[:-1], -1)

    def play(
        self, key: Array | int | None = None, episodes: int = 100, *, epsilon: float = 0.0
    ) -> Episodes:
        """Run the trained policy from fresh, random starts, without learning.

        Args:
            key: a JAX key or a seed.
            episodes: how many to play.
            epsilon: the chance of a random action. 0 is the greedy policy, and 1 a random walk.

        Returns:
            The record of the `Episodes`.
        """
        require_count("episodes", episodes)
        if not 0 <= epsilon <= 1:
            raise InputError(f"epsilon must lie from 0 to 1, not {epsilon}.")
        environment = self.environment
        played, ended = jax.device_get(
            _play(self.network, environment, as_key(key), episodes, float(epsilon))
        )
        _raise_failure(environment)
        if not ended.all():
            raise InputError(_NO_START)
        return played


def train_agent(
    hypothesis: Hypothesis | Problem,
    key: Array | int | None = None,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    settings: DQNSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> Any:
    """Search a hypothesis's parameters with a deep Q-network, which needs no gradients.

    Args:
        hypothesis: a `Hypothesis`, or a `Problem` as `as_hypothesis` reads it.
        key: a JAX key or a seed; or a vector of keys, to train one agent for each under `vmap`.
        episodes: stop after this many. With neither this nor `steps`, the paper's 3,000.
        steps: stop after this many predictions.
        settings: those of the agent and its environment.
        progress: called as `progress(label, done, total)`.
        checkpoint: a file, replaced as training goes. The same call resumes from it.

    Returns:
        An `Agent`; for a vector of keys, a list of them.
    """
    settings = settings or DQNSettings()
    key_data = jax.random.key_data(as_keys(key))
    if episodes is None and steps is None:
        episodes = _PAPER_EPISODES
    limits = {name: n for name, n in [("steps", steps), ("episodes", episodes)] if n is not None}
    for name, limit in limits.items():
        require_count(name, limit)
    hypothesis = as_hypothesis(hypothesis)
    if hypothesis.traceable:
        hypothesis.require_repeatable()
    environment, budget = settings.environment(hypothesis), Tally(**limits)
    unit, reported = next(iter(limits)), -1

    def steps_left(state: DQNState) -> float:
        """A score that falls until every seed has spent its budget, when `train` stops."""
        nonlocal reported
        _raise_failure(environment)
        done, refused = jax.device_get((state.explorer.done, state.explorer.refused_starts))
        if np.any(refused >= np.minimum(_START_ATTEMPTS, budget.steps)):
            raise InputError(_NO_START)
        count = int(np.min(getattr(done, unit)))
        if progress is not None and count > reported:
            progress(unit, count, limits[unit])
        reported = count
        return float(np.sum(budget.steps - np.asarray(done.steps, float)))

    # A simulator may be slow, so its progress and checkpoints come after every round.
    block = math.ceil(_STEPS_PER_BLOCK / settings.steps_per_round) if hypothesis.traceable else 1
    # Whole blocks, since a shorter last one would be compiled anew.
    rounds = block * math.ceil(int(budget.steps) / (block * settings.steps_per_round))
    # Only for the checkpoint's fingerprint, which covers the data but not the step.
    signature = np.uint32(zlib.crc32(repr(settings).encode()))
    training = train(
        _Rounds(DQN(settings)),
        _init(DQN(settings), key_data, environment),
        (jax.device_put((environment, budget)), signature),
        steps=rounds,
        block=block,
        validate=steps_left,
        patience=1,
        checkpoint=checkpoint,
    )
    state = training.state
    history = jax.tree.map(lambda field: np.moveaxis(field, 0, key_data.ndim - 1), training.history)
    results = jax.device_get((state.explorer, state.learner.network, history))
    if key_data.ndim == 1:
        return _agent(results, settings, hypothesis)
    seeds = range(len(key_data))
    return [_agent(jax.tree.map(itemgetter(n), results), settings, hypothesis) for n in seeds]


@partial(jax.jit, static_argnames="dqn")
def _init(dqn: DQN, key_data: Array, environment: Environment) -> DQNState:
    init = jax.vmap(dqn.init, (0, None)) if key_data.ndim == 2 else dqn.init
    return init(jax.random.wrap_key_data(key_data), environment)


@dataclasses.dataclass(frozen=True)
class _Rounds:
    """The step for one seed or several. They share the environment, whose arrays may be large."""

    dqn: DQN

    def __call__(self, state: DQNState, data: Any) -> tuple[DQNState, Any]:
        step = jax.vmap(self.dqn.step, (0, None)) if state.key_data.ndim == 2 else self.dqn.step
        return step(state, data[0])


def _agent(results: Any, settings: DQNSettings, hypothesis: Hypothesis) -> Agent:
    explorer, network, (ended, standing) = results
    episodes = jax.tree.map(lambda field: field[ended], standing)
    best, steps = jax.device_get(hypothesis.described(explorer.best)), int(explorer.done.steps)
    return Agent(best, episodes, steps, network, settings, _frame(hypothesis), hypothesis)


def _frame(hypothesis: Hypothesis) -> np.ndarray:
    errors = 1 / np.diagonal(hypothesis.whitener)
    return np.concatenate([hypothesis.measured, errors, hypothesis.low, hypothesis.high])


def _raise_failure(environment: Environment) -> None:
    if environment.simulator is not None:
        environment.simulator.raise_failure()


@partial(jax.jit, static_argnames="episodes")
def _play(
    network: Network, environment: Environment, key: Array, episodes: int, epsilon: ArrayLike
) -> tuple[Episodes, Array]:
    def unfinished(carry: tuple[Array, Walk, Array]) -> Array:
        count, _, ended = carry
        return ~ended.all() & (count < environment.episode_length + _START_ATTEMPTS)

    def step(carry: tuple[Array, Walk, Array]) -> tuple[Array, Walk, Array]:
        count, walks, ended = carry
        uniform = jax.random.uniform(
            jax.random.fold_in(key, count), (2 + environment.step_unit.size, episodes)
        )
        actions = act(network, walks.observation, epsilon, uniform[:2])
        starts = environment.point_at(uniform[2:].T)
        walks, just_ended = jax.vmap(environment.step)(walks, actions, starts, ~ended)
        return count + 1, walks, ended | just_ended

    walks = jax.vmap(environment.init, axis_size=episodes)()
    start = (jnp.int32(0), walks, jnp.zeros(episodes, bool))
    _, walks, ended = jax.lax.while_loop(unfinished, step, start)
    return walks.episode, ended
