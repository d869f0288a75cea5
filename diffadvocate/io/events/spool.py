"""Columns that stay in memory while there is room, and move to disk when there is none."""

import bisect
import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions.jagged import Jagged, Values

# For all columns together.
MOST_BYTES_IN_MEMORY = 2**28
_BYTES_IN_MEMORY: weakref.WeakKeyDictionary["Spool", int] = weakref.WeakKeyDictionary()
_COUNTING = threading.Lock()


class _Written(NamedTuple):
    """Where a piece of a column lies in its file."""

    offset: int
    dtype: np.dtype


class Spool:
    """A column that is appended to, then read by slices of float64. It keeps float32 as it is.

    Its file has no name, so it vanishes however the process ends. It is read by plain calls, since
    the pages of a memory map would count as the process's own.
    """

    def __init__(self) -> None:
        self._pieces: list[np.ndarray | _Written] = []
        self._edges = [0]
        self._file: io.BufferedRandom | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._edges[-1]

    def append(self, values: np.ndarray) -> None:
        piece = np.ascontiguousarray(values, None if values.dtype == np.float32 else np.float64)
        self._edges.append(len(self) + len(piece))
        if self._file:
            self._pieces.append(self._written(piece))
            return
        self._pieces.append(piece)
        if not self._has_room(piece.nbytes):
            self._pieces = list(map(self._written, self._pieces))

    def _has_room(self, further_bytes: int) -> bool:
        with _COUNTING:
            _BYTES_IN_MEMORY[self] = _BYTES_IN_MEMORY.get(self, 0) + further_bytes
            if not (fits := sum(_BYTES_IN_MEMORY.values()) <= MOST_BYTES_IN_MEMORY):
                del _BYTES_IN_MEMORY[self]
            return fits

    def _written(self, piece: Any) -> _Written:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(piece.data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the selected events in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with 8 bytes free for each event and column."
            ) from error
        return _Written(offset, piece.dtype)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop = _ends(rows, len(self))
        values, edges = np.empty(stop - start), self._edges
        for index in range(bisect.bisect(edges, start) - 1, bisect.bisect_left(edges, stop)):
            first, last = max(edges[index], start), min(edges[index + 1], stop)
            self._copy(
                self._pieces[index], first - edges[index], values[first - start : last - start]
            )
        return values

    def _copy(self, piece: np.ndarray | _Written, skipped: int, into: np.ndarray) -> None:
        if isinstance(piece, np.ndarray):
            into[:] = piece[skipped : skipped + len(into)]
            return
        assert self._file
        read = into if piece.dtype == into.dtype else np.empty(len(into), piece.dtype)
        with self._lock:
            self._file.seek(piece.offset + skipped * piece.dtype.itemsize)
            self._file.readinto(read.data)
        if read is not into:
            into[:] = read


class ListSpool:
    """A column with a list in each event. Its slices are awkward arrays."""

    def __init__(self, are_flags: bool) -> None:
        self._are_flags = are_flags
        self._entries, self._offsets = Spool(), Spool()
        self._offsets.append(np.zeros(1))

    def append(self, lists: Jagged) -> None:
        self._offsets.append(len(self._entries) + np.cumsum(lists.counts))
        self._entries.append(lists.entries)

    def __getitem__(self, rows: slice) -> Any:
        import awkward  # Slow to load, and only needed for lists.

        start, stop = _ends(rows, len(self._offsets) - 1)
        offsets = self._offsets[start : stop + 1].astype(np.int64)
        entries = self._entries[int(offsets[0]) : int(offsets[-1])]
        return awkward.unflatten(entries != 0 if self._are_flags else entries, np.diff(offsets))


def spooled(texts: Sequence[str], batches: Iterable[Mapping[str, Values]]) -> dict[str, Any]:
    """A `Spool` or a `ListSpool` for each expression, as its first values show."""
    spools: dict[str, Any] = {}
    for batch in batches:
        for text, values in batch.items():
            if text not in spools and isinstance(values, Jagged):
                spools[text] = ListSpool(values.entries.dtype == bool)
            elif text not in spools:
                spools[text] = Spool()
            if isinstance(values, Jagged) != isinstance(spools[text], ListSpool):
                raise InputError(f"{text!r} is a list in some files, and one number in others.")
            spools[text].append(values)
    return spools or {text: Spool() for text in texts}


def _ends(rows: slice, size: int) -> tuple[int, int]:
    if not isinstance(rows, slice) or rows.step not in (None, 1):
        raise TypeError("This column is read by consecutive slices; [:] gives all of it.")
    start, stop, _ = rows.indices(size)
    return start, max(start, stop)
