"""The numbers that ROOT gives the entries of several files, read one after the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.opening import open_table, read_batches
from diffadvocate.io.expressions.program import FILE_NUMBER, Count


class Chain:
    """A channel's files, those of other processes included. None is opened until that is needed.

    Args:
        files: None if a file is read apart from its channel.
        numbers: each file's among all that the channels read, where these share events.
    """

    def __init__(
        self,
        files: Sequence[Path] | None,
        tree: str | None,
        csv: CsvDialect | None,
        numbers: Mapping[Path, int],
    ) -> None:
        self._files, self._tree, self._csv, self._numbers = files, tree, csv, numbers
        self._sizes: dict[Path, int] = {}

    def counts(self, wanted: Sequence[Count], path: Path, rows: range) -> dict[Any, np.ndarray]:
        """The value of each count in some rows of one file."""
        return {count: self._count(count.name, path, rows) for count in wanted}

    def _count(self, name: str, path: Path, rows: range) -> np.ndarray:
        if name == FILE_NUMBER.name:
            return np.full(len(rows), self._numbers[path])
        if name == "LocalEntry$":
            return np.arange(rows.start, rows.stop)
        if name == "LocalEntries$":
            return np.full(len(rows), self._size(path))
        if self._files is None:
            raise InputError(
                f"{name} counts over all of a channel's files, and this file's place among them "
                f"is not known. Write Local{name}, which counts within each file."
            )
        if name == "Entries$":
            return np.full(len(rows), sum(map(self._size, self._files)))
        before = self._files[: self._files.index(path)]
        return sum(map(self._size, before)) + np.arange(rows.start, rows.stop)

    def _size(self, path: Path) -> int:
        if path not in self._sizes:
            with open_table(path, self._tree, self._csv) as table:
                self._sizes[path] = sum(batch.size for batch in read_batches(table, []))
        return self._sizes[path]
