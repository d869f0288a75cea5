"""From the sections of an analysis file to the parts of a Problem. No event file is opened."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.analysis.schema import (
    AnalysisFile,
    CheckSection,
    MapSection,
    MeasurementSection,
)
from diffadvocate.io.context import located
from diffadvocate.io.expressions.program import Definitions
from diffadvocate.io.expressions.syntax import Name, parse
from diffadvocate.problem.channel import Apply, Channel
from diffadvocate.problem.check import Check
from diffadvocate.problem.measurement import Bins, Measurement
from diffadvocate.problem.mismodellings.efficiency_map import Map
from diffadvocate.problem.observables.angular import observable
from diffadvocate.problem.observables.ratios import efficiency, mean
from diffadvocate.problem.problem import SINGLE_MAP, Problem

T = TypeVar("T")


def assemble(file: AnalysisFile, columns: Mapping[str, Any]) -> Problem:
    """The file's problem, over each channel's `columns`."""
    mismodelling = _mismodelling(file)
    maps = [SINGLE_MAP] if isinstance(mismodelling, Map) else list(mismodelling)
    channels = {
        name: Channel(columns[name], section.weight, _applications(file, name, maps))
        for name, section in file.channels.items()
    }
    with located("target"):
        target = _measurement(file.target, file)
    return Problem(
        channels,
        target,
        _each("checks", file.checks, _check, file),
        mismodelling,
        _each("spectators", file.spectators, _measurement, file),
        _each("candidates", file.candidates, _check, file),
    )


def definitions(file: AnalysisFile, channel: str) -> Definitions:
    """A channel's own definition replaces a shared one, but a feature may build on either."""
    own = file.channels[channel].define
    layers = {name: [text] for name, text in (file.define | own).items()}
    for name, text in file.features.items():
        if Name(name) in parse(text) or name not in layers:
            layers[name] = [text, *layers.get(name, [])]
        elif name in file.define and file.define[name] != text:
            raise InputError(f"{name!r} is in both [features] and [define]. Keep one of the two.")
    return layers


def map_inputs(problem: Problem, channel: str) -> list[str]:
    """The columns that feed the maps in a channel."""
    uses = problem.applications(channel)
    inputs = (use.column(feature) for use in uses for feature in problem.allowed[use.map].features)
    return list(dict.fromkeys(inputs))


def measured_columns(measurements: Sequence[Measurement], channel: str) -> list[str]:
    sums = (term for each in measurements for term in each.sums if term.channel == channel)
    quantities = (of for term in sums for of in (term.of, *(axis.of for axis in term.bins)))
    read = (
        [each] if isinstance(each, str) else getattr(each, "columns", ()) for each in quantities
    )
    return [column for columns in read for column in columns]


def _mismodelling(file: AnalysisFile) -> Map | dict[str, Map]:
    if (file.mismodelling is None) == (not file.maps):
        raise InputError(
            "It needs either [mismodelling], with range = [low, high], or named maps, "
            "[maps.NAME], and not both."
        )
    if file.mismodelling is not None:
        return _map("mismodelling", file.mismodelling, file)
    return {name: _map(f"maps.{name}", section, file) for name, section in file.maps.items()}


def _map(key: str, section: MapSection, file: AnalysisFile) -> Map:
    features = list(file.features) if section.features is None else section.features
    with located(key):
        if not features:
            raise InputError('It has no features. List them under [features]: pt = "mu_PT".')
        ends: Any = tuple(section.range)
        return Map(features, ends, section.max_slope, section.resolution)


def _applications(file: AnalysisFile, channel: str, maps: list[str]) -> list[Apply] | None:
    sections = file.channels[channel].apply
    if sections is None:
        return None
    if len(maps) > 1 and any(section.map is None for section in sections):
        raise InputError(f'channels.{channel}.apply: Each entry needs a map: map = "{maps[0]}".')
    return [Apply(section.map or maps[0], **(section.model_extra or {})) for section in sections]


def _each(
    key: str, sections: Sequence[Any], build: Callable[[Any, AnalysisFile], T], file: AnalysisFile
) -> list[T]:
    built = []
    for number, section in enumerate(sections, start=1):
        with located(f"{key} #{number}"):
            built.append(build(section, file))
    return built


def _measurement(section: MeasurementSection, file: AnalysisFile) -> Measurement:
    for channel in (*section.channel, *section.relative_to):
        if channel not in file.channels:
            raise unknown_name("channel", channel, file.channels)
    bins = [Bins(axis.of, axis.edges, axis.count) for axis in section.bins]
    if section.mean is None and section.observable is None:
        return efficiency(
            section.channel,
            section.relative_to,
            bins=bins,
            per_bin=section.per_bin,
            name=section.name or None,
        )
    if len(section.channel) > 1 or section.relative_to or section.per_bin:
        what = "A mean" if section.observable is None else "An observable"
        raise InputError(f"{what} is taken over one channel, without relative_to or per_bin.")
    if section.observable is None:
        assert section.mean is not None
        return mean(section.channel[0], section.mean, bins=bins, name=section.name)
    if section.mean is not None:
        raise InputError("It has both a mean and an observable. Keep one of the two.")
    return observable(section.channel[0], section.observable, bins=bins, name=section.name)


def _check(section: CheckSection, file: AnalysisFile) -> Check:
    measurement = _measurement(section, file)
    check = Check(
        measurement,
        _per_bin(section.tolerance),
        interval=_interval(section.interval),
        observed=_per_bin(section.observed),
        error=_per_bin(section.error),
        n_sigma=section.n_sigma,
    )
    # A wrong number of tolerances is refused now, not after the files have been read.
    check.allowed_shifts(np.ones(measurement.sums[0].size))
    return check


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
