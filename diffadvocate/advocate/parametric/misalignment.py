"""Hypotheses in which the parameters are a tracker's deviations from its design."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from diffadvocate._util.inputs import event_weights
from diffadvocate._util.keys import as_key
from diffadvocate.advocate.parametric.hypothesis import Hypothesis
from diffadvocate.advocate.parametric.reweighting import Numbers
from diffadvocate.errors import InputError
from diffadvocate.physics import FourVector
from diffadvocate.simulation.events import Events
from diffadvocate.simulation.tracker.geometry import Tracker, check_deviation
from diffadvocate.simulation.tracker.tracking import (
    NOMINAL,
    FittedTrack,
    by_label,
    fit_tracks,
    stacked,
    track_noise,
)

Observe = Callable[[Mapping[str, FittedTrack]], Mapping[str, Any]]


class TrackMeans(NamedTuple):
    """Means over events, with their statistical covariance."""

    names: tuple[str, ...]
    values: np.ndarray
    covariance: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """The standard deviation of each mean."""
        return np.sqrt(self.covariance.diagonal())


def track_means(
    observe: Observe, tracks: Mapping[str, FittedTrack], weights: ArrayLike | None = None
) -> TrackMeans:
    """Average each quantity over the events in which all the tracks pass their cuts.

    Args:
        observe: takes the tracks by label, and gives by name a value for each event; or a pair of
            values and a selection (or weights) of the events, as for a bin.
        tracks: from `fit_events`.
        weights: one for each event; by default 1.

    Returns:
        The quantities' `names`, their mean `values`, and those means' `errors` and `covariance`.
    """
    if not isinstance(tracks, Mapping) or {type(t) for t in tracks.values()} != {FittedTrack}:
        raise InputError("tracks must be fitted tracks by label, as from fit_events.")
    weights = _scaled(weights, len(next(iter(tracks.values())).px))
    names, means, influences = [], [], []
    for name, *columns in _quantities(observe, tracks, weights):
        values, shares = (np.asarray(column, float) for column in columns)
        if not np.isfinite(values).all() or not np.isfinite(shares).all():
            raise InputError(f"{name!r} is NaN or infinite in some events that pass the cuts.")
        if not shares.sum() > 0:
            raise InputError(f"{name!r} has no events, or their weights add up to 0 or less.")
        shares = shares / shares.sum()
        names.append(name)
        means.append(shares @ values)
        influences.append(shares * (values - means[-1]))
    return TrackMeans(tuple(names), np.array(means), np.inner(influences, influences))


def misalignment(
    observe: Observe,
    events: Events | Mapping[str, FourVector],
    charges: Mapping[str, ArrayLike],
    measured: Numbers,
    *,
    error: Numbers | None = None,
    covariance: Numbers | None = None,
    bounds: Mapping[str, tuple[float, float]],
    tracker: Tracker = NOMINAL,
    weights: ArrayLike | None = None,
    key: Array | int | None = None,
) -> Hypothesis:
    """State the hypothesis that a tracker's deviations explain the `measured` means of `observe`.

    Args:
        observe: as for `track_means`.
        events: true tracks, as for `fit_events`. Every prediction refits them with the same noise.
        charges: each track's charge, by its label.
        measured: with `error` or `covariance`, as for `Hypothesis`. The statistical covariance of
            the simulation, in the nominal detector, is added.
        bounds: (lowest, highest) by the parameter's name. Their order is that of the vector.
        tracker: the detector as it was designed.
        weights: by default those of `events`, if it has any.
        key: a JAX key or a seed, for the noise of the hits.

    Returns:
        A `Hypothesis`, for `minimise_chi2` or `train_agent`.
    """
    if not isinstance(bounds, Mapping):
        raise InputError("bounds must name the parameters, such as {'field': (-2e-3, 2e-3)}.")
    ends = list(bounds.values())
    given = Hypothesis(jnp.sum, measured, error=error, covariance=covariance, bounds=ends)
    for corner in (given.low, given.high):
        check_deviation(dict(zip(bounds, corner, strict=True)), tracker)
    tracks, charge = stacked(events, charges)
    if weights is None and isinstance(events, Events):
        weights = events.weights
    # Pseudo-data made with the same key must still have other noise.
    noise = track_noise(jax.random.fold_in(as_key(key), 1), charge.shape, tracker)
    fitted = fit_tracks(noise, dict.fromkeys(bounds, 0.0), tracks, charge, tracker=tracker)
    nominal = track_means(observe, by_label(fitted, tuple(charges)), weights)
    if len(nominal.names) != given.measured.size:
        raise InputError(
            f"observe gives {len(nominal.names)} quantities, but measured has "
            f"{given.measured.size}."
        )
    root = np.linalg.inv(given.whitener)
    combined = root @ root.T + nominal.covariance
    _require_independent(nominal.names, combined)
    arrays = noise, tracks, charge, _scaled(weights, charge.shape[1]), jnp.asarray(nominal.values)
    predict = Partial(_Predict(observe, tuple(bounds), tuple(charges), tracker), *arrays)
    return Hypothesis(predict, measured, covariance=combined, bounds=ends)


@dataclass(frozen=True, eq=False)
class _Predict:
    """Never equal to another: `observe` may read variables that have changed."""

    observe: Observe
    names: tuple[str, ...]
    labels: tuple[str, ...]
    tracker: Tracker

    def __call__(
        self,
        noise: Array,
        tracks: FourVector,
        charge: Array,
        weights: Array,
        nominal: Array,
        parameters: Array,
    ) -> Array:
        if parameters.shape != (len(self.names),):
            raise InputError(f"Give a vector of the parameters {', '.join(self.names)}.")
        deviation = dict(zip(self.names, parameters, strict=True))
        fitted = fit_tracks(noise, deviation, tracks, charge, tracker=self.tracker)
        quantities = _quantities(self.observe, by_label(fitted, self.labels), weights)
        # Summed as they are, masses would lose the digits that the parameters change.
        shifts = [
            jnp.sum(shares * (values - centre)) / jnp.sum(shares)
            for (_, values, shares), centre in zip(quantities, nominal, strict=True)
        ]
        return nominal + jnp.stack(shifts)


def _scaled(weights: ArrayLike | None, events: int) -> Array:
    if weights is None:
        return jnp.ones(events)
    checked = np.asarray(event_weights(weights, events), float)
    return jnp.asarray(checked / (abs(checked).max() or 1))


def _quantities(
    observe: Observe, tracks: Mapping[str, FittedTrack], weights: Array
) -> Iterator[tuple[str, Array, Array]]:
    """Each quantity's name, values and weights. Both are 0 in the events that it leaves out."""
    observed = observe(tracks)
    if not isinstance(observed, Mapping) or not observed:
        raise InputError("observe must return a dict, such as {'mass': invariant_mass(a, b)}.")
    passed = jnp.stack([track.passed for track in tracks.values()]).all(axis=0)
    for name, entry in observed.items():
        values, selection = entry if isinstance(entry, tuple) else (entry, 1.0)
        if jnp.shape(values) != passed.shape or jnp.shape(selection) not in ((), passed.shape):
            raise InputError(
                f"{name!r} must have one value for each of {passed.size} events, not the shape "
                f"{jnp.shape(values)}. The mean is taken for you."
            )
        shares = jnp.where(passed, weights * selection, 0)
        yield name, jnp.where(shares != 0, values, 0), shares


def _require_independent(names: tuple[str, ...], covariance: np.ndarray) -> None:
    """Float32's rounding lets a singular covariance pass for positive definite."""
    errors = np.sqrt(covariance.diagonal())
    variances, directions = np.linalg.eigh(covariance / np.outer(errors, errors))
    if variances[0] < 1e-8:
        tied = [
            name for name, part in zip(names, directions[:, 0], strict=True) if abs(part) > 0.01
        ]
        raise InputError(
            f"The quantities {', '.join(tied)} determine each other. Leave one out: the fit ties "
            "the residuals together, three times in x and twice in y."
        )
