"""NumPy's NPZ files, with one array for each column."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.events.table import BATCH_ROWS, Batch, Table, field_paths, numpy_values
from diffadvocate.io.expressions.jagged import Values
from diffadvocate.io.expressions.program import Column

# NumPy's default is too small for a structured array of a few hundred fields.
_MOST_HEADER_BYTES = 2**20


class _Member(NamedTuple):
    """An array that is read as a stream, where np.load would hold all of it in memory."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype

    def next_rows(self, count: int) -> np.ndarray:
        shape = (count, *self.shape[1:])
        data = self.stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


class NpzTable(Table):
    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path = path
        self._resources = resources
        self._archive = resources.enter_context(zipfile.ZipFile(path))
        members = self._archive.namelist()
        self._paths = {
            ".".join((name, *fields)): (name, fields)
            for name in (each.removesuffix(".npy") for each in members if each.endswith(".npy"))
            for fields in field_paths(self._header(name)[-1])
        }
        self.names = list(self._paths)
        if not self.names:
            raise InputError(f"{path} holds no arrays. Save each column with np.savez.")

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        # If no column is wanted, the first still has to tell the number of rows.
        arrays = [self._paths[each.name][0] for each in columns or [Column(self.names[0])]]
        members = {name: self._member(name) for name in dict.fromkeys(arrays)}
        lengths = {name: member.shape[0] for name, member in members.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise InputError(f"The columns of {self.path} differ in length: {listed}.")
        self.size = max(lengths.values())
        for start in range(0, self.size, BATCH_ROWS):
            count = min(BATCH_ROWS, self.size - start)
            rows = {name: member.next_rows(count) for name, member in members.items()}
            yield Batch(count, {column: self._values(column.name, rows) for column in columns})
        # A member's checksum is tested at its end, which a damaged header can stop short of.
        for name, member in members.items():
            if member.stream.read(1):
                raise zipfile.BadZipFile(f"{name!r} is longer than its header says")

    def _values(self, column: str, rows: dict[str, np.ndarray]) -> Values:
        name, fields = self._paths[column]
        array = rows[name]
        for field in fields:
            array = array[field]
        with self.converting(column):
            return numpy_values(array)

    def _header(self, name: str) -> tuple[IO[bytes], tuple[int, ...], bool, np.dtype]:
        stream = self._resources.enter_context(self._archive.open(f"{name}.npy"))
        npy = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        return stream, *read_header(stream, max_header_size=_MOST_HEADER_BYTES)

    def _member(self, name: str) -> _Member:
        stream, shape, is_transposed, dtype = self._header(name)
        if dtype.hasobject:
            raise self.unusable(name, "pickled objects, which are never loaded")
        if not shape:
            raise self.unusable(name, "a single value")
        if is_transposed:
            raise InputError(
                f"The column {name!r} of {self.path} is in Fortran order. "
                "Save np.ascontiguousarray of it."
            )
        return _Member(stream, shape, dtype)
