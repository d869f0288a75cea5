"""One pass over a channel's files: the cut, then expressions on the rows that it keeps."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.io.context import located
from diffadvocate.io.events.blocks import computed
from diffadvocate.io.events.chain import Chain
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.opening import open_table, read_batches
from diffadvocate.io.events.paths import file_size
from diffadvocate.io.events.table import Batch, Table
from diffadvocate.io.expressions.conditions import is_condition
from diffadvocate.io.expressions.jagged import Jagged, Values
from diffadvocate.io.expressions.numbers import floats, is_text
from diffadvocate.io.expressions.program import Column, Definitions, Parts, Plan, Program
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
    lists: Collection[str] = ()
    """The expressions that may give a list for each event."""
    flags: Collection[str] = ()
    """Those that select entries of lists."""
    parts: Parts = field(default_factory=dict)
    numbers: Mapping[Path, int] = field(default_factory=dict)
    """Each file's number, if other channels hold some of these events."""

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
    values: dict[str, Any]
    kept: np.ndarray | None
    """Which rows of the batch they are; None without a cut."""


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
        self.rows_read = self.rows_kept = self.rows_undecided = self.entries_undecided = 0
        self._faulty_rows: Counter[str] = Counter()
        self._first_fault: dict[str, str] = {}
        self._chain = Chain(source.chain, source.tree, source.csv, source.numbers)

    def __iter__(self) -> Iterator[Selected]:
        for batches in read_together({"": self}, self.source, self._progress):
            yield batches[""]

    def start(self, table: Table) -> list[Column]:
        """Turn to a further file. Returns the columns that it needs of it."""
        self._path, self._start = table.path, 0
        self._program = Program(self.source.definitions, table, self.source.parts)
        with located("cut"):
            self._cut = self._program.plan([self.source.cut] if self.source.cut else [])
        self._plan = self._program.plan(self.texts)
        if self._visit:
            self._visit(self._program)
        return self._cut.columns + self._plan.columns

    def select(self, batch: Batch) -> Selected:
        """From the file's next rows."""
        plan = self._plan
        with located(self._path):
            entries = range(self._start, self._start + batch.size)
            counts = self._chain.counts(self._cut.counts + plan.counts, self._path, entries)
            batch = Batch(batch.size, batch.columns | counts)
            kept = self._passing(self._cut, batch)
            rows = batch if kept is None else _selected(batch, plan, kept)
            values = computed(plan, rows, [*self.source.lists, *self.source.flags])
            values |= {t: self._flags(t, values[t]) for t in self.source.flags if t in values}
        for text, column in values.items():
            # Only a list's selected entries have to be finite, and its reader knows which they are.
            if self._finite and not isinstance(column, Jagged):
                self._count_faults(text, np.isfinite(column), batch, kept)
        self._start += batch.size
        self.rows_read += batch.size
        self.rows_kept += rows.size
        return Selected(rows.size, values, kept)

    def _count_faults(
        self, text: str, is_finite: np.ndarray, batch: Batch, kept: np.ndarray | None
    ) -> None:
        if is_finite.all():
            return
        self._faulty_rows[text] += len(is_finite) - int(np.count_nonzero(is_finite))
        row = int(np.argmin(is_finite))
        row = row if kept is None else int(np.flatnonzero(kept)[row])
        if text not in self._first_fault:
            place = f"entry {self._start + row} (from 0) of {self._path}"
            self._first_fault[text] = place + _inputs(self._program.plan([text]), batch, row)

    def _flags(self, text: str, verdicts: Values) -> Jagged:
        if not (isinstance(verdicts, Jagged) and is_condition(verdicts.entries)):
            raise InputError(
                f"each = {quoted(text)} must give true or false for each entry of a list, as "
                "Muon_pt > 20 does. A condition on the whole event belongs in the cut."
            )
        self.entries_undecided += int(np.count_nonzero(np.isnan(verdicts.entries)))
        return Jagged(verdicts.entries == 1, verdicts.counts)

    def _passing(self, cut: Plan, batch: Batch) -> np.ndarray | None:
        for text, verdicts in computed(cut, batch).items():
            if not is_condition(verdicts):
                raise InputError(
                    f"The cut {quoted(text)} gives numbers, not true or false. "
                    "Compare it, as in x != 0, or move its factor to weight."
                )
            self.rows_undecided += int(np.count_nonzero(np.isnan(verdicts)))
            return verdicts == 1
        return None

    def require_sound(self) -> None:
        if not self.source.is_share:
            self.source.require_events(self.rows_read, self.rows_kept)
        for text, count in self._faulty_rows.items():
            raise InputError(
                f"{quoted(text)} is NaN, infinite or missing in {count} of {self.rows_kept} rows"
                f"{' after the cut' if self.source.cut else ''}; first in "
                f"{self._first_fault[text]}. Mend those rows, or cut them away, as with "
                "isfinite(x) or len(x) > 0."
            )


def read_together(
    passes: Mapping[str, Pass], whole: Source, progress: Progress | None
) -> Iterator[dict[str, Selected]]:
    """Read the files of `whole` once. Each batch goes to the passes that have its file.

    Args:
        passes: by their places in messages, which may be empty.
    """
    lengths = list(map(file_size, whole.files))
    total, before = sum(lengths), 0
    report = partial(progress, f"Reading {whole.name}") if progress else lambda *_: None
    files = {place: set(each.source.files) for place, each in passes.items()}
    for path, length in zip(whole.files, lengths, strict=True):
        own = {place: each for place, each in passes.items() if path in files[place]}
        first, source = next((place, each.source) for place, each in own.items())
        with ExitStack() as resources:
            with located(first):
                opened = open_table(path, source.tree, source.csv, every_row=source.every_row)
                table = resources.enter_context(opened)
            wanted = _for_each(own, Pass.start, table).values()
            done = 0
            for batch in read_batches(table, list(dict.fromkeys(itertools.chain(*wanted)))):
                selected = _for_each(own, Pass.select, batch)
                done += batch.size
                report(before + (length * done // table.size if table.size else 0), total)
                yield selected
        before += length
        report(before, total)
    _for_each(passes, Pass.require_sound)


def _for_each(
    passes: Mapping[str, Pass], method: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    results = {}
    for place, each in passes.items():
        with located(place):
            results[place] = method(each, *arguments)
    return results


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
