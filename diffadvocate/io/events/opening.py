"""Opening an event file with the reader for its suffix."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from diffadvocate.errors import InputError
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.table import Batch, Table
from diffadvocate.io.expressions.program import Column

_FORMATS = {
    ".root": "ROOT",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".npz": "NPZ",
    ".csv": "CSV",
    ".tsv": "CSV",
    ".txt": "CSV",
    ".dat": "CSV",
}


def format_of(path: Path) -> str:
    """The last known suffix decides, as in events.csv.gz or the grid's events.root.1."""
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _FORMATS:
            return _FORMATS[suffix.lower()]
    raise InputError(f"The format of {path} is unknown. Use one of {', '.join(_FORMATS)}.")


@contextmanager
def open_table(
    path: Path, tree: str | None = None, csv: CsvDialect | None = None, *, every_row: bool = False
) -> Iterator[Table]:
    """The file's table. With `every_row`, a CSV row of empty cells is kept, as missing values."""
    with ExitStack() as resources:
        with blaming(path):
            table = _reader(path, resources, tree, csv or CsvDialect(), every_row)
        yield table


def read_batches(table: Table, columns: list[Column]) -> Iterator[Batch]:
    with blaming(table.path):
        yield from table.batches(columns)


def _reader(
    path: Path, resources: ExitStack, tree: str | None, csv: CsvDialect, every_row: bool
) -> Table:
    kind = format_of(path)
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Copy or produce it again.")
    # Each reader's library is slow to import, and most analyses need only one.
    if kind == "ROOT":
        from diffadvocate.io.events.root import RootTable

        return RootTable(path, resources, tree)
    if kind == "Parquet":
        from diffadvocate.io.events.parquet import ParquetTable

        return ParquetTable(path, resources)
    if kind == "NPZ":
        from diffadvocate.io.events.npz import NpzTable

        return NpzTable(path, resources)
    from diffadvocate.io.events.csv import CsvTable

    return CsvTable(path, csv, every_row)


@contextmanager
def blaming(path: Path, kind: str | None = None) -> Iterator[None]:
    """Damaged bytes make the libraries raise errors of every type, so all are caught."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        if isinstance(error, NotImplementedError):
            raise InputError(f"{path} uses a feature that cannot be read ({reason}).") from error
        raise InputError(
            f"Cannot read {path} as {kind or format_of(path)} ({reason}). "
            "If it is truncated or damaged, copy it again."
        ) from error
