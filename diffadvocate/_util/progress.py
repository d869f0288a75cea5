"""How long jobs tell their caller where they are, and learn that the caller has given up."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

Progress = Callable[[str, int, int], object]
"""Called with a label, the work done and the work in all."""

SECONDS_BETWEEN_REPEATS = 1.0


@dataclass
class _Watch:
    progress: Progress
    latest: tuple[str, int, int] | None = None
    told_at: float = 0.0
    lock: threading.RLock = field(default_factory=threading.RLock)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)
abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""In a worker thread: set once nobody waits for its answer, as after Ctrl-C."""


@contextmanager
def watched_by(progress: Progress | None) -> Iterator[None]:
    """Within the block, and in the workers that it starts, `announce` calls `progress`."""
    token = _watch.set(_Watch(progress) if progress else _watch.get())
    try:
        yield
    finally:
        _watch.reset(token)


def announce(label: str, done: int, total: int) -> None:
    if watch := _watch.get():
        with watch.lock:
            watch.latest, watch.told_at = (label, done, total), time.monotonic()
            watch.progress(label, done, total)
    heed()


def heed() -> None:
    """For long loops: end an abandoned job, and show now and then that a wanted one is alive."""
    if (event := abandoned.get()) and event.is_set():
        raise CancelledError
    watch = _watch.get()
    if watch and watch.latest and time.monotonic() - watch.told_at > SECONDS_BETWEEN_REPEATS:
        with watch.lock:
            watch.told_at = time.monotonic()
            watch.progress(*watch.latest)
