"""The row for the table of systematics."""

import math
import re
import shutil
import string
import subprocess
from dataclasses import replace

import pytest

import diffadvocate as da
from diffadvocate.advocate.interval.figures import Interval
from diffadvocate.advocate.result import Target
from diffadvocate.report import latex_row
from diffadvocate.report.latex import _SPELLINGS, as_text

INTERVAL = Interval(0.95, -0.0316, 0.0076, -0.012, 0.0, 0.0, 0.01, 0.0, {})
SIDE = da.Side(0.0, 0.0, None, ())
NAMES = [
    "[first] " + string.punctuation,
    r"* \input{other} 100% a_b & c",
    "B⁰ → ψ(2S) μ⁺μ⁻, B\u0304ₛ, χ² ≤ 3 × 10, café, 信号",
    "".join(_SPELLINGS),
]


def result_of(name="R_K", interval=INTERVAL, relative=True, **fields):
    target = Target(name, 1.0, relative)
    return da.Result(target, SIDE, SIDE, "exact", (), interval=interval, **fields)


def test_a_row_holds_the_name_the_correction_and_the_uncertainty():
    assert latex_row(result_of()) == r"R\_K & $-1.20\%$ & $\pm1.96\%$ \\"
    assert latex_row(result_of(), "PID", cl=0.6827) == r"PID & $-1.20\%$ & $\pm1.01\%$ \\"
    assert latex_row(result_of(relative=False)) == r"R\_K & $-0.0120$ & $\pm0.0196$ \\"
    upwards = replace(result_of(interval=replace(INTERVAL, low=-math.inf)), down=None)
    assert latex_row(upwards) == r"R\_K & -- & $\leq+0.760\%$ \\"
    with pytest.raises(da.InputError, match="no interval to quote for R_K"):
        latex_row(result_of(interval=None))


def test_a_binned_target_gives_a_row_for_each_bin():
    bins = result_of("R for -1 ≤ q² < 6"), result_of("R for 6 ≤ q²", None)
    assert latex_row(result_of("R", bins=bins), "PID").split("\n") == [
        r"PID for $-$1 $\leq$ q\textsuperscript{2} $<$ 6 & $-1.20\%$ & $\pm1.96\%$ \\",
        r"PID for 6 $\leq$ q\textsuperscript{2} & -- & -- \\",
    ]


def test_letters_become_commands_or_code_points():
    assert as_text("J/ψ → μμ\né 信 a--b") == (r"J/$\psi$ $\to$ $\mu$$\mu$ \'{e} (U+4FE1) a-{}-b")


@pytest.mark.parametrize("name", NAMES)
def test_no_special_character_of_a_name_is_left_bare(name):
    text = as_text(name)
    assert text.isascii()
    assert r"\input" not in text
    bare = re.sub(r"\\[a-zA-Z]+|\\.", "", text)
    assert bare.count("{") == bare.count("}")
    assert not set("&%$#_^~<>|\\") & set(re.sub(r"\$[^$]?\$", "", bare))
    assert bare[0] not in "[*"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_rows_compile_with_no_package(tmp_path):
    rows = "\n".join(latex_row(result_of(name)) for name in ["first", *NAMES])
    (tmp_path / "rows.tex").write_text(
        "\\documentclass{article}\\begin{document}\\begin{tabular}{p{8cm}rr}\n"
        f"{rows}\n\\end{{tabular}}\\end{{document}}\n",
        encoding="ascii",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "rows.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stdout
    assert "Missing character" not in (tmp_path / "rows.log").read_text(errors="replace")
