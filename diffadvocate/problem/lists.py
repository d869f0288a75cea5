"""Columns that hold a list for each event. Only those who meet one wait for awkward to load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from diffadvocate._util.stored_arrays import UNSAVED_FUNCTION
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Apply, Events


@dataclass(frozen=True, eq=False)
class WithLists(Mapping[str, Any]):
    """Some events, whose list columns are awkward arrays. The others are as `Events` gives them."""

    events: Events
    read: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, column: str) -> Any:
        events, channel = self.events, self.events.channel
        if column not in events:
            raise unknown_name("column", column, channel.names, f"channel {events.name!r}")
        if column not in self.read:
            values, what = channel.columns[column][events.rows], f"column {column!r}"
            self.read[column] = self.checked(values, what)
        return self.read[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.events)

    def __len__(self) -> int:
        return len(self.events)

    def checked(self, values: Any, what: str) -> Any:
        """`values` as one list, or else one number, for each event."""
        where = f"In channel {self.events.name!r}, {what}"
        try:
            array = _as_awkward(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} must hold a list for each event: {error}") from error
        if array.ndim == 1:
            return self.events.checked(array, what)
        if array.ndim > 2 or len(array) != self.events.size:
            raise InputError(f"{where} must hold one list for each event, not {array.type}.")
        if missing := np.count_nonzero(ak.to_numpy(ak.is_none(array))):
            raise InputError(f"{where} is missing in {missing} events. Give those an empty list.")
        return array


def is_lists(column: Any) -> bool:
    return isinstance(column, ak.Array)


def selected_entries(
    events: Events, use: Apply, columns: Sequence[str]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The event of each entry that `use.each` selects, and the entries' values in the columns."""
    seen, where = WithLists(events), f"In channel {events.name!r},"
    read = {f"column {name!r}": seen[name] for name in columns} | {"`each`": _flags(seen, use)}
    lengths = {what: _numbers(ak.num(each), int) for what, each in read.items() if is_lists(each)}
    if not lengths:
        raise InputError(
            f"{where} {use.map!r} is applied with `each`, but none of {list(columns)} holds a list "
            "for each event. Leave `each` out, or name the list columns."
        )
    (first, counts), *others = lengths.items()
    for what, own in others:
        if (differing := np.flatnonzero(own != counts)).size:
            row = differing[0]
            raise InputError(
                f"{where} the lists of {first} and of {what} have unequal lengths: {counts[row]} "
                f"and {own[row]} in row {events.rows.start + row}. They must match."
            )
    owners = np.repeat(np.arange(events.size), counts)

    def by_entry(what: str) -> np.ndarray:
        try:
            return _numbers(ak.flatten(read[what])) if what in lengths else read[what][owners]
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} the lists of {what} must hold numbers: {error}") from error

    flags = by_entry("`each`")
    if np.any((flags != 0) & (flags != 1)):
        raise InputError(f"{where} `each` must be true or false, or 1 or 0, for every entry.")
    values = [by_entry(f"column {name!r}")[flags != 0] for name in columns]
    for name, each in zip(columns, values, strict=True):
        if bad := np.count_nonzero(~np.isfinite(each)):
            raise InputError(
                f"{where} column {name!r} is missing, NaN or infinite in {bad} selected entries. "
                "Leave those out with `each`, or mend them."
            )
    return owners[flags != 0], values


def by_event(values: np.ndarray, owners: np.ndarray, size: int) -> ak.Array:
    """The entries' values as a list for each of so many events."""
    return ak.unflatten(values, np.bincount(owners, minlength=size))


def end_to_end(parts: Sequence[Any]) -> Any:
    """Parts of one column, of either kind."""
    return (ak.concatenate if any(map(is_lists, parts)) else np.concatenate)(parts)


def _flags(seen: WithLists, use: Apply) -> Any:
    if use.each is True:
        return np.ones(seen.events.size)
    if callable(use.each):
        return seen.checked(use.each(seen), "the value of `each`")
    if use.each == UNSAVED_FUNCTION:
        raise InputError(
            f"The entries to which {use.map!r} applies were selected by a function, which a saved "
            f"result cannot hold. State it again: w(events, like=[Apply({use.map!r}, each=...)])."
        )
    return seen[use.each]


def _as_awkward(values: Any) -> ak.Array:
    if hasattr(values, "iloc") or not (hasattr(values, "type") or isinstance(values, list | tuple)):
        values = np.asanyarray(values)
    is_iterated = isinstance(values, tuple) or getattr(values, "dtype", None) == np.dtype(object)
    return ak.from_iter(list(values)) if is_iterated else ak.Array(values)


def _numbers(array: ak.Array, kind: type = float) -> np.ndarray:
    """A missing number becomes NaN."""
    numbers: Any = np.ma.asarray(ak.to_numpy(array), kind)
    return np.ma.filled(numbers, np.nan if kind is float else 0)
