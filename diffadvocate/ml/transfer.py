"""A transfer factor for fakes, from three networks: T = (α − βγ) / (1 − γ).

α = data in C / data in D, β = simulation in C / simulation in D and γ = simulation in D / data
in D are ratios of densities. The simulation holds the backgrounds that are not fakes.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.errors import InputError
from diffadvocate.ml.classifier import cross_entropy
from diffadvocate.ml.density_ratio import DensityRatio, Sample, train_density_ratio, weighted
from diffadvocate.ml.features import column_names, effective_count, event_weights
from diffadvocate.ml.fitting import FitSettings, typed_key

LEAST_FAKE_SHARE = 0.1
# Over the root of region D's effective events, this is about the error of γ in the tails.
_GAMMA_NOISE = 5.0


class Prediction(NamedTuple):
    """The fakes in region A, as weights for region B's events. Fill a histogram with both."""

    data_weights: np.ndarray
    simulation_weights: np.ndarray
    """With the sign of the subtraction."""

    @property
    def weights(self) -> np.ndarray:
        """The data's, then the simulation's."""
        return np.concatenate(self)

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def error(self) -> float:
        """The total's statistical error from region B alone, without that of the factor."""
        return float(np.linalg.norm(self.weights))


@flax.struct.dataclass
class TransferFactor:
    """T(x): the fakes in C for each fake in D.

    Attributes:
        alpha, beta, gamma: the three ratios. Without simulation the last two are None, and T = α.
        inclusive: the factor of the whole regions.
        least_fake_share: see `transfer_formula`.
    """

    alpha: DensityRatio
    beta: DensityRatio | None
    gamma: DensityRatio | None
    inclusive: float
    least_fake_share: float = LEAST_FAKE_SHARE

    def __call__(self, features: Any) -> Array:
        if self.beta is None or self.gamma is None:
            return self.alpha(features)
        ratios = self.alpha(features), self.beta(features), self.gamma(features)
        return transfer_formula(*ratios, self.inclusive, self.least_fake_share)

    def predict(self, data_b: Any, simulation_b: Any = None) -> Prediction:
        """T·data − T·simulation of region B. Each is features, or a pair (features, weights)."""
        if simulation_b is None and self.gamma is not None:
            raise InputError(
                "This factor is for fakes alone, so the simulation of region B must be "
                "subtracted. Pass simulation_b."
            )
        if simulation_b is not None and self.gamma is None:
            raise InputError(
                "This factor was trained without simulation and holds for all the data. "
                "Leave simulation_b out, or train with simulation_c and simulation_d."
            )

        def moved(sample: Any, what: str) -> np.ndarray:
            features, weights = weighted(sample)
            factor = np.asarray(self(features), np.float64)
            return factor * event_weights(weights, len(factor), f"the weights of {what}")

        subtracted = np.zeros(0) if simulation_b is None else -moved(simulation_b, "simulation_b")
        return Prediction(moved(data_b, "data_b"), subtracted)


def transfer_formula(
    alpha: Array,
    beta: Array,
    gamma: Array,
    inclusive: ArrayLike,
    least_fake_share: ArrayLike = LEAST_FAKE_SHARE,
) -> Array:
    """(α − βγ) / (1 − γ), never negative, wherever the fakes' share 1 − γ is large enough.

    Below `least_fake_share` the quotient is mostly noise. It then counts with the square of
    (1 − γ) / `least_fake_share`, and `inclusive` takes the rest: all of it where γ ≥ 1.

    >>> transfer_formula(jnp.array([0.75, 0.75]), 1.0, jnp.array([0.5, 1.0]), 0.25).tolist()
    [0.5, 0.25]
    """
    trust = jnp.clip((1 - gamma) / least_fake_share, 0, 1)
    quotient = jnp.maximum(alpha - beta * gamma, 0) / jnp.maximum(1 - gamma, least_fake_share)
    return trust * quotient + (1 - trust**2) * inclusive


def transfer_loss(
    log_alpha: ArrayLike,
    log_beta: ArrayLike,
    log_gamma: ArrayLike,
    in_c: ArrayLike,
    simulated: ArrayLike,
    weights: ArrayLike | None = None,
) -> Array:
    """The sum of three cross-entropies, which is least where the logarithms are the true ones.

    Args:
        log_alpha, log_beta, log_gamma: three networks' outputs for events of all four samples.
        in_c: true for events of region C, false for those of D.
        simulated: true for simulation, false for data.
        weights: the simulation's must be normalised to the data's luminosity.
    """
    in_c, simulated = jnp.asarray(in_c, bool), jnp.asarray(simulated, bool)
    weights = jnp.ones(in_c.shape) if weights is None else jnp.asarray(weights)
    if not in_c.shape == simulated.shape == weights.shape:
        raise InputError(
            "in_c, simulated and weights must hold one value for each event, not shapes "
            f"{in_c.shape}, {simulated.shape} and {weights.shape}."
        )

    def term(log_ratio: ArrayLike, numerator: Array, used: Array) -> Array:
        losses = cross_entropy(log_ratio, numerator)
        return jnp.where(used, weights * losses, 0).sum() / jnp.abs(weights).sum()

    return (
        term(log_alpha, in_c, ~simulated)
        + term(log_beta, in_c, simulated)
        + term(log_gamma, simulated, ~in_c)
    )


def train_transfer_factor(
    data_c: Any,
    data_d: Any,
    simulation_c: Any = None,
    simulation_d: Any = None,
    *,
    key: Array,
    network: nn.Module | None = None,
    least_fake_share: float | None = None,
    settings: FitSettings | None = None,
) -> TransferFactor:
    """Learn the factor that carries fakes from region D to C, to apply it from B to A.

    Args:
        data_c, data_d, simulation_c, simulation_d: each is features, or a pair (features,
            weights). The simulation's weights are normalised to the data, and may be negative.
        network: a flax linen module with one output. Each ratio gets its own copy.
        least_fake_share: see `transfer_formula`. By default 0.1, and up to 0.5 where region D
            has too few events to tell such a share from 0.
        settings: for each of the three trainings, which stop on their own.
    """
    if (simulation_c is None) != (simulation_d is None):
        raise InputError("Give the simulation of both regions, C and D, or of neither.")
    if least_fake_share is not None and not 0 < least_fake_share <= 1:
        raise InputError(f"least_fake_share is above 0 and at most 1, not {least_fake_share}.")
    names = column_names(weighted(data_c)[0])
    samples = {"data_c": data_c, "data_d": data_d}
    pairs = {"alpha": ("data_c", "data_d")}
    if simulation_c is not None:
        samples |= {"simulation_c": simulation_c, "simulation_d": simulation_d}
        pairs |= {"beta": ("simulation_c", "simulation_d"), "gamma": ("simulation_d", "data_d")}
    samples = {what: Sample.of(sample, names, what) for what, sample in samples.items()}
    shapes = {what: sample.values.shape[1:] for what, sample in samples.items()}
    if len(set(shapes.values())) > 1:
        raise InputError(f"The samples must have the same features, not the shapes {shapes}.")
    inclusive = _fakes(samples, "c") / _fakes(samples, "d")
    if least_fake_share is None:
        count = min(effective_count(samples[what].weights) for what in samples if "_d" in what)
        least_fake_share = float(np.clip(_GAMMA_NOISE / count**0.5, LEAST_FAKE_SHARE, 0.5))
    ratios = {
        name: train_density_ratio(
            samples[above],
            samples[below],
            names,
            key=jax.random.fold_in(typed_key(key), index),
            network=network,
            settings=_own_checkpoint(settings or FitSettings(), name),
            label=name,
        )
        for index, (name, (above, below)) in enumerate(pairs.items())
    }
    return TransferFactor(
        ratios["alpha"], ratios.get("beta"), ratios.get("gamma"), inclusive, least_fake_share
    )


def _fakes(samples: dict[str, Sample], region: str) -> float:
    data, simulation = samples[f"data_{region}"], samples.get(f"simulation_{region}")
    observed = data.weights.sum()
    simulated = 0.0 if simulation is None else simulation.weights.sum()
    if simulated >= observed:
        raise InputError(
            f"Region {region.upper()} has {observed:g} events in data and {simulated:g} in "
            "simulation, which leaves no fakes. Give the simulation as (features, weights), "
            "normalised to the data's luminosity."
        )
    return float(observed - simulated)


def _own_checkpoint(settings: FitSettings, name: str) -> FitSettings:
    if settings.checkpoint is None:
        return settings
    return dataclasses.replace(settings, checkpoint=Path(f"{settings.checkpoint}.{name}"))
