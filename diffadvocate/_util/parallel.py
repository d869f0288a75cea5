"""Independent host-side jobs, spread over the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

import jax
from threadpoolctl import threadpool_limits

from diffadvocate._util.progress import Progress, abandoned, announce, heed, watched_by

Job = TypeVar("Job")
Answer = TypeVar("Answer")
# One to spare fills the cores while another waits for the interpreter; many would only queue.
THREADS = min((os.cpu_count() or 1) + 1, 4)
_WORKER = "diffadvocate-worker"
_blas_lock = threading.Lock()
_blas_limits: list[threadpool_limits] = []
# JAX keeps these for each thread apart, so a worker would not see a `with` block of its caller.
_JAX_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
)


def threaded_map(work: Callable[[Job], Answer], jobs: Iterable[Job]) -> Iterator[Answer]:
    """`map`, with a few jobs at a time under way. Within a job it is plain `map`."""

    def heeding(job: Job) -> Answer:
        heed()
        return work(job)

    if threading.current_thread().name.startswith(_WORKER):
        yield from map(heeding, jobs)
        return
    settings = [(setting, setting.value) for setting in _JAX_SETTINGS]
    settings.append((jax.disable_jit, jax.config.jax_disable_jit))  # type: ignore[attr-defined]

    def as_the_caller_would(job: Job) -> Answer:
        with ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return heeding(job)

    pool, has_ended = ThreadPoolExecutor(THREADS, _WORKER), threading.Event()
    under_way: deque[Future[Answer]] = deque()
    try:
        for job in jobs:
            context = copy_context()
            context.run(abandoned.set, has_ended)
            under_way.append(pool.submit(context.run, as_the_caller_would, job))
            if len(under_way) > 2 * THREADS:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        has_ended.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """On band matrices BLAS's own threads gain little, and on a busy machine they cost tenfold."""
    # The setting is the whole process's, so only the last of several callers may undo it.
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else threadpool_limits(1, "blas"))
        if len(_blas_limits) == 1:
            _let_other_threads_set_blas()
    try:
        yield
    finally:
        with _blas_lock:
            limits = _blas_limits.pop()
            if not _blas_limits:
                limits.restore_original_limits()
                _let_other_threads_set_blas()


def _let_other_threads_set_blas() -> None:
    """threadpoolctl 3.8 ignores all threads but the one that set a limit, until it ends a block."""
    with threadpool_limits():
        pass


def in_parallel(
    work: Callable[[Job], Answer],
    jobs: Sequence[Job],
    progress: Progress | None = None,
    label: str = "",
    spread: Callable[..., Iterator[Answer]] = threaded_map,
) -> list[Answer]:
    """`work` on each job, in order. A single job spreads its own work, and tells of its steps."""
    answers: list[Answer] = []

    def in_whole_jobs(*_: object) -> None:
        if progress:
            progress(label, len(answers), len(jobs))

    with single_threaded_blas(), watched_by(in_whole_jobs if len(jobs) > 1 else progress):
        announce(label, 0, len(jobs))
        for answer in (spread if len(jobs) > 1 else map)(work, jobs):
            answers.append(answer)
            announce(label, len(answers), len(jobs))
    return answers
