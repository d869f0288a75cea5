"""What the readers of all formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions.jagged import Jagged, Values
from diffadvocate.io.expressions.numbers import floats, python_numbers, would_round
from diffadvocate.io.expressions.program import Column

BATCH_ROWS = 2**18
_NOT_EVENTS = re.compile(
    r"(^|/)(##|runs?(tree|info)?$|pool|parent|sumw|cutflow|truth|mcdecay)"
    r"|lumi|meta_?data|parametersets|config",
    re.IGNORECASE,
)


class UnusableError(Exception):
    """A column holds what expressions cannot work on. The message says what that is."""


class SeveralTreesError(InputError):
    """The file has several trees, and none was named."""

    def __init__(self, path: Path, sizes: dict[str, int]) -> None:
        self.trees = list(sizes)
        self.likeliest = min(sizes, key=lambda name: (bool(_NOT_EVENTS.search(name)), -sizes[name]))
        super().__init__(
            f"{path} has several trees: {', '.join(sizes)}. "
            f'Name one, as in tree = "{self.likeliest}".'
        )


class Batch(NamedTuple):
    size: int
    columns: dict[Column, Values]


class Table(ABC):
    """The events of one open file."""

    path: Path
    names: list[str]
    size: int | None = None
    """The number of rows, if the format states it."""
    tree: str | None = None
    aliases: Mapping[str, str] = MappingProxyType({})
    """Further names, each for an expression of the columns."""

    @abstractmethod
    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        """Consecutive slices of one or more columns."""

    def batches(self, columns: Sequence[Column]) -> Iterator[Batch]:
        if columns or self.size is None:
            yield from self.read(columns)
        else:
            for start in range(0, self.size, BATCH_ROWS):
                yield Batch(min(BATCH_ROWS, self.size - start), {})

    def find(self, name: str) -> str | None:
        return name if name in self.names else None

    def only_match(self, name: str, matches: Sequence[str]) -> str | None:
        if len(matches) > 1:
            raise InputError(
                f"In {self.path}, {name!r} could be any of {', '.join(map(repr, matches[:8]))}. "
                + ("Write one of these." if len(set(matches)) > 1 else "Rename one.")
            )
        return matches[0] if matches else None

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        if members := [each for each in self.names if each.startswith(f"{name}.")]:
            listed = ", ".join(members[:6]) + (", …" if len(members) > 6 else "")
            return self.unusable(name, f"objects, with the members {listed}")
        return unknown_name("column", name, [*self.names, *defined], str(self.path))

    def unusable(self, column: str, holds: object) -> InputError:
        return InputError(
            f"The column {column!r} of {self.path} holds {str(holds)[:240]}. Each event must have "
            "a number, a text or a list of numbers."
        )

    @contextmanager
    def converting(self, column: str) -> Iterator[None]:
        """Name the column and the file in an `UnusableError`."""
        try:
            yield
        except UnusableError as error:
            raise self.unusable(column, error) from error


def jagged(entries: Values, counts: np.ndarray) -> Jagged:
    """Lists of numbers, in which a null entry is NaN."""
    if isinstance(entries, Jagged):
        raise UnusableError("lists of lists")
    if entries.dtype.kind == "U":
        raise UnusableError("lists of texts")
    if isinstance(entries, np.ma.MaskedArray):
        entries = python_numbers(entries) if would_round(entries) else floats(entries)
    return Jagged(entries, counts.astype(np.int64, copy=False))


def numpy_values(array: np.ndarray) -> Values:
    """Numbers, text or, from a second axis, lists. A time is the count of its unit."""
    if array.ndim > 1:
        entries = array.reshape(len(array) * array.shape[1], *array.shape[2:])
        return jagged(numpy_values(entries), np.full(len(array), array.shape[1]))
    if array.dtype.kind in "mM":
        counts, is_missing = array.astype(np.int64), np.isnat(array)
        return np.ma.MaskedArray(counts, is_missing) if is_missing.any() else counts
    if array.dtype.kind == "S":
        return np.char.decode(array, errors="replace")
    if array.dtype.kind not in "biufU":
        raise UnusableError(f"values of the type {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def field_paths(dtype: np.dtype) -> Iterator[tuple[str, ...]]:
    """The fields that lead to each innermost value of a structured type; () for any other."""
    if dtype.base.names is None:
        yield ()
    for name in dtype.base.names or ():
        yield from ((name, *path) for path in field_paths(dtype.base[name]))
