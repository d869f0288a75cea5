"""The agent's memory: a ring of transitions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Transitions(NamedTuple):
    """One along the first axis of each field."""

    observation: Array
    next_observation: Array
    action: Array
    reward: Array
    success: Array


class Replay(NamedTuple):
    """Each transition is one row of one array, so that a write or a draw is one operation."""

    rows: Array
    written: Array

    @classmethod
    def empty(cls, capacity: int, observation_size: int) -> "Replay":
        return cls(jnp.zeros((capacity, 2 * observation_size + 3)), jnp.int32(0))

    def add(self, transitions: Transitions, keep: Array) -> "Replay":
        """Write those to `keep` over the oldest."""
        capacity = len(self.rows)
        counts = self.written + jnp.cumsum(keep, dtype=jnp.int32)
        places = jnp.where(keep, (counts - 1) % capacity, capacity)
        rows = jnp.column_stack(transitions)
        return Replay(self.rows.at[places].set(rows, mode="drop"), counts[-1])

    def draw(self, uniform: Array) -> Transitions:
        """One transition for each number in [0, 1), of any shape."""
        rows = self.rows[(uniform * jnp.minimum(self.written, len(self.rows))).astype(int)]
        before, after = jnp.split(rows[..., :-3], 2, axis=-1)
        action, reward, success = jnp.unstack(rows[..., -3:], axis=-1)
        return Transitions(before, after, action.astype(int), reward, success > 0)
