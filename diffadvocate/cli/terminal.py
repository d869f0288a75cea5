"""What the commands show while they work, and how they print."""

import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import rich.console
import rich.progress

from diffadvocate._util.progress import Progress
from diffadvocate.cli.escaping import escaping_stderr, raw_stderr
from diffadvocate.errors import escaped

# Where there is no terminal, as in a batch job's log, progress is a line this often.
SECONDS_BETWEEN_LINES = 10


@contextmanager
def shown_progress(is_shown: bool = True) -> Iterator[Progress]:
    """Progress on standard error."""
    if not is_shown:
        yield lambda label, done, total: None
        return
    if not raw_stderr().isatty():
        last = time.monotonic()

        def as_line(label: str, done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last > SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                print(f"{label}: {done:,} of {total:,}", file=sys.stderr, flush=True)

        yield as_line
        return
    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    console = rich.console.Console(file=raw_stderr())
    # While the bar shows, rich puts a stream of its own in the place of standard error.
    with (
        rich.progress.Progress(*columns, console=console, transient=True) as bar,
        escaping_stderr(),
    ):
        task = bar.add_task("Starting", total=None)
        yield lambda label, done, total: bar.update(
            task, description=escaped(label), completed=done, total=total + 1e-9
        )


def say(text: str) -> None:
    """Print wrapped text; control characters in users' names do not reach the terminal."""
    for line in text.split("\n"):
        line = "".join(sign if sign.isprintable() else " " for sign in line)
        indent = "  " if line.startswith("- ") else ""
        is_table = line.startswith("  ")
        print(
            line
            if is_table
            else textwrap.fill(
                line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
        )


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        say("  " + "   ".join([first.ljust(widths[0]), *cells]))
