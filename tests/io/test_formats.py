import gzip
import hashlib
import itertools
import subprocess
import sys
import tracemalloc
import weakref

import awkward as ak
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import uproot

from diffadvocate._util.atomic import atomic_path, write_text
from diffadvocate.errors import InputError
from diffadvocate.io.analysis import load_analysis
from diffadvocate.io.events import spool
from diffadvocate.io.events.paths import fingerprint
from diffadvocate.io.events.table import BATCH_ROWS
from diffadvocate.io.events.writing import write_events

SUFFIXES = ["root", "parquet", "npz", "csv"]
CSV = "mu_pt,kind,ok\n" + "".join(f"{n}.5,G{n % 2},{n % 3 > 0}\n" for n in range(30))
CSV_VALUES = [n + 0.5 for n in range(30) if n % 2 and n % 3]
CSV_CUT = "cut = 'kind == \"G1\" && ok'"


def column(path, expression="x", keys=""):
    analysis = path.parent / "analysis.toml"
    analysis.write_text(
        f"[channels.s]\nfiles = '''{path.name}'''\n{keys}\n[features]\nf = '{expression}'\n"
        "[mismodelling]\nrange = [0.5, 2]\n[target]\nchannel = 's'"
    )
    return load_analysis(analysis).channels["s"].columns["f"]


def read(*arguments, **keywords):
    return column(*arguments, **keywords)[:].tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_written_events_read_back_exactly_across_batches(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("diffadvocate.io.events.parquet._LONG_BATCH_ROWS", BATCH_ROWS)
    size = BATCH_ROWS + 1000
    x = np.random.default_rng(0).normal(size=size).astype(np.float32)
    path = tmp_path / f"events [1].{suffix}"
    write_events(path, {"x": x, "file": np.arange(size), "ok": x > 0})
    found = column(path, keys="cut = 'ok && file % 2 == 1'")[:]
    np.testing.assert_array_equal(found, x[1::2][x[1::2] > 0])


def test_a_written_root_file_holds_a_ttree(tmp_path):
    write_events(tmp_path / "a.root", {"x": [1.0, 2.0]})
    with uproot.open(tmp_path / "a.root") as file:
        assert file.classnames(cycle=False) == {"DecayTree": "TTree"}


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("a.xlsx", {"x": [1]}, "format"),
        ("a.csv", {"x": [1], "y": [1, 2]}, "one length"),
        ("a.root", {"x[0]": [1]}, "cannot be named"),
    ],
)
def test_unwritable_events_leave_no_file(tmp_path, name, columns, message):
    with pytest.raises(InputError, match=message):
        write_events(tmp_path / name, columns)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "new" / "result.json"
    write_text(path, "earlier")

    def interrupted():
        with atomic_path(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]
    with pytest.raises(InputError, match="Cannot write"):
        write_text(path / "below_a_file", "")


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet"])
def test_lists_and_text(tmp_path, kind):
    events = {
        "pt": ak.Array([[3.0, 1.0], [], [5.0], [7.0, 2.0]]),
        "kind": ak.Array(["GG", "GG", "GT", "GG"]),
        "n": np.array([10, 20, 30, 40]),
    }
    path = tmp_path / ("a.parquet" if kind == "Parquet" else "a.root")
    if kind == "Parquet":
        ak.to_parquet(ak.Array(events), path)
    else:
        with uproot.recreate(path) as file:
            (file.mktree if kind == "TTree" else file.mkrntuple)("Tuple/DecayTree", events)
    keys = "cut = 'len(pt) > 0 && kind == \"GG\"'"
    assert read(path, "n + pt[0] + sum(pt)", keys) == [17, 56]
    with pytest.raises(InputError, match=r"1 of 4 rows; first in entry 1 .* len\(pt\) = 0"):
        read(path, "pt[0]")


def test_every_cluster_of_an_rntuple_is_read(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("events", {"x": np.arange(3.0)}).extend({"x": np.arange(3.0, 8.0)})
    assert read(tmp_path / "a.root") == list(range(8))


@pytest.mark.parametrize("suffix", ["root", "npz"])
def test_fixed_size_arrays_are_lists(tmp_path, suffix):
    path, events = tmp_path / f"a.{suffix}", {"p": np.arange(6.0).reshape(3, 2)}
    if suffix == "npz":
        np.savez_compressed(path, **events)
    else:
        with uproot.recreate(path) as file:
            file.mktree("events", events)
    assert read(path, "p[1]") == [1, 3, 5]


def test_choosing_a_tree(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mktree("Lumi", {"x": np.array([1.0])})
        file.mktree("Tuple/DecayTree", {"x": np.array([2.0, 3.0])})
    assert read(path, keys="tree = 'Tuple/DecayTree'") == [2, 3]
    with pytest.raises(InputError, match=r'several trees.*tree = "Tuple/DecayTree"'):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'Tuple/DecayTree'"):
        read(path, keys="tree = 'DecayTree'")


def test_parquet_nulls_are_missing_values(tmp_path):
    table = pyarrow.table({"x": [1, None, 3], "ok": [True, None, False], "record": [{"a": 1}] * 3})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", "x + ok", "cut = 'isfinite(x)'") == [2, 3]
    with pytest.raises(InputError, match="1 of 3 rows"):
        read(tmp_path / "a.parquet", "ok")
    with pytest.raises(InputError, match="Each event must have"):
        read(tmp_path / "a.parquet", "record")


@pytest.mark.parametrize(
    ("expression", "message"),
    [("objects", "pickled"), ("x + short", "differ in length"), ("turned[0]", "Fortran")],
)
def test_odd_npz_arrays_fail_only_when_used(tmp_path, expression, message):
    odd = {"objects": np.array([{}, {}]), "short": [1], "turned": np.ones((3, 2)).T}
    np.savez(tmp_path / "a.npz", x=[1, 2], **odd)
    assert read(tmp_path / "a.npz") == [1, 2]
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npz", expression)


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
@pytest.mark.parametrize(("share", "message"), [(0, "is empty"), (0.6, "truncated")])
def test_empty_and_truncated_files(tmp_path, suffix, share, message):
    path = tmp_path / f"a.{suffix}"
    write_events(path, {"x": np.random.default_rng(0).normal(size=5000)})
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"a.{suffix}.*{message}"):
        read(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_without_events(tmp_path, suffix):
    write_events(tmp_path / f"a.{suffix}", {"x": np.empty(0)})
    with pytest.raises(InputError, match="no events in"):
        read(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("\ufeff" + CSV.replace("\n", "\r\n"), ""),
        (CSV.replace(",", "\t"), ""),
        (CSV.replace(",", ";"), ""),
        (CSV.replace(",", ", "), ""),
        ("\n" + CSV.replace("\n1", "\n\n,,\n1") + "\n\n", ""),
        ("Muons of 2018\n\n" + CSV, ""),
        (CSV.replace("mu_pt,kind", " Mu PT ,KIND"), ""),
        ("# " + CSV, ""),
        (CSV.replace("\n4.5", "\n#N/A").replace("\n6.5", "\n"), ""),
        ("Muons,,\n" + CSV, "skip_rows = 1"),
        (CSV.replace(",", ";").replace(".", ","), "separator = ';', decimal = ','"),
        (CSV.replace("\n7", "\n# a note\n7"), "comment = '#'"),
    ],
    ids=range(12),
)
def test_csv_as_people_save_it(tmp_path, text, declared):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read(tmp_path / "a.csv", "mu_pt", f"{CSV_CUT}\ncsv = {{ {declared} }}") == CSV_VALUES


def test_a_quote_in_the_name_of_a_csv_file(tmp_path):
    (tmp_path / "it's.csv").write_text("x,y\n1,2\n")
    assert read(tmp_path / "it's.csv") == [1]


def test_compressed_and_utf16_csv(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    assert read(tmp_path / "a.csv.gz", "mu_pt", CSV_CUT) == CSV_VALUES
    (tmp_path / "a.csv").write_text(CSV, "utf-16")
    keys = CSV_CUT + "\ncsv = { encoding = 'utf-16' }"
    assert read(tmp_path / "a.csv", "mu_pt", keys) == CSV_VALUES


@pytest.mark.parametrize(
    ("text", "declared", "message"),
    [
        ("Muons,of,May\n" + CSV, "", "Unknown column 'mu_pt'"),
        (CSV.replace(",", ";").replace(".", ","), "", "holds '0,5' in row 1"),
        (CSV.replace(",", ";"), "decimal = ','", "holds '0.5' in row 1"),
        ("mu_pt,w\n1,2\n3,4\n" + CSV, "", "may be events"),
        (CSV + CSV, "", "holds 'mu_pt' in row 31"),
        (CSV + "3.5,G", "", "as many fields"),
        (CSV + "3.5,G", "skip_rows = 0", "Line 32 "),
    ],
    ids=range(7),
)
def test_unsettled_csv_shows_its_first_lines_and_the_key(tmp_path, text, declared, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path / "a.csv", "mu_pt", f"csv = {{ {declared} }}")
    assert text.splitlines()[0] in str(caught.value)
    assert "csv = { separator" in str(caught.value)


def test_csv_names_that_differ_only_in_case_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text("pt,PT,x\n1,2,\n3,4,5\n")
    assert read(tmp_path / "a.csv", "10 * pt + PT") == [12, 34]
    with pytest.raises(InputError, match="could be any of"):
        read(tmp_path / "a.csv", "Pt")
    with pytest.raises(InputError, match="1 of 2 rows"):
        read(tmp_path / "a.csv", "x")


def test_a_large_input_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 2**16)
    x = np.arange(32.0 * BATCH_ROWS)
    write_events(tmp_path / "a.npz", {"x": x})
    tracemalloc.start()
    try:
        doubled = column(tmp_path / "a.npz", "2 * x")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 3
    np.testing.assert_array_equal(doubled[-5:], 2 * x[-5:])
    np.testing.assert_array_equal(np.asarray(doubled), 2 * x)


def test_columns_share_their_room_in_memory_and_give_any_slice(monkeypatch):
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", weakref.WeakKeyDictionary())
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 8 * 15)
    x, columns = np.arange(10.0), [spool.Spool(), spool.Spool()]
    for each in columns:
        assert each[:].size == 0
        for piece in np.split(x, [0, 3, 3, 4, 8]):
            each.append(piece)
        each[:][:] = -1
        for start, stop in itertools.product(range(-1, 12), repeat=2):
            np.testing.assert_array_equal(each[start:stop], x[start:stop])
    assert [each._file is None for each in columns] == [True, False]


@pytest.mark.parametrize("room", [0, 40, 1000])
def test_a_column_may_hold_both_precisions_and_keeps_each_value(monkeypatch, room):
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", weakref.WeakKeyDictionary())
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", room)
    rng, column = np.random.default_rng(0), spool.Spool()
    pieces = [rng.random(3).astype(kind) for kind in ("f4", "f8", "f4", "f4", ">f4", "f2")]
    for piece in pieces:
        column.append(piece)
    x = np.concatenate(pieces, dtype=float)
    for start, stop in itertools.product(range(20), repeat=2):
        np.testing.assert_array_equal(column[start:stop], x[start:stop], strict=True)


def test_fingerprints(tmp_path):
    path = tmp_path / "a.root"
    path.write_bytes(content := bytes(range(256)) * 3000)
    assert fingerprint(path)["sha256"] == hashlib.sha256(content).hexdigest()
    path.write_bytes(bytes(2**25))
    before = fingerprint(path)
    path.write_bytes(bytes(2**25 - 1) + b"x")
    assert before["hashed_bytes"] < before["bytes"] == 2**25
    assert fingerprint(path)["sha256"] != before["sha256"]


def test_readers_are_imported_only_when_needed():
    code = (
        "import sys, diffadvocate.io.analysis, diffadvocate.io.analysis.starting, "
        "diffadvocate.io.events.writing; "
        "sys.exit(str({'uproot', 'awkward', 'pyarrow'} & set(sys.modules) or '') or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
