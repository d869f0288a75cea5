"""What a result holds of its interval, of the data's agreement, and of its bins' joint motion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.optimize
from scipy.special import ndtr, ndtri

from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError

ONE_SIGMA = 0.6827
# Data with a smaller p-value refute the assumptions.
REFUTING = 1e-3


def checked_level(cl: float) -> float:
    if isinstance(cl, bool) or not isinstance(cl, float | np.floating) or not 0.5 < cl <= 1 - 1e-9:
        raise InputError(f"cl must lie above 0.5 and below 1, as in 0.95 for 95%, not {cl!r}.")
    return float(cl)


def critical_value(bias: float, sigma: float, risk: float) -> float:
    """The z for which |N(bias, sigma)| exceeds bias + z·sigma with the chance `risk`."""
    one_sided, two_sided = -ndtri(risk), -ndtri(risk / 2)
    if not bias < 10 * sigma:
        return float(one_sided)

    def excess(z: float) -> float:
        return ndtr(-z) + ndtr(-z - 2 * max(bias, 0) / sigma) - risk

    return float(scipy.optimize.brentq(excess, one_sided - 1e-6, two_sided + 1e-6))


def half_length(bias: float, sigma: float, risk: float) -> float:
    """Of the shortest interval about an estimate with this largest bias and this spread."""
    return bias + critical_value(bias, sigma, risk) * sigma


@dataclass(frozen=True, eq=False)
class Interval(Pytree):
    """The range that holds the target's true shift at the confidence `cl`. It is what to quote.

    Correct the simulated target by `centre`, and assign ± `half_width`. If only one direction was
    bounded, the other end is infinite and the centre is NaN.

    Attributes:
        cl: the confidence level.
        low: the lowest shift.
        high: the highest shift.
        centre: the estimate of the shift.
        hidden: the most that can hide from the checks, between and beyond their bins.
        tolerated: what the tolerances of the hard checks add to that.
        data_error: the standard deviation of the centre, from the errors of the data.
        simulation_error: the same from the finite size of the simulation.
        by_map: the part of the half-width that each mismodelling causes. The parts add up to it.
        reserved: the share of 1 − cl that went into the wide bounds on the single bins.
        slack: the part of `hidden` that no explicit map reached, and a better proof might remove.
    """

    cl: float
    low: float
    high: float
    centre: float
    hidden: float = field(repr=False)
    tolerated: float = field(repr=False)
    data_error: float = field(repr=False)
    simulation_error: float = field(repr=False)
    by_map: Mapping[str, float] = field(repr=False)
    reserved: float = field(default=0.0, repr=False)
    slack: float = field(default=0.0, repr=False)

    leaves = (
        *("low", "high", "centre", "hidden", "tolerated"),
        *("data_error", "simulation_error", "by_map", "slack"),
    )

    @property
    def half_width(self) -> float:
        """The uncertainty to assign."""
        return (self.high - self.low) / 2

    @property
    def is_two_sided(self) -> bool:
        return math.isfinite(self.half_width)

    @property
    def parts(self) -> dict[str, float]:
        """The half-width split by cause. The two errors share their part as their squares do."""
        noise = self.half_width - self.hidden - self.tolerated
        from_data = self.data_error**2 / (self._sigma**2 or 1)
        return {
            "data": noise * from_data,
            "simulation": noise * (1 - from_data),
            "hidden": self.hidden,
            "tolerances": self.tolerated,
        }

    @property
    def prospects(self) -> dict[str, float]:
        """The half-width if one cause were halved, the narrowest first.

        Halving an error takes four times the events. Halving what hides takes bins of half the
        width, or a further check.
        """
        halved = {
            "more data": replace(self, data_error=self.data_error / 2),
            "more simulation": replace(self, simulation_error=self.simulation_error / 2),
            "finer bins": replace(self, hidden=(self.hidden + self.slack) / 2),
            "tighter tolerances": replace(self, tolerated=self.tolerated / 2),
        }
        scale = self.half_width / (self._half_width_at(self.cl) or 1)
        widths = {name: scale * each._half_width_at(self.cl) for name, each in halved.items()}
        return dict(sorted(widths.items(), key=lambda pair: pair[1]))

    def at(self, cl: float) -> "Interval":
        """Return the interval at a lower confidence, from the same estimate."""
        if checked_level(cl) > self.cl:
            raise InputError(f"For more confidence than {self.cl:g}, bound again with cl={cl:g}.")
        if cl == self.cl:
            return self
        if not self.is_two_sided:
            step = (ndtri(self.cl) - ndtri(cl)) * self._sigma
            return replace(self, cl=cl, low=self.low + step, high=self.high - step)
        half = min(self._half_width_at(cl), self.half_width)
        by_map = {n: part * half / (self.half_width or 1) for n, part in self.by_map.items()}
        return replace(self, cl=cl, low=self.centre - half, high=self.centre + half, by_map=by_map)

    @property
    def _sigma(self) -> float:
        return math.hypot(self.data_error, self.simulation_error)

    def _half_width_at(self, cl: float) -> float:
        return half_length(self.hidden + self.tolerated, self._sigma, 1 - cl - self.reserved)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One statistical check: data against simulation, before and after the best-fitting w.

    Each array has one entry for each bin. All but `nominal` are shifts from the simulated value, so
    the simulation as it is lies at zero.

    Attributes:
        name: the check's name.
        labels: each bin in words.
        relative: whether the shifts are fractions.
        nominal: the simulated value.
        observed: the shift in data.
        error: its standard deviation, with the noise of the simulation.
        tolerance: by how much the true shift may differ from it beyond that noise.
        fitted: the shift under the mismodelling that fits all the data best.
    """

    name: str
    labels: tuple[str, ...]
    relative: bool
    nominal: np.ndarray
    observed: np.ndarray
    error: np.ndarray
    tolerance: np.ndarray
    fitted: np.ndarray


@dataclass(frozen=True, eq=False)
class Agreement:
    """Whether any allowed mismodelling fits the data of the statistical checks.

    Attributes:
        p_value: the chance of a χ² this large for `degrees` degrees of freedom. It errs towards
            agreement, because nothing is subtracted for the freedom of the fit.
        chi2: the least χ² of any allowed mismodelling.
        degrees: the number of independent bins.
        gentlest: the smallest factor on all the stated slopes at which the data still fit, at the
            interval's confidence. It is 0 if constant maps fit, and infinite if no slopes do.
        gentlest_slopes: the stated slopes times that factor, by map and feature.
        checks: a `Comparison` for each statistical check.
    """

    p_value: float
    chi2: float
    degrees: int
    gentlest: float
    gentlest_slopes: Mapping[str, Mapping[str, float]] = field(repr=False)
    checks: tuple[Comparison, ...] = field(repr=False)

    @property
    def is_refuted(self) -> bool:
        """Whether the p-value is under 0.001, so that the result has no limit and no interval."""
        return self.p_value < REFUTING


@dataclass(frozen=True, eq=False)
class Variations:
    """How the bins of a binned target move together.

    The bins' shifts are `centre + η @ shapes`. Whatever can hide has |η| ≤ 1, and the noise of the
    data and of the simulation is included at one standard deviation. Each η is thus a nuisance
    parameter with a unit Gaussian constraint.

    Attributes:
        edges: the bins' edges along each axis. In the flat order of bins the last axis is fastest.
        centre: the estimate of each bin's shift.
        shapes: the (variations, bins) shifts, the largest variation first.
    """

    edges: tuple[np.ndarray, ...]
    centre: np.ndarray
    shapes: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """The (bins, bins) covariance that the variations stand for."""
        return self.shapes.T @ self.shapes

    @property
    def correlation(self) -> np.ndarray:
        """The same, divided by the bins' widths."""
        widths = np.sqrt(np.diag(self.covariance))
        return self.covariance / np.where(products := np.outer(widths, widths), products, 1)
