"""The losses of single and double DisCo training, for any training loop."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy.special import ndtr, ndtri

from diffadvocate._util.precise import dot
from diffadvocate.errors import InputError
from diffadvocate.ml.classifiers.classifier import classification_loss
from diffadvocate.ml.disco.correlation import disco_loss

EFFICIENCIES = (0.5, 0.25, 0.1, 0.04)
SOFTNESS = 0.2
# In standard deviations: how far to each side of a cut its local scale is taken, and that
# scale's floor where values are tied.
_REACH = 0.4
_NARROWEST = 0.02


def single_disco_loss(
    logits: ArrayLike,
    variable: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    strength: ArrayLike,
) -> Array:
    """Compute the loss of single DisCo training, for a loop of your own.

    The score is the logit's sigmoid, and dCor² is the unbiased `disco_loss` on the background
    (label 0). `logits`, `labels` and `weights` are those of `classification_loss`.

    Args:
        variable: each event's value of what the score is to be independent of.
        strength: λ.

    Returns:
        The cross-entropy + λ·dCor²(score, variable).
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
    """Compute the loss of double DisCo training from two networks' logits, `first` and `second`.

    The other arguments are those of `single_disco_loss`.

    Returns:
        Both cross-entropies + λ·dCor² of the two scores on background.
    """
    loss = single_disco_loss(first, score(second), labels, weights, strength=strength)
    return loss + classification_loss(second, labels, weights)


def closure_loss(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    efficiencies: Sequence[float] = EFFICIENCIES,
    softness: float = SOFTNESS,
) -> Array:
    """Measure, differentiably, how far the ABCD method misses on the plane of x and y.

    Each pair of cuts gives the yields A (above both), B and C (above one) and D (above neither),
    with sigmoids for the steps. x and y are best unbounded, as logits are.

    Args:
        weights: one for each event. Give signal events 0.
        efficiencies: the shares of the events that the cuts pass, on each axis.
        softness: the sigmoids' width, in standard deviations for a normal variable.

    Returns:
        The mean square of (AD − BC) / (AD + BC). A miss of 10% at every cut gives about 0.05².
    """
    misses = soft_non_closure(x, y, weights, efficiencies=efficiencies, softness=softness)
    return jnp.mean(misses**2)


def soft_non_closure(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    efficiencies: Sequence[float] = EFFICIENCIES,
    softness: float = SOFTNESS,
) -> Array:
    """(AD − BC) / (AD + BC) for each cut on x and each on y, with sigmoids for the steps.

    The denominator is the one that independent variables would give. The counted one would bias
    a batch with few events in A. It and the cuts use |weights|, so negative ones cannot void it.
    """
    x, y = jnp.asarray(x, float), jnp.asarray(y, float)
    weights = jnp.ones(x.shape[:1]) if weights is None else jnp.asarray(weights, float)
    if not (weights.ndim == 1 and x.size == y.size == weights.size > 0):
        raise InputError(
            "x, y and weights must hold one number for each event, not shapes "
            f"{x.shape}, {y.shape} and {weights.shape}."
        )
    if not (len(efficiencies) and all(0 < each < 1 for each in efficiencies) and softness > 0):
        raise InputError(
            "efficiencies lie between 0 and 1 and softness is positive, "
            f"not {efficiencies} and {softness}."
        )
    total = jnp.abs(weights).sum()
    weights = weights / jnp.where(total > 0, total, 1)
    sizes = jnp.abs(weights)
    pass_x, pass_y = (_soft_steps(each.ravel(), sizes, efficiencies, softness) for each in (x, y))
    in_a = dot(pass_x * weights, pass_y.T)
    difference = in_a * weights.sum() - jnp.outer(dot(pass_x, weights), dot(pass_y, weights))
    share_x, share_y = dot(pass_x, sizes), dot(pass_y, sizes)
    return difference / (2 * jnp.outer(share_x * (1 - share_x), share_y * (1 - share_y)) + 1e-12)


def score(logits: ArrayLike) -> Array:
    logits = jnp.asarray(logits, float)
    if logits.shape[1:] not in ((), (1,)):
        raise InputError(f"DisCo training takes one logit an event, not shape {logits.shape}.")
    return jax.nn.sigmoid(logits.ravel())


def background_weights(labels: ArrayLike, weights: ArrayLike | None) -> Array:
    return jnp.where(jnp.asarray(labels) == 0, 1.0 if weights is None else jnp.asarray(weights), 0)


def _soft_steps(
    values: Array, shares: Array, efficiencies: Sequence[float], softness: float
) -> Array:
    """As (cuts, events).

    Cuts and widths follow the quantiles, or a network would escape them by skewing its output.
    """
    values = jnp.where(shares > 0, values, 0)
    centred = values - (shares * values).sum()
    # The floor keeps the gradient finite for a constant.
    pulls = centred / jnp.sqrt((shares * centred**2).sum() + 1e-20)
    ordered, ordered_shares = lax.sort(lax.stop_gradient((pulls, shares)), num_keys=1)
    levels = ndtr(-ndtri(efficiencies) + np.array([[-_REACH], [0], [_REACH]]))
    rows = jnp.searchsorted(jnp.cumsum(ordered_shares), levels, method="compare_all")
    low, cuts, high = ordered.at[rows].get(mode="clip")
    widths = softness * jnp.maximum((high - low) / (2 * _REACH), _NARROWEST)
    return jax.nn.sigmoid((pulls - cuts[:, None]) / widths[:, None])
