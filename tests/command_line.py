"""The command line, run in this process."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from diffadvocate.cli import main


def run_command(line):
    """Its status, output and errors."""
    with (
        mock.patch.object(sys, "argv", ["diffadvocate", *line.split()]),
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return ending.value.code, output.getvalue(), errors.getvalue()
