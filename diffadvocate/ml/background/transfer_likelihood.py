"""The likelihood of which of four samples an event is from, in terms of α, β and γ.

Learnt one by one, the three ratios have unrelated errors, which T = (α − βγ) / (1 − γ) magnifies
without bound as γ nears 1. So they share one likelihood, in forms that keep the fakes positive:
γ is a sigmoid, and α = βγ + (1 − γ)·T with T the exponential of the first network.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.sizes import with_room
from diffadvocate.errors import InputError
from diffadvocate.ml.classifiers.classifier import classification_loss
from diffadvocate.ml.training.fitting import Context, Evaluation
from diffadvocate.ml.training.model import run_networks

SAMPLES = ("data_c", "data_d", "simulation_c", "simulation_d")


def transfer_loss(
    log_factor: ArrayLike,
    log_beta: ArrayLike,
    logit_gamma: ArrayLike,
    in_c: ArrayLike,
    simulated: ArrayLike,
    weights: ArrayLike | None = None,
) -> Array:
    """Compute the loss of a transfer factor, for a loop of your own over all four samples.

    Args:
        log_factor: each event's log T, where T is the fakes in region C for each fake in D.
        log_beta: its log β, where β is the density of the simulation in C over that in D.
        logit_gamma: its logit γ, where γ is the simulation's share of the data in D.
        in_c: true for events of region C, false for those of D.
        simulated: true for simulation, false for data.
        weights: the simulation's must be normalised to the data's luminosity.

    Returns:
        A weighted cross-entropy, which is least at the true T, β and γ.
    """
    outputs = [jnp.asarray(each, float).ravel() for each in (log_factor, log_beta, logit_gamma)]
    in_c, simulated = jnp.asarray(in_c, bool), jnp.asarray(simulated, bool)
    shapes = [each.shape for each in (*outputs, in_c, simulated)]
    if len(set(shapes)) > 1:
        raise InputError(f"Each argument holds one value for each event, not shapes {shapes}.")
    return classification_loss(_log_densities(outputs).T, 2 * simulated + ~in_c, weights)


@dataclass(frozen=True)
class TransferObjective:
    """Reads the outputs' `offsets`, and `priors`: the logarithm of each sample's rescaling."""

    network: nn.Module

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        networks, hyper = [self.network] * len(parameters), context.hyper
        logits, states = run_networks(networks, parameters, context.state, batch["inputs"], context)
        return Evaluation(_losses(hyper["offsets"], logits, hyper["priors"], batch).mean(), states)


def calibrated(offsets: np.ndarray, logits: np.ndarray, priors: np.ndarray, events: Any) -> Any:
    """The offsets with the least loss on all events, so the split adds no noise to yields."""

    others = {"samples": events["samples"]}
    weights, others, columns = with_room(events["weights"], others, np.transpose(logits))
    filled = {**others, "weights": weights * (len(weights) / len(events["weights"]))}
    constants = jax.device_put((columns.T, priors, filled))

    def loss(trial: np.ndarray) -> tuple[float, np.ndarray]:
        slope, losses = _slope_and_losses(trial, *constants)
        # Rounded to float32, the mean would stall the last line searches for dozens of calls.
        return float(np.asarray(losses).mean(dtype=float)), np.asarray(slope, np.float64)

    # With negative weights and few events there may be no least loss.
    bounds = [(offset - 1, offset + 1) for offset in offsets]
    return scipy.optimize.minimize(loss, offsets, jac=True, bounds=bounds).x


def _log_densities(outputs: Sequence[Array]) -> Array:
    """As (`SAMPLES`, events), over the density of the data in D: α, 1, βγ and γ."""
    zero = jnp.zeros_like(outputs[0])
    if len(outputs) == 1:
        return jnp.stack([outputs[0], zero])
    log_factor, log_beta, logit_gamma = outputs
    log_gamma = jax.nn.log_sigmoid(logit_gamma)
    log_alpha = log_gamma + jnp.logaddexp(log_beta, log_factor - logit_gamma)
    return jnp.stack([log_alpha, zero, log_beta + log_gamma, log_gamma])


def _losses(offsets: Array, logits: Sequence[Array], priors: Array, batch: Any) -> Array:
    outputs = [each + offset for each, offset in zip(logits, offsets, strict=True)]
    densities = _log_densities(outputs) + priors[:, None]
    # With the events along the last axis this is faster than `cross_entropy`.
    own = jnp.where(batch["samples"] == jnp.arange(len(priors))[:, None], densities, 0).sum(axis=0)
    return batch["weights"] * (jax.nn.logsumexp(densities, axis=0) - own)


@jax.jit
@partial(jax.grad, has_aux=True)
def _slope_and_losses(offsets: Array, *constants: Any) -> tuple[Array, Array]:
    losses = _losses(offsets, *constants)
    return losses.mean(), losses
