"""The passes over all events that the paper's recipe makes: for H, its gradient and the penalty.

They go chunk by chunk, so that a network's activations never leave the processor's cache.
Computing them again for the gradient is faster than fetching them from memory.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.precise import dot
from diffadvocate._util.sizes import capacity, in_blocks, padded
from diffadvocate.nn.networks import MLP


class Chunks(NamedTuple):
    """Events in equal chunks, each of one channel. Every field's first axis counts the chunks."""

    columns: Array
    """The features, as (chunks, features, events)."""
    shares: Array
    """u/Σu of each event within its channel; 0 for padding."""
    penalty_shares: Array
    """1/N for each of the N events of all channels; 0 for padding."""
    channel: Array
    """One-hot, as (chunks, channels); 0 for an empty chunk."""


def _chunk_size(events: int) -> int:
    """The size that splits `events` evenly into chunks that suit the device."""
    # On a CPU, smaller chunks are too little work to share among cores.
    largest = 8000 if jax.default_backend() == "cpu" else 2**17
    count = -(-events // largest)
    return 32 * -(-events // (32 * count))


def _split(values: np.ndarray, size: int) -> np.ndarray:
    """(events, ...) as (chunks, ..., size), padded with zeros."""
    return np.moveaxis(in_blocks(values.astype(float, copy=False), size), 1, -1)


def in_chunks(features: Sequence[np.ndarray], shares: Sequence[np.ndarray]) -> Chunks:
    """Cut up each channel's (events, features) array and the events' shares in it."""
    counts = [len(channel) for channel in features]
    size = _chunk_size(capacity(max(counts)))
    uniform = [np.full(count, 1 / sum(counts)) for count in counts]
    fields = [
        np.concatenate([_split(channel, size) for channel in field])
        for field in (features, shares, uniform)
    ]
    channel = np.repeat(np.eye(len(counts)), [-(-count // size) for count in counts], axis=0)
    # Empty chunks at the end, which the passes skip, give samples of about one size one shape.
    room = sum(-(-capacity(count) // size) for count in counts)
    return Chunks(*jax.device_put([padded(each, room, zeros=True) for each in (*fields, channel)]))


def _scores(network: MLP, params: Any, columns: Array) -> Array:
    """h(x), as (outputs, events). Row by row, the softmax compiles to one plain loop."""
    logits = network.on_columns(params, columns)
    exponentials = jnp.exp(logits - lax.stop_gradient(functools.reduce(jnp.maximum, logits)))
    return exponentials / functools.reduce(operator.add, exponentials)


def _summed(function: Callable[[Any], Any], chunks: Any, count: Array | int) -> Any:
    """The sum of `function` over the first `count` chunks."""
    traced = jax.jit(function)
    shapes = traced.eval_shape(jax.tree.map(lambda field: field[0], chunks))

    def add(total: Any, chunk: Any) -> Any:
        return jax.tree.map(jnp.add, total, traced(chunk))

    def step(total: Any, numbered: Any) -> tuple[Any, None]:
        number, chunk = numbered
        return lax.cond(number < count, add, lambda total, _: total, total, chunk), None

    numbers = jnp.arange(len(chunks[0]))
    return lax.scan(step, jax.tree.map(jnp.zeros_like, shapes), (numbers, chunks))[0]


def chunked_h_matrix(network: MLP, params: Any, chunks: Chunks) -> Array:
    """Eq. 9."""

    def of_chunk(chunk: Chunks) -> Array:
        return jnp.outer(chunk.channel, dot(_scores(network, params, chunk.columns), chunk.shares))

    return _summed(of_chunk, chunks, chunks.channel.sum())


def _scores_and_excess(
    network: MLP, params: Any, columns: Array, onset: float
) -> tuple[Array, Array]:
    """h(x), and each event's mean over the outputs of (‖∇h_j‖/p − 1)₊²."""
    scores, pull_back = jax.vjp(functools.partial(_scores, network, params), columns)
    outputs = len(scores)
    slopes = [
        pull_back(jnp.broadcast_to(unit[:, None], scores.shape))[0]
        for unit in jnp.eye(outputs, dtype=scores.dtype)[:-1]
    ]
    # The scores sum to one, so the last slope costs no pass through the network.
    slopes.append(-functools.reduce(operator.add, slopes))
    # The floor is Eq. 17's (·)₊. Inside the root, it also keeps a flat h's gradient finite.
    squares = [jnp.maximum(functools.reduce(operator.add, (s / onset) ** 2), 1.0) for s in slopes]
    return scores, sum((jnp.sqrt(square) - 1) ** 2 for square in squares) / jnp.asarray(outputs)


def loss_gradient(
    network: MLP, params: Any, chunks: Chunks, loss_slope: Array, onset: float | None
) -> tuple[Array, Any]:
    """Eq. 14 for `loss_slope` = ∂ℓ/∂H, plus the penalty on all events unless `onset` is None.

    Returns the penalty and the gradient of the whole.
    """

    def loss(params: Any, chunk: Chunks) -> tuple[Array, Array]:
        if onset is None:
            scores, penalty = _scores(network, params, chunk.columns), jnp.zeros(())
        else:
            scores, excess = _scores_and_excess(network, params, chunk.columns, onset)
            penalty = dot(excess, chunk.penalty_shares)
        return dot(dot(chunk.channel, loss_slope), dot(scores, chunk.shares)) + penalty, penalty

    gradient = functools.partial(jax.grad(loss, has_aux=True), params)
    return _summed(gradient, chunks, chunks.channel.sum())[::-1]


def draw_events(key: Array, chunks: Chunks, count: int) -> tuple[Array, Array, Array]:
    """`count` events, drawn evenly from all channels: their columns, shares and one-hot channels.

    The events are along the last axis of each.
    """
    # Padding lies at the end of a chunk, so the real events can be counted through.
    filled = (chunks.penalty_shares > 0).sum(axis=1)
    ends = jnp.cumsum(filled)
    event = jax.random.randint(key, (count,), 0, ends[-1])
    chunk = jnp.searchsorted(ends, event, side="right", method="scan_unrolled")
    slot = event - (ends - filled)[chunk]
    return chunks.columns[chunk, :, slot].T, chunks.shares[chunk, slot], chunks.channel[chunk].T


def sampled_penalty(
    network: MLP, params: Any, chunks: Chunks, onset: float, key: Array, count: int
) -> tuple[Array, Any]:
    """The penalty on `count` random events, and its gradient."""
    size = _chunk_size(count)
    shares = jnp.asarray(_split(np.full(count, 1 / count), size), float)
    columns = draw_events(key, chunks, shares.size)[0].reshape(-1, *shares.shape).swapaxes(0, 1)

    def penalty(params: Any, chunk: tuple[Array, Array]) -> Array:
        return dot(_scores_and_excess(network, params, chunk[0], onset)[1], chunk[1])

    of_chunk = functools.partial(jax.value_and_grad(penalty), params)
    return _summed(of_chunk, (columns, shares), len(shares))
