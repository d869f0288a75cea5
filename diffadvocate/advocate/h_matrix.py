"""From a network's scores to efficiencies: Eq. 3, 6 and 9 of the paper.

The functions are pure, and work under `jit`, `vmap` and `grad`.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.precise import dot
from diffadvocate.errors import InputError

__all__ = ["efficiency_weights", "h_matrix", "weighted_efficiency"]


def h_matrix(
    scores: Sequence[ArrayLike] | Array, weights: Sequence[ArrayLike | None] | Array | None = None
) -> Array:
    """Average a network's scores h over each channel, so that the efficiencies are e = Hα.

    α holds the coefficients of the mismodelling w = Σ_j α_j h_j.

    Args:
        scores: h(x), as one (events, outputs) array for each channel, or as one array of shape
            (channels, events, outputs).
        weights: the simulation weights u, as one (events,) array or None for each channel. They
            may be negative.

    Returns:
        H, of shape (channels, outputs): H_ij = Σ u·h_j / Σ u over the events of channel i (Eq. 9).

    >>> signal, control = jnp.array([[1.0, 0.0], [0.5, 0.5]]), jnp.array([[0.25, 0.75]])
    >>> h_matrix([signal, control]).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    >>> h_matrix([signal, control], [jnp.array([-1.0, 3.0]), None])[0].tolist()
    [0.25, 0.75]
    """
    channels = [jnp.asarray(channel) for channel in scores]
    shapes = [channel.shape for channel in channels]
    if {len(shape) for shape in shapes} != {2} or len({shape[1] for shape in shapes}) != 1:
        raise InputError(
            "scores must hold one (events, outputs) array for each channel, all with the same "
            f"outputs, but holds {len(shapes)} with the shapes {sorted(set(shapes))}."
        )
    by_channel = [None] * len(channels) if weights is None else list(weights)
    if len(by_channel) != len(channels):
        raise InputError(
            f"weights must hold one array, or None, for each of the {len(channels)} channels, "
            f"but holds {len(by_channel)}."
        )
    pairs = enumerate(zip(channels, by_channel, strict=True))
    return jnp.stack([_mean(h, u, f"Channel {index}") for index, (h, u) in pairs])


def efficiency_weights(scores: ArrayLike, alpha: ArrayLike) -> Array:
    """Combine a network's scores into a mismodelling w, the true over the simulated efficiency.

    Args:
        scores: the network's outputs h(x) for events x, of shape (..., outputs).
        alpha: the coefficients α, one for each output.

    Returns:
        w(x) = Σ_j α_j h_j(x) for each event (Eq. 6).

    >>> efficiency_weights(jnp.array([[1.0, 0.0], [0.5, 0.5]]), jnp.array([0.0, 2.0])).tolist()
    [0.0, 1.0]
    """
    scores, alpha = jnp.asarray(scores), jnp.asarray(alpha)
    if alpha.ndim != 1 or scores.shape[-1:] != alpha.shape:
        raise InputError(
            "alpha must have one entry for each output, the last axis of scores, but their shapes "
            f"are {alpha.shape} and {scores.shape}."
        )
    return dot(scores, alpha)


def weighted_efficiency(w: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Work out how much a mismodelling changes a whole channel's efficiency.

    Args:
        w: each event's true over simulated efficiency, of shape (events,).
        weights: the simulation weights u, which may be negative; by default 1.

    Returns:
        The channel's true over simulated efficiency, Σ u·w / Σ u (Eq. 3).

    >>> float(weighted_efficiency(jnp.array([0.0, 1.0]), weights=jnp.array([1.0, 3.0])))
    0.75
    """
    w = jnp.asarray(w)
    if w.ndim != 1:
        raise InputError(
            f"w must have one value for each event, but has shape {w.shape}. "
            "For several channels, use jax.vmap."
        )
    return _mean(w[:, None], weights, "The channel")[0]


def _mean(values: Array, weights: ArrayLike | None, channel: str) -> Array:
    if len(values) == 0:
        raise InputError(f"{channel} has no events.")
    if weights is None:
        return values.mean(axis=0)
    weights = jnp.asarray(weights)
    if weights.shape != values.shape[:1]:
        raise InputError(
            f"{channel} has {len(values)} events, but its weights have shape {weights.shape}."
        )
    # A sum goes by pairs. A matrix product would run along the events, and lose digits.
    return (weights[:, None] * values).sum(axis=0) / weights.sum()
