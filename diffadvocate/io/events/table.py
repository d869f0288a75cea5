"""What the readers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions.jagged import Jagged, Values
from diffadvocate.io.expressions.program import Column

BATCH_ROWS = 2**18


class SeveralTreesError(InputError):
    """The file has several trees, and none was named."""

    def __init__(self, path: Path, sizes: dict[str, int]) -> None:
        self.largest = max(sizes, key=sizes.__getitem__)
        super().__init__(
            f"{path} has several trees: {', '.join(sizes)}. "
            f'Name one, as in tree = "{self.largest}".'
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
    aliases: Mapping[str, str] = {}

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

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        return unknown_name("column", name, [*self.names, *defined], str(self.path))

    def unusable(self, column: str, holds: object) -> InputError:
        return InputError(
            f"The column {column!r} of {self.path} holds {str(holds)[:80]}. Each event must have "
            "a number, a text or a list of numbers."
        )

    def from_numpy(self, column: str, array: np.ndarray) -> Values:
        if array.ndim == 1 and array.dtype.kind in "biufUS":
            return np.char.decode(array) if array.dtype.kind == "S" else array
        if array.ndim == 2 and array.dtype.kind in "biuf":
            return Jagged(array.ravel(), np.full(len(array), array.shape[1]))
        raise self.unusable(column, np.dtype((array.dtype, array.shape[1:])))

    def from_awkward(self, column: str, array: Any) -> Values:
        """Missing numbers become NaN, and missing lists empty."""
        import awkward as ak

        if array.fields or array.ndim > 2:
            raise self.unusable(column, array.type.content)
        if array.ndim == 2:
            entries = self.from_awkward(column, ak.flatten(array))
            if isinstance(entries, Jagged) or entries.dtype.kind == "U":
                raise self.unusable(column, array.type.content)
            return Jagged(entries, ak.to_numpy(ak.fill_none(ak.num(array), 0)))
        flat = ak.to_numpy(array)
        if np.ma.is_masked(flat) and flat.dtype.kind in "biuf":
            flat = flat.astype(np.float64).filled(np.nan)
        return self.from_numpy(column, np.ma.filled(flat, flat.dtype.type()))
