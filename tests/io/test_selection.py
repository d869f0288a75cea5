"""Cuts on files: entry numbers over several of them, and integers that a float would round."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest

from diffadvocate.errors import InputError
from diffadvocate.io.analysis import load_analysis, read_map_inputs
from diffadvocate.io.events.selection import Pass, Source

SIZES = (70, 90, 80)
START = 1_700_000_000_000_000_000
ANALYSIS = """
[channels.s]
files = "part*"
cut = "{cut}"
[features]
f = "{feature}"
[mismodelling]
range = [0.5, 1.5]
[target]
channel = "s"
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Their x is the entry's number in the chain. The middle one does not state its length."""
    monkeypatch.setattr("diffadvocate.io.events.npz.BATCH_ROWS", 32)
    paths = [tmp_path / name for name in ("part0.npz", "part1.csv", "part2.npz")]
    for path, x in zip(paths, np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)), strict=False):
        if path.suffix == ".csv":
            path.write_text("x,y\n" + "".join(f"{each},0\n" for each in x))
        else:
            np.savez(path, x=x, stamp=(START + x).astype("u8"))
    return paths


def selected(source, text):
    return np.concatenate([batch.values[text] for batch in Pass(source, [text])]).tolist()


def test_entries_are_counted_over_the_chain_and_before_the_cut(files, tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(ANALYSIS.format(cut="Entry$ % 2 && Entry$ < Entries$ / 2", feature="Entry$"))
    assert load_analysis(path).channels["s"].columns["f"][:].tolist() == list(range(1, 120, 2))


def test_a_share_of_the_files_keeps_its_entry_numbers(files):
    share = Source("s", files[2:], {}, is_share=True, chain=files)
    assert selected(share, "Entry$") == selected(share, "x")
    assert selected(replace(share, cut="LocalEntry$ == LocalEntries$ - 1"), "Entries$ - x") == [1]


def test_a_file_apart_from_its_channel_has_only_local_numbers(files):
    local = ANALYSIS.format(cut="Entry$ > 5", feature="LocalEntry$")
    assert read_map_inputs(local, "s", files[2])["f"].tolist() == list(range(SIZES[2]))
    with pytest.raises(InputError, match=r"Write LocalEntry\$"):
        read_map_inputs(ANALYSIS.format(cut="", feature="Entry$"), "s", files[2])


def test_a_null_fails_the_cut_and_is_counted(tmp_path):
    files = [tmp_path / "a.parquet"]
    pyarrow.parquet.write_table(pyarrow.table({"x": [0, None, 2, 3]}), files[0])
    rows = Pass(Source("s", files[:1], {}, cut="!(x > 2)"), ["x"])
    assert [x for batch in rows for x in batch.values["x"]] == [0, 2]
    assert rows.rows_undecided == 1
    with pytest.raises(InputError, match=r"entry 1 .* where x = nan"):
        selected(Source("s", files[:1], {}, cut="LocalEntry$ > 0"), "x")


def test_time_stamps_are_cut_to_the_nanosecond(files):
    source = Source("s", files[:1], {}, cut=f"stamp >= {START + 67}")
    assert selected(source, f"stamp - {START}") == [67, 68, 69]


@pytest.mark.parametrize("block", [1, 7, 64])
def test_blocks_give_what_numpy_gives_on_the_whole_batch(tmp_path, monkeypatch, block):
    monkeypatch.setattr("diffadvocate.io.events.blocks.BLOCK_ROWS", block)
    x, y = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
    y[150] = np.nan
    np.savez(tmp_path / "a.npz", x=x, y=y)
    x, y, source = x.astype(float), y.astype(float), Source("s", [tmp_path / "a.npz"], {})
    expected = {
        "x": x,
        "x * y + 0.1": x * y + 0.1,
        "y > 0": np.where(np.isnan(y), np.nan, y > 0),
        "LocalEntry$": np.arange(200),
        "2": np.full(200, 2),
    }
    for cut, rows in {None: slice(None), "y > -1": y > -1}.items():
        (batch,) = Pass(replace(source, cut=cut), list(expected), finite=False)
        for text, values in expected.items():
            np.testing.assert_array_equal(batch.values[text], values[rows])
