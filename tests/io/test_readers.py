"""What each reader makes of the less common contents of its format."""

import datetime
import gzip
import zipfile
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import uproot

from diffadvocate.errors import InputError
from diffadvocate.io.analysis import read_map_inputs
from diffadvocate.io.events import csv, root
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.selection import Pass, Source

OBJECTS = Path(__file__).parents[1] / "data" / "root" / "objects.root"
N = np.arange(6)
PT, ETA, PHI = N + 1.0, 0.25 * N, 0.5 * N - 1
STAMP = 1_700_000_000_000_000_000
TABLE = np.random.default_rng(0).normal(size=(50, 3)).round(3) * [1, 100, 10_000]


def read(path, text="x", cut=None, tree=None, **layout):
    source = Source("s", [path], {}, cut, tree, CsvDialect(**layout))
    batches = [each.values[text] for each in Pass(source, [text], finite=False)]
    return np.concatenate(batches, dtype=np.float64)


def written(folder, text):
    (folder / "a.txt").write_bytes(text.encode())
    return folder / "a.txt"


def parquet(folder, column, **options):
    table = pa.table({"x": column, "row": np.arange(len(column))})
    pyarrow.parquet.write_table(table, folder / "a.parquet", **options)
    return folder / "a.parquet"


@pytest.mark.parametrize("tree", ["events", "fields"])
def test_split_objects_keep_their_own_members(tree):
    np.testing.assert_equal(read(OBJECTS, "mu1.fCoordinates.fPt", tree=tree), PT)
    np.testing.assert_equal(read(OBJECTS, "mu2.fCoordinates.fPt", tree=tree), N + 10)
    np.testing.assert_equal(read(OBJECTS, "sum(jets.fCoordinates.fPt)", tree=tree), N % 3 * PT)
    with pytest.raises(InputError, match=r"could be any of 'mu1\..*', 'mu2\."):
        read(OBJECTS, "fCoordinates.fPt", tree=tree)
    with pytest.raises(InputError, match=r"objects, with the members mu1\.fCoordinates\.fPt"):
        read(OBJECTS, "mu1", tree=tree)


@pytest.mark.parametrize(
    ("text", "cut", "expected"),
    [
        ("track.pt", None, N + 0.5),
        ("pt", None, PT),
        ("hits[2]", f"track.stamp > {STAMP + 3}", [12, 15]),
        ("p4.fP.fX + vertex.fY", None, PT * (np.cos(PHI) + np.sin(PHI))),
        ("p4.fE", None, np.hypot(PT * np.cosh(ETA), 2)),
        ("vertex.Mag() + flight.Eta()", None, PT * np.cosh(ETA) + ETA),
        ("whole_jets[argmax(jets.Pt())].M()", "jets.pt.size() > 0", [2] * 4),
        ("gev", "hard && kind == 'odd'", [0.0035, 0.0055]),
        ("lead.Eta()", None, ETA),
    ],
)
def test_leaf_lists_unsplit_objects_and_aliases(text, cut, expected):
    np.testing.assert_allclose(read(OBJECTS, text, cut, "events"), expected, atol=2e-6)


@pytest.mark.parametrize("vector", ["p4", "split", "mu1", "polar", "cartesian"])
def test_four_vectors_give_what_root_computed(vector):
    with uproot.open(OBJECTS) as file:
        branches = {"Pt": "pt", "M": "mass", "Rapidity": "rapidity", "Et": "et", "Theta": "theta"}
        expected = {
            method: file["events"][name].array(library="np") for method, name in branches.items()
        }
    expected |= {"eta": ETA, "Phi": PHI, "Py": PT * np.sin(PHI), "P": PT * np.cosh(ETA)}
    texts = [f"{vector}->{method}()" for method in expected]
    (found,) = Pass(Source("s", [OBJECTS], {}, tree="events"), texts)
    np.testing.assert_allclose(list(found.values.values()), list(expected.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("tree", "name", "cause"),
    [
        ("events", "clones", r"uproot cannot interpret \(TClonesArray"),
        ("events", "histogram", r"uproot cannot interpret \(TH1F"),
        ("events", "nested", "lists of lists"),
        ("events", "grid", "lists of lists"),
        ("events", "triggers", "lists of texts"),
        ("fields", "either", "union"),
    ],
)
def test_odd_branches_are_not_called_damaged(tree, name, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(OBJECTS, name, tree=tree)
    assert "damaged" not in str(caught.value)


def test_an_optional_field_keeps_every_digit():
    found = read(OBJECTS, f"maybe - {STAMP}", tree="fields")
    np.testing.assert_equal(found, np.where(N % 2, N, np.nan))


def test_baskets_that_are_shorter_and_longer_than_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(root, "BATCH_ROWS", 4)
    x = np.arange(23.0)
    lists = ak.unflatten(np.repeat(x, 2), 2 * np.ones(23, int))
    with uproot.recreate(tmp_path / "a.root") as file:
        tree = file.mktree("events", {"x": x[:1], "lists": lists[:1]})
        for part in (slice(1, 3), slice(3, 14), slice(14, 23)):
            tree.extend({"x": x[part], "lists": lists[part]})
    np.testing.assert_equal(read(tmp_path / "a.root", "x + sum(lists)"), 3 * x)


def test_a_damaged_rntuple_page_is_refused(tmp_path):
    content, value = OBJECTS.read_bytes(), np.float64(2.123).tobytes()
    assert content.count(value) == 1
    (tmp_path / "a.root").write_bytes(content.replace(value, bytes(8)))
    with pytest.raises(InputError, match=r"checksum.*damaged"):
        read(tmp_path / "a.root", "plain", tree="fields")


def test_a_damaged_basket_is_called_damaged(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mktree("events", {"x": np.arange(5000.0)})
    with uproot.open(path) as file:
        place = file["events/x"].member("fBasketSeek")[0] + 500
    content = bytearray(path.read_bytes())
    content[place : place + 50] = bytes(50)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_a_damaged_parquet_page_is_refused(tmp_path):
    options = {"write_page_checksum": True, "use_dictionary": False, "compression": "none"}
    path = parquet(tmp_path, np.arange(100.0), **options)
    path.write_bytes(path.read_bytes().replace(np.float64(50).tobytes(), bytes(8)))
    with pytest.raises(InputError, match=r"checksum.*damaged"):
        read(path)


def test_an_npz_member_whose_header_says_too_few_rows_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(9000.0))
    content = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(content.replace(b"(9000,)", b"(1000,)"))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("damage", [lambda z: z[:-20], lambda z: z.replace(b"\n777", b"\n778")])
def test_a_damaged_compressed_csv_is_refused(tmp_path, damage):
    content = gzip.compress("\n".join(["x", *map(str, range(9000))]).encode(), 0)
    (tmp_path / "a.csv.gz").write_bytes(damage(content))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "a.csv.gz")


def test_structured_arrays_and_times_in_npz(tmp_path):
    events = np.array([(1.5, [1, 2]), (2.5, [3, 4])], [("pt", ">f4"), ("hits", "i2", 2)])
    np.savez(tmp_path / "a.npz", mu=events, time=np.array([STAMP + 1, "NaT"], "M8[ns]"))
    np.testing.assert_equal(read(tmp_path / "a.npz", "mu.pt + mu.hits[1]"), [3.5, 6.5])
    np.testing.assert_equal(read(tmp_path / "a.npz", f"time - {STAMP}"), [1, np.nan])


def test_an_archive_without_arrays(tmp_path):
    zipfile.ZipFile(tmp_path / "a.npz", "w").close()
    with pytest.raises(InputError, match="no arrays"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "kind",
    [
        *(pa.string(), pa.large_string(), pa.string_view(), pa.json_()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)),
        pa.dictionary(pa.int8(), pa.string()),
    ],
    ids=str,
)
def test_arrow_text_and_its_nulls(tmp_path, kind):
    path = parquet(tmp_path, pa.array(["GG", "GT", None]).cast(kind))
    assert read(path, "row", "x != 'GG'").tolist() == [1]


LISTS = [[1, 2], None, [3, 4]]
RECORDS = [{"mu": {"pt": 3}}, None, {"mu": {"pt": 7}}]
TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1, 2], [np.nan, 0], [3, 4]]))


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([3, None, 7], pa.float32()).cast(pa.float16()), "x"),
        (pa.array([3, None, 7]).dictionary_encode(), "x"),
        (pa.array([2**64 - 7, None, 2**64 - 3], pa.uint64()), f"x - {2**64 - 10}"),
        (pa.array([Decimal("0.3"), None, Decimal("0.7")]), "x == 0.3 ? 3 : 7 * (x == 0.7)"),
        (pa.array([Decimal(STAMP + 3), None, Decimal(STAMP + 7)]), f"x - {STAMP}"),
        (pa.array([STAMP + 3, None, STAMP + 7], pa.timestamp("ns", "UTC")), f"x - {STAMP}"),
        (pa.array([datetime.date(1970, 1, 4), None, datetime.date(1970, 1, 8)]), "x"),
        (pa.array([3, None, 7], pa.duration("us")), "x"),
        (pa.array([3, None, 7], pa.time64("us")), "x"),
        (pa.array([0, None, 1], pa.int8()).cast(pa.bool8()), "3 + 4 * x"),
        (pa.array(LISTS, pa.large_list(pa.int8())), "x[0] + x[1]"),
        (pa.array(LISTS, pa.list_view(pa.int8())), "x[0] + x[1]"),
        (pa.array(LISTS, pa.large_list_view(pa.float32())), "x[0] + x[1]"),
        (pa.array([[1, 2], [None, 0], [3, 4]], pa.list_(pa.int64(), 2)), "x[0] + x[1]"),
        (pa.array([[STAMP + 3], [None], [STAMP + 7]]), f"x[0] - {STAMP}"),
        (TENSORS, "x[0] + x[1]"),
        (pa.array(RECORDS), "x.mu.pt"),
        (pa.array([[each] for each in RECORDS]), "x.mu.pt[0]"),
        (pa.array([{"a": 3}, {}, {"b": 7}], pa.map_(pa.string(), pa.int8())), "x.value[0]"),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_arrow_numbers_and_their_nulls(tmp_path, column, text):
    np.testing.assert_equal(read(parquet(tmp_path, column), text), [3, np.nan, 7])


def test_a_column_of_only_nulls(tmp_path):
    path = parquet(tmp_path, pa.nulls(2))
    assert read(path, "row", "(x > 0 || x == 'a') || row == 1").tolist() == [1]


@pytest.mark.parametrize(
    ("column", "cause"),
    [([b"\xff"], "not UTF-8"), ([[[1]]], "lists of lists"), ([["a"]], "lists of texts")],
)
def test_arrow_types_that_are_not_read_are_named(tmp_path, column, cause):
    with pytest.raises(InputError, match=f"'x' of .* holds .*{cause}"):
        read(parquet(tmp_path, column))


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({"header": "x y z"}, {}),
        ({"header": "x y z"}, {"separator": " ", "comment": "#"}),
        ({"header": "x y z"}, {"separator": " ", "skip_rows": 0}),
        ({"header": "x y z", "delimiter": ","}, {}),
        ({"header": "x, y, z"}, {}),
        ({"header": "x\ty\tz", "delimiter": "\t", "fmt": "%12.3f"}, {}),
        ({"header": "Made in May\n" * 60 + "x y z", "footer": "the 3 ends"}, {}),
        ({"header": "x y z\nm s kg"}, {"skip_rows": 0, "comment": "#"}),
        ({"header": "    x         y    z", "comments": "", "fmt": "%12.3f"}, {}),
        ({"header": "x\ty\tz", "comments": "", "delimiter": "\t\t "}, {}),
        ({"header": "x::y::z", "comments": "", "delimiter": "::"}, {"separator": "::"}),
        ({"header": "Muons,,\n,,\nx,y,z", "comments": "", "delimiter": ","}, {}),
        ({"header": "x|y|z", "comments": "", "delimiter": "|", "newline": "\r"}, {}),
        ({}, {"names": ["x", "y", "z"]}),
    ],
    ids=range(14),
)
def test_tables_from_savetxt(tmp_path, monkeypatch, options, layout):
    monkeypatch.setattr(csv, "BLOCK_CHARACTERS", 1000)
    np.savetxt(tmp_path / "a.txt", TABLE, **options)
    found = read(tmp_path / "a.txt", "x + z", **layout)
    np.testing.assert_allclose(found, TABLE[:, 0] + TABLE[:, 2], rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "layout", "expected"),
    [
        ("# x\n1\n2\n", {}, [1, 2]),
        ("Muons\nx\n1,5\n2,5\n", {"decimal": ","}, [1.5, 2.5]),
        ("w x\n1,5  2,5\n", {"decimal": ","}, [2.5]),
        ("w x y\n1  3\n4 5 6\n", {"separator": " "}, [np.nan, 5]),
        ('kind x\n"a  b"   1\n c 2\n', {}, [1, 2]),
        ('note,x\n"two\nlines",1\n5" disk,−2\n', {}, [1, -2]),
        (",x\n0,1\n1,2\n", {}, [1, 2]),
        ("#,x\n0,1\n1,2\n", {}, [1, 2]),
        ("Muons\n# w,x\n0,1\n", {}, [1]),
        ("My muons\nw x\n0 1\n", {}, [1]),
        ("w,x\n0,1,\n0,2,\n", {}, [1, 2]),
        ("x,2017,2018\n1,2,3\n", {}, [1]),
        ("x,tags\n1,a;b\n2,c;d\n", {}, [1, 2]),
        ("  w    x\n---  ---\n  0    1\n", {}, [1]),
        ("# made today\nw,x\n0,1\n", {}, [1]),
        ("w,x # names\n# note\n0,1 # first\n", {"comment": "#"}, [1]),
    ],
    ids=range(16),
)
def test_small_text_tables(tmp_path, text, layout, expected):
    np.testing.assert_equal(read(written(tmp_path, text), **layout), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.5 2.5\n3.5 4.5\n", "no line above it names its 2 fields"),
        ("x  y\n1  2\n3\n4  5\n", "Line 3 .* 1 fields, not 2"),
        ('x,note\n1,a\n2,"b\n3,c\n4,d\n', "Line 3 .* quote"),
        ('x,note\n1,"a"\n2,"b\n3,"c"\n', "Line 3 .* quote"),
    ],
)
def test_text_tables_that_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(written(tmp_path, text))


def test_a_table_of_thousands_of_columns(tmp_path):
    values = np.random.default_rng(0).integers(1000, size=(6, 6000))
    header = ",".join(f"c{n}" for n in range(6000))
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header=header, comments="")
    np.testing.assert_equal(read(tmp_path / "a.csv", "c0 - c5999"), values[:, 0] - values[:, -1])


@pytest.mark.parametrize("first", [STAMP, -STAMP, 2**64 - 9, 2**53 - 1])
def test_large_integers_in_csv_keep_every_digit(tmp_path, first):
    path = written(tmp_path, f"x,y\n{first},0\n,0\n{first + 2},0\n")
    np.testing.assert_equal(read(path, f"x - ({first})"), [0, np.nan, 2])


def test_small_integers_in_csv_stay_exact_in_products(tmp_path):
    path = written(tmp_path, "s,ns\n1700000000,1\n1700000000,2\n")
    assert read(path, "ns", f"s * 1000000000 + ns > {STAMP + 1}").tolist() == [2]


def test_a_missing_text_in_csv_fails_the_cut(tmp_path):
    path = written(tmp_path, 'x,kind\n1,GG\n2,\n3, "GT"\n4,NA\n')
    assert read(path, cut="kind != 'GG'").tolist() == read(path, cut="kind == 'GT'").tolist() == [3]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,0\n,\n\n3,0\n,\n\n",
        'x\n1\n""\n3\n""\n',
        "x\n1\n\n3\n\n",
        "x\ty\n1\t0\n\t\n3\t0\n\t",
        "x y\n1 0\n \n3 0\n \n",
    ],
    ids=range(5),
)
@pytest.mark.parametrize("block", [1, 1000])
def test_a_row_of_empty_cells_keeps_its_place_only_in_apply(tmp_path, monkeypatch, text, block):
    monkeypatch.setattr(csv, "BLOCK_CHARACTERS", block)
    path = written(tmp_path, text)
    analysis = (
        "[channels.s]\nfiles = 'a.txt'\n[features]\nx = 'x'\n"
        "[mismodelling]\nrange = [0.5, 2]\n[target]\nchannel = 's'"
    )
    np.testing.assert_equal(read_map_inputs(analysis, "s", path)["x"], [1, np.nan, 3, np.nan])
    assert read(path).tolist() == [1, 3]
