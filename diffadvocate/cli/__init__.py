"""The command line: a thin layer over the library."""

from diffadvocate.cli.commands import main

__all__ = ["main"]
