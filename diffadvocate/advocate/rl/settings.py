"""The RL advocate's settings, and the environment that they describe."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.advocate.parametric.hypothesis import Hypothesis
from diffadvocate.advocate.rl.environment import SMALLEST_STEP, Environment
from diffadvocate.advocate.rl.simulator import simulator_of
from diffadvocate.errors import InputError

UNLIMITED = 2**31 - 1


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= UNLIMITED:
        raise InputError(f"{name} must be a whole number from 1 to 2³¹ − 1, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class DQNSettings:
    """The settings of the agent and its environment. The first four defaults are the paper's.

    Attributes:
        discount: γ, the factor by which a reward loses worth for each step of delay.
        final_epsilon: the chance ε of a random action, late in the training.
        epsilon_decay_steps: the steps in which ε − `final_epsilon` falls by a factor e.
        episode_length: the moves after which an episode ends without success.
        step_unit: what a step of 1 is, for all parameters or for each. None is a sixth of each
            one's range.
        observe_pulls: whether the network sees the present point's pulls, beside its parameters.
        resume_share: the share of episodes that start near the best point so far, while that is
            no solution.
        hidden: the widths of the network's hidden layers.
        learning_rate: Adam's at the start. It falls linearly to zero over the training.
        batch: the transitions that each update learns from.
        steps_per_update: the moves that are made for each update of the network.
        updates_per_round: moves and updates take turns in rounds, each with a new target network.
        replay_capacity: how many of the latest transitions are kept to learn from.
    """

    discount: float = 0.99
    final_epsilon: float = 0.1
    epsilon_decay_steps: float = 1e4
    episode_length: int = 200
    step_unit: float | Sequence[float] | None = None
    observe_pulls: bool = True
    resume_share: float = 0.25
    hidden: Sequence[int] = (64, 64)
    learning_rate: float = 1e-3
    batch: int = 32
    steps_per_update: int = 4
    updates_per_round: int = 50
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
        """Return ε, the chance of a random action, after so many steps."""
        decay = jnp.exp(-jnp.asarray(steps) / self.epsilon_decay_steps)
        return self.final_epsilon + (1 - self.final_epsilon) * decay

    def environment(self, hypothesis: Hypothesis) -> Environment:
        """Return the `Environment` in which an agent with these settings searches a hypothesis."""
        span = hypothesis.high - hypothesis.low
        unit = span / 6 if self.step_unit is None else np.asarray(self.step_unit, float)
        if unit.size not in (1, span.size):
            raise InputError(f"step_unit needs one number, or {span.size}; it has {unit.size}.")
        unit = unit * np.ones(span.size)
        low, high = _rounded_inwards(hypothesis.low, hypothesis.high)
        too_fine = SMALLEST_STEP * unit < np.spacing(np.maximum(abs(low), abs(high)))
        if too_fine.any():
            raise InputError(
                f"The steps of parameter {too_fine.argmax()} are lost in {low.dtype}'s rounding. "
                "Make the parameter an offset from a central value, or raise step_unit."
            )
        return Environment(
            hypothesis,
            jnp.asarray(low),
            jnp.asarray(high),
            jnp.asarray(unit),
            self.episode_length,
            self.observe_pulls,
            None if hypothesis.traceable else simulator_of(hypothesis),
        )


def _rounded_inwards(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in JAX's precision. `predict` may be undefined the least bit outside them."""
    lower, upper = (np.asarray(end, jnp.result_type(float)) for end in (low, high))
    return (
        np.where(lower < low, np.nextafter(lower, upper), lower),
        np.where(upper > high, np.nextafter(upper, lower), upper),
    )
