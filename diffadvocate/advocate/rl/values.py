"""The dueling Q network, and its double Q-learning loss.

Eq. 21 makes Q span −10⁶ to 40, while near a solution the actions differ by 0.2. The network
therefore gives log(1 + shortfall), where the shortfall is the highest possible Q less Q.
"""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from diffadvocate._util.precise import dot
from diffadvocate.advocate.rl.environment import REWARD_CEILING, SUCCESS_REWARD
from diffadvocate.advocate.rl.replay import Transitions
from diffadvocate.ml.training.model import Model
from diffadvocate.nn.networks import MLP


class Layer(NamedTuple):
    kernel: Array
    """(outputs, inputs)"""
    bias: Array


Network = list[Layer]


def highest_value(discount: float) -> float:
    """Q of a step that succeeds: Eq. 21's reward, then a solved state that pays for ever.

    Were that state worth nothing, loitering just outside it would earn up to 29 against 10.
    """
    return SUCCESS_REWARD + discount * REWARD_CEILING / (1 - discount)


def init_network(key: Array, inputs: int, hidden: tuple[int, ...], actions: int) -> Network:
    """The last layer gives the state's value and each action's advantage."""
    fans = list(pairwise((inputs, *hidden, 1 + actions)))
    ends = np.cumsum([fan_in * fan_out for fan_in, fan_out in fans])
    # One draw for all layers, since each takes a good while to compile.
    draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1), ends[:-1])
    return [
        Layer(draw.reshape(fan_out, fan_in) * (3 / fan_in) ** 0.5, jnp.zeros(fan_out))
        for draw, (fan_in, fan_out) in zip(draws, fans, strict=True)
    ]


def log_shortfalls(network: Network, observations: Array) -> Array:
    """From (states, inputs) to (actions, states). The greedy action has the lowest."""
    columns = _dense(network[0], observations.T)
    for layer in network[1:]:
        columns = _dense(layer, jnp.where(columns > 0, columns, 0))
    value, advantages = columns[0], columns[1:]
    return value + advantages - advantages.mean(axis=0)


def as_model(network: Network) -> Model:
    """The network as a `Model`, whose logits are the negatives of `log_shortfalls`."""
    head = jax.tree.map(lambda rows: rows[1:].mean(axis=0) - rows[1:] - rows[0], network[-1])
    layers = [*network[:-1], head]
    weights = {f"Dense_{n}": {"kernel": k.T, "bias": bias} for n, (k, bias) in enumerate(layers)}
    module = MLP(tuple(len(layer.bias) for layer in layers), jax.nn.relu)
    ones = np.ones(network[0].kernel.shape[1])
    return Model(module, weights, {}, 0 * ones, ones)


def greedy_actions(network: Network, observations: Array) -> Array:
    return log_shortfalls(network, observations).argmin(axis=0)


def targets(network: Network, batch: Transitions, target_values: Array, discount: float) -> Array:
    """Q = r + γQ′, written in shortfalls. Only success ends the sum; the time limit does not.

    `network` picks the next action, and `target_values`, the target network's `log_shortfalls`
    of the next observations, say what it is worth.
    """
    later = _of_action(target_values, greedy_actions(network, batch.next_observation))
    now = (1 - discount) * highest_value(discount) - batch.reward
    # No Q is above the highest, and the exponential must stay within float32.
    shortfall = now + discount * jnp.expm1(jnp.clip(later, 0, 80))
    return jnp.where(batch.success, 0, jnp.log1p(shortfall))


def loss(network: Network, batch: Transitions, targets: Array) -> Array:
    estimates = _of_action(log_shortfalls(network, batch.observation), batch.action)
    return optax.huber_loss(estimates, targets).mean()


def _of_action(values: Array, action: Array) -> Array:
    return jnp.sum(values * jax.nn.one_hot(action, len(values), axis=0), axis=0)


@jax.custom_vjp
def _dense(layer: Layer, columns: Array) -> Array:
    """With a batch of 32, transposing a kernel costs twice its product; `MLP` would do so."""
    return dot(layer.kernel, columns) + layer.bias[:, None]


def _dense_backward(saved: tuple[Array, Array], slope: Array) -> tuple[Layer, Array]:
    kernel, columns = saved
    # The barriers keep XLA from moving the transposes onto the kernel.
    rows, inputs = lax.optimization_barrier((slope.T, columns.T))
    upstream = lax.optimization_barrier(dot(rows, kernel)).T
    return Layer(dot(slope, inputs), rows.sum(axis=0)), upstream


_dense.defvjp(lambda layer, x: (_dense(layer, x), (layer.kernel, x)), _dense_backward)
