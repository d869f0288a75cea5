"""A table, lists, a binned target and data in one analysis file, from `bound` to `export`."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from command_line import run_command
from uproot.writing.identify import to_TAxis, to_TH2x

import diffadvocate as da
from diffadvocate.errors import InputError

ANALYSIS = """
[maps.electron]
features = ["eta", "pt"]
range = [0.7, 1.3]
max_slope = { eta = 0.01, pt = 0.001 }
resolution = { eta = 2, pt = 20 }
table = { file = "sf.root", name = "sf", axes = ["eta", "pt"] }

[channels.sr]
files = "nano_*.root"
apply = [{ map = "electron", each = "Electron_pt > 20", pt = "Electron_pt", eta = "Electron_eta" }]

[channels.jpsi]
files = "jpsi.npz"

[target]
channel = "sr"
bins = { of = "sum(Electron_pt)", edges = [0, 50, inf] }

[[checks]]
channel = "jpsi"
relative_to = "jpsi"
bins = { of = "pt", count = 3 }
data = { files = "data.npz", weight = "sweight" }
"""


def truth(pt):
    return 0.88 + 0.0008 * pt


def write_inputs():
    """Returns the true shift of each bin."""
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 3, 1000)
    pt, eta = (ak.unflatten(rng.uniform(*e, counts.sum()), counts) for e in ((5, 80), (-2, 2)))
    for number, rows in enumerate((slice(400), slice(400, None))):
        with uproot.recreate(f"nano_{number}.root") as file:
            file.mktree("Events", {"Electron": ak.zip({"pt": pt, "eta": eta})[rows]})
    edges = np.array([-2.0, 0, 2]), np.array([20.0, 40, 60, 80])
    values = np.tile(truth(edges[1][1:] - 10), (2, 1))
    contents, squares = (np.pad(each, 1).T.ravel() for each in (values, 0 * values + 0.005**2))
    axes = [to_TAxis("axis", "", len(e) - 1, e[0], e[-1], e) for e in edges]
    with uproot.recreate("sf.root") as file:
        file["sf"] = to_TH2x(None, "", contents, *[1.0] * 8, squares, *axes)
    probes, seen = rng.uniform(20, 80, (2, 1000))
    np.savez("jpsi.npz", pt=probes, eta=rng.uniform(-2, 2, 1000))
    np.savez("data.npz", pt=seen, sweight=truth(seen) * rng.normal(1, 0.6, 1000))
    Path("a.toml").write_text(ANALYSIS)
    w, is_low = ak.prod(truth(pt[pt > 20]), axis=1), ak.sum(pt, axis=1) < 50
    return np.array([ak.mean(w[is_low]), ak.mean(w[~is_low])]) - 1


def test_the_planted_shifts_reach_the_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shifts = write_inputs()
    da.save_result(
        result := da.bound(da.load_analysis("a.toml"), settings=da.ExactSettings(effort=1 / 256)),
        "out",
    )
    assert result.agreement.degrees == 6 + 2
    for each, shift in zip(result.bins, shifts, strict=True):
        assert each.interval.low < shift < each.interval.high < 0
    assert run_command("verify out a.toml")[0] == 0

    samples = [{"name": "b", "data": [100.0, 100.0], "modifiers": []}]
    workspace = {
        "channels": [{"name": "sr", "samples": samples}],
        "observations": [{"name": "sr", "data": [100.0, 100.0]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    Path("in.json").write_text(json.dumps(workspace))
    assert run_command("export out --pyhf in.json --sample sr/b --out new.json")[0] == 0
    (sample,) = json.loads(Path("new.json").read_text())["channels"][0]["samples"]
    yields = {each["name"]: each["data"]["hi_data"] for each in sample["modifiers"]}
    assert yields["diffadvocate_correction"] == pytest.approx(100 * (1 + shifts), abs=1)


def test_an_empty_bin_is_refused_before_any_other_is_solved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    Path("a.toml").write_text(ANALYSIS.replace("50, inf", "50, 500, inf"))
    labels = []
    with pytest.raises(InputError, match=r"500 ≤ sum\(Electron_pt\) is empty"):
        da.bound(da.load_analysis("a.toml"), progress=lambda label, *_: labels.append(label))
    assert "Solving" not in labels
