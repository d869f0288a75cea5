"""What every benchmark shares: its options, its record, and a fair allocator."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

# By default glibc returns each large tensor to the kernel, and PyTorch then spends most of its
# time on page faults.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def use_fast_allocator() -> None:
    """Start this script again with the allocator's settings, if it lacks them."""
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)


def benchmark_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--out", type=Path, help="a folder for the figures, as JSON")
    return parser


def add_clock_option(parser: argparse.ArgumentParser) -> None:
    """The parsed options then have a `clock`."""
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="for one core of a busy machine",
    )


def save(folder: Path | None, record: Any) -> None:
    """Under the script's name."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{Path(sys.argv[0]).stem}.json").write_text(json.dumps(record, indent=1) + "\n")


def timed(function: Any, *arguments: Any, **options: Any) -> tuple[Any, float]:
    import jax

    start = time.perf_counter()
    answer = jax.block_until_ready(function(*arguments, **options))
    return answer, time.perf_counter() - start


def process(command: list[str], **options: Any) -> tuple[str, float, float]:
    """A Python process's output, its seconds and its peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, **options) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
