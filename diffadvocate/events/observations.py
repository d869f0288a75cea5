"""The statistical checks of a problem as one vector of observed shifts with a covariance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.events.recorded import Recorded
from diffadvocate.problem.check import Check
from diffadvocate.problem.covariance import checked_covariance, whitening
from diffadvocate.problem.measurement import Measurement
from diffadvocate.problem.mismodellings.table import TableCheck

MOST_GROWTH = 4


class Observations(NamedTuple):
    """Every array has an entry for each bin of each statistical check."""

    rows: np.ndarray
    """Among the sample's."""
    owners: np.ndarray
    """The number of each bin's measurement."""
    shifts: np.ndarray
    covariance: np.ndarray
    tolerances: np.ndarray
    follows_slopes: np.ndarray
    """Whether the tolerance is in proportion to the slopes, as that of a table's bin is."""
    cubes: np.ndarray
    """For counts of data, the third moment; and else 0."""

    def covariance_at(self, shifts: np.ndarray) -> np.ndarray:
        """As it would be, had the data shown these shifts.

        A count's own variance rises and falls with it, so weights from it would favour the bins
        that fluctuated down (Neyman's bias). The third moment says by how much it follows.
        """
        if not self.cubes.any():
            return self.covariance.copy()
        growths = 1 + self.cubes * np.nan_to_num(shifts - self.shifts) / self.errors**4
        scales = np.sqrt(growths.clip(1 / MOST_GROWTH, MOST_GROWTH))
        # A normalised shape has a direction without noise, which must stay so.
        whitener = whitening(self.covariance)
        scaling = (whitener @ self.covariance).T @ whitener * scales
        return scaling @ self.covariance @ scaling.T

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))


def with_numbers(
    checks: Sequence[Check],
    measurements: Sequence[Measurement],
    nominal: Sequence[np.ndarray],
    recorded: Recorded,
) -> list[Check]:
    """With what their data show in place of data, and tables cut down to the measured bins."""
    errors, resolved = np.sqrt(np.diag(recorded.covariance)), []
    for index, check in enumerate(checks, 1):
        if index in recorded.shifts:
            shifts = recorded.shifts[index]
            own, errors = errors[: len(shifts)], errors[len(shifts) :]
            if not np.all(own > 1e-9 * np.abs(nominal[index])):
                raise InputError(
                    f"{check.name!r} is the same for any data, so it checks nothing. A shape needs "
                    "two or more bins."
                )
            check = replace(check, data=None, observed=nominal[index] + shifts, error=own)
        elif isinstance(check, TableCheck):
            check = check.cut_down(measurements[index])
        resolved.append(check)
    return resolved


def observations_of(
    checks: Sequence[Check],
    nominal: Sequence[np.ndarray],
    rows: Sequence[slice],
    recorded: Recorded,
) -> Observations:
    """Of checks that have their numbers."""
    numbered = {index: check for index, check in enumerate(checks, 1) if check.is_statistical}
    owners = np.array([index for index in numbered for _ in nominal[index]], int)
    shifts, tolerances, cubes = np.zeros((3, len(owners)))
    covariance = np.zeros((len(owners), len(owners)))
    for index, check in numbered.items():
        own, bins = owners == index, len(nominal[index])
        shifts[own] = check.per_bin(check.observed, bins, "observed values") - nominal[index]
        if check.tolerance is not None:
            tolerances[own] = check.per_bin(check.tolerance, bins, "tolerances")
        covariance[np.ix_(own, own)] = check.stated_covariance(bins)
    of_data = np.array([index for index, each in recorded.shifts.items() for _ in each], int)
    here, there = np.isin(owners, of_data), np.isin(of_data, owners)
    covariance[np.ix_(here, here)] = recorded.covariance[np.ix_(there, there)]
    cubes[here] = recorded.cubes[there]
    if any(check.correlation for check in numbered.values()):
        covariance = _correlated(covariance, numbered, owners)
    return Observations(
        np.array([row for n in numbered for row in range(rows[n].start, rows[n].stop)], int),
        owners,
        shifts,
        covariance,
        tolerances,
        np.array([isinstance(numbered[index], TableCheck) for index in owners], bool),
        cubes,
    )


def _correlated(covariance: np.ndarray, checks: dict[int, Check], owners: np.ndarray) -> np.ndarray:
    errors, pairs = np.sqrt(np.diag(covariance)), set()
    for index, check in checks.items():
        for name, coefficients in (check.correlation or {}).items():
            others = {n: each.name for n, each in checks.items() if n != index}
            named = [n for n, each in others.items() if each == name]
            if not named:
                where = f"the correlation of {check.name!r}"
                raise unknown_name("statistical check", name, others.values(), where)
            own, theirs = owners == index, owners == named[0]
            block, scales = np.ix_(own, theirs), np.outer(errors[own], errors[theirs])
            what = f"The correlation of {check.name!r} with {name!r}"
            if len(named) > 1:
                raise InputError(f"{what} is ambiguous: give those checks different names.")
            if frozenset((index, *named)) in pairs or covariance[block].any():
                raise InputError(f"{what} is already given by the other check, or by their data.")
            if np.size(coefficients) != 1 and np.shape(np.atleast_2d(coefficients)) != scales.shape:
                raise InputError(f"{what} must be one number or a matrix of shape {scales.shape}.")
            pairs.add(frozenset((index, *named)))
            covariance[block] = covariance.T[block] = np.asarray(coefficients, float) * scales
    return checked_covariance(covariance, "the checks together")
