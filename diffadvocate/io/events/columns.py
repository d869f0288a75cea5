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
from diffadvocate.io.events.spool import Spool
from diffadvocate.io.events.versions import FileVersions
from diffadvocate.io.expressions.program import Program

_log = logging.getLogger(__name__)


class FileColumns(Mapping[str, "FileColumn"]):
    """The selected events of a channel. `load` comes before any other use.

    Its keys are the expressions that were loaded or promised, and every defined name that the
    files have the columns for. A column that was not loaded costs a further pass when it is read.
    """

    def __init__(self, source: Source, place: str) -> None:
        self.source = source
        self.size = self.rows_read = 0
        self._place = place
        self._offered = dict.fromkeys(source.definitions)
        self._spools: dict[str, Spool] = {}
        self._versions = FileVersions(source.files)

    def load(
        self, texts: Sequence[str], promised: Sequence[str], progress: Progress | None
    ) -> None:
        """Read `texts` in one pass, and check that `promised` could be read later."""

        def vet(program: Program) -> None:
            for text in promised:
                program.link(text)
            for name in list(self._offered):
                try:
                    program.link(name)
                except InputError:
                    del self._offered[name]

        done = self._spool(Pass(self.source, texts, progress=progress, visit=vet))
        self.size, self.rows_read = done.rows_kept, done.rows_read
        self._offered = dict.fromkeys([*texts, *promised, *self._offered])
        if done.rows_undecided:
            _log.warning(
                "%s: %d of %d rows fail the cut because a value in it is NaN or missing.",
                *(escaped(self._place), done.rows_undecided, done.rows_read),
            )

    def offer_only(self, names: Collection[str]) -> None:
        """Drop the defined names that other processes' files lack the columns for."""
        self._offered = dict.fromkeys(name for name in self._offered if name in names)

    def preload(self, names: Iterable[str]) -> None:
        """Read several further columns in one pass."""
        if wanted := [name for name in names if name not in self._spools]:
            self._spool(Pass(self.source, wanted))

    def read(self, name: str, rows: slice) -> np.ndarray:
        self.preload([name])
        return self._spools[name][rows]

    def __getitem__(self, name: str) -> "FileColumn":
        if name not in self._offered:
            raise KeyError(name)
        return FileColumn(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._offered)

    def __len__(self) -> int:
        return len(self._offered)

    def _spool(self, batches: Pass) -> Pass:
        spools = {text: Spool() for text in batches.texts}
        with located(self._place), self._versions.unchanged():
            for selected in batches:
                for text, spool in spools.items():
                    spool.append(selected.values[text])
        self._spools |= spools
        return batches

    def fingerprints(self) -> dict[Path, dict[str, int | str]]:
        """Of the files as they were read. It is an error if they have changed since."""
        with located(self._place), self._versions.unchanged():
            return {path: fingerprint(path) for path in self.source.files}


@dataclass(frozen=True, eq=False)
class FileColumn:
    """A column with a length and slices. `np.asarray` of it gives the whole."""

    columns: FileColumns
    name: str

    def __len__(self) -> int:
        return self.columns.size

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.columns.read(self.name, rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
