"""The environment of the paper's section 4.1: a walk through a hypothesis's parameters."""

from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.advocate.parametric.hypothesis import BestFit, Hypothesis
from diffadvocate.advocate.rl.simulator import Simulator

SOLVED = 0.1
"""The χ²/N below which an episode ends in success."""
SUCCESS_REWARD = 10.0
REWARD_CEILING = 0.3
"""No step short of success earns this much: it is Eq. 21's middle branch at χ² = 0."""
SMALLEST_STEP, LARGEST_STEP = 0.01, 0.1
# Sums of rewards must stay within float32.
_HIGHEST_CHI2 = 1e30


def reward(chi2_per_measurement: ArrayLike) -> Array:
    """Return the reward of Eq. 21 for a step to a point with this χ²/N, for N measurements."""
    misfit = jnp.asarray(chi2_per_measurement)
    unsolved = 0.01 * (10 * jnp.maximum(3 - misfit, 0) - misfit)
    return jnp.where(misfit < SOLVED, SUCCESS_REWARD, unsolved)


def step_size(chi2_per_measurement: ArrayLike) -> Array:
    """Return a step in proportion to √χ², as the distance from a solution is, from 0.01 to 0.1."""
    size = SMALLEST_STEP * jnp.sqrt(jnp.asarray(chi2_per_measurement) / SOLVED)
    return jnp.clip(size, SMALLEST_STEP, LARGEST_STEP)


class Episodes(NamedTuple):
    """How episodes went, with one episode along the first axis of each field.

    Attributes:
        total_reward: the sum of the episode's rewards, without any discount.
        length: its number of moves.
        success: whether it reached χ²/N < 0.1, for N measurements.
        parameters: where it ended.
        chi2: χ² there.
    """

    total_reward: Array
    length: Array
    success: Array
    parameters: Array
    chi2: Array


class Walk(NamedTuple):
    """The environment's state."""

    fit: BestFit
    """The present point."""
    observation: Array
    total_reward: Array
    length: Array
    under_way: Array
    """If not, the next step starts an episode."""

    @property
    def success(self) -> Array:
        return self.fit.chi2_per_measurement < SOLVED

    @property
    def episode(self) -> Episodes:
        fit = self.fit
        return Episodes(self.total_reward, self.length, self.success, fit.parameters, fit.chi2)


def choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_true, if_false)


class Environment(flax.struct.PyTreeNode):
    """Action i raises parameter i, and action P + i lowers it.

    Starting an episode is a step of its own. Every step therefore needs exactly one prediction,
    and no branch, which under `vmap` would be taken both ways.
    """

    hypothesis: Hypothesis
    low: Array
    high: Array
    step_unit: Array
    episode_length: int = flax.struct.field(pytree_node=False)
    observe_pulls: bool = flax.struct.field(pytree_node=False)
    simulator: Simulator | None = flax.struct.field(pytree_node=False)

    @property
    def actions(self) -> int:
        return 2 * self.low.size

    def point_at(self, shares: Array) -> Array:
        """The point that lies these shares of the way through the parameters' ranges."""
        return self.low + shares * (self.high - self.low)

    def init(self) -> Walk:
        """The state before the first episode."""
        zero = jnp.zeros(())
        fit = BestFit(self.low, zero + self.hypothesis.measured, zero + jnp.inf)
        observation = jnp.zeros_like(self.observe(fit.parameters, fit.predictions, zero))
        return Walk(fit, observation, zero, jnp.int32(0), jnp.bool(False))

    def step(
        self, walk: Walk, action: Array, start: Array, wanted: ArrayLike = True
    ) -> tuple[Walk, Array]:
        """Take `action` or, between episodes, go to `start`. Also says if an episode ended.

        A point whose predictions are not finite is refused: the walk stays, or starts again.
        Unless `wanted`, no simulator is called, and neither point nor episode changes.
        """
        hypothesis, wanted = self.hypothesis, jnp.asarray(wanted)
        index = jnp.arange(self.low.size)
        direction = (action == index).astype(float) - (action == index + index.size)
        move = direction * self.step_unit * step_size(walk.fit.chi2_per_measurement)
        point = jnp.where(walk.under_way, walk.fit.parameters + move, start)
        point = jnp.clip(point, self.low, self.high)
        if self.simulator is None:
            predictions = hypothesis.predictions(point)
            pulls = hypothesis.pulls(predictions)
        else:
            predictions, pulls = self.simulator(point, wanted)
        chi2 = jnp.sum(pulls**2)
        accepted = wanted & (chi2 < _HIGHEST_CHI2)
        arrival = BestFit(point, predictions, chi2), self.observe(point, pulls, chi2)
        fit, observation = choose(accepted, arrival, (walk.fit, walk.observation))

        earned = walk.total_reward + reward(fit.chi2_per_measurement)
        total, length = choose(walk.under_way, (earned, walk.length + 1), (0, 0))
        total, length = choose(wanted, (total, length), (walk.total_reward, walk.length))
        walk = Walk(fit, observation, total, length, walk.under_way | accepted)
        ended = wanted & walk.under_way & (walk.success | (length >= self.episode_length))
        return walk._replace(under_way=walk.under_way & ~ended), ended

    def observe(self, point: Array, pulls: Array, chi2: Array) -> Array:
        """Return the network's inputs at a point that has these pulls and this χ²."""
        position = 2 * (point - self.low) / (self.high - self.low) - 1
        if not self.observe_pulls:
            return position
        # As a direction and a logarithm, pulls of 0.3 and of 300 are both resolved.
        misfit = chi2 / pulls.size + SOLVED
        return jnp.concatenate([position, pulls / jnp.sqrt(misfit), jnp.log(misfit)[None] / 3])
