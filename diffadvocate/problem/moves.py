"""What a shift or some parameters do to a slice of events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Apply, Events
from diffadvocate.problem.parameters import Parameters
from diffadvocate.problem.shifts import Shift
from diffadvocate.problem.spellings import Spellings, respelt_columns


@dataclass(frozen=True, eq=False, kw_only=True)
class _View(Events):
    """Some rows of some events, under other names. A column is read once, when it is needed."""

    source: Events
    picked: Any
    renamed: Mapping[str, str] = field(default_factory=dict)
    read: dict[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self.read:
            self.read[column] = self.source[self.renamed.get(column, column)][self.picked]
        # It serves again and again, so a user's function must not change it in place.
        self.read[column].flags.writeable = False
        return self.read[column]

    def __contains__(self, column: object) -> bool:
        return column in self.renamed or column in self.source

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.source, *self.renamed]))


def _whole(events: Events, **options: Any) -> _View:
    size = slice(0, events.size)
    return _View(events.name, events.channel, size, source=events, picked=slice(None), **options)


def some_rows(events: Events, rows: np.ndarray) -> Events:
    # Straight from the source, so that a few rows do not keep all that the many have read.
    if isinstance(events, _View):
        rows, events = events.picked[rows], events.source
    return _View(events.name, events.channel, slice(0, len(rows)), source=events, picked=rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class _EndToEnd(Events):
    parts: Sequence[Events]

    def __getitem__(self, column: str) -> np.ndarray:
        return np.concatenate([part[column] for part in self.parts])


def end_to_end(parts: Sequence[Events]) -> Events:
    size = sum(part.size for part in parts)
    joined = _EndToEnd(parts[0].name, parts[0].channel, slice(0, size), parts=parts)
    return some_rows(joined, np.arange(size))


class Change(NamedTuple):
    """What is added to each column, and the factor on the weights."""

    columns: Mapping[str, np.ndarray]
    factor: np.ndarray | float = 1.0


@dataclass(frozen=True, eq=False)
class Move:
    """One use of a `Shift` or of `Parameters` on some events."""

    use: Apply
    assumed: Shift | Parameters
    events: Events
    spellings: Spellings = ()

    @cached_property
    def seen(self) -> Events:
        """The events, with their columns named as the mismodelling names them."""
        return _whole(self.events, renamed=dict(self.use.columns))

    @cached_property
    def inputs(self) -> np.ndarray:
        """Where its shape is read: at each event or, without features, at each number's index."""
        if not self.assumed.features:
            return self.assumed.indices[:, None]
        columns = [self.seen[feature] for feature in self.assumed.features]
        return np.stack(respelt_columns(columns, self.spellings)).T

    @cached_property
    def levers(self) -> Mapping[str, np.ndarray]:
        assert isinstance(self.assumed, Shift)
        return self.assumed.levers(self.seen)

    @cached_property
    def as_simulated(self) -> Mapping[str, np.ndarray]:
        assumed, name = self.assumed, self.events.name
        assert isinstance(assumed, Parameters)
        if not np.allclose(assumed.factors(assumed.nominal, self.seen), 1, rtol=0, atol=1e-5):
            raise InputError(
                f"In channel {name!r}, the `weights` of {assumed!r} are not 1 at the nominal "
                "values. Divide by the model that was simulated, or correct `nominal`."
            )
        return assumed.recomputed(assumed.nominal, self.seen)

    def change(self, values: np.ndarray) -> Change:
        if isinstance(self.assumed, Shift):
            return Change({self.use.column(c): values * each for c, each in self.levers.items()})
        before, after = self.as_simulated, self.assumed.recomputed(values, self.seen)
        columns = {self.use.column(name): after[name] - before[name] for name in before}
        return Change(columns, self.assumed.factors(values, self.seen))


def changed(events: Events, changes: Sequence[Change]) -> Events:
    """Every change is worked out on the simulated columns, so their order does not matter."""
    moved: dict[str, Any] = {}
    for change in changes:
        for column, step in change.columns.items():
            moved[column] = (moved[column] if column in moved else events[column]) + step
    return _whole(events, read=moved)
