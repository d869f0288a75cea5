"""Writing a file so that a failed or killed run never damages the one that it replaces."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from diffadvocate.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which becomes `path` if the block ends without an error.

    It has the same suffix, for libraries that choose a format by it. Missing folders are made.
    """
    path = Path(path)
    temporary = path.parent / f".partial-{secrets.token_hex(8)}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        # Without this, a crash of the machine could leave the new name on an empty file.
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Wait for other threads and processes in such a block. A kill releases the lock."""
    lock = folder / ".saving.lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            try:
                yield
            finally:
                # Safe while it is held: filelock starts again if the file that it locks is gone.
                with suppress(OSError):
                    lock.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def require_writable_folder(folder: Path) -> None:
    """Fail before a long run rather than after it. Nothing is created."""
    absolute = folder.absolute()
    existing = next(each for each in (absolute, *absolute.parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder.")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
