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


class _Parser(argparse.ArgumentParser):
    free: tuple[str, ...]

    def parse_args(self, *arguments: Any) -> argparse.Namespace:
        options = super().parse_args(*arguments)
        for name, value in vars(options).items() if vars(options).get("record") else ():
            if name not in ("out", "record", *self.free) and value != self.get_default(name):
                self.error(f"--record is for a full run as it is, so leave `{name}` at its default")
        return options


def benchmark_parser(description: str, free: tuple[str, ...] = ()) -> argparse.ArgumentParser:
    """`free` names the options that `--record` allows, since the tables stay true under them."""
    parser = _Parser(description=description.splitlines()[0])
    parser.free = free
    parser.add_argument("--out", type=Path, help="a folder for the figures, as JSON")
    text = "rewrite this benchmark's tables in docs/studies/figures.md"
    parser.add_argument("--record", action="store_true", help=text)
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
