"""The loss of DisCo training as `fit` takes it, with the multipliers that it carries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate.ml.classifiers.classifier import batch_cross_entropy
from diffadvocate.ml.classifiers.disco_losses import (
    EFFICIENCIES,
    background_weights,
    score,
    soft_non_closure,
)
from diffadvocate.ml.disco.correlation import disco_loss
from diffadvocate.ml.training.fitting import Context, Evaluation
from diffadvocate.ml.training.model import run_networks

FIRST_STRENGTH = 10.0
# One batch's non-closure is mostly noise. Its square gets this share of the closure term, which
# damps the rest: a pull against the running mean over about `_MEMORY` batches.
_PROMPT_SHARE = 0.1
_MEMORY = 100


class DiscoState(NamedTuple):
    networks: tuple[Any, ...]
    factor: Any = 1.0
    """λ over its first value."""
    non_closure: Any = np.zeros((len(EFFICIENCIES),) * 2)
    """The running mean."""


@dataclass(frozen=True)
class DiscoObjective:
    """The classifiers' cross-entropies, `penalised` on the background."""

    networks: tuple[nn.Module, ...]
    closure: bool
    background_share: float

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        logits, states = run_networks(
            self.networks, parameters, context.state.networks, batch["inputs"], context
        )
        state = context.state._replace(networks=states)
        if "offset" in batch:
            return self._unpenalised(logits[0], batch, state)
        loss = jnp.asarray(sum(batch_cross_entropy(each, batch) for each in logits))

        rows, weights = self._background(batch, context.training)
        single = len(logits) == 1
        x, y = logits[0][rows], (batch["variable"] if single else logits[1])[rows]
        disco = disco_loss(score(x), y if single else score(y), weights, unbiased=True)
        misses = soft_non_closure(x, y, weights) if self.closure else None
        return penalised(Evaluation(loss, state, {"cross_entropy": loss}), disco, misses, context)

    def _unpenalised(self, logits: Array, batch: Any, state: DiscoState) -> Evaluation:
        """For a score that will be mapped. The offset holds what the variable alone says."""
        loss, zero = batch_cross_entropy(logits + batch["offset"], batch), jnp.zeros(())
        return Evaluation(loss, state, {"cross_entropy": loss, "disco": zero, "strength": zero})

    def _background(self, batch: Any, training: bool) -> tuple[Any, Array]:
        """Rows and their weights. Leaving out the signal's rows saves much of a step's time."""
        weights = background_weights(batch["labels"], batch["weights"])
        if not training:
            return slice(None), weights
        # A batch is in random order, so the few rows that find no room bias nothing.
        room = min(len(weights), max(64, int(self.background_share * len(weights))))
        (rows,) = jnp.nonzero(weights, size=room, fill_value=-1)
        return rows, jnp.where(rows < 0, 0, weights[rows])


def penalised(
    plain: Evaluation, disco: Array, misses: Array | None, context: Context
) -> Evaluation:
    """`plain`, whose state is a `DiscoState`, with λ·dCor² and the closure term of `misses`.

    It reads `strength`, `target` (infinite for a fixed λ) and `closure` from the context.
    """
    loss, state, hyper = plain.loss, plain.state, context.hyper
    strength = hyper["strength"] * state.factor
    metrics = {**(plain.metrics or {}), "disco": disco, "strength": strength}

    if misses is not None:
        metrics["closure"] = jnp.mean(misses**2)
        loss += hyper["closure"] * _PROMPT_SHARE * metrics["closure"]
        if context.training:
            mean = state.non_closure
            pull = jnp.mean(mean * (2 * misses - mean))
            loss += hyper["closure"] * (1 - _PROMPT_SHARE) * pull
            state = state._replace(non_closure=mean + (misses - mean) / _MEMORY)

    if context.training:
        return Evaluation(loss + strength * disco, state, metrics)
    # An estimate below 0 is luck, and must not choose the epoch.
    penalty = jnp.where(jnp.isinf(hyper["target"]), strength * jnp.maximum(disco, 0), 0)
    return Evaluation(loss + penalty, None, metrics, jnp.maximum(disco - hyper["target"], 0))


def adjust_strength(
    state: DiscoState, training: Any, validation: Mapping[str, Array], hyper: Mapping[str, Array]
) -> DiscoState:
    """A damped Newton step towards half the target, for a dCor² that falls as 1/λ².

    The training batches are no guide: their dCor² holds the steps' jitter, which grows with λ.
    """
    step = jnp.clip(validation["disco"] / (hyper["target"] / 2), 0.5, 16) ** 0.25
    adjusted = jnp.clip(FIRST_STRENGTH * state.factor * step, *hyper["limits"])
    return state._replace(
        factor=jnp.where(jnp.isinf(hyper["target"]), state.factor, adjusted / FIRST_STRENGTH)
    )
