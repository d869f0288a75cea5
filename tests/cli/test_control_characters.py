"""A control character in a name is shown, and never obeyed by the terminal."""

import io
import logging
import sys
from pathlib import Path

import pytest
from command_line import run_command

from diffadvocate.cli import terminal
from diffadvocate.cli.escaping import escaping_stderr
from diffadvocate.errors import ClusterError, InputError

# It would set the window's title, ring the bell and reverse the text that follows.
NAME = "a\x1b]0;b\x07\u202e\x9b"
SHOWN = r"a\x1b]0;b\x07\u202e\x9b"


@pytest.mark.parametrize("kind", [InputError, ClusterError])
def test_errors_spell_them_out_and_keep_all_else(kind):
    assert str(kind(f"ψ − {NAME}\r\n  line")) == f"ψ − {SHOWN}\\r\n  line"


@pytest.mark.parametrize(
    "line",
    [f"check {NAME}/a.toml", f"check a {NAME}", f"check --{NAME}", NAME, "check analysis.toml"],
)
def test_no_message_of_a_command_holds_one(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("analysis.toml").write_text(f"{NAME} = 1", encoding="utf-8")
    status, _, errors = run_command(line)
    assert status == 2
    assert "]0;b" in errors
    assert errors.replace("\n", "").isprintable()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_nor_does_progress_or_a_warning_beside_it(is_terminal, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setenv("TERM", "xterm")
    with escaping_stderr(), terminal.shown_progress() as progress:
        progress(f"Reading {NAME}", 1, 2)
        logging.lastResort.emit(logging.makeLogRecord({"msg": f"Beware of {NAME}"}))
    shown = screen.getvalue()
    assert f"Reading {SHOWN}" in shown
    assert f"Beware of {SHOWN}" in shown
    assert "\x07" not in shown
    assert ("\x1b[" in shown) == is_terminal
