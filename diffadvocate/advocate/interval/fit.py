"""The allowed mismodelling that fits the statistical checks best, and what its χ² says."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import chdtrc, chdtri

from diffadvocate.advocate.interval.figures import Agreement, Comparison
from diffadvocate.advocate.interval.tangent import Maps, Tangent
from diffadvocate.advocate.interval.tolerances import Offsets
from diffadvocate.advocate.sequential_lp import Point, violations
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.problem.covariance import whitening

MOST_STEPS, MOST_HALVINGS = 8, 4
# A step's χ² is as foreseen if it is within this much, plus this share.
SETTLED, SETTLED_SHARE = 0.1, 0.01
# The fit is repeated if it changes a variance by more than this share.
OTHER_NOISE = 0.02
# The gentlest slopes are looked for up to this factor, to this precision.
STEEPEST, PRECISION = 4.0**5, 0.02


class Fit(NamedTuple):
    maps: Maps
    point: Point
    noise: Noise
    covariance: np.ndarray
    """Of the residuals: that of the data, and the simulation's under this fit."""
    whitening: scipy.sparse.csr_array

    @property
    def sample(self) -> Sample:
        return self.maps.slp.sample

    @property
    def residuals(self) -> np.ndarray:
        observed = self.sample.observed
        return self.point.reading.shifts[observed.rows] - observed.shifts

    @property
    def degrees(self) -> int:
        return self.whitening.shape[0]

    def pulls(self, shifts: np.ndarray | None = None, steepness: float = 1.0) -> np.ndarray:
        """The whitened residuals beyond their tolerances, by default those of the fit."""
        observed = self.sample.observed
        residuals = self.residuals if shifts is None else shifts[observed.rows] - observed.shifts
        offsets = Offsets.of(self.whitening, self.tolerances(steepness))
        return offsets.left_of(self.whitening @ residuals)

    def chi2(self, shifts: np.ndarray | None = None, steepness: float = 1.0) -> float:
        """A hard check that is broken by a tenth of its width counts as one more unit."""
        sample, pulls = self.sample, self.pulls(shifts, steepness)
        shifts = self.point.reading.shifts if shifts is None else shifts
        broken = violations(sample, shifts, sample.intervals).max(axis=0) / sample.check_widths
        broken[sample.observed.rows - 1] = 0
        return float(np.nan_to_num(pulls @ pulls + 100 * broken @ broken, nan=np.inf))

    def p_value(self, chi2: float | None = None) -> float:
        return float(chdtrc(self.degrees, self.chi2() if chi2 is None else chi2))

    def spread(self, weights: np.ndarray) -> float:
        """Of a sum of residuals, by the fit's variances or by the data's own, whichever is more."""
        covariances = self.covariance, self.sample.observed.covariance
        return math.sqrt(max(0, *(weights @ each @ weights for each in covariances)))

    def tolerances(self, steepness: float = 1.0) -> np.ndarray:
        observed = self.sample.observed
        return observed.tolerances * np.where(observed.follows_slopes, steepness, 1)

    def tangent(self) -> Tangent:
        return Tangent(self.maps, self.point, self.whitening)


def best_fit(maps: Maps) -> Fit:
    """By Gauss and Newton's method. Without statistical checks it only meets the hard ones."""
    first = _minimised(_weighed(maps, maps.slp.at(maps.slp.family.unchanged)))
    second = _weighed(maps, first.point)
    if np.allclose(np.diag(second.covariance), np.diag(first.covariance), OTHER_NOISE, 0):
        return second
    last = _minimised(second)
    return last._replace(noise=Noise(last.sample, "all", maps.shapes(last.point.x)))


def _weighed(maps: Maps, point: Point) -> Fit:
    sample = maps.slp.sample
    noise, observed = Noise(sample, "all", maps.shapes(point.x)), sample.observed
    covariance = observed.covariance_at(point.reading.shifts[observed.rows])
    covariance += noise.covariance()[np.ix_(observed.rows, observed.rows)]
    return Fit(maps, point, noise, covariance, whitening(covariance))


def _minimised(fit: Fit) -> Fit:
    for _ in range(MOST_STEPS):
        tangent, before = fit.tangent(), fit.chi2()
        x = tangent.closest(fit.tolerances())
        foreseen = fit.chi2(tangent.shifts_at(x))
        margin = SETTLED + SETTLED_SHARE * foreseen
        # Where the data leave the maps free, the solver's choice is no better than staying.
        if before <= foreseen + SETTLED:
            break
        for halving in range(MOST_HALVINGS):
            trial = fit._replace(
                point=fit.maps.slp.at(fit.point.x + (x - fit.point.x) / 2**halving)
            )
            if trial.point.is_defined and trial.chi2() < before:
                break
        else:
            break
        fit = trial
        if abs(fit.chi2() - foreseen) <= margin and (
            fit.sample.is_fractional or fit.p_value() > 0.5
        ):
            break
    return _centred(fit)


def _centred(fit: Fit) -> Fit:
    """Where bins have tolerances and share an error, many maps tie, and some lean to one side.

    The map that fits best without any tolerance is taken instead, if it does as well.
    """
    tolerances = fit.tolerances()
    if np.all((fit.whitening != 0) @ (1.0 * (tolerances > 0)) <= 1):
        return fit
    trial = fit._replace(point=fit.maps.slp.at(fit.tangent().closest(0 * tolerances)))
    return trial if trial.point.is_defined and trial.chi2() <= fit.chi2() + SETTLED else fit


def gentlest_factor(fit: Fit, cl: float) -> float:
    """On all the slopes: the least at which the χ² stays under its quantile `cl`."""
    tangent, most = fit.tangent(), math.sqrt(chdtri(fit.degrees, 1 - cl))

    @cache
    def excess(factor: float) -> float:
        if factor == 1:
            return math.sqrt(fit.chi2()) - most
        x = tangent.closest(fit.tolerances(factor), factor)
        return math.sqrt(fit.chi2(tangent.shifts_at(x), factor)) - most

    low, high = 0.0, 1.0
    while excess(high) > 0:
        if high >= STEEPEST:
            return math.inf
        low, high = high, 4 * high
    if excess(low) <= 0:
        return low
    return float(scipy.optimize.brentq(excess, low, high, xtol=1e-3, rtol=PRECISION))


def agreement_of(fit: Fit, chi2: float, gentlest: float) -> Agreement:
    sample, observed = fit.sample, fit.sample.observed
    columns = observed.shifts, np.sqrt(np.diag(fit.covariance)), observed.tolerances
    comparisons = tuple(
        Comparison(
            sample.measurements[index].name,
            tuple(sample.labels(index)),
            sample.measurements[index].relative,
            sample.nominal[index],
            *(each[observed.owners == index] for each in (*columns, columns[0] + fit.residuals)),
        )
        for index in np.unique(observed.owners)
    )
    slopes = {
        name: {feature: gentlest * s for feature, s in each.max_slope.items() if 0 < s < math.inf}
        for name, each in sample.problem.allowed.items()
    }
    return Agreement(fit.p_value(chi2), chi2, fit.degrees, gentlest, slopes, comparisons)
