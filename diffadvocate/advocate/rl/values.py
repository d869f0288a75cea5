"""The dueling Q network, and its double Q-learning loss.

Eq. 21 makes Q span −10⁶ to 40, while near a solution the actions differ by 0.2. The network
therefore gives log(1 + shortfall), where the shortfall is the highest possible Q less Q.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from diffadvocate.advocate.rl.environment import REWARD_CEILING, SUCCESS_REWARD
from diffadvocate.advocate.rl.replay import Transitions
from diffadvocate.nn.networks import MLP


def highest_value(discount: float) -> float:
    """Q of a step that succeeds: Eq. 21's reward, then a solved state that pays for ever.

    Were that state worth nothing, loitering just outside it would earn up to 29 against 10.
    """
    return SUCCESS_REWARD + discount * REWARD_CEILING / (1 - discount)


def _network(hidden: tuple[int, ...], actions: int) -> MLP:
    return MLP((*hidden, 1 + actions), jax.nn.relu)


def init_network(key: Array, hidden: tuple[int, ...], actions: int, observation: Array) -> Any:
    return _network(hidden, actions).init(key, observation)


def log_shortfalls(params: Any, observations: Array) -> Array:
    """For each action, along the last axis. The greedy action has the lowest."""
    layers = params["params"]
    *hidden, outputs = (layers[f"Dense_{depth}"]["bias"].size for depth in range(len(layers)))
    heads: Any = _network(tuple(hidden), outputs - 1).apply(params, observations)
    value, advantages = heads[..., :1], heads[..., 1:]
    return value + advantages - advantages.mean(axis=-1, keepdims=True)


def q_values(params: Any, observations: Array, discount: float) -> Array:
    return highest_value(discount) - jnp.expm1(log_shortfalls(params, observations))


def loss(params: Any, target_params: Any, batch: Transitions, discount: float) -> Array:
    """Q = r + γQ′, written in shortfalls. Only success ends the sum; the time limit does not."""
    choice = log_shortfalls(jax.lax.stop_gradient(params), batch.next_observation).argmin(axis=-1)
    later = _of_action(log_shortfalls(target_params, batch.next_observation), choice)
    now = (1 - discount) * highest_value(discount) - batch.reward
    shortfall = now + discount * jnp.expm1(jnp.clip(later, 0, 80))
    target = jnp.where(batch.success, 0, jnp.log1p(shortfall))
    estimate = _of_action(log_shortfalls(params, batch.observation), batch.action)
    return optax.huber_loss(estimate, target).mean()


def _of_action(values: Array, action: Array) -> Array:
    return jnp.sum(values * jax.nn.one_hot(action, values.shape[-1]), axis=-1)
