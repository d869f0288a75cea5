"""No command writes over an input, and none replaces another event file unasked."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
import toys
from command_line import run_command

import diffadvocate as da
from diffadvocate.io.events.writing import write_events

ANALYSIS = """
[channels.signal]
files = "../data/signal_*.csv"
[channels.control]
files = "../data/control.csv"
[features]
x = "x0"
[mismodelling]
range = [0, 2]
max_slope = { x = 0.1 }
[target]
channel = "signal"
[[checks]]
channel = "control"
tolerance = 0.03
"""
APPLY = "apply results/out data/signal_1.csv --out"


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounded")
    samples = toys.gaussians(dimensions=1, events=500).values()
    for name, columns in zip(("signal_1", "signal_2", "control"), samples, strict=True):
        write_events(folder / f"data/{name}.csv", columns)
    (folder / "study").mkdir()
    (folder / "study/a.toml").write_text(ANALYSIS)
    assert run_command(f"bound {folder}/study/a.toml --out {folder}/results/out --no-scan")[0] == 0
    return folder


@pytest.fixture(autouse=True)
def project(bounded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(bounded, tmp_path / "project"))


def refusal(line):
    """The message of a command that must change nothing."""

    def contents():
        return {each: each.is_file() and each.read_bytes() for each in Path("..").rglob("*")}

    before = contents()
    status, _, errors = run_command(line)
    assert (status, contents()) == (2, before)
    return errors


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize(
    "out",
    [
        *("data/signal_1.csv", "data/signal_2.csv", "data/control.csv"),
        *("new/../data/signal_1.csv", "new/deeper/../../data/control.csv"),
        *("soft.csv", "hard.csv", "linked/control.csv", "linked/../data/control.csv"),
        *("data/signal_later.csv", "result.csv", "analysis.csv", "arrays"),
    ],
)
def test_apply_never_writes_over_an_input(out, flag):
    os.symlink("data/control.csv", "soft.csv")
    os.link("data/control.csv", "hard.csv")
    os.symlink("data", "linked")
    os.link("results/out/result.json", "result.csv")
    os.link("study/a.toml", "analysis.csv")
    Path("data/signal_later.csv").write_text("x0\n1\n")
    (arrays,) = Path("results/out").glob("*.npz")
    assert "would be lost" in refusal(f"{APPLY} {arrays if out == 'arrays' else out} {flag}")


def test_inputs_are_known_from_any_folder_even_if_they_have_changed(monkeypatch):
    Path("data/control.csv").write_text("x0\n1\n")
    monkeypatch.chdir("data")
    assert "lost" in refusal("apply ../results/out signal_1.csv --out control.csv --overwrite")


def test_inputs_are_known_after_a_move_and_without_a_recorded_folder(monkeypatch):
    shutil.move("results/out", "moved")
    line = "apply moved data/signal_1.csv --out data/control.csv --overwrite"
    assert "would be lost" in refusal(line)
    record = json.loads(Path("moved/result.json").read_text())
    del record["provenance"]["analysis_folder"]
    Path("moved/result.json").write_text(json.dumps(record))
    assert "would be lost" in refusal(line)
    Path("data/control.csv").write_text("x0\n1\n")
    monkeypatch.chdir("study")
    assert "lost" in refusal("apply ../moved ../data/signal_1.csv --out ../data/control.csv")


def test_apply_replaces_another_file_only_on_request():
    shutil.copy("data/control.csv", "copy.csv")
    assert "--overwrite" in refusal(f"{APPLY} copy.csv")
    assert "--overwrite" in refusal(f"{APPLY} new/../copy.csv")
    assert run_command(f"{APPLY} copy.csv --overwrite")[0] == 0
    assert pyarrow.csv.read_csv("copy.csv").column_names == ["w_down", "w_up"]


def test_simulate_refuses_before_it_starts(monkeypatch):
    monkeypatch.setattr("diffadvocate.simulation.simulate", pytest.fail)
    Path("chain.toml").write_text('name = "B0"\ndaughters = ["K+", "pi-"]')
    os.link("chain.toml", "chain.csv")
    os.symlink("absent.csv", "broken.csv")
    for out in ("data/control.csv", "new/../data/control.csv", "broken.csv"):
        assert "--overwrite" in refusal(f"simulate Bu2KJpsi --out {out}")
    assert "would be lost" in refusal("simulate chain.toml --out chain.csv --overwrite")
    assert "Cannot write" in refusal("simulate Bu2KJpsi --out chain.toml/b.csv")


def test_init_and_bound_spare_their_inputs_too():
    for out in ("new/../study/a.toml", "new/../data/control.csv"):
        assert "exists already" in refusal(f"init data/control.csv --out {out}")
    shutil.copy("study/a.toml", "study/report.html")
    assert "would be lost" in refusal("bound study/report.html --out study")


def test_a_file_that_appears_during_the_work_is_kept():
    before = Path("data/control.csv").read_bytes()
    with pytest.raises(da.InputError, match="exists already"):
        write_events("data/control.csv", {"x": [1]}, overwrite=False)
    assert Path("data/control.csv").read_bytes() == before


def test_a_model_replaces_a_model_but_events_only_on_request():
    np.savez("events.npz", x=[1.0])
    for path in ("events.npz", "new/../events.npz", "data/control.csv"):
        with pytest.raises(da.InputError, match="is an event file"):
            da.save_model({"a": 1}, path)
    da.save_model({"a": 1}, "events.npz", overwrite=True)
    da.save_model({"a": 2}, "events.npz")
    assert da.load_model("events.npz") == {"a": 2}
