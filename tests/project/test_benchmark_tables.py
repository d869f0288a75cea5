"""The benchmarks write the manual's tables of timings."""

import ast
import importlib
import re
import sys
from argparse import Namespace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import diffadvocate as da

FOLDER = Path(__file__).parents[2] / "benchmarks"
with mock.patch.object(sys, "path", [str(FOLDER), *sys.path]):
    harness, surface, tables = map(importlib.import_module, ("harness", "surface", "tables"))
    mismodellings = importlib.import_module("mismodellings")

RECORD = Namespace(record=True)
EMPTY = "<!-- table {} -->\n<!-- end of table -->\n"


def declared():
    """Read from the source, since most scripts import peers that need not be installed."""
    for script in FOLDER.glob("*.py"):
        for node in ast.walk(ast.parse(script.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Table":
                name, *headers = map(ast.literal_eval, node.args)
                yield name, " | ".join(headers), script.name


@pytest.fixture
def page(tmp_path, monkeypatch):
    path = tmp_path / "figures.md"
    path.write_text("".join(f"Prose.\n{EMPTY.format(name)}" for name in ("features", "commands")))
    monkeypatch.setattr(tables, "PAGE", path)
    monkeypatch.setattr(sys, "argv", ["benchmarks/surface.py"])
    return path


def test_each_table_has_one_script_and_each_script_its_tables():
    text = tables.PAGE.read_text("utf-8")
    marked = re.compile(
        r"<!-- table (\w+) -->\n\n\| (.*) \|\n(?:\|.*\n)+\nFrom `benchmarks/(.*)`\.\n\n<!-- end of"
    )
    found = marked.findall(text)
    assert sorted(found) == sorted(declared())
    assert len({name for name, *_ in found}) == text.count("<!-- table")
    assert "\n|" not in marked.sub("", text.partition("## Against known answers")[0])


def test_only_a_recorded_run_writes_and_only_its_own_table(page):
    table, before = tables.Table("features", "work", "time"), page.read_text()
    table.write(Namespace(record=False), [("a", "1 s")])
    assert page.read_text() == before
    table.write(RECORD, [("a", "1 s")])
    table.write(RECORD, [("b", "2 s")])
    assert page.read_text() == (
        "Prose.\n<!-- table features -->\n\n| work | time |\n| --- | --- |\n| b | 2 s |\n\n"
        "From `benchmarks/surface.py`.\n\n<!-- end of table -->\n"
        f"Prose.\n{EMPTY.format('commands')}"
    )
    with pytest.raises(ValueError, match="does not fit"):
        table.write(RECORD, [("a",)])
    with pytest.raises(ValueError, match="no markers"):
        tables.Table("other", "work").write(RECORD, [])


def test_the_surface_keeps_the_rows_that_it_did_not_run(page, monkeypatch):
    def run(*rows):
        figures = {"cold": 2.0, "warm": 0.5, "GB": 1.0}
        monkeypatch.setattr(surface, "rows", lambda _: [{**row, **figures} for row in rows])
        monkeypatch.setattr(sys, "argv", ["surface.py", "--record", "--only", "auc"])
        surface.main()

    auc, abcd = ({"feature": name, "events": 1000} for name in ("auc", "abcd"))
    run(auc, abcd, {"feature": "diffadvocate help", "events": 1000})
    run(auc | {"events": 10**7}, auc | {"same size": 0.004, "peer": "NumPy", "ratio": 12.3})
    assert re.findall(r"^\| `.*", page.read_text("utf-8"), re.MULTILINE) == [
        "| `auc` | 1,000 | 2.0 s | 4.0 ms | yes | 1.0 GB | NumPy | 12× |",
        "| `auc` | 10⁷ | 2.0 s | 0.50 s | no | 1.0 GB |  |  |",
        "| `abcd` | 1,000 | 2.0 s | 0.50 s | no | 1.0 GB |  |  |",
        "| `--help` |  | 2.0 s | 0.50 s | 1.0 GB |",
    ]


def test_a_shortened_run_cannot_be_recorded(capsys):
    parser = harness.benchmark_parser("A benchmark.")
    parser.add_argument("--quick", action="store_true")
    assert parser.parse_args(["--quick"]).quick
    assert parser.parse_args(["--record", "--out", "out"]).record
    with pytest.raises(SystemExit):
        parser.parse_args(["--record", "--quick"])
    assert "`quick`" in capsys.readouterr().err


def test_figures_carry_their_units():
    times = [tables.duration(each) for each in (1.1e-5, 2.7e-4, 0.0999, 9.96, 9770)]
    assert times == ["11 µs", "0.27 ms", "0.10 s", "10 s", "9,800 s"]
    assert tables.race(2, 1) == ["2.0 s", "1.0 s", "0.50×"]
    assert [tables.amount(each) for each in (100_000, 10**6, 1_500_000)] == [
        *("100,000", "10⁶", "1,500,000")
    ]
    assert (tables.scientific(2.1e-5), tables.percent(-0.027)) == ("2 × 10⁻⁵", "−2.70%")


@pytest.mark.parametrize("name", ["background", "physics_model", "couplings"])
def test_slsqp_reaches_our_far_end_in_the_race_of_mismodellings(name):
    case = getattr(mismodellings, name)(np.random.default_rng(0), 10_000)
    side = da.bound(case.problem, directions="up").up
    shift, _ = mismodellings.by_slsqp(case)
    assert shift == pytest.approx(side.limit or side.linearised, rel=0.01)
