"""The draft that `init` writes must load, whatever the files."""

import tomllib

import awkward as ak
import numpy as np
import pytest
import uproot

from diffadvocate.io.analysis import load_analysis
from diffadvocate.io.analysis.starting import starting_file
from diffadvocate.io.events.writing import write_events

PT = np.random.default_rng(0).gamma(4, 1, 200)
ONES = np.ones(200)
LISTS = ak.Array(np.ones((200, 3)).tolist())


def drafted(folder, *files):
    """The draft as a dictionary, and each channel's values of its first feature."""
    text = starting_file([folder / name for name in files], folder)
    (folder / "analysis.toml").write_text(text, "utf-8")
    draft, problem = tomllib.loads(text), load_analysis(folder / "analysis.toml")
    feature = next(iter(draft["features"]))
    return draft, [channel.columns[feature][:] for channel in problem.channels.values()]


@pytest.mark.parametrize("other", ["##Links", "Runs", "LuminosityBlocks", "MCTuple/MCDecayTree"])
def test_a_longer_bookkeeping_tree_is_passed_over(tmp_path, other):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree(other, {"x": np.arange(500.0)})
        file.mktree("Events", {"pt": PT})
    assert drafted(tmp_path, "a.root")[0]["channels"]["a"]["tree"] == "Events"


@pytest.mark.parametrize(
    ("columns", "weight"),
    [
        ({"mcWeights": LISTS}, None),
        ({"PSWeight": LISTS, "btagWeight": ONES, "genWeight": ONES}, "genWeight"),
        ({"weight": np.where(PT > 2, 1, np.nan)}, None),
        ({"weight": 0 * ONES}, None),
        ({"pid_weight": ONES, "trigger_weight": ONES}, None),
    ],
)
def test_only_a_usable_weight_that_stands_out_is_taken(tmp_path, columns, weight):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("Events", {"pt": PT, **columns})
    assert drafted(tmp_path, "a.root")[0]["channels"]["a"].get("weight") == weight


def test_channels_with_other_names_and_units(tmp_path):
    write_events(tmp_path / "a.npz", {"mu_PT": PT})
    write_events(tmp_path / "b.parquet", {"e_px": 600 * PT, "e_py": 800 * PT})
    np.testing.assert_allclose(drafted(tmp_path, "a.npz", "b.parquet")[1], [PT, PT])


def test_a_gap_in_a_later_file_is_cut_away(tmp_path):
    write_events(tmp_path / "a1.npz", {"event": np.arange(200), "gen_pt": PT})
    write_events(tmp_path / "a2.npz", {"event": np.arange(2), "gen_pt": [np.nan, 1]})
    np.testing.assert_equal(drafted(tmp_path, "a*.npz")[1], [[*PT, 1]])


def test_decimal_commas_are_declared(tmp_path):
    rows = (f"{n};{pt}".replace(".", ",") for n, pt in enumerate(PT))
    (tmp_path / "a.csv").write_text("\n".join(["hits;pt", *rows]))
    np.testing.assert_equal(drafted(tmp_path, "a.csv")[1], [PT])
