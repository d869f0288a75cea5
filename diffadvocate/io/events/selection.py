"""One pass over a channel's files: the cut, then expressions on the rows that it keeps."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.io.context import located
from diffadvocate.io.events.chain import Chain
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.opening import open_table, read_batches
from diffadvocate.io.events.paths import file_size
from diffadvocate.io.events.table import Batch, Table
from diffadvocate.io.expressions.conditions import is_condition
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.numbers import floats, is_text
from diffadvocate.io.expressions.program import Definitions, Plan, Program
from diffadvocate.io.expressions.syntax import quoted


@dataclass(frozen=True)
class Source:
    """Where a channel's events come from."""

    name: str
    files: Sequence[Path]
    definitions: Definitions
    cut: str | None = None
    tree: str | None = None
    csv: CsvDialect | None = None
    is_share: bool = False
    """Whether other processes read further files, so that these may hold no event."""
    chain: Sequence[Path] | None = None
    """All of the channel's files in their order, if they are known. `Entry$` counts over them."""
    every_row: bool = False
    """Whether a CSV row of empty cells is an event, whose values are missing."""

    def require_events(self, rows_read: int, rows_kept: int) -> None:
        first, *others = self.files
        files = f"{first} and {len(others)} more files" if others else first
        if not rows_read:
            raise InputError(f"There are no events in {files}. Check the file, and its tree.")
        if not rows_kept:
            raise InputError(
                f"The cut {quoted(self.cut or '')} leaves none of the {rows_read} "
                f"events of {files}. Loosen it, and check its units."
            )


class Selected(NamedTuple):
    size: int
    values: dict[str, np.ndarray]


class Pass:
    """Iterating gives the expressions `texts` on the selected rows, a batch at a time.

    Args:
        visit: called with each file's program before its rows are read.
        finite: whether NaN and infinity are refused, once all of them are counted.
    """

    def __init__(
        self,
        source: Source,
        texts: Sequence[str],
        *,
        progress: Progress | None = None,
        visit: Callable[[Program], object] | None = None,
        finite: bool = True,
    ) -> None:
        self.source, self.texts = source, texts
        self._progress, self._visit, self._finite = progress, visit, finite
        self.rows_read = self.rows_kept = self.rows_undecided = 0
        self._faulty_rows: Counter[str] = Counter()
        self._first_fault: dict[str, str] = {}
        self._chain = Chain(source.chain, source.tree, source.csv)

    def __iter__(self) -> Iterator[Selected]:
        source = self.source
        for path in source.files:
            with open_table(path, source.tree, source.csv, every_row=source.every_row) as table:
                yield from self._of_table(table)
            self._report(path, 1.0)
        self._require_sound()

    def _of_table(self, table: Table) -> Iterator[Selected]:
        program = Program(self.source.definitions, table)
        with located("cut"):
            cut = program.plan([self.source.cut] if self.source.cut else [])
        plan = program.plan(self.texts)
        if self._visit:
            self._visit(program)
        start = 0
        for batch in read_batches(table, list(dict.fromkeys(cut.columns + plan.columns))):
            with located(table.path):
                entries = range(start, start + batch.size)
                counts = self._chain.counts(cut.counts + plan.counts, table.path, entries)
                batch = Batch(batch.size, batch.columns | counts)
                kept = self._passing(cut, batch)
                rows = batch if kept is None else _selected(batch, plan, kept)
                values = plan.run(rows.columns, rows.size)
            for text, column in values.items():
                if self._finite and not (is_finite := np.isfinite(column)).all():
                    self._faulty_rows[text] += rows.size - int(np.count_nonzero(is_finite))
                    row = int(np.argmin(is_finite))
                    row = row if kept is None else int(np.flatnonzero(kept)[row])
                    if text not in self._first_fault:
                        place = f"entry {start + row} (from 0) of {table.path}"
                        self._first_fault[text] = place + _inputs(program.plan([text]), batch, row)
            start += batch.size
            self.rows_read += batch.size
            self.rows_kept += rows.size
            self._report(table.path, start / table.size if table.size else 0.0)
            yield Selected(rows.size, values)

    def _passing(self, cut: Plan, batch: Batch) -> np.ndarray | None:
        for text, verdicts in cut.run(batch.columns, batch.size).items():
            if not is_condition(verdicts):
                raise InputError(
                    f"The cut {quoted(text)} gives numbers, not true or false. "
                    "Compare it, as in x != 0, or move its factor to weight."
                )
            self.rows_undecided += int(np.count_nonzero(np.isnan(verdicts)))
            return verdicts == 1
        return None

    def _report(self, path: Path, share: float) -> None:
        if self._progress:
            before, length = self._extents[path]
            total = sum(self._extents[self.source.files[-1]])
            self._progress(f"Reading {self.source.name}", before + int(share * length), total)

    @cached_property
    def _extents(self) -> dict[Path, tuple[int, int]]:
        """The bytes before each file, and in it."""
        lengths = list(map(file_size, self.source.files))
        starts = itertools.accumulate(lengths, initial=0)
        return dict(zip(self.source.files, zip(starts, lengths, strict=False), strict=True))

    def _require_sound(self) -> None:
        if not self.source.is_share:
            self.source.require_events(self.rows_read, self.rows_kept)
        for text, count in self._faulty_rows.items():
            raise InputError(
                f"{quoted(text)} is NaN, infinite or missing in {count} of {self.rows_kept} rows"
                f"{' after the cut' if self.source.cut else ''}; first in "
                f"{self._first_fault[text]}. Mend those rows, or cut them away, as with "
                "isfinite(x) or len(x) > 0."
            )


def _selected(batch: Batch, plan: Plan, kept: np.ndarray) -> Batch:
    inputs: list[Any] = [*plan.columns, *plan.counts]
    columns = {each: batch.columns[each].compress(kept) for each in inputs}
    return Batch(int(np.count_nonzero(kept)), columns)


def _inputs(plan: Plan, batch: Batch, row: int) -> str:
    """What an expression read in one row, the likely culprits first."""
    shown = []
    for column in plan.columns:
        values = batch.columns[column]
        if isinstance(values, Jagged):
            shown.append((1, f"len({column.name}) = {values.counts[row]}"))
        elif not is_text(values):
            (value,) = floats(values[row : row + 1])
            shown.append((2 * np.isfinite(value), f"{column.name} = {value:g}"))
    return f", where {', '.join(text for _, text in sorted(shown)[:4])}" if shown else ""
