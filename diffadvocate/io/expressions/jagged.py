"""Columns with a list of numbers in each event, such as the pT of all its muons."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diffadvocate.errors import InputError


@dataclass(frozen=True, eq=False)
class Jagged:
    """All events' entries, end to end, and how many each event has."""

    entries: np.ndarray
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def compress(self, kept_events: np.ndarray) -> "Jagged":
        return Jagged(self.entries[np.repeat(kept_events, self.counts)], self.counts[kept_events])

    def aligned(self, other: Any) -> np.ndarray:
        """`other` with one value for each of these entries."""
        if not isinstance(other, Jagged):
            return np.repeat(other, self.counts) if np.ndim(other) else other
        if not np.array_equal(self.counts, other.counts):
            raise InputError("it combines lists of different lengths. Index or reduce each first")
        return other.entries

    def reduce(self, operation: np.ufunc, if_empty: float, dtype: Any = np.float64) -> np.ndarray:
        filled = self.counts > 0
        result = np.full(len(self), if_empty, dtype=dtype)
        result[filled] = operation.reduceat(self.entries, self.starts[filled], dtype=dtype)
        return result

    def where(self, kept_entries: np.ndarray) -> "Jagged":
        counts = Jagged(kept_entries, self.counts).reduce(np.add, 0, np.int64)
        return Jagged(self.entries[kept_entries], counts)


Values = np.ndarray | Jagged


def entrywise(function: Callable[..., np.ndarray], *arguments: Any) -> Values:
    """`function` of flat arrays, extended to lists: an event's number meets each of its entries."""
    lists = next((each for each in arguments if isinstance(each, Jagged)), None)
    if lists is None:
        return function(*arguments)
    return Jagged(function(*map(lists.aligned, arguments)), lists.counts)
