"""Independent host-side jobs, spread over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from diffadvocate.nn.training import Progress

Job = TypeVar("Job")
Answer = TypeVar("Answer")
# Each job holds a problem's events, and more threads than this only queue for the interpreter.
MOST_THREADS = 4


def in_parallel(
    work: Callable[[Job], Answer],
    jobs: Sequence[Job],
    progress: Progress | None = None,
    label: str = "",
) -> list[Answer]:
    """`work` on each job, in order. The first failure cancels the jobs that have not begun."""
    answers: list[Answer] = []
    threads = min(len(jobs), os.cpu_count() or 1, MOST_THREADS)
    pool = ThreadPoolExecutor(max(threads, 1))
    try:
        # On matrices this small, BLAS's own threads cost more than they give.
        with threadpool_limits(1, "blas"):
            if progress is not None:
                progress(label, 0, len(jobs))
            for answer in (pool.map if threads > 1 else map)(work, jobs):
                answers.append(answer)
                if progress is not None:
                    progress(label, len(answers), len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return answers
