"""NumPy's NPZ files, with one array for each column."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.events.table import BATCH_ROWS, Batch, Table
from diffadvocate.io.expressions.program import Column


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
        self.names = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        # If no column is wanted, the first still has to tell the number of rows.
        members = {each: self._member(each.name) for each in columns or [Column(self.names[0])]}
        lengths = {column.name: member.shape[0] for column, member in members.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise InputError(f"The columns of {self.path} differ in length: {listed}.")
        self.size = max(lengths.values())
        for start in range(0, self.size, BATCH_ROWS):
            count = min(BATCH_ROWS, self.size - start)
            yield Batch(
                count, {c: self.from_numpy(c.name, members[c].next_rows(count)) for c in columns}
            )

    def _member(self, name: str) -> _Member:
        stream = self._resources.enter_context(self._archive.open(f"{name}.npy"))
        npy = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_transposed, dtype = read_header(stream)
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
