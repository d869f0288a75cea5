"""Cross-checks: a measurement, and what the data say of it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.inputs import column_names, is_traced
from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Channel
from diffadvocate.problem.covariance import checked_covariance
from diffadvocate.problem.measurement import Measurement


@dataclass(frozen=True, eq=False)
class Check(Pytree):
    """A cross-check: a measurement, and what the comparison of data with simulation gave.

    A *hard* check gives `tolerance` or `interval`, which the true shift never leaves. A
    *statistical* check gives `observed` with `error` or `covariance`, or the `data` themselves, and
    its noise enters the result's interval. Each number may be an array with one entry for each bin.
    A shift is the difference from the simulated value.

    Args:
        measurement: what was compared between data and simulation.
        tolerance: the shift lies within ± this. Beside `observed` or `data`, it is instead the most
            by which the observation can be biased.
        interval: the lowest and the highest shift. An end may be infinite.
        observed: the value in data. For an efficiency, 1 means that data and simulation agree.
        error: the standard deviation of `observed`.
        covariance: in place of `error`, the (bins, bins) covariance of `observed`.
        data: in place of `observed`, a `Channel` of recorded events, with their cut and weights. A
            measurement of several channels takes a dict with one for each. Checks whose data have
            the same `columns` are correlated as their events make them.
        correlation: for the name of another statistical check, the correlation coefficients of
            this one's bins with that one's: one number, or a (bins, its bins) matrix.
        n_sigma: makes a hard check of an observation, whose true value is then taken to lie within
            this many errors of it in every bin.
    """

    measurement: Measurement
    tolerance: ArrayLike | None = None
    _: KW_ONLY
    interval: Sequence[ArrayLike] | None = None
    observed: ArrayLike | None = None
    error: ArrayLike | None = None
    covariance: ArrayLike | None = None
    data: Any = None
    correlation: Mapping[str, ArrayLike] | None = None
    n_sigma: float | None = None

    leaves = ("tolerance", "interval", "observed", "error", "covariance", "n_sigma")

    def __post_init__(self) -> None:
        self._require_one_form()
        if self.data is not None:
            vars(self)["data"] = self._data_by_channel()
        if self.covariance is not None and not is_traced(self):
            vars(self)["covariance"] = checked_covariance(self.covariance, repr(self.name))
        if self.is_statistical and not is_traced(self):
            tolerances = self._tolerances()
            if not np.all(np.isfinite(tolerances) & (tolerances >= 0)):
                raise self._refusal("needs a tolerance of 0 or more, and a finite one")
        if self.data is None:
            self._require_sound_ends()
        elif self.n_sigma is not None and not np.all(np.greater(self.n_sigma, 0)):
            raise self._refusal("needs a width above zero")

    def _require_one_form(self) -> None:
        beside = None if self.is_statistical else self.tolerance
        if sum(form is not None for form in (beside, self.interval, self.observed, self.data)) != 1:
            raise self._refusal("needs exactly one of tolerance, interval, observed and data")
        errors = sum(part is not None for part in (self.error, self.covariance))
        if self.data is not None and errors:
            raise self._refusal("works out its errors from its data, and takes no others")
        if errors != (self.observed is not None):
            raise self._refusal("needs observed together with one of error and covariance")
        if self.n_sigma is not None and self.observed is None and self.data is None:
            raise self._refusal("needs observed and error, or data, together with n_sigma")
        if self.correlation is not None and not (
            self.is_statistical and isinstance(self.correlation, Mapping)
        ):
            raise self._refusal("takes a correlation, by checks' names, only if it is statistical")
        if self.interval is not None and len(self.interval) != 2:
            raise self._refusal("needs its interval as [low, high]")

    def _require_sound_ends(self) -> None:
        low, high = self._ends()
        if is_traced(low, high):
            return
        if self.is_statistical and not np.isfinite([low, high]).all():
            raise self._refusal("needs finite observed values and errors")
        if not np.all(low < high):
            what = "a rising interval" if self.interval is not None else "a width above zero"
            raise self._refusal(f"needs {what}")
        if self.measurement.relative:
            # These two mix-ups can be feasible, and would then give a wrong answer in silence.
            if self.interval is not None and np.all((low > 0.5) & (low < 1) & (high > 1)):
                raise self._refusal("takes an interval of shifts: for 3% it is [-0.03, 0.03]")
            if self.observed is not None and np.all(low + high < 0.5):
                raise self._refusal("takes observed as data over simulation: 1 means agreement")

    def _data_by_channel(self) -> dict[str, Channel]:
        names = list(dict.fromkeys(term.channel for term in self.measurement.sums))
        given = self.data
        is_dict = isinstance(given, dict) and given
        if not (is_dict and all(isinstance(each, Channel | dict) for each in given.values())):
            if len(names) > 1:
                raise self._refusal(f"needs data for each of its channels {names}, by name")
            given = {names[0]: given}
        for name in {*given, *names}:
            if name not in names:
                raise unknown_name("channel", name, names, f"the data of {self.name!r}")
            if name not in given:
                raise self._refusal(f"has no data for its channel {name!r}")
            if not (isinstance(given[name], Channel) or column_names(given[name])):
                raise self._refusal("needs its data as a Channel, or as named columns")
        return {n: given[n] if isinstance(given[n], Channel) else Channel(given[n]) for n in names}

    @property
    def is_statistical(self) -> bool:
        """Whether it is an observation with noise, and no hard bound."""
        return self.n_sigma is None and (self.observed is not None or self.data is not None)

    def stated_covariance(self, bins: int) -> np.ndarray:
        if self.covariance is None:
            return np.diag(self.per_bin(self.error, bins, "errors") ** 2)
        if (size := len(np.asarray(self.covariance))) != bins:
            raise self._refusal(f"has {bins} bins but a covariance of {size}")
        return np.asarray(self.covariance)

    def per_bin(self, values: Any, bins: int, what: str) -> np.ndarray:
        if np.size(values) not in (1, bins):
            raise self._refusal(f"has {bins} bins but {np.size(values)} {what}")
        return np.broadcast_to(np.asarray(values, float).ravel(), bins)

    def _tolerances(self) -> np.ndarray:
        return np.asarray(0.0 if self.tolerance is None else self.tolerance, float)

    @property
    def name(self) -> str:
        return self.measurement.name

    def allowed_shifts(self, nominal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest shift of each bin, given the values at w = 1.

        For a statistical check they are one error from the observed value. It must have no `data`.
        """
        low, high = self._ends()
        if low.size not in (1, nominal.size):
            raise self._refusal(f"has {nominal.size} bins but {low.size} intervals")
        origin = nominal if self.observed is not None else 0 * nominal
        return low - origin, high - origin

    def widened(self, factor: float) -> "Check":
        """The check with its interval scaled about its centre or, if one-sided, about zero."""
        if self.n_sigma is not None:
            return replace(self, n_sigma=factor * self.n_sigma)
        if self.is_statistical:
            return replace(self, tolerance=factor * self._tolerances())
        low, high = self._ends()
        with np.errstate(invalid="ignore"):
            half_width = np.where(
                np.isfinite(high - low), (high - low) / 2, np.minimum(abs(low), abs(high))
            )
        growth = np.where(np.isfinite(half_width), (factor - 1) * half_width, 0)
        return Check(self.measurement, interval=(low - growth, high + growth))

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        xp: Any = jnp if is_traced(self) else np
        try:
            if self.interval is not None:
                low, high = (xp.asarray(end, float) for end in self.interval)
            elif self.observed is None:
                high = xp.asarray(self.tolerance, float)
                low = -high
            else:
                error = self.error
                if self.covariance is not None:
                    error = xp.sqrt(xp.diag(xp.asarray(self.covariance, float)))
                sigmas = xp.asarray(1 if self.n_sigma is None else self.n_sigma, float)
                width = xp.asarray(error, float).ravel() * sigmas.ravel()
                centre = xp.asarray(self.observed, float).ravel()
                low, high = centre - width, centre + width
            low, high = xp.broadcast_arrays(low.ravel(), high.ravel())
        except ValueError as fault:
            raise self._refusal(f"needs one number, or one for each bin ({fault})") from fault
        return low, high

    def _refusal(self, complaint: str) -> InputError:
        return InputError(f"The check {self.name!r} {complaint}.")


class Condition(Check):
    """A check that is part of a mismodelling's definition. No scan of the tolerances widens it."""

    def widened(self, factor: float) -> "Condition":
        return self
