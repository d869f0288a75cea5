"""What checks' data show: the observed values, and their covariance across all those checks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from diffadvocate._util.parallel import threaded_map
from diffadvocate.errors import InputError
from diffadvocate.events.influence import Influence
from diffadvocate.events.layout import lay_out_sums, read_quantities
from diffadvocate.events.readout import Reading, Readout
from diffadvocate.events.sharing import has_common_values
from diffadvocate.events.stream import Stream
from diffadvocate.events.terms import Ingredients, terms_of
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.fractions import Solved
from diffadvocate.problem.measurement import Measurement, Sum

# With fewer events in a bin, an error that is worked out from them is far from Gaussian.
FEWEST_EVENTS = 10
# Data that lie further than this factor from a yield in the simulation are normalised otherwise.
MOST_RATIO = 4


class Recorded(NamedTuple):
    shifts: dict[int, np.ndarray]
    """For each measurement whose check has data, how far they lie from the simulated values."""
    covariance: np.ndarray
    """Of all those shifts, in order."""
    normalised: tuple[str, ...]
    """The channels whose weights are taken to predict the number of events in data."""


class _Source(NamedTuple):
    """One check's data for one channel."""

    name: str
    data: Channel
    starts: Mapping[Sum, int]


def read_data(stream: Stream, nominal_sums: np.ndarray) -> Recorded:
    """In two passes over each set of data. Their sums are divided by the simulation's Σu."""
    sources, layouts, size = [], {}, 0
    for index, check in enumerate(stream.problem.checks, 1):
        if check.data is not None:
            starts, channels = lay_out_sums([stream.measurements[index]])
            layouts[index] = starts, slice(size, size + len(channels))
            for name, data in check.data.items():
                own = {term: size + at for term, at in starts.items() if term.channel == name}
                sources.append(_Source(f"{name}, as data for {check.name}", data, own))
            size += len(channels)
    if not sources:
        return Recorded({}, np.empty((0, 0)), ())
    groups = _by_events(sources)

    def totals() -> Iterator[np.ndarray]:
        _require_apart(groups)
        yield np.zeros((2, size))
        for terms in _terms(groups, size):
            yield np.stack([terms.sum(axis=1), (terms != 0).sum(axis=1)])

    sums, counts = stream.reducer.total("adding up the data", totals())
    shifts, slopes, normalised = {}, [], []
    for index, (starts, span) in layouts.items():
        measurement = stream.measurements[index]
        _require_filled(measurement, starts, counts[span])
        places = np.concatenate([stream.starts[term] + np.arange(term.size) for term in starts])
        owners = np.array(stream.sum_channels)[places]
        weights = np.array([stream.surveys[name].total_weight for name in owners])
        nominal, recorded = nominal_sums[places], sums[span] / weights
        reading = Readout.of([measurement], starts).read(recorded, nominal)
        if not (np.isfinite(reading.shifts).all() and np.isfinite(reading.shift_slope).all()):
            raise InputError(f"{measurement.name!r} is not finite on its data.{measurement.advice}")
        for name in _felt_totals(reading, owners, recorded):
            ratio = recorded[owners == name].sum() / nominal[owners == name].sum()
            _require_normalised(stream.problem.channels[name], name, measurement.name, ratio)
            normalised.append(name)
        shifts[index] = reading.shifts
        slopes.append(reading.shift_slope / weights)
    influence = Influence([scipy.linalg.block_diag(*slopes)])
    products = (influence.products([terms]) for terms in _terms(groups, size))
    covariance = stream.reducer.total("the data's errors", products)
    return Recorded(shifts, covariance, tuple(dict.fromkeys(normalised)))


def _by_events(sources: Sequence[_Source]) -> list[list[_Source]]:
    """Sources with the same columns hold the same events, row by row."""
    groups: dict[Any, list[_Source]] = defaultdict(list)
    for source in sources:
        columns = source.data.columns
        key = frozenset(map(id, columns.values())) if type(columns) is dict else id(columns)
        groups[key].append(source)
    return list(groups.values())


def _terms(groups: Sequence[Sequence[_Source]], size: int) -> Iterator[scipy.sparse.csc_array]:
    """What each event adds to each sum, a slice at a time."""

    def of_source(source: _Source, rows: slice) -> scipy.sparse.csc_array:
        events = Events(source.name, source.data, rows)
        read = [Ingredients.of(term, at, events.values_of) for term, at in source.starts.items()]
        return terms_of(read, events.weights, events.passed, size).by_event()

    def of_slice(group: Sequence[_Source], events: Events) -> scipy.sparse.csc_array:
        first, *others = (of_source(source, events.rows) for source in group)
        return sum(others, first)

    for group in groups:
        slices = [list(source.data.slices(source.name)) for source in group]
        yield from threaded_map(partial(of_slice, group), slices[0])


def _require_apart(groups: Sequence[Sequence[_Source]]) -> None:
    """Events that two sets of data have in common would be taken as independent."""
    seen: dict[str, list[tuple[int, str, np.ndarray]]] = defaultdict(list)
    for number, group in enumerate(groups if len(groups) > 1 else ()):
        for source in group:
            events = next(source.data.slices(source.name), None)
            for column in read_quantities(source.starts) if events else ():
                if not (events and isinstance(column, str)):
                    continue
                values = np.sort(events[column][events.passed])
                for other, name, theirs in seen[column]:
                    if other != number and has_common_values(values, theirs):
                        raise InputError(
                            f"{source.name!r} and {name!r} hold some of the same events. Give "
                            "both the same columns, and select with each one's `cut`."
                        )
                seen[column].append((number, source.name, values))


def _require_filled(
    measurement: Measurement, starts: Mapping[Sum, int], counts: np.ndarray
) -> None:
    for term, start in starts.items():
        own = counts[start : start + term.size]
        # A fit pools its bins, so that they may be sparse.
        if own.min() < FEWEST_EVENTS and not isinstance(measurement.function, Solved):
            where = f" in the bin {term.labels()[own.argmin()]}" if term.bins else ""
            raise InputError(
                f"The data for {measurement.name!r} have {own.min():.0f} events{where}, and an "
                f"error needs {FEWEST_EVENTS}. Merge bins, or check their cut and units."
            )


def _felt_totals(reading: Reading, owners: np.ndarray, sums: np.ndarray) -> list[str]:
    """The channels whose overall size the measurement depends on."""
    parts = reading.shift_slope * sums
    return [
        name
        for name in dict.fromkeys(owners.tolist())
        if np.any(abs(parts @ (owners == name)) > 1e-6 * (abs(parts) @ (owners == name)))
    ]


def _require_normalised(channel: Channel, name: str, check: str, ratio: float) -> None:
    if channel.weights is None or not 1 / MOST_RATIO < ratio < MOST_RATIO:
        why = "has no weights" if channel.weights is None else f"is {1 / ratio:.3g} times its data"
        raise InputError(
            f"{check!r} compares numbers of events, but the channel {name!r} {why}. Weight it to "
            f"the data's luminosity, or compare shapes alone with relative_to = {name!r}."
        )
