"""The losses of single and double DisCo training, for any training loop."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate.errors import InputError
from diffadvocate.ml.classifier import classification_loss
from diffadvocate.ml.disco import disco_loss

# In standard deviations above the mean. They pass from 50% to 7% of a normal distribution.
DEFAULT_CUTS = (0.0, 0.5, 1.0, 1.5)


def single_disco_loss(
    logits: ArrayLike,
    variable: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    strength: ArrayLike,
) -> Array:
    """Cross-entropy + λ·dCor²(score, variable), the second on background (label 0) only.

    The score is the logit's sigmoid, and dCor² is the weighted, unbiased estimate.
    """
    classification = classification_loss(logits, labels, weights)
    background = background_weights(labels, weights)
    return classification + strength * disco_loss(
        score(logits), variable, background, unbiased=True
    )


def double_disco_loss(
    first: ArrayLike,
    second: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    strength: ArrayLike,
) -> Array:
    """Two networks' cross-entropies + λ·dCor² of their scores on background, from their logits."""
    loss = single_disco_loss(first, score(second), labels, weights, strength=strength)
    return loss + classification_loss(second, labels, weights)


def closure_loss(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    cuts: tuple[ArrayLike, ArrayLike] | None = None,
    softness: float = 0.2,
) -> Array:
    """The mean of ((AD − BC) / (AD + BC))² over a grid of cuts, with sigmoids for the steps.

    A non-closure of 10% gives about 0.05². Give signal events the weight 0. The denominator
    counts with |weights|, so that negative ones cannot bring it to 0.

    Args:
        x, y: best unbounded and roughly bell-shaped, as logits are.
        cuts: one or more on x, and one or more on y. By default, the mean plus `DEFAULT_CUTS`.
        softness: the sigmoids' width, in standard deviations.
    """
    x, y = jnp.asarray(x, float), jnp.asarray(y, float)
    weights = jnp.ones(x.shape[:1]) if weights is None else jnp.asarray(weights, float)
    if not (weights.ndim == 1 and x.size == y.size == weights.size > 0):
        raise InputError(
            "x, y and weights must hold one number for each event, not shapes "
            f"{x.shape}, {y.shape} and {weights.shape}."
        )
    total = jnp.abs(weights).sum()
    weights = weights / jnp.where(total > 0, total, 1)
    cuts_x, cuts_y = (None, None) if cuts is None else cuts
    above_x = _soft_steps(x.ravel(), jnp.abs(weights), cuts_x, softness)
    above_y = _soft_steps(y.ravel(), jnp.abs(weights), cuts_y, softness)

    def diagonals(weights: Array) -> tuple[Array, Array]:
        sides_x = jnp.concatenate([above_x, 1 - above_x]) * weights
        sides_y = jnp.concatenate([above_y, 1 - above_y])
        counts = jnp.matmul(sides_x, sides_y.T, precision=lax.Precision.HIGHEST)
        (a, b), (c, d) = (jnp.split(half, 2, axis=1) for half in jnp.split(counts, 2))
        return a * d, b * c

    ad, bc = diagonals(weights)
    size = sum(diagonals(jnp.abs(weights))) + 1e-12
    return jnp.mean(((ad - bc) / size) ** 2)


def score(logits: ArrayLike) -> Array:
    logits = jnp.asarray(logits, float)
    if logits.shape[1:] not in ((), (1,)):
        raise InputError(f"DisCo training takes one logit an event, not shape {logits.shape}.")
    return jax.nn.sigmoid(logits.ravel())


def background_weights(labels: ArrayLike, weights: ArrayLike | None) -> Array:
    return jnp.where(jnp.asarray(labels) == 0, 1.0 if weights is None else jnp.asarray(weights), 0)


def _soft_steps(values: Array, shares: Array, cuts: ArrayLike | None, softness: float) -> Array:
    """As (cuts, events)."""
    mean = (shares * values).sum()
    # The floor keeps the gradient finite for a constant.
    spread = jnp.sqrt((shares * (values - mean) ** 2).sum() + 1e-20)
    offsets = (
        spread * jnp.array(DEFAULT_CUTS) if cuts is None else jnp.ravel(jnp.array(cuts)) - mean
    )
    return jax.nn.sigmoid((values - mean - offsets[:, None]) / (softness * spread))
