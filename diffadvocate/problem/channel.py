"""Channels: samples of simulated events, read a slice at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError, unknown_name

# A channel up to the first size is one slice. A larger one comes in slices that fit the cache.
IN_MEMORY_EVENTS, CHUNK_EVENTS = 2**20, 2**18

Quantity = str | Callable[[Mapping[str, np.ndarray]], ArrayLike]
"""A column's name, or a function from a mapping of columns to one number for each event."""


def fits_in_memory(rows: int) -> bool:
    return rows <= IN_MEMORY_EVENTS


def longest_slice() -> int:
    """Of a channel that does not fit in memory."""
    return CHUNK_EVENTS


def quantity_name(quantity: Quantity) -> str:
    return quantity if isinstance(quantity, str) else getattr(quantity, "__name__", "function")


@dataclass(frozen=True, init=False)
class Apply:
    """One use of a mismodelling on a channel's events, such as a muon map on the first muon.

    Args:
        map: the mismodelling's name in the problem.
        each: applies it once for each entry of the events' lists, where the features are then
            lists too. It is True for all entries, or selects some: the name of a column that holds
            a list of flags for each event, or a function of the columns that gives one. The
            function gets the list columns as awkward arrays.
        columns: for each feature, the column that feeds it. A feature that is not named is fed by
            the column of its own name.

    Example:
        >>> both_muons = [Apply("muon", pt="L1_PT"), Apply("muon", pt="L2_PT")]
    """

    map: str
    columns: tuple[tuple[str, str], ...]
    each: Any = None

    def __init__(self, map: str, /, *, each: Any = None, **columns: str) -> None:
        if not (each is None or each is True or callable(each) or (isinstance(each, str) and each)):
            raise InputError(
                "`each` must be True, the name of a column of flags, or a function of the columns "
                "such as lambda events: events['Electron_pt'] > 20."
            )
        object.__setattr__(self, "each", each)
        object.__setattr__(self, "map", map)
        object.__setattr__(self, "columns", tuple(columns.items()))

    def column(self, feature: str) -> str:
        return dict(self.columns).get(feature, feature)


_NO_NUMBERS = object()


def _as_leaf(column: Any) -> Any:
    """A column of any library as an array. What JAX has put in its place stays as it is."""
    if isinstance(column, jax.Array) or not hasattr(column, "__array__"):
        return column
    try:
        array = np.asanyarray(column)
    except ValueError:  # A list for each event.
        return _NO_NUMBERS
    return array if array.dtype.kind in "biuf" else _NO_NUMBERS


def _holds_lists(values: Any) -> bool:
    first = next(iter(values), None) if isinstance(values, Iterable) else None
    return isinstance(first, Sized) and not isinstance(first, str | bytes)


@dataclass(frozen=True, eq=False)
class Channel(Pytree):
    """A sample of simulated events.

    Args:
        columns: a dict of arrays, a pandas frame or an awkward record array. A column needs only
            a length and slices, so it may stay on disk.
        weights: the simulation weights u, which may be negative, or their column's name.
        apply: the maps whose product is this channel's w. With a single map the default is that
            map, once. An empty list says that the channel is modelled perfectly.
        cut: a column or a function of the columns that is true for the selected events. The others
            count for nothing, until a mismodelling moves them across it.
        event_id: a column that names each event, for channels that hold some of the same events.
            Without it, they are recognised by the values in their columns.
    """

    columns: Any
    weights: Any = None
    apply: Sequence[Apply] | None = None
    cut: Quantity | None = None
    event_id: str | None = field(default=None, kw_only=True)

    leaves = ("columns", "weights")

    def __post_init__(self) -> None:
        if not (self.cut is None or isinstance(self.cut, str) or callable(self.cut)):
            raise InputError(
                "A channel's cut must be a column's name or a function of the columns, such as "
                "lambda events: events['pt'] > 25."
            )

    def attributes(self) -> dict[str, Any]:
        """As a pytree it has a dict of those columns that hold one number for each event."""
        columns = {name: _as_leaf(self.columns[name]) for name in self.names}
        columns = {name: each for name, each in columns.items() if each is not _NO_NUMBERS}
        return super().attributes() | {"columns": columns, "weights": _as_leaf(self.weights)}

    @property
    def names(self) -> list[str]:
        # Awkward arrays list their columns as fields; dicts and frames, as keys.
        has_keys = hasattr(type(self.columns), "keys")
        return list(self.columns.keys() if has_keys else self.columns.fields)

    @property
    def is_in_memory(self) -> bool:
        """Whether its columns are arrays, rather than views of files."""
        columns = [self.columns[name] for name in self.names]
        return all(hasattr(c, "nbytes") and not isinstance(c, np.memmap) for c in columns)

    def slices(self, name: str, is_large: bool = False) -> Iterator["Events"]:
        """The events in consecutive slices; `name` is the channel's name in messages.

        With `is_large` they are one process's share of a channel that does not fit in memory.
        """
        lengths = {column: len(self.columns[column]) for column in self.names}
        if self.weights is not None and not isinstance(self.weights, str):
            lengths["weights"] = len(self.weights)
        size = max(lengths.values(), default=0)
        if short := [column for column, length in lengths.items() if length != size]:
            longest = max(lengths, key=lengths.__getitem__)
            raise InputError(
                f"In channel {name!r}, {short[0]!r} has {lengths[short[0]]} rows "
                f"but {longest!r} has {size}."
            )
        arrays = (*(self.columns[column] for column in self.names), self.weights)
        indices = [each.index for each in arrays if hasattr(getattr(each, "index", None), "equals")]
        if not all(index.equals(indices[0]) for index in indices):
            raise InputError(
                f"In channel {name!r}, the columns and weights have different pandas indices, so "
                "their rows may not match. Put them in one frame, or pass NumPy arrays."
            )
        stride = IN_MEMORY_EVENTS if fits_in_memory(size) and not is_large else CHUNK_EVENTS
        for start in range(0, size, stride):
            yield Events(name, self, slice(start, min(start + stride, size)))


@dataclass(frozen=True, eq=False)
class Events(Mapping[str, np.ndarray]):
    """A slice of a channel, as finite float64 columns that are read on demand."""

    name: str
    channel: Channel
    rows: slice
    derived: dict[Any, Any] = field(default_factory=dict)
    """What has been `remembered`."""

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def weights(self) -> np.ndarray:
        weights = self.channel.weights
        if weights is None:
            return np.ones(self.size)
        if isinstance(weights, str):
            return self[weights]
        return self.checked(weights[self.rows], "the weights")

    @property
    def passed(self) -> np.ndarray:
        """Whether each event passes the channel's cut."""
        cut = self.channel.cut
        if cut is None:
            return np.ones(self.size, bool)
        flags = self[cut] if isinstance(cut, str) else self.checked(cut(self), "the cut")
        if np.any((flags != 0) & (flags != 1)):
            raise InputError(f"In channel {self.name!r}, the cut must be true or false, or 1 or 0.")
        return flags != 0

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self.channel.names:
            raise unknown_name("column", column, self.channel.names, f"channel {self.name!r}")
        return self.checked(self.channel.columns[column][self.rows], f"column {column!r}")

    def __contains__(self, column: object) -> bool:
        return column in self.channel.names

    def get(self, column: str, default: Any = None) -> Any:
        return self[column] if column in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(self.channel.names)

    def __len__(self) -> int:
        return len(self.channel.names)

    def values_of(self, quantity: Quantity) -> np.ndarray:
        if isinstance(quantity, str):
            return self[quantity]
        return self.checked(quantity(self), repr(quantity_name(quantity)))

    def remembered(self, function: Callable[["Events"], Any]) -> Any:
        """`function` of these events, worked out only once."""
        if function not in self.derived:
            self.derived[function] = function(self)
        return self.derived[function]

    def each(self, values: Any, what: str) -> np.ndarray:
        """As `checked`, where one number stands for all the events."""
        is_single = np.size(values) == 1 and self.size != 1
        return self.checked(np.full(self.size, values) if is_single else values, what)

    def checked(self, values: Any, what: str) -> np.ndarray:
        """`values` as one finite number for each event."""
        where = f"In channel {self.name!r}, {what}"
        on_lists = "A map takes lists only with `each`, as in Apply(name, each=True)."
        try:
            # Masked entries and awkward's None become NaN, where plain arrays would unmask them.
            plain = values.to_numpy() if hasattr(type(values), "to_numpy") else values
            numbers = np.ma.filled(np.ma.asarray(plain, np.float64), np.nan)
        except (TypeError, ValueError) as error:
            why = f". {on_lists}" if _holds_lists(values) else f": {error}"
            raise InputError(f"{where} must hold one number for each event{why}") from error
        if numbers.shape != (self.size,):
            raise InputError(
                f"{where} must hold one number for each event, not {numbers.shape}."
                + f" {on_lists}" * (numbers.ndim == 2)
            )
        if bad := self.size - np.count_nonzero(np.isfinite(numbers)):
            raise InputError(
                f"{where} is missing, NaN or infinite in {bad} of rows {self.rows.start} to "
                f"{self.rows.stop - 1}. Cut those events away, or mend them."
            )
        return numbers
