"""A weighted classifier."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.ml.training.features import class_labels, class_weights
from diffadvocate.ml.training.fitting import Context, Evaluation, FitSettings, job_settings
from diffadvocate.ml.training.model import Model, default_network, run_network
from diffadvocate.ml.training.trained import trains_ensembles


def cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Each event's. Logits are (events,) or (events, 1) for two classes, or (events, classes)."""
    logits, labels = jnp.asarray(logits, float), jnp.asarray(labels)
    if logits.ndim not in (1, 2) or labels.shape != logits.shape[:1]:
        raise InputError(
            f"Give one row of logits and one label for each event, not shapes {logits.shape} "
            f"and {labels.shape}."
        )
    if logits.shape[1:] in ((), (1,)):
        return jax.nn.softplus(logits.ravel()) - labels * logits.ravel()
    chosen = jnp.take_along_axis(logits, labels.astype(int)[:, None], axis=1, mode="fill")
    return jax.nn.logsumexp(logits, axis=1) - chosen[:, 0]


def classification_loss(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """Return the weighted mean Σw·ℓ / Σw of the events' cross-entropies ℓ, for your own loop.

    Args:
        logits: a network's output, as (events,) for two classes or else (events, classes).
        labels: each event's class, from 0 up.
        weights: each event's w, by default 1.

    >>> round(float(classification_loss(jnp.zeros(2), jnp.array([0, 1]))), 3)
    0.693
    """
    losses = cross_entropy(logits, labels)
    if weights is None:
        return losses.mean()
    weights = jnp.asarray(weights, float)
    if weights.shape != losses.shape:
        raise InputError(f"Give {len(losses)} weights, one an event, not shape {weights.shape}.")
    return (weights * losses).sum() / weights.sum()


def batch_cross_entropy(logits: Array, batch: dict[str, Array]) -> Array:
    """For weights whose mean over all events is 1.

    Dividing by a batch's own sum would bias the gradient, and negative weights can make it 0.
    """
    return (batch["weights"] * cross_entropy(logits, batch["labels"])).mean()


def require_logits_for(classes: int, model: Model) -> None:
    outputs, shape = () if classes == 2 else (classes,), model.output_shape
    if shape != outputs:
        raise InputError(
            f"For {classes} classes the network must give {max(outputs, default=1)} logit(s) "
            f"for each event, not shape {shape or (1,)}."
        )


def labelled_events(
    features: Any,
    labels: Any,
    weights: Any,
    network: nn.Module | None,
    key: Any,
    balance: bool = True,
) -> tuple[Model, dict[str, np.ndarray]]:
    """An untrained classifier, and its `inputs`, `labels` and `weights` as `fit` takes them."""
    labels = class_labels(labels, np.size(labels))
    classes = int(labels.max()) + 1
    outputs = () if classes == 2 else (classes,)
    model = Model.create(features, network or default_network(*outputs), key=key)
    inputs = model.standardise(features)
    if len(inputs) != len(labels):
        raise InputError(f"There are {len(inputs)} events in features but {len(labels)} labels.")
    require_logits_for(classes, model)
    weights = class_weights(weights, labels, balance).astype(np.float32)
    return model, {"inputs": inputs, "labels": labels, "weights": weights}


@dataclass(frozen=True)
class _Classification:
    network: nn.Module

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        logits, state = run_network(
            self.network, parameters, context.state, batch["inputs"], context
        )
        return Evaluation(batch_cross_entropy(logits, batch), state)


@trains_ensembles
def train_classifier(
    features: Any,
    labels: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    network: nn.Module | None = None,
    balance: bool = True,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> Model:
    """Train a network to tell signal (label 1) from background (label 0), or more classes apart.

    Args:
        features: an array with one row for each event, a dict of columns, or a table.
        labels: 0 for background and 1 for signal, or 0, 1, 2, … for more classes.
        weights: one for each event, of any scale and sign. By default all are 1.
        key: a seed or a JAX key, by default 0. An array of keys trains an `Ensemble`.
        network: a flax linen module that gives one logit, or one for each of three or more classes.
        balance: give every class the same total weight, so that the odds of the score are the
            likelihood ratio. Otherwise the score is the signal's share of the weight.
        settings: the epochs, the batch size and the other `FitSettings`.
        progress: called as `progress(label, epochs_done, epochs)` after each epoch.
        checkpoint: a file, replaced after each epoch, from which the same call resumes.

    Returns:
        The `Model` of the epoch that did best on the validation events.
    """
    model, events = labelled_events(features, labels, weights, network, key, balance)
    settings = job_settings(settings, progress, checkpoint)
    loss = _Classification(model.network)
    return model.trained_on(loss, events, key=key, settings=settings, strata=events["labels"])
