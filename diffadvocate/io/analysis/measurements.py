"""From the sections of an analysis file to its measurements and checks."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.analysis.schema import AnalysisFile, CheckSection, MeasurementSection
from diffadvocate.io.events.opening import blaming
from diffadvocate.problem.channel import Channel
from diffadvocate.problem.check import Check
from diffadvocate.problem.measurement import Bins, Measurement
from diffadvocate.problem.observables.angular import observable
from diffadvocate.problem.observables.ratios import efficiency, mean


def measured_columns(measurements: Sequence[Measurement], channel: str) -> list[str]:
    sums = (term for each in measurements for term in each.sums if term.channel == channel)
    quantities = (of for term in sums for of in (term.of, *(axis.of for axis in term.bins)))
    read = (
        [each] if isinstance(each, str) else getattr(each, "columns", ()) for each in quantities
    )
    return list(dict.fromkeys(column for columns in read for column in columns))


def measurement(section: MeasurementSection, file: AnalysisFile) -> Measurement:
    for channel in (*section.channel, *section.relative_to):
        if channel not in file.channels:
            raise unknown_name("channel", channel, file.channels)
    bins = [Bins(axis.of, axis.edges, axis.count, axis.channels) for axis in section.bins]
    if section.mean is None and section.observable is None:
        return efficiency(
            section.channel,
            section.relative_to,
            bins=bins,
            per_bin=section.per_bin,
            name=section.name or None,
        )
    if (
        len(section.channel) > 1
        or section.relative_to
        or section.per_bin
        or any(b.channels for b in bins)
    ):
        what = "A mean" if section.observable is None else "An observable"
        raise InputError(
            f"{what} is taken over one channel, without relative_to, per_bin or bins' channels."
        )
    if section.observable is None:
        assert section.mean is not None
        return mean(section.channel[0], section.mean, bins=bins, name=section.name)
    if section.mean is not None:
        raise InputError("It has both a mean and an observable. Keep one of the two.")
    return observable(section.channel[0], section.observable, bins=bins, name=section.name)


def check(
    section: CheckSection, measured: Measurement, data: Mapping[str, Channel], covariance: Any
) -> Check:
    built = Check(
        measured,
        _per_bin(section.tolerance),
        interval=_interval(section.interval),
        observed=_per_bin(section.observed),
        error=_per_bin(section.error),
        covariance=covariance,
        data=dict(data) or None,
        correlation=section.correlation,
        n_sigma=section.n_sigma,
    )
    # A wrong number of values is refused now, not after the files have been read.
    bins = max(term.size for term in measured.sums)
    if covariance is not None:
        built.stated_covariance(bins)
    if section.tolerance is not None and built.is_statistical:
        built.per_bin(section.tolerance, bins, "tolerances")
    if not data:
        built.allowed_shifts(np.ones(bins))
    return built


def read_covariance(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        with blaming(path, "NPY"):
            return np.load(path, allow_pickle=False)
    with blaming(path, "rows of numbers between commas"), warnings.catch_warnings(action="error"):
        return np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")


def _per_bin(values: list[float] | None) -> Any:
    return values[0] if values and len(values) == 1 else values


def _interval(parts: list[list[float]] | None) -> list[Any] | None:
    """The file has [low, high], or such a pair for each bin; a Check takes the lows and highs."""
    if parts is None:
        return None
    if all(len(part) == 1 for part in parts):
        return [part[0] for part in parts]
    if any(len(part) != 2 for part in parts):
        raise InputError("The interval must be [low, high], or a list of such pairs, one a bin.")
    return [list(ends) for ends in zip(*parts, strict=True)]
