"""Keeping control characters in users' names from the terminal, whoever prints them."""

import io
import sys
from contextlib import AbstractContextManager, redirect_stderr
from typing import TextIO

from diffadvocate.errors import escaped


class _EscapingStream(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        # Typer tells a stream of text from one of bytes by this error.
        if not isinstance(text, str):
            raise TypeError(f"This stream takes text, not {type(text).__name__}.")
        self.stream.write(escaped(text))
        self.stream.flush()
        return len(text)


def escaping_stderr() -> AbstractContextManager[object]:
    """Within the block it covers typer's messages, warnings and logging alike."""
    return redirect_stderr(_EscapingStream(sys.stderr))


def raw_stderr() -> TextIO:
    """For a progress bar, which is drawn with control characters."""
    return sys.stderr.stream if isinstance(sys.stderr, _EscapingStream) else sys.stderr
