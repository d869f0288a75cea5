"""Classifiers whose score on background is independent of a variable, or of each other's."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from diffadvocate.errors import InputError
from diffadvocate.ml.classifier import batch_cross_entropy, labelled_events
from diffadvocate.ml.disco import disco_loss
from diffadvocate.ml.disco_losses import (
    background_weights,
    closure_loss,
    double_disco_loss,
    score,
    single_disco_loss,
)
from diffadvocate.ml.features import effective_count, event_values
from diffadvocate.ml.fitting import Context, Evaluation, FitSettings, History, fit, typed_key
from diffadvocate.ml.model import Model, run_network

__all__ = [
    "Decorrelated",
    "closure_loss",
    "double_disco_loss",
    "single_disco_loss",
    "train_double_disco",
    "train_single_disco",
]

DEFAULT_TARGET = 2e-4
# On n independent events the unbiased dCor² stays below this over n about 19 times in 20.
NOISE = 3.0
FEWEST_VALIDATION_EVENTS = 10
_FIRST_STRENGTH = 10.0
_STRONGEST = 1000.0


@flax.struct.dataclass
class Decorrelated:
    """One or two classifiers, and how well they are decorrelated.

    Attributes:
        models: one for single DisCo and two for double.
        strength: λ in the epoch that was kept.
        disco: the unbiased dCor² on the validation background in that epoch.
        target: the dCor² that was wanted, or None if λ was given.
        history: with the metrics `loss`, `cross_entropy`, `disco`, `strength` and `closure`.
    """

    models: tuple[Model, ...]
    strength: float
    disco: float
    target: float | None
    history: History

    @property
    def reached(self) -> bool | None:
        return None if self.target is None else self.disco <= self.target

    def __call__(self, features: Any) -> Any:
        """The score or, for double DisCo, a pair of them."""
        scores = tuple(model(features) for model in self.models)
        return scores[0] if len(scores) == 1 else scores


def train_single_disco(
    features: Any,
    labels: Any,
    variable: Any,
    weights: Any = None,
    *,
    key: Array,
    strength: Any = None,
    target: Any = None,
    closure: float = 0.0,
    network: nn.Module | None = None,
    settings: FitSettings | None = None,
) -> Any:
    """Train a classifier whose score on background is independent of `variable`.

    Args:
        features, labels, weights, network: as for `train_classifier`, with two classes.
        variable: the other axis of an ABCD plane, or a mass. Only its order matters: it is
            replaced by the normal quantiles of its ranks in the background.
        strength: λ, the factor of dCor² in the loss.
        target: in place of λ, the dCor² to reach on validation events. λ then adapts after each
            epoch. With neither, it is 0.0002, or what the validation events can resolve.
        closure: the factor of `closure_loss`.

    Returns:
        A `Decorrelated`. An array of strengths or targets trains in one `vmap` and gives a list.
    """
    model, events = labelled_events(features, labels, weights, network, key)
    variable = event_values(variable, len(events["labels"]), "variable")
    events["variable"] = _normal_scores(variable, events)
    return _train((model,), events, key, strength, target, closure, settings)


def train_double_disco(
    features: Any,
    labels: Any,
    weights: Any = None,
    *,
    key: Array,
    strength: Any = None,
    target: Any = None,
    closure: float = 0.0,
    network: nn.Module | tuple[nn.Module, nn.Module] | None = None,
    settings: FitSettings | None = None,
) -> Any:
    """Train two classifiers whose scores on background are independent of each other.

    The arguments and the result are those of `train_single_disco`. `network` may be a pair.
    """
    networks = network if isinstance(network, tuple | list) else (network, network)
    if len(networks) != 2:
        raise InputError(f"Give one network or two, not {len(networks)}.")
    first, events = labelled_events(features, labels, weights, networks[0], key)
    other_key = jax.random.fold_in(typed_key(key), 2)
    second, _ = labelled_events(features, labels, weights, networks[1], other_key)
    return _train((first, second), events, key, strength, target, closure, settings)


@dataclass(frozen=True)
class _Objective:
    networks: tuple[nn.Module, ...]
    closure: bool
    background_share: float
    """Of the events, rounded up so that like samples share their compiled code."""

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        (states, factor), hyper = context.state, context.hyper
        keys = jax.random.split(context.key, len(self.networks))
        outputs = [
            run_network(network, own, state, batch["inputs"], context._replace(key=key))
            for network, own, state, key in zip(
                self.networks, parameters, states, keys, strict=True
            )
        ]
        logits, states = zip(*outputs, strict=True)
        rows, background = self._background(batch, context.training)
        axes = [each[rows] for each in logits]
        variable = [batch["variable"][rows]] if len(logits) == 1 else []
        x, y = *map(score, axes), *variable
        disco = disco_loss(x, y, background, unbiased=True)
        strength = hyper["strength"] * factor
        loss = jnp.asarray(sum(batch_cross_entropy(each, batch) for each in logits))
        metrics = {"cross_entropy": loss, "disco": disco, "strength": strength}
        if self.closure:
            x, y = *axes, *variable
            metrics["closure"] = closure_loss(x, y, background)
            loss += hyper["closure"] * metrics["closure"]
        if context.training:
            return Evaluation(loss + strength * disco, (states, factor), metrics)
        # An estimate below 0 is luck, and must not choose the epoch.
        penalty = jnp.where(jnp.isinf(hyper["target"]), strength * jnp.maximum(disco, 0), 0)
        return Evaluation(loss + penalty, None, metrics, jnp.maximum(disco - hyper["target"], 0))

    def _background(self, batch: Any, training: bool) -> tuple[Any, Array]:
        """Rows and their weights. Leaving out the signal's rows saves most of a step's time."""
        weights = background_weights(batch["labels"], batch["weights"])
        if not training:
            return slice(None), weights
        # A batch is in random order, so a few rows that find no room bias nothing.
        room = min(len(weights), max(64, int(self.background_share * len(weights))))
        (rows,) = jnp.nonzero(weights, size=room, fill_value=-1)
        return rows, jnp.where(rows < 0, 0, weights[rows])


def _adjust_strength(
    state: Any, training: Mapping[str, Array], validation: Mapping[str, Array], hyper: Any
) -> Any:
    """A damped Newton step towards half the target, for a dCor² that falls as 1/λ²."""
    states, factor = state
    excess = validation["disco"] / (hyper["target"] / 2)
    step = jnp.clip(excess, 0.5, 16) ** 0.25
    adjusted = jnp.minimum(factor * step, _STRONGEST / _FIRST_STRENGTH)
    return states, jnp.where(jnp.isinf(hyper["target"]), factor, adjusted)


def _train(
    models: tuple[Model, ...],
    events: dict[str, np.ndarray],
    key: Array,
    strength: Any,
    target: Any,
    closure: float,
    settings: FitSettings | None,
) -> Any:
    settings = settings or FitSettings()
    if events["labels"].max() > 1:
        raise InputError("DisCo training takes two classes: 0 for background and 1 for signal.")
    if not 0 <= closure < np.inf:
        raise InputError(f"closure must be 0 or more, not {closure}.")
    count = settings.validation * effective_count(events["weights"][events["labels"] == 0])
    if count < FEWEST_VALIDATION_EVENTS:
        raise InputError(
            f"About {count:.0f} effective background events are held out, too few to measure "
            "a correlation. Give more events, or raise `validation`."
        )
    goal = _goal(strength, target, count)
    swept = goal["strength"].ndim > 0
    fitted = fit(
        _Objective(tuple(model.network for model in models), closure > 0, np.ceil(8 * np.mean(events["labels"] == 0) - 0.1).clip(1) / 8),
        tuple(model.parameters for model in models),
        events,
        key=key,
        settings=settings,
        state=(tuple(model.state for model in models), np.float32(1)),
        adjust=_adjust_strength,
        hyper={"closure": np.float32(closure), **({} if swept else goal)},
        sweep=goal if swept else None,
        strata=events["labels"],
        average=True,
    )
    results = []
    for lane, wanted in zip(fitted.lanes(), goal["target"].ravel().tolist(), strict=True):
        best = lane.history.best
        result = Decorrelated(
            tuple(map(Model.with_fit, models, lane.parameters, lane.state[0])),
            float(best["strength"]),
            float(best["disco"]),
            wanted if strength is None else None,
            lane.history,
        )
        if strength is None and not result.reached:
            warnings.warn(
                f"dCor² on the validation background got down to {result.disco:.2g}, not to "
                f"{wanted:.2g}. These events resolve about {NOISE / count:.1g}. Raise the "
                "target, or give more events or epochs.",
                stacklevel=3,
            )
        results.append(result)
    return results if swept else results[0]


def _goal(strength: Any, target: Any, validation_events: float) -> dict[str, np.ndarray]:
    """A fixed λ is an infinite target, so that both run the same compiled code."""
    if strength is not None and target is not None:
        raise InputError("Give a strength or a target, not both.")
    if strength is not None:
        target = np.inf
        if not np.all(np.isfinite(strength) & (np.asarray(strength) >= 0)):
            raise InputError(f"strength must be 0 or more, not {strength}.")
    else:
        strength = _FIRST_STRENGTH
        target = max(DEFAULT_TARGET, NOISE / validation_events) if target is None else target
        if not np.all((np.asarray(target) > 0) & (np.asarray(target) < 1)):
            raise InputError(f"target is a dCor², above 0 and below 1, not {target}.")
    strength, target = np.broadcast_arrays(np.asarray(strength, float), np.asarray(target, float))
    if strength.ndim > 1:
        raise InputError(f"Sweep over a flat list of values, not shape {strength.shape}.")
    return {"strength": strength, "target": target}


def _normal_scores(variable: np.ndarray, events: dict[str, np.ndarray]) -> np.ndarray:
    """So that neither a long tail nor a sentinel hides a dependence in the bulk from dCor."""
    sizes = np.abs(events["weights"]) * (events["labels"] == 0)
    _, value_of = np.unique(variable, return_inverse=True)
    shares = np.bincount(value_of, sizes)
    if np.count_nonzero(shares) < 2:
        raise InputError("variable has the same value for all background events.")
    ranks = (np.cumsum(shares) - shares / 2) / shares.sum()
    edge = 0.5 / len(variable)
    return scipy.special.ndtri(np.clip(ranks, edge, 1 - edge))[value_of].astype(np.float32)
