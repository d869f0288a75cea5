"""CSV files. DuckDB works out the dialect; what it cannot settle, the user declares."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from glob import escape
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow

from diffadvocate.errors import InputError
from diffadvocate.io.events.table import BATCH_ROWS, Batch, Table
from diffadvocate.io.expressions.jagged import Values
from diffadvocate.io.expressions.program import Column
from diffadvocate.io.schema import CsvDialect

MOST_TITLE_LINES = 8
_MISSING = "'', 'na', 'n/a', '#n/a', 'null', 'none'"
_ROW_OF_NUMBERS = re.compile(r"[\W_]*\d[\d\WeE]*")
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "memory_limit": "256MB",
    "temp_directory": "",
}
_ALL_ROWS = 2**61


class CsvTable(Table):
    def __init__(self, path: Path, resources: ExitStack, dialect: CsvDialect) -> None:
        self.path, self._dialect = path, dialect
        connection = resources.enter_context(duckdb.connect(config=_SETTINGS))
        with self._explaining():
            self._rows, skipped = _rows_of_text(connection, path, dialect)
            header = next(iter(self._rows.limit(1).fetchall()), None)
        if header is None:
            raise InputError(f"{path} has no header and no rows. Copy or produce it again.")
        self.names = [(name or "").strip() for name in header]
        if dialect.skip_rows is None:
            self._require_only_title(skipped)

    def find(self, name: str) -> str | None:
        alike = [each for each in self.names if _folded(each) == _folded(name)]
        matches = [each for each in alike if each == name] or alike
        if len(matches) > 1:
            raise InputError(f"In {self.path}, {name!r} could be any of {matches}. Rename one.")
        return matches[0] if matches else None

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        return self._with_advice(str(super().unknown(name, defined)))

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        outputs = [output for column in columns for output in self._outputs(column)]
        start = 0
        with self._explaining():
            events = self._rows.limit(_ALL_ROWS, offset=1).project(", ".join([*outputs, "true"]))
            for rows in events.to_arrow_reader(BATCH_ROWS):
                values = {
                    column: self._values(column, rows[2 * index], rows[2 * index + 1], start)
                    for index, column in enumerate(columns)
                }
                yield Batch(len(rows), values)
                start += len(rows)

    def _outputs(self, column: Column) -> tuple[str, str]:
        """SQL for a column's values, NULL where they are no numbers, and for its cells."""
        cell = f"c{self.names.index(column.name)}"
        if column.as_text:
            return f"coalesce(trim({cell}), '')", "NULL"
        # Swapped, not replaced, so that the point in 1.234,5 is refused.
        digits = f"translate({cell}, ',.', '.,')" if self._dialect.decimal == "," else cell
        word = f"lower(trim(coalesce({cell}, '')))"
        number = (
            f"coalesce(try_cast({digits} AS DOUBLE), CASE WHEN {word} = 'true' THEN 1 "
            f"WHEN {word} = 'false' THEN 0 WHEN {word} IN ({_MISSING}) THEN 'nan'::DOUBLE END)"
        )
        return number, cell

    def _values(
        self, column: Column, values: pyarrow.Array, cells: pyarrow.Array, start: int
    ) -> Values:
        if values.null_count:
            row = values.is_null().index(True).as_py()
            raise self._with_advice(
                f"The column {column.name!r} of {self.path} holds {cells[row].as_py()[:40]!r} in "
                f"row {start + row + 1} below the header, which is not a number."
            )
        return np.asarray(values, str if column.as_text else np.float64)

    def _require_only_title(self, skipped: int) -> None:
        """DuckDB passes over any narrower rows at the top, even a whole table of them."""
        lines = [line for line in self._first_lines()[:skipped] if line.strip()]
        if len(lines) > MOST_TITLE_LINES or any(map(_ROW_OF_NUMBERS.fullmatch, lines)):
            raise self._with_advice(
                f"The first {skipped} lines of {self.path} have fewer fields than the rest, and "
                f"may be events. If they are not, set skip_rows = {skipped}."
            )

    def _first_lines(self) -> list[str]:
        with pyarrow.input_stream(self.path) as stream:
            return stream.read(2**20).decode(self._dialect.encoding, "replace").splitlines()

    def _with_advice(self, complaint: str) -> InputError:
        shown = "".join(f"  {line!r:.100}\n" for line in self._first_lines()[:3])
        return InputError(
            f"{complaint} The file begins:\n{shown}All lines need the same ending and as many "
            "fields as the header, which a truncated file's last one has not; with skip_rows set, "
            "a ragged one is named. A layout is declared in the channel: "
            'csv = { separator = ";", decimal = ",", skip_rows = 1, encoding = "utf-8" }.'
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            # What follows is advice on DuckDB's own options, which users cannot set.
            reason = re.split(r"Possible|The search space", str(error))[0]
            reason = re.sub(r"^[\w ]+ Error: |Error when sniffing file .*", "", reason)
            reason = re.sub(r"(?<=Original Line:)\s+", " ", reason)
            reason = "; ".join(line[:100].rstrip(". ") for line in reason.strip().splitlines()[:3])
            raise self._with_advice(f"Cannot read {self.path} as CSV: {reason}.") from error


def _rows_of_text(
    connection: duckdb.DuckDBPyConnection, path: Path, dialect: CsvDialect
) -> tuple[duckdb.DuckDBPyRelation, int]:
    """The rows that are not blank, as the texts c0, c1, …, and how many lines lie above them.

    The header is the first row: as a header, DuckDB would rename one of the columns `p` and `P`.
    """
    source = f"{_literal(escape(str(path.absolute())))}, " + _options(
        header=False, quote='"', escape='"', comment=dialect.comment, encoding=dialect.encoding
    )
    # With the header's place known, a ragged row is left to the strict read, which names it.
    declared = _options(
        delim=dialect.separator,
        skip=dialect.skip_rows,
        ignore_errors=dialect.skip_rows is not None,
        all_varchar=True,
    )
    separator, skipped, width = connection.sql(
        f"SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv({source}, {declared})"
    ).fetchall()[0]
    cells = [f"c{index}" for index in range(width)]
    settled = _options(
        delim=separator,
        skip=skipped,
        columns=dict.fromkeys(cells, "VARCHAR"),
        auto_detect=False,
        hive_partitioning=False,
        allow_quoted_nulls=False,
    )
    is_filled = f"coalesce({', '.join(cells)}) IS NOT NULL"
    return connection.sql(f"FROM read_csv({source}, {settled}) WHERE {is_filled}"), skipped


def _options(**options: object) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    return ", ".join(f"{name} = {_literal(value)}" for name, value in given.items())


def _literal(value: object) -> str:
    """A value in SQL. A query with bound parameters would run at once, not as a stream."""
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def _folded(name: str) -> str:
    # np.savetxt starts its header with a #.
    return "_".join(name.casefold().lstrip("#").split())
