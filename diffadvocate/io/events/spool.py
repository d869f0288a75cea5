"""Columns that stay in memory while they are small, and move to disk when they grow."""

import tempfile
import threading
import weakref

import numpy as np

from diffadvocate.errors import InputError

MOST_BYTES_IN_MEMORY = 2**24
_ITEM_BYTES = 8


class Spool:
    """A float64 column that is appended to, then read by slices.

    Its file has no name, so it vanishes however the process ends. It is read by plain calls, since
    the pages of a memory map would count as the process's own.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, values: np.ndarray) -> None:
        try:
            self._file.write(np.ascontiguousarray(values, dtype=np.float64).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the selected events in {tempfile.gettempdir()}: {error.strerror}. "
                f"Set TMPDIR to a folder with {_ITEM_BYTES} bytes free for each event and column."
            ) from error
        self._size += len(values)

    def __getitem__(self, rows: slice) -> np.ndarray:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("This column is read by consecutive slices; [:] gives all of it.")
        start, stop, _ = rows.indices(self._size)
        values = np.empty(max(stop - start, 0))
        with self._lock:
            self._file.seek(start * _ITEM_BYTES)
            self._file.readinto(values.data)
        return values
