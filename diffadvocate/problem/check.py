"""Cross-checks: a measurement, and the interval that it keeps to."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.inputs import is_traced
from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError
from diffadvocate.problem.measurement import Measurement


@dataclass(frozen=True, eq=False)
class Check(Pytree):
    """A cross-check that passed: a measurement, and the interval that it must keep to.

    Give `tolerance`, or `interval`, or `observed` with `error` and `n_sigma`. Each number may be an
    array with one entry for each bin. A shift is the difference from the simulated value.

    Args:
        measurement: what was compared between data and simulation.
        tolerance: the shift lies within ± this. It is a hard bound, not a standard deviation.
        interval: the lowest and the highest shift. An end may be infinite.
        observed: the value in data. For an efficiency, 1 means that data and simulation agree.
        error: the standard deviation of `observed`.
        n_sigma: the true value is taken to lie within this many errors of `observed`.
    """

    measurement: Measurement
    tolerance: ArrayLike | None = None
    _: KW_ONLY
    interval: Sequence[ArrayLike] | None = None
    observed: ArrayLike | None = None
    error: ArrayLike | None = None
    n_sigma: float | None = None

    leaves = ("tolerance", "interval", "observed", "error", "n_sigma")

    def __post_init__(self) -> None:
        given = [form is not None for form in (self.tolerance, self.interval, self.observed)]
        if sum(given) != 1:
            raise self._refusal("needs exactly one of tolerance, interval and observed")
        if len({part is None for part in (self.observed, self.error, self.n_sigma)}) > 1:
            raise self._refusal("needs observed, error and n_sigma together")
        if self.interval is not None and len(self.interval) != 2:
            raise self._refusal("needs its interval as [low, high]")
        low, high = self._ends()
        if is_traced(low, high):
            return
        if not np.all(low < high):
            what = "a rising interval" if self.interval is not None else "a width above zero"
            raise self._refusal(f"needs {what}")
        if self.measurement.relative:
            # These two mix-ups can be feasible, and would then give a wrong answer in silence.
            if self.interval is not None and np.all((low > 0.5) & (low < 1) & (high > 1)):
                raise self._refusal("takes an interval of shifts: for 3% it is [-0.03, 0.03]")
            if self.observed is not None and np.all(low + high < 0.5):
                raise self._refusal("takes observed as data over simulation: 1 means agreement")

    @property
    def name(self) -> str:
        return self.measurement.name

    def allowed_shifts(self, nominal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest shift of each bin, given the values at w = 1."""
        low, high = self._ends()
        if low.size not in (1, nominal.size):
            raise self._refusal(f"has {nominal.size} bins but {low.size} intervals")
        origin = nominal if self.observed is not None else 0 * nominal
        return low - origin, high - origin

    def widened(self, factor: float) -> "Check":
        """The check with its interval scaled about its centre or, if one-sided, about zero."""
        if self.n_sigma is not None:
            return replace(self, n_sigma=factor * self.n_sigma)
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
            elif self.tolerance is not None:
                high = xp.asarray(self.tolerance, float)
                low = -high
            else:
                width = xp.asarray(self.error, float) * xp.asarray(self.n_sigma, float)
                centre = xp.asarray(self.observed, float)
                low, high = centre - width, centre + width
            low, high = xp.broadcast_arrays(low.ravel(), high.ravel())
        except ValueError as error:
            raise self._refusal(f"needs one number, or one for each bin ({error})") from error
        return low, high

    def _refusal(self, complaint: str) -> InputError:
        return InputError(f"The check {self.name!r} {complaint}.")


class Condition(Check):
    """A check that is part of a mismodelling's definition. No scan of the tolerances widens it."""

    def widened(self, factor: float) -> "Condition":
        return self
