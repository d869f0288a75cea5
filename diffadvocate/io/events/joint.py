"""One set of rows for several selections of the same events, so that they can be correlated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.io.events.columns import SpooledColumns
from diffadvocate.io.events.selection import Pass, Selected, Source, read_together
from diffadvocate.io.expressions.syntax import quoted


class Selection(NamedTuple):
    """Some of the events, with definitions of their own."""

    place: str
    source: Source
    weight: str | None
    texts: Sequence[str]

    @property
    def cut_column(self) -> str:
        return f"the cut of {self.place}"

    @property
    def weight_column(self) -> str | None:
        return self.weight and f"the weight of {self.place}"

    @property
    def columns(self) -> dict[str, str]:
        """The expression for each of its columns, but for the cut's."""
        weights = {self.weight_column: self.weight} if self.weight_column and self.weight else {}
        return {text: text for text in self.texts} | weights


class JointColumns(SpooledColumns):
    """The events that any of the selections keeps.

    An expression has its value in the rows of the selections that want it, and is 0 in the others.
    So what is missing outside a selection does no harm.
    """

    def __init__(self, source: Source, place: str, selections: Sequence[Selection]) -> None:
        super().__init__(source, place)
        self._selections = {each.source.name: each for each in selections}
        names = (name for each in selections for name in (each.cut_column, *each.columns))
        self._offered = dict.fromkeys(names)

    def load(self, progress: Progress | None) -> None:
        passes = {
            name: Pass(each.source, list(each.columns.values()))
            for name, each in self._selections.items()
        }
        self._spool(list(self), self._batches(passes, progress))
        for name, done in passes.items():
            self._tally(done, f"{self._place}: {name}")

    def _batches(
        self, passes: Mapping[str, Pass], progress: Progress | None
    ) -> Iterator[dict[str, np.ndarray]]:
        for batches in read_together(passes, self.source, progress):
            kept = {
                name: np.ones(each.size, bool) if each.kept is None else each.kept
                for name, each in batches.items()
            }
            is_wanted = np.logical_or.reduce(list(kept.values()))
            self.size += (size := int(np.count_nonzero(is_wanted)))
            columns = {name: np.full(size, np.nan) for name in self}
            for name, selected in batches.items():
                self._fill(columns, name, kept[name][is_wanted], selected)
            yield {name: np.nan_to_num(column) for name, column in columns.items()}

    def _fill(
        self, columns: dict[str, np.ndarray], name: str, rows: np.ndarray, selected: Selected
    ) -> None:
        selection = self._selections[name]
        columns[selection.cut_column] = 1.0 * rows
        for column, text in selection.columns.items():
            before, values = columns[column][rows], selected.values[text]
            if np.any((before != values) & np.isfinite(before) & np.isfinite(values)):
                sharers = [n for n, each in self._selections.items() if column in each.columns]
                raise InputError(
                    f"{' and '.join(sharers)} hold the same events, but define {quoted(text)} "
                    "differently for them. Give each meaning a name of its own."
                )
            columns[column][rows] = values
