"""A channel's columns, computed from its files when they are first needed."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError, escaped
from diffadvocate.io.context import located
from diffadvocate.io.events.paths import fingerprint
from diffadvocate.io.events.selection import Pass, Source
from diffadvocate.io.events.spool import spooled
from diffadvocate.io.events.versions import FileVersions
from diffadvocate.io.expressions.program import Program

_log = logging.getLogger(__name__)


class SpooledColumns(Mapping[str, "FileColumn"]):
    """Columns that were computed from files. They are loaded before any other use."""

    def __init__(self, source: Source, place: str) -> None:
        self.source = source
        self.size = 0
        self.tallies: dict[str, tuple[int, int]] = {}
        """The rows read and kept, by the name of each source that they were read for."""
        self._place = place
        self._offered: dict[str, None] = {}
        self._spools: dict[str, Any] = {}
        self._versions = FileVersions(source.files)

    def offer_only(self, names: Collection[str]) -> None:
        """Drop the defined names that other processes' files lack the columns for."""
        self._offered = dict.fromkeys(name for name in self._offered if name in names)

    def read(self, name: str, rows: slice) -> Any:
        return self._spools[name][rows]

    def __getitem__(self, name: str) -> "FileColumn":
        if name not in self._offered:
            raise KeyError(name)
        return FileColumn(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._offered)

    def __len__(self) -> int:
        return len(self._offered)

    def fingerprints(self) -> dict[Path, dict[str, int | str]]:
        """Of the files as they were read. It is an error if they have changed since."""
        with located(self._place), self._versions.unchanged():
            return {path: fingerprint(path) for path in self.source.files}

    def _spool(self, texts: Sequence[str], batches: Iterable[Mapping[str, Any]]) -> None:
        with located(self._place), self._versions.unchanged():
            self._spools |= spooled(texts, batches)

    def _tally(self, done: Pass, place: str) -> None:
        self.tallies[done.source.name] = done.rows_read, done.rows_kept
        if done.rows_undecided:
            _log.warning(
                "%s: %d of %d rows fail the cut because a value in it is NaN or missing.",
                *(escaped(place), done.rows_undecided, done.rows_read),
            )
        if done.entries_undecided:
            _log.warning(
                "%s: %d entries fail `each` because a value in it is NaN or missing.",
                *(escaped(place), done.entries_undecided),
            )


class FileColumns(SpooledColumns):
    """The selected events of a channel.

    Its keys are the expressions that were loaded or promised, and every defined name that the
    files have the columns for. A column that was not loaded costs a further pass when it is read.
    """

    def load(
        self, texts: Sequence[str], promised: Sequence[str], progress: Progress | None
    ) -> None:
        """Read `texts` in one pass, and check that `promised` could be read later."""
        defined = list(self.source.definitions)

        def vet(program: Program) -> None:
            for text in promised:
                program.link(text)
            for name in list(defined):
                try:
                    program.link(name)
                except InputError:
                    defined.remove(name)

        done = Pass(self.source, texts, progress=progress, visit=vet)
        self._spool(texts, (each.values for each in done))
        self.size = done.rows_kept
        self._offered = dict.fromkeys([*texts, *promised, *defined])
        self._tally(done, self._place)

    def preload(self, names: Iterable[str]) -> None:
        """Read several further columns in one pass."""
        if wanted := [name for name in names if name not in self._spools]:
            self._spool(wanted, (each.values for each in Pass(self.source, wanted)))

    def read(self, name: str, rows: slice) -> Any:
        self.preload([name])
        return super().read(name, rows)


@dataclass(frozen=True, eq=False)
class FileColumn:
    """A column with a length and slices. `np.asarray` of it gives the whole.

    A slice is an awkward array if each event has a list.
    """

    columns: SpooledColumns
    name: str

    def __len__(self) -> int:
        return self.columns.size

    def __getitem__(self, rows: slice) -> Any:
        return self.columns.read(self.name, rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
