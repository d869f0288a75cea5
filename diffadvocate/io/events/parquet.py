"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import awkward as ak
import pyarrow.parquet

from diffadvocate.errors import InputError
from diffadvocate.io.events.table import BATCH_ROWS, Batch, Table
from diffadvocate.io.expressions.jagged import Values
from diffadvocate.io.expressions.program import Column

# With a buffer, a large row group is not held in memory whole.
_BUFFER_BYTES = 2**20


class ParquetTable(Table):
    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path = path
        stream = resources.enter_context(path.open("rb"))
        self._file = pyarrow.parquet.ParquetFile(
            stream, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        self.size = self._file.metadata.num_rows
        self.names = self._file.schema_arrow.names

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        names = list(dict.fromkeys(column.name for column in columns))
        if repeated := [name for name in names if self.names.count(name) > 1]:
            raise InputError(f"{self.path} has two columns named {repeated[0]!r}. Rename one.")
        for rows in self._file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
            yield Batch(len(rows), {c: self._values(c.name, rows[c.name]) for c in columns})

    def _values(self, name: str, array: pyarrow.Array) -> Values:
        if pyarrow.types.is_decimal(array.type):
            array = array.cast(pyarrow.float64())
        return self.from_awkward(name, ak.from_arrow(array))
