"""The ratio of two weighted samples' densities, as the odds of a classifier."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
from jax import Array

from diffadvocate.errors import InputError
from diffadvocate.ml.classifier import batch_cross_entropy, labelled_events
from diffadvocate.ml.features import Names, effective_count, event_weights, feature_array
from diffadvocate.ml.fitting import Context, Evaluation, FitSettings, fit
from diffadvocate.ml.model import HIDDEN, Model, run_network
from diffadvocate.nn.networks import MLP

# A smooth activation, since ratios of densities are smooth.
NETWORK = MLP((*HIDDEN, 1), jax.nn.silu)


def weighted(sample: Any) -> tuple[Any, Any]:
    """Features and weights, from such a pair or from features alone."""
    return sample if isinstance(sample, tuple) and len(sample) == 2 else (sample, None)


class Sample(NamedTuple):
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, sample: Any, names: Names, what: str) -> "Sample":
        features, weights = weighted(sample)
        values = feature_array(features, names, what)
        weights = event_weights(weights, len(values), f"the weights of {what}")
        if not weights.sum() > 0:
            raise InputError(
                f"{what} has {len(values)} events whose weights sum to {weights.sum():g}. "
                "It needs a positive sum: loosen the region's cuts, or give more events."
            )
        return cls(values[weights != 0], weights[weights != 0])


@flax.struct.dataclass
class DensityRatio:
    """exp(logit + offset), with the logit held below `ceiling`.

    The ceiling is the largest logit of any event of the denominator. A larger ratio would be
    an extrapolation that no event supports.
    """

    model: Model
    offset: float
    ceiling: float

    def __call__(self, features: Any) -> Array:
        return jnp.exp(jnp.minimum(self.model.logits(features), self.ceiling) + self.offset)


@dataclass(frozen=True)
class _RatioLoss:
    network: nn.Module

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        logits, state = run_network(
            self.network, parameters, context.state, batch["inputs"], context
        )
        return Evaluation(batch_cross_entropy(logits + context.hyper["prior"], batch), state)


def train_density_ratio(
    numerator: Sample,
    denominator: Sample,
    names: Names,
    *,
    key: Array,
    network: nn.Module | None,
    settings: FitSettings,
    label: str,
) -> DensityRatio:
    """The network learns only how the ratio departs from that of the samples' sums."""
    samples = denominator, numerator
    values = np.concatenate([sample.values for sample in samples])
    features = values if names is None else dict(zip(names, values.T, strict=True))
    labels = np.repeat([0, 1], [len(sample.values) for sample in samples])
    # Each sample counts as its effective events: equal sums would magnify a thin one's noise.
    counts = [effective_count(sample.weights) for sample in samples]
    weights = np.concatenate(
        [each.weights * n / each.weights.sum() for each, n in zip(samples, counts, strict=True)]
    )
    prior = np.log(counts[1] / counts[0])
    model, events = labelled_events(features, labels, weights, network or NETWORK, key, False)
    model = replace(model, squashed=True)
    events["inputs"] = model.standardise(features)
    fitted = fit(
        _RatioLoss(model.network),
        _flat_start(model),
        events,
        key=key,
        settings=settings,
        state=model.state,
        hyper={"prior": prior},
        strata=labels,
        average=True,
        label=label,
    )
    model = model.with_fit(fitted.parameters, fitted.state, fitted.history)
    logits = np.asarray(model.logits(features), np.float64)
    ceiling = logits[labels == 0].max()
    shift = _calibration(np.minimum(logits, ceiling) + prior, labels, weights)
    offset = shift + np.log(numerator.weights.sum() / denominator.weights.sum())
    return DensityRatio(model, float(offset), float(ceiling))


def _flat_start(model: Model) -> Any:
    """An MLP starts at 0, so that a sample too thin to teach it anything leaves it near there."""
    if type(model.network) is not MLP:
        return model.parameters
    last = f"Dense_{len(model.network.widths) - 1}"
    return {**model.parameters, last: jax.tree.map(np.zeros_like, model.parameters[last])}


def _calibration(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The constant with the least loss on all events. It frees the yield of the descent's noise."""

    def slope(shift: float) -> float:
        return weights @ (scipy.special.expit(logits + shift) - labels)

    reach = np.abs(logits).max() + 50
    return scipy.optimize.brentq(slope, -reach, reach)
