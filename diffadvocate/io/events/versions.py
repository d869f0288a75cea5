"""Noticing that files change during a run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diffadvocate.errors import InputError


class FileVersions:
    """The files as they are when this is made."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._versions = {path: _version(path) for path in files}

    def changed(self) -> list[Path]:
        return [path for path, version in self._versions.items() if _version(path) != version]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse what the block reads, unless the files are still the same before and after it."""
        self._require_unchanged()
        try:
            yield
        except (InputError, OSError):
            # A file that is being rewritten looks damaged, which would be the wrong cause.
            self._require_unchanged()
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if changed := self.changed():
            raise InputError(f"{changed[0]} changed during the run. Start again.")


def _version(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        state = os.stat(path)
        # `cp -p` and rsync set the modification time back, which nobody can do to ctime.
        return state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return None
