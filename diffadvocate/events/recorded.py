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
from diffadvocate.problem.measurement import Measurement, Sum, every_event

# With fewer events in a bin, an error that is worked out from them is far from Gaussian.
FEWEST_EVENTS = 10
# Data that lie further than this factor from a yield in the simulation are normalised otherwise.
MOST_RATIO = 4
# Beside the measured ones, so many columns are searched for events that two sets of data share.
COMPARED_COLUMNS = 8


class Recorded(NamedTuple):
    shifts: dict[int, np.ndarray]
    """For each measurement whose check has data, how far they lie from the simulated values."""
    covariance: np.ndarray
    """Of all those shifts, in order."""
    cubes: np.ndarray
    """For each shift that is made of counts, Σz³ of its events' parts z in it; and else 0."""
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
        return Recorded({}, np.empty((0, 0)), np.empty(0), ())
    groups = _by_events(sources)

    def totals() -> Iterator[np.ndarray]:
        _require_apart(groups)
        yield np.zeros((3, size))
        for terms in _terms(groups, size):
            yield np.stack(
                [terms.sum(axis=1), (terms != 0).sum(axis=1), terms.power(3).sum(axis=1)]
            )

    sums, counts, cubed = stream.reducer.total("adding up the data", totals())
    shifts, slopes, cubes, normalised = {}, [], [], []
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
        is_counted = all(term.of in (None, every_event) for term in starts)
        cubes.append(is_counted * slopes[-1] ** 3 @ cubed[span])
    influence = Influence([scipy.linalg.block_diag(*slopes)])
    products = (influence.products([terms]) for terms in _terms(groups, size))
    covariance = stream.reducer.total("the data's errors", products)
    return Recorded(shifts, covariance, np.concatenate(cubes), tuple(dict.fromkeys(normalised)))


def _by_events(sources: Sequence[_Source]) -> list[list[_Source]]:
    """Sources with the same columns, or with one array in common, hold the same events."""
    groups: list[tuple[set[int], list[_Source]]] = []
    for source in sources:
        columns = source.data.columns
        held = set(map(id, columns.values() if type(columns) is dict else [columns]))
        joined = [group for group in groups if group[0] & held]
        groups = [group for group in groups if not group[0] & held]
        members = [each for _, own in joined for each in own]
        groups.append((held.union(*(ids for ids, _ in joined)), [*members, source]))
    return [members for _, members in groups]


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
    sources = [(number, source) for number, group in enumerate(groups) for source in group]
    measured = [q for _, s in sources for q in read_quantities(s.starts) if isinstance(q, str)]
    seen: dict[str, list[tuple[int, str, np.ndarray]]] = defaultdict(list)
    for number, source in sources if len(groups) > 1 else ():
        # The other columns of a file would cost a further reading.
        names: Any = (
            source.data.names if source.data.is_in_memory else read_quantities(source.starts)
        )
        texts = [name for name in names if isinstance(name, str)]
        columns = dict.fromkeys([*(c for c in measured if c in texts), *texts[:COMPARED_COLUMNS]])
        events = next(source.data.slices(source.name), None)
        for column in columns if events and events.size else ():
            assert events is not None
            try:
                values = np.sort(events[column][events.passed])
            except InputError:  # It need not be usable, unless this check measures it.
                continue
            for other, name, theirs in seen[column]:
                if other != number and has_common_values(values, theirs):
                    raise InputError(
                        f"{source.name!r} and {name!r} hold some of the same events. Give both "
                        "the same columns, and select with each one's `cut`."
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
