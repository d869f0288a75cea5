"""A transfer factor for fakes, from three networks: T = (α − βγ) / (1 − γ).

α = data in C / data in D, β = simulation in C / simulation in D and γ = simulation in D / data
in D are ratios of densities. The simulation holds the backgrounds that are not fakes.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.inputs import Names, column_names, event_weights
from diffadvocate._util.keys import as_key
from diffadvocate._util.progress import Progress
from diffadvocate._util.settings import SHARE
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.ml.background.transfer_correction import Correction, fit_correction
from diffadvocate.ml.background.transfer_likelihood import (
    SAMPLES,
    TransferObjective,
    calibrated,
)
from diffadvocate.ml.background.transfer_prediction import Prediction
from diffadvocate.ml.training.features import effective_count, feature_array
from diffadvocate.ml.training.fitting import FitSettings, History, fit
from diffadvocate.ml.training.model import HIDDEN, Model
from diffadvocate.ml.training.trained import Trained, takes_one_event, trains_ensembles
from diffadvocate.nn.networks import MLP

# A smooth activation, since ratios of densities are smooth.
NETWORK = MLP((*HIDDEN, 1), jax.nn.silu)


@flax.struct.dataclass(eq=False, repr=False)
class TransferFactor(Trained):
    """A trained transfer factor T(x): the fakes in region C for each fake in D, at features x.

    Attributes:
        models: with `offsets` added, their logits are the three arguments of `transfer_loss`.
            Without simulation there is only the first, and T = α.
        ceiling: the largest log T of any data event in D. No event supports a larger one.
        correction: a last fit that is added to the first network's log T, and holds its error.
    """

    models: tuple[Model, ...]
    offsets: Any
    ceiling: float
    history: History
    correction: Correction | None = None

    @takes_one_event
    def logits(self, features: Any) -> Array:
        """Return log T for each event."""
        return self._corrected(*self._uncorrected(features))

    @takes_one_event
    def __call__(self, features: Any) -> Array:
        """Return T for each event."""
        return row_by_row(jnp.exp, self.logits(features))

    @takes_one_event
    def alpha(self, features: Any) -> Array:
        """Return α, the density of the data in C over that in D, at each event."""
        parts = self.beta(features), self.gamma(features), self(features)
        return row_by_row(lambda beta, gamma, own: gamma * beta + (1 - gamma) * own, *parts)

    def beta(self, features: Any) -> Array:
        """Return β, the density of the simulation in C over that in D, at each event."""
        return self._output(features, 1, jnp.exp)

    def gamma(self, features: Any) -> Array:
        """Return γ, the density of the simulation over that of the data in D, at each event."""
        return self._output(features, 2, jax.nn.sigmoid)

    @takes_one_event
    def _output(self, features: Any, index: int, link: Callable[[Any], Array]) -> Array:
        if index >= len(self.models):
            return row_by_row(jnp.zeros_like, self(features))
        logits = self.models[index].logits(features)
        return row_by_row(lambda rows: link(jnp.add(rows, self.offsets[index])), logits)

    def _uncorrected(self, features: Any) -> tuple[Any, Array]:
        """The standardised features, and the network's log T."""
        inputs = self.models[0].standardise(features)
        logits = self.models[0].apply_in_blocks(inputs)
        return inputs, row_by_row(lambda rows: jnp.add(rows, self.offsets[0]), logits)

    def _corrected(self, inputs: Any, logits: Any) -> Array:
        return row_by_row(partial(_log_factor, self.correction, self.ceiling), inputs, logits)

    def predict(
        self, data_b: Any, simulation_b: Any = None, *, simulation_error: float = 0.0
    ) -> Prediction:
        """Return the `Prediction` T·data − T·simulation from the samples of region B.

        Args:
            simulation_error: the relative error of the simulation's normalisation, such as 0.1.
                It is one error, shared by regions B, C and D.
        """
        SHARE.check(simulation_error=simulation_error)
        if simulation_b is None and len(self.models) > 1:
            raise InputError(
                "This factor is for fakes alone, so the simulation of region B must be "
                "subtracted. Pass simulation_b."
            )
        if simulation_b is not None and len(self.models) == 1:
            raise InputError(
                "This factor was trained without simulation and holds for all the data. "
                "Leave simulation_b out, or train with simulation_c and simulation_d."
            )

        if simulation_error and self.correction is None:
            raise InputError(
                "This factor was saved without its dependence on the simulation's normalisation. "
                "Train it again to use simulation_error."
            )

        def moved(sample: Any, what: str) -> tuple[np.ndarray, ...]:
            features, weights = _weighted(sample)
            inputs, logits = self._uncorrected(features)
            factor = np.exp(np.asarray(self._corrected(inputs, logits), np.float64))
            weights = event_weights(weights, len(factor), f"the weights of {what}")
            return factor * weights, inputs, np.asarray(logits)

        data = moved(data_b, "data_b")
        simulation = (
            [each[:0] for each in data]
            if simulation_b is None
            else moved(simulation_b, "simulation_b")
        )
        inputs = tuple(map(np.concatenate, zip(data[1:], simulation[1:], strict=True)))
        return Prediction(data[0], -simulation[0], float(simulation_error), self.correction, inputs)


@jax.jit
def _log_factor(correction: Correction | None, ceiling: float, inputs: Any, logits: Any) -> Array:
    shift = 0 if correction is None else correction.shift(inputs, logits)
    return jnp.minimum(logits + shift, ceiling)


@trains_ensembles
def train_transfer_factor(
    data_c: Any,
    data_d: Any,
    simulation_c: Any = None,
    simulation_d: Any = None,
    *,
    key: Array | int | None = None,
    network: nn.Module | None = None,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> TransferFactor:
    """Learn the factor T that carries fakes from region D to C, to apply it from B to A.

    Each sample is features, or a pair (features, weights). The simulation holds the backgrounds
    that are not fakes. Its weights are normalised to the data, and may be negative. The other
    arguments are those of `train_classifier`.

    Args:
        network: a flax linen module with one output, which is trained in three copies.

    Returns:
        A `TransferFactor`, whose `predict` gives the fakes in A with their error.
    """
    if (simulation_c is None) != (simulation_d is None):
        raise InputError("Give the simulation of both regions, C and D, or of neither.")
    given = [data_c, data_d] + ([] if simulation_c is None else [simulation_c, simulation_d])
    names = column_names(_weighted(data_c)[0])
    values, weights = zip(*map(_checked, given, [names] * 4, SAMPLES), strict=True)
    shapes = {what: each.shape[1:] for what, each in zip(SAMPLES, values, strict=False)}
    if len(set(shapes.values())) > 1:
        raise InputError(f"The samples must have the same features, not the shapes {shapes}.")
    totals = np.array([each.sum() for each in weights])
    offsets = _inclusive_outputs(totals)
    joined = np.concatenate(values)
    features = joined if names is None else dict(zip(names, joined.T, strict=True))
    keys = jax.random.split(as_key(key), len(offsets))
    models = _flat_models(features, network or NETWORK, keys)

    # Each sample counts as its effective events, so that a thin one's noise is not magnified.
    factors = np.array([effective_count(each) for each in weights]) / totals
    samples = np.repeat(np.arange(len(values)), [len(each) for each in values])
    scaled = np.concatenate(weights) * factors[samples]
    events = {"samples": samples, "weights": scaled / scaled.mean()}
    priors = np.log(factors)
    inputs = models[0].standardise(features)
    fitted = fit(
        TransferObjective(models[0].network),
        tuple(model.parameters for model in models),
        {"inputs": inputs, **events},
        key=key,
        settings=settings,
        progress=progress,
        checkpoint=checkpoint,
        state=tuple(model.state for model in models),
        hyper={"offsets": offsets, "priors": priors},
        strata=samples,
        average=True,
    )
    trained = tuple(map(Model.with_fit, models, fitted.parameters, fitted.state))
    logits = np.stack([model.apply_in_blocks(inputs) for model in trained])
    offsets = calibrated(offsets, logits, priors, events)
    outputs = logits + offsets[:, None]
    correction = fit_correction(inputs, outputs, samples, np.concatenate(weights))
    factor = TransferFactor(trained, offsets, np.inf, fitted.history, correction)
    in_d = samples == SAMPLES.index("data_d")
    largest = np.asarray(factor._corrected(inputs[in_d], outputs[0, in_d])).max()
    return replace(factor, ceiling=float(largest))


def _weighted(sample: Any) -> tuple[Any, Any]:
    # A list of two rows of numbers is features, but a table and its weights is a pair.
    is_pair = isinstance(sample, tuple | list) and len(sample) == 2
    if is_pair and (isinstance(sample, tuple) or column_names(sample[0]) or np.ndim(sample[0]) > 1):
        return sample[0], sample[1]
    return sample, None


def _checked(sample: Any, names: Names, what: str) -> tuple[np.ndarray, np.ndarray]:
    features, weights = _weighted(sample)
    values = feature_array(features, names, what)
    weights = event_weights(weights, len(values), f"the weights of {what}")
    if not weights.sum() > 0:
        raise InputError(
            f"{what} has {len(values)} events whose weights sum to {weights.sum():g}. "
            "It needs a positive sum: loosen the region's cuts, or give more events."
        )
    return values[weights != 0], weights[weights != 0]


def _inclusive_outputs(totals: np.ndarray) -> np.ndarray:
    """log T, log β and logit γ of the whole regions. The networks learn the departures."""
    if len(totals) == 2:
        return np.log([totals[0] / totals[1]])
    data, simulation = totals.reshape(2, 2)
    for region, observed, simulated in zip("CD", data, simulation, strict=True):
        if simulated >= observed:
            raise InputError(
                f"Region {region} has {observed:g} events in data and {simulated:g} in "
                "simulation, which leaves no fakes. Give the simulation as (features, weights), "
                "normalised to the data's luminosity."
            )
    fakes = data - simulation
    return np.log([fakes[0] / fakes[1], simulation[0] / simulation[1], simulation[1] / fakes[1]])


def _flat_models(features: Any, network: nn.Module, keys: Array) -> list[Model]:
    first = Model.create(features, network, key=keys[0], squash_all=True)
    if first.output_shape:
        raise InputError(f"The network must give one output, not shape {first.output_shape}.")
    return [_flattened(model) for model in (first, *map(first._started_anew, keys[1:]))]


def _flattened(model: Model) -> Model:
    """An MLP starts at 0, so that samples too thin to teach it anything leave it near there."""
    if type(network := model.network) is not MLP:
        return model
    last = f"Dense_{len(network.widths) - 1}"
    zeros = jax.tree.map(np.zeros_like, model.parameters[last])
    return replace(model, parameters={**model.parameters, last: zeros})
