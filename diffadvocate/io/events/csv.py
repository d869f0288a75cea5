"""Text tables, which Arrow parses a block of lines at a time."""

import bisect
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

from diffadvocate.errors import InputError
from diffadvocate.io.events.arrow import flat_values
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.csv_layout import MISSING, SPACES, find_layout, plain, single_spaced
from diffadvocate.io.events.table import Batch, Table
from diffadvocate.io.expressions.numbers import FLOATS_EXACT_BELOW, missing_where
from diffadvocate.io.expressions.program import Column

BLOCK_CHARACTERS = 2**22
_MOST_LINES_IN_A_CELL = 1000


class CsvTable(Table):
    """With `every_row`, a row of empty cells is an event whose values are missing, not a blank."""

    def __init__(self, path: Path, dialect: CsvDialect, every_row: bool) -> None:
        self.path, self._dialect, self._every_row = path, dialect, every_row
        with self._text() as lines:
            try:
                self._layout = find_layout(lines, dialect)
            except InputError as error:
                raise self._with_advice(f"Cannot read {path} as CSV: {error}") from error
        self.names = self._layout.names
        self._by_folded_name: dict[str, list[str]] = {}
        for name in self.names:
            self._by_folded_name.setdefault(_folded(name), []).append(name)

    def find(self, name: str) -> str | None:
        alike = self._by_folded_name.get(_folded(name), [])
        return self.only_match(name, [each for each in alike if each == name] or alike)

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        return self._with_advice(str(super().unknown(name, defined)))

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        start, is_regular = 0, True
        for block in self._blocks():
            # A file that needed care once is likely to need it throughout.
            batch = self._read_directly(block, columns) if is_regular else None
            is_regular = batch is not None
            batch = batch or self._read_with_care(block, columns, start)
            if batch.size:
                yield batch
            start += batch.size

    @contextmanager
    def _text(self, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
        encoding = self._dialect.encoding.replace("utf-8", "utf-8-sig")
        try:
            with io.TextIOWrapper(pyarrow.input_stream(self.path), encoding, errors) as text:
                yield text
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self._dialect.encoding} text. Declare its encoding in the "
                'channel, as in csv = { encoding = "latin-1" } or "utf-16".'
            ) from error

    def _blocks(self) -> Iterator[str]:
        """The text below the header, cut between rows."""
        with self._text() as text:
            for _ in itertools.islice(text, self._layout.lines_above_events):
                pass
            while block := text.read(BLOCK_CHARACTERS):
                block += text.readline()
                if '"' in block and block.count('"') % 2:
                    block += _up_to_closing_quote(text)
                block = plain(block, self._dialect)
                if '"' in block and (separator := self._layout.separator) != SPACES:
                    block = block.replace(f'{separator} "', f'{separator}"')
                # np.savetxt writes its footer as comments.
                yield re.sub(r"(?m)(^# .*\n?)+\s*\Z", "", block) if "#" in block else block

    def _read_directly(self, block: str, columns: Sequence[Column]) -> Batch | None:
        """The quick way, or None if the block has more than plain numbers and text."""
        types = {c.name: pyarrow.string() if c.as_text else pyarrow.float64() for c in columns}
        if not columns or len(types) < len(columns):
            return None
        try:
            cells = self._parsed(block, types)
        except pyarrow.ArrowInvalid:
            return None
        values = {}
        for column in columns:
            if column.as_text:
                values[column] = _texts(cells[column.name])
            elif _may_be_rounded(floats := flat_values(cells[column.name])):
                return None
            else:
                values[column] = _as_integers_if_whole(floats)
        may_be_blank = all(
            np.ma.is_masked(values[c]) if c.as_text else cells[c.name].null_count for c in columns
        )
        return None if may_be_blank else Batch(len(cells[columns[0].name]), {**values})

    def _read_with_care(self, block: str, columns: Sequence[Column], start: int) -> Batch:
        # If no column is wanted, the first still has to tell the number of rows.
        types = dict.fromkeys([c.name for c in columns] or self.names[:1], pyarrow.string())
        block = self._without_blanks(block)
        if not block:
            return Batch(0, {})
        cells = None
        if self._layout.separator == SPACES:
            # Where single spaces divide every row, two in a row enclose an empty cell.
            with suppress(pyarrow.ArrowInvalid):
                cells = self._parsed(block, types)
            if cells is None:
                block = "\n".join(map(single_spaced, block.split("\n")))
        cells = cells or self._parsed(block, types, name_ragged_row=True)
        return Batch(
            len(next(iter(cells.values()))),
            {
                c: _texts(cells[c.name]) if c.as_text else self._numbers(c, cells[c.name], start)
                for c in columns
            },
        )

    def _without_blanks(self, block: str) -> str:
        separator = self._layout.separator
        if not self._every_row:
            blank = f'(?:[ \t{re.escape(separator)}]|"")*+'
        elif len(self.names) > 1:
            blank = "[{}]*+".format(" \t".replace(separator, ""))
        else:
            return block
        return re.sub(rf"\n{blank}(?=\n)", "", f"\n{block}\n")[1:]

    def _parsed(
        self, block: str, types: Mapping[str, pyarrow.DataType], name_ragged_row: bool = False
    ) -> dict[str, pyarrow.Array]:
        # Columns go by their positions, since the header may repeat a name.
        positions = {name: str(self.names.index(name)) for name in types}
        content = block.encode()
        ragged: list[pyarrow.csv.InvalidRow] = []

        def note(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row)
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                pyarrow.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self.names)))),
                    use_threads=not name_ragged_row,
                    block_size=len(content) + 1 if name_ragged_row else 2**19,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._layout.separator,
                    newlines_in_values='"' in block,
                    ignore_empty_lines=len(self.names) > 1 or not self._every_row,
                    invalid_row_handler=note if name_ragged_row else None,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(positions.values()),
                    column_types={positions[name]: kind for name, kind in types.items()},
                    null_values=MISSING,
                    decimal_point=self._dialect.decimal,
                ),
            )
        except pyarrow.ArrowInvalid as error:
            if ragged:
                raise self._ragged(ragged[0]) from error
            raise
        if '"' in block and block.count('"') % 2:
            self._require_closed_quotes(block)
        return {name: table[position].combine_chunks() for name, position in positions.items()}

    def _require_closed_quotes(self, block: str) -> None:
        """Arrow would take the rows after an open quote for a part of its cell."""
        edge = re.escape(self._layout.separator) + r"\n"
        for cell in re.finditer(rf'(?<![^{edge}])"((?:[^"]++|"")*+" *(?![^{edge}]))?', block):
            if cell[1] is None:
                line = block[block.rfind("\n", 0, cell.start()) + 1 :].partition("\n")[0]
                raise InputError(f"{self._place_of(line)} opens a quote that is not closed.")

    def _numbers(self, column: Column, cells: pyarrow.Array, start: int) -> np.ndarray:
        words = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), "−", "-")
        is_missing = pc.is_in(words, pyarrow.array([each.lower() for each in MISSING]))
        words = pc.if_else(is_missing, None, words)
        for truth, digit in (("true", "1"), ("false", "0")):
            words = pc.if_else(pc.equal(words, truth), digit, words)
        if self._dialect.decimal == ",":
            # The point in 1.234,5 must be refused, not passed over.
            words = pc.replace_substring(pc.replace_substring(words, ".", "?"), ",", ".")
        if (floats := _cast(words, pyarrow.float64())) is None:
            row = bisect.bisect_left(
                range(len(words)), True, key=lambda n: _cast(words[: n + 1], "float64") is None
            )
            raise self._with_advice(
                f"The column {column.name!r} of {self.path} holds {cells[row].as_py()[:40]!r} in "
                f"row {start + row + 1} below the header, which is not a number."
            )
        if not _may_be_rounded(values := flat_values(floats)):
            return _as_integers_if_whole(values)
        digits = pc.replace_substring_regex(words, r"^\+|\.0*$", "")
        digits = pc.if_else(pc.is_nan(floats), None, digits)
        for kind in ("int64", "uint64"):
            if (integers := _cast(digits, kind)) is not None:
                return flat_values(integers)
        return values

    def _ragged(self, row: pyarrow.csv.InvalidRow) -> InputError:
        return self._with_advice(
            f"{self._place_of(row.text)} has {row.actual_columns} fields, not "
            f"{row.expected_columns}: {row.text[:60]!r}. Every row needs as many fields as the "
            "header, which a truncated file's last one has not."
        )

    def _place_of(self, row: str) -> str:
        """Lines are counted only now, which spares every sound file the cost."""
        wanted = "".join(row.partition("\n")[0].split())
        with self._text("replace") as lines:
            for number, line in enumerate(lines, 1):
                is_event = number > self._layout.lines_above_events
                if is_event and "".join(plain(line, self._dialect).split()) == wanted:
                    return f"Line {number} of {self.path}"
        return f"A line of {self.path}"

    def _with_advice(self, complaint: str) -> InputError:
        with self._text("replace") as lines:
            shown = "".join(f"  {line.rstrip()!r:.100}\n" for line in itertools.islice(lines, 3))
        return InputError(
            f"{complaint} The file begins:\n{shown}A layout is declared in the channel: "
            'csv = { separator = ";", decimal = ",", skip_rows = 1, comment = "#" }.'
        )


def _up_to_closing_quote(lines: Iterator[str]) -> str:
    taken = []
    for line in itertools.islice(lines, _MOST_LINES_IN_A_CELL):
        taken.append(line)
        if line.count('"') % 2:
            break
    return "".join(taken)


def _texts(cells: pyarrow.Array) -> np.ndarray:
    words = pc.utf8_trim_whitespace(cells)
    return flat_values(pc.if_else(pc.is_in(words, pyarrow.array(MISSING)), None, words))


def _cast(words: pyarrow.Array, kind: pyarrow.DataType | str) -> pyarrow.Array | None:
    try:
        return words.cast(kind)
    except pyarrow.ArrowInvalid:
        return None


def _may_be_rounded(values: np.ndarray) -> bool:
    sizes = np.abs(values)
    return bool(((sizes >= FLOATS_EXACT_BELOW) & (sizes <= 2.0**64)).any())


def _as_integers_if_whole(values: np.ndarray) -> np.ndarray:
    """As integers they stay exact in sums and products, like those of other formats."""
    for part in (values[:16], values):
        if ((np.floor(part) < part) | (np.abs(part) >= FLOATS_EXACT_BELOW)).any():
            return values
    is_missing = np.isnan(values)
    return missing_where(is_missing, np.where(is_missing, 0, values).astype(np.int64))


def _folded(name: str) -> str:
    return "_".join(name.casefold().lstrip("#").split())
