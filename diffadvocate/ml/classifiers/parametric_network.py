"""One classifier for a family of signals, which takes the signal's parameter as an input."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.inputs import Names, column_names, traced_namespace
from diffadvocate._util.progress import Progress
from diffadvocate._util.settings import one_of
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.ml.classifiers.balancing import evened, neighbourhoods
from diffadvocate.ml.classifiers.classifier import (
    batch_cross_entropy,
    classification_loss,
    cross_entropy,
    labelled_events,
)
from diffadvocate.ml.training.features import class_weights, feature_array
from diffadvocate.ml.training.fitting import Context, Evaluation, FitSettings, History, job_settings
from diffadvocate.ml.training.model import HIDDEN, Model, run_network
from diffadvocate.ml.training.signal_inputs import binary_labels, entries_of
from diffadvocate.ml.training.trained import (
    Trained,
    batch_of_one,
    takes_one_event,
    trains_ensembles,
)
from diffadvocate.nn.networks import MLP

# A smooth activation interpolates between the hypotheses better than ReLU does.
NETWORK = MLP((*HIDDEN, 1), jax.nn.silu)
# Up to this many hypotheses, comparing with all of them is faster than a binary search.
_FEW = 32


class Hypotheses(NamedTuple):
    """The weighted distribution of the signal's parameter, from which the background's is drawn."""

    values: Any
    """The distinct values, as (hypotheses, parameters)."""
    shares: Any
    """Of the signal's weight. They sum to 1, and some may be negative."""

    @classmethod
    def of(cls, labels: Any, parameter: Any, weights: Any = None) -> "Hypotheses":
        """Return the distribution in the training events. The background's values are not read."""
        labels = binary_labels(labels)
        rows = _rows(parameter, labels == 1)
        # NumPy sorts single numbers ten times faster than rows.
        values, which = np.unique(rows, axis=0 if rows[:1].size != 1 else None, return_inverse=True)
        if len(values) < 2:
            raise InputError(
                "The signal has a single value of the parameter. Give signals at two or more, "
                "or use train_classifier."
            )
        shares = np.bincount(which.ravel(), class_weights(weights, labels)[labels == 1])
        return cls(values.reshape(-1, *rows.shape[1:]), shares / shares.sum())

    def draw(self, key: Array, count: int) -> tuple[Array, Array]:
        """Return `count` values, and factors on their weights: 1, unless a share is negative."""
        shares = jnp.asarray(self.shares)
        cumulative = jnp.cumsum(abs(shares))
        which = jnp.searchsorted(
            cumulative[:-1],
            cumulative[-1] * jax.random.uniform(key, (count,)),
            side="right",
            method="compare_all" if len(shares) <= _FEW else "scan",
        )
        return jnp.asarray(self.values)[which], jnp.sign(shares)[which] * cumulative[-1]

    def nearest(self, observable: Any) -> np.ndarray:
        """Return the hypothesis nearest to each event's observable. It runs on the host."""
        values = np.asarray(self.values)
        scale = np.where(np.ptp(values, axis=0) > 0, np.ptp(values, axis=0), 1.0)
        observed = feature_array(observable, None, "the observable")
        if observed.shape[1:] != values.shape[1:]:
            raise InputError(f"The observable needs {len(scale)} value(s) for each event.")
        which = scipy.spatial.KDTree(values / scale).query(observed / scale)[1]
        return values[which].reshape(np.shape(observable))


@flax.struct.dataclass(eq=False, repr=False)
class ParametricNetwork(Trained):
    """A classifier that takes a hypothesis, such as a signal's mass, beside the features.

    Attributes:
        model: reads the features, and the parameters as its last columns.
        names: the features' columns, or None if they were an array.
        parameter_count: how many numbers make a hypothesis.
    """

    model: Model
    names: Names = flax.struct.field(pytree_node=False)
    parameter_count: int = flax.struct.field(pytree_node=False)

    @property
    def models(self) -> tuple[Model, ...]:
        """`model`, as a tuple like that of every trained object."""
        return (self.model,)

    @property
    def history(self) -> History | None:
        """The losses of each epoch of the training."""
        return self.model.history

    def _as_batch(self, features: Any) -> Any:
        return batch_of_one(features, self.names, (len(self.model.centre) - self.parameter_count,))

    @takes_one_event
    def logits(self, features: Any, parameter: Any) -> Array:
        """Return each event's raw output, at one `parameter` for all events or one for each."""
        values = _flat_features(features, self.names)
        count, width = len(values), len(self.model.centre) - self.parameter_count
        if values.shape[1] != width:
            raise InputError(f"The network takes {width} features, not {values.shape[1]}.")
        given = np.shape(parameter)
        one = (self.parameter_count,)
        if given not in (one, (count, *one), *([(), (count,)] if one == (1,) else [])):
            raise InputError(
                f"parameter must be {one[0]} number(s), for all events or for each of {count}; "
                f"not shape {given}. To scan hypotheses, use a loop or jax.vmap."
            )
        xp = traced_namespace(values, parameter)
        rows = feature_array(xp.asarray(parameter).reshape(-1, *one), None, "parameter")
        return self.model.logits(xp.hstack([values, xp.broadcast_to(rows, (count, *one))]))

    @takes_one_event
    def __call__(self, features: Any, parameter: Any) -> Array:
        """Return each event's score from 0 to 1, the sigmoid of `logits`."""
        return row_by_row(jax.nn.sigmoid, self.logits(features, parameter))


def parametric_network_loss(
    logits_of: Callable[[Any, Array], Array],
    features: Any,
    labels: ArrayLike,
    parameter: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    hypotheses: Hypotheses | None,
    key: Array | None = None,
) -> Array:
    """Compute the loss of a parametric network, for a loop of your own.

    Args:
        logits_of: the network, as a function of (features, parameter).
        parameter: the signal's true value, as (events,) or (events, parameters).
        hypotheses: the background's parameter is drawn from these with `key`. With None it is used
            as given, which suits `Hypotheses.nearest` of an observable.

    Returns:
        The `classification_loss` of those logits, with these `labels` and `weights`.
    """
    labels, parameter = jnp.asarray(labels), jnp.asarray(parameter, float)
    weights = jnp.ones(labels.shape) if weights is None else jnp.asarray(weights, float)
    if not labels.shape == weights.shape == parameter.shape[:1] or labels.ndim != 1:
        raise InputError(
            "Give one label, weight and parameter for each event, not shapes "
            f"{labels.shape}, {weights.shape} and {parameter.shape}."
        )
    if hypotheses is None:
        return classification_loss(logits_of(features, parameter), labels, weights)
    rows = parameter.reshape(len(labels), -1)
    if key is None or rows.shape[1] != hypotheses.values.shape[1]:
        raise InputError("Drawing needs a key, and hypotheses made from the same parameters.")
    rows, factors = _with_drawn_background(rows, labels, hypotheses, key)
    logits = logits_of(features, rows.reshape(parameter.shape))
    # The factors average to 1, and stay out of the denominator, where they could cancel.
    return (weights * factors * cross_entropy(logits, labels)).sum() / weights.sum()


def _with_drawn_background(
    parameter: Array, labels: Array, hypotheses: Hypotheses, key: Array
) -> tuple[Array, Array]:
    drawn, factors = hypotheses.draw(key, len(labels))
    return jnp.where(labels[:, None] == 1, parameter, drawn), jnp.where(labels == 1, 1, factors)


@dataclass(frozen=True)
class _Parametric:
    network: nn.Module

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        inputs, hypotheses = batch["inputs"], context.hyper["hypotheses"]
        if hypotheses is not None:
            first = inputs.shape[1] - hypotheses.values.shape[1]
            key = jax.random.fold_in(context.key, 1)
            rows, factors = _with_drawn_background(
                inputs[:, first:], batch["labels"], hypotheses, key
            )
            # Joined as columns, which is how an MLP reads them.
            inputs = jnp.vstack([inputs.T[:first], rows.T]).T
            batch = {**batch, "weights": batch["weights"] * factors}
        logits, state = run_network(self.network, parameters, context.state, inputs, context)
        return Evaluation(batch_cross_entropy(logits, batch), state)


@trains_ensembles
def train_parametric_network(
    features: Any,
    labels: Any,
    parameter: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    background: Literal["sampled", "observed"] = "sampled",
    balance: bool = True,
    network: nn.Module | None = None,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> ParametricNetwork:
    """Train one classifier on signals at several values of a parameter, such as a mass.

    The other arguments are those of `train_classifier`.

    Args:
        labels: 1 for signal and 0 for background. The two get the same total weight.
        parameter: the signal's true value, as (events,) or (events, parameters).
        background: where the background's parameter comes from. "sampled": the signal's
            weighted distribution, drawn anew in each batch; its entries of `parameter` are not
            read. "observed": those entries hold an observable that measures the parameter, and
            each event gets the hypothesis nearest to it.
        balance: give every hypothesis the same total weight, so that each is learnt whatever its
            cross-section. Otherwise the weights are kept as they are within each class.
        network: a flax linen module from the features, then the parameters, to one logit.

    Returns:
        A `ParametricNetwork`, which is called with features and a hypothesis.
    """
    one_of("rule for the background", background, ("sampled", "observed"))
    labels = binary_labels(labels)
    signal, weights = labels == 1, class_weights(weights, labels)
    if balance:
        weights[signal] = evened(weights[signal], neighbourhoods(_rows(parameter, signal)))
    hypotheses = Hypotheses.of(labels, parameter, weights)
    names = column_names(features)
    values = _flat_features(features, names)
    if len(values) != len(labels):
        raise InputError(f"There are {len(values)} events in features but {len(labels)} labels.")
    count = hypotheses.values.shape[1]
    rows = np.empty((len(labels), count))
    rows[signal] = _rows(parameter, signal)
    if background == "observed":
        # With the observable itself, every value between two hypotheses would mean background.
        rows[~signal] = hypotheses.nearest(_rows(parameter, ~signal))
        if balance:
            weights[~signal] = evened(weights[~signal], neighbourhoods(rows[~signal]))
    else:
        # These only set the standardisation: training draws its own.
        rows[~signal] = np.resize(rows[signal], rows[~signal].shape)
    network = NETWORK if network is None else network
    model, events = labelled_events(np.hstack([values, rows]), labels, weights, network, key)
    padded = np.pad(hypotheses.values, ((0, 0), (values.shape[1], 0)))
    source = Hypotheses(model.standardise(padded)[:, -count:], hypotheses.shares.astype(np.float32))
    settings = job_settings(settings, progress, checkpoint)
    loss, hyper = _Parametric(network), {"hypotheses": source if background == "sampled" else None}
    model = model.trained_on(loss, events, key=key, settings=settings, hyper=hyper, strata=labels)
    return ParametricNetwork(model, names, count)


def _rows(parameter: Any, chosen: np.ndarray) -> np.ndarray:
    return feature_array(entries_of(parameter, chosen, "parameter"), None, "parameter")


def _flat_features(features: Any, names: Names) -> Any:
    values = feature_array(features, names)
    if values.ndim != 2:
        raise InputError(f"features must be (events, features), not shape {values.shape}.")
    return values
