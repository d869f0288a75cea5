"""Two autoencoders whose errors are independent on ordinary events, so that ABCD applies."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.keys import as_key
from diffadvocate._util.progress import Progress
from diffadvocate.ml.anomaly.autoencoder import (
    AnomalyScore,
    Autoencoder,
    reconstruction_error,
    unlabelled_events,
)
from diffadvocate.ml.classifiers.decorrelated import Decorrelated
from diffadvocate.ml.classifiers.decorrelation import (
    DEFAULT_TARGETS,
    RESERVE,
    closure_factor,
    doubts,
    fit_decorrelated,
    network_pair,
)
from diffadvocate.ml.classifiers.disco_losses import soft_non_closure
from diffadvocate.ml.classifiers.disco_objective import penalised
from diffadvocate.ml.disco.correlation import disco_loss
from diffadvocate.ml.training.features import effective_count
from diffadvocate.ml.training.fitting import Context, Evaluation, FitSettings, job_settings
from diffadvocate.ml.training.trained import trains_ensembles

# λ is the authors'. Under a target it would rise in the first epochs, when both networks are still
# alike, and leave them worse at reconstructing but no better at closing.
DEFAULT_STRENGTH, DEFAULT_CLOSURE = 10.0, 20.0
# With fewer, the networks learn which events are in the tails, and closure holds only on those.
_FEWEST_EVENTS = 20_000
_ERRORS = ("first_error", "second_error")
# Keeps the logarithm of a perfect reconstruction finite.
_LEAST_ERROR = 1e-8


@flax.struct.dataclass(eq=False, repr=False)
class DoubleAutoencoder(Decorrelated):
    """Called on events, it gives both reconstruction errors. `models` are `AnomalyScore`s.

    Its history has the metrics `first_error` and `second_error` in place of `cross_entropy`.
    """


@dataclass(frozen=True)
class _Objective:
    networks: tuple[Autoencoder, ...]
    closure: bool

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        weights, state = batch["weights"], context.state
        parts = zip(
            self.networks, parameters, state.networks, jax.random.split(context.key), strict=True
        )
        (first, first_state), (second, second_state) = (
            reconstruction_error(network, own, held, batch["inputs"], context._replace(key=key))
            for network, own, held, key in parts
        )
        means = (weights * first).mean(), (weights * second).mean()
        plain = Evaluation(
            means[0] + means[1],
            state._replace(networks=(first_state, second_state)),
            dict(zip(_ERRORS, means, strict=True)),
        )
        misses = None
        if self.closure:
            # The soft cuts suit a bell-shaped variable, and errors span decades.
            x, y = (jnp.log(each + _LEAST_ERROR) for each in (first, second))
            misses = soft_non_closure(x, y, weights)
        return penalised(plain, disco_loss(first, second, weights, unbiased=True), misses, context)


@trains_ensembles
def train_double_autoencoder(
    features: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    strength: Any = None,
    target: Any = None,
    closure: float | None = None,
    network: Autoencoder | tuple[Autoencoder, Autoencoder] | None = None,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> Any:
    """Train two autoencoders whose errors are independent on ordinary events, without labels.

    The loss is the sum of their mean errors plus λ·dCor², where dCor² is `disco_loss` of the two
    errors. The other arguments are those of `train_autoencoder`.

    Args:
        strength: λ, by default 10.
        target: in place of λ, the dCor² to reach on validation events, as for DisCo training.
        closure: the factor of `closure_loss`, which guards the tails that dCor hardly sees. It is
            20 if neither a strength nor a target is given, and otherwise 0. It also hides a
            signal among the training events, so if they may hold one, give 0 here and
            `corrected=False` to `abcd`.
        network: an `Autoencoder`, which is trained in two copies, or a pair of them.

    Returns:
        A `DoubleAutoencoder`. An array of strengths or targets gives a list of them.
    """
    settings = job_settings(settings, progress, checkpoint)
    closure = closure_factor(closure, strength, target, DEFAULT_CLOSURE)
    by_default = strength is None and target is None
    strength = DEFAULT_STRENGTH if by_default else strength
    keys = key, jax.random.fold_in(as_key(key), 2)
    models = tuple(
        AnomalyScore.untrained(features, each, key=own)
        for each, own in zip(network_pair(network), keys, strict=True)
    )
    events = unlabelled_events(models[0], features, weights)
    objective = _Objective(tuple(model.network for model in models), closure > 0)
    goal, reserve = (strength, target, closure), RESERVE if by_default else 0.0
    fitted = fit_decorrelated(objective, models, events, key, *goal, settings, reserve)
    results = [DoubleAutoencoder(**vars(each)) for each in fitted]
    count = effective_count(events["weights"])
    for result in results:
        for doubt in _default_doubts(result, count) if by_default else doubts(result):
            warnings.warn(doubt, stacklevel=3)
    return results if np.ndim(strength) or np.ndim(target) else results[0]


def _default_doubts(result: Decorrelated, count: float) -> Iterator[str]:
    loosest = DEFAULT_TARGETS[1]
    if count < _FEWEST_EVENTS:
        yield (
            f"{count:,.0f} effective events are few to decorrelate the tails of two errors. "
            f"Only loose cuts will have an ABCD estimate. Give {_FEWEST_EVENTS:,} or more."
        )
    elif result.resolution > 2 * loosest:
        yield (
            f"The validation events resolve a dCor² of only about {result.resolution:.1g}, so "
            "they cannot show that the errors are independent. Raise `validation`."
        )
    elif result.disco > loosest + result.resolution:
        yield (
            f"The two errors still depend on each other: dCor² is {result.disco:.2g} on the "
            "validation events. If they hold a signal, any closure but closure=0 hides it. "
            "If not, ABCD has much to correct: give more epochs, or strength=30 and closure=50."
        )
