"""Tables from ROOT histograms and from correctionlib's JSON."""

import gzip
import json

import numpy as np
import pytest
import uproot
from uproot.writing.identify import to_TAxis, to_TH2x

import diffadvocate as da

EDGES = np.array([-2.0, 0, 2]), np.array([10.0, 20, 50, 100])
VALUES = np.array([[0.90, 0.95, 1.00], [0.92, 0.97, 1.02]])
AXES = ["eta", "pt"]
YEAR = {"year": "2018", "syst": "sf"}


def histogram(values, errors=None, edges=EDGES):
    axes = [to_TAxis("axis", "", len(e) - 1, e[0], e[-1], e) for e in edges]
    contents = np.pad(values, 1).T.ravel()
    squares = np.zeros(0) if errors is None else np.pad(errors**2, 1).T.ravel()
    return to_TH2x(None, "", contents, *[1.0] * 8, squares, *axes)


def nested(values, last_edges=(10.0, 20.0, 50.0, "inf")):
    def binning(name, edges, content):
        node = {"nodetype": "binning", "flow": "clamp"}
        return node | {"input": name, "edges": edges, "content": content}

    rows = zip(([10.0, 20.0, 50.0, "inf"], list(last_edges)), values.tolist(), strict=True)
    return binning("e", {"n": 2, "low": -2.0, "high": 2.0}, [binning("p", *row) for row in rows])


def category(name, **content):
    items = [{"key": key.strip("_"), "value": value} for key, value in content.items()]
    return {"nodetype": "category", "input": name, "content": items}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with uproot.recreate("sf.root") as file:
        file["ratio"], file["bare"] = histogram(VALUES, VALUES / 100), histogram(VALUES)
        file["counts"] = histogram(VALUES, VALUES**0.5)
        file["data"] = histogram(0.5 * VALUES, 0.015 * VALUES)
        file["other"] = histogram(VALUES, VALUES / 100, (EDGES[0], 2 * EDGES[1]))
    with uproot.recreate("mc.root") as file:
        file["mc"] = histogram(np.full((2, 3), 0.5), np.full((2, 3), 0.02))
    tables = {"sf": VALUES, "up": VALUES + 0.01, "down": VALUES - 0.02, "stat": VALUES / 100}
    formula = {"nodetype": "formula", "expression": "x", "parser": "TFormula", "variables": ["p"]}
    years = category(
        "year",
        _2018=category("syst", **{name: nested(each) for name, each in tables.items()}),
        ragged=nested(VALUES, (10.0, 30.0, 50.0, "inf")),
        formula=formula,
    )
    types = {"year": "string", "e": "real", "p": "real", "syst": "string"}
    inputs = [{"name": name, "type": kind} for name, kind in types.items()]
    output = {"name": "sf", "type": "real"}
    correction = {"name": "id", "version": 1, "inputs": inputs, "output": output, "data": years}
    with gzip.open("sf.json.gz", "wt") as file:
        json.dump({"schema_version": 2, "corrections": [correction]}, file)
    (tmp_path / "sf.pkl").write_text("x")


def test_a_histogram_in_another_unit():
    table = da.load_table("sf.root", "ratio", AXES, scale={"pt": 1000}, in_weights=True)
    assert table.edges["pt"].tolist() == [1e4, 2e4, 5e4, 1e5]
    assert table.in_weights
    np.testing.assert_allclose([table.values, table.errors], [VALUES, VALUES / 100])
    np.testing.assert_allclose(da.load_table("sf.root", "bare", AXES, error=0.02).errors, 0.02)


def test_a_pair_of_histograms():
    simulation = {"file": "mc.root", "name": "mc"}
    table = da.load_table("sf.root", axes=AXES, data="data", simulation=simulation)
    np.testing.assert_allclose([table.values, table.errors], [VALUES, 0.05 * VALUES])


def test_a_correction_with_its_variations():
    variations = [
        {"input": "syst", "error": "stat"},
        {"input": "syst", "up": "up", "down": "down", "correlated": True},
    ]
    axes = {"p": "pt", "e": "eta"}
    table = da.load_table("sf.json.gz", "id", axes, inputs=YEAR, variations=variations)
    assert [each.tolist() for each in table.edges.values()] == [[10, 20, 50, np.inf], [-2, 0, 2]]
    np.testing.assert_allclose([table.values, table.errors], [VALUES.T, VALUES.T / 100])
    np.testing.assert_allclose(table.correlated["syst = up or down"], 0.02)
    row = da.load_table("sf.json.gz", "id", ["pt"], inputs=YEAR | {"e": 1}, error=0.1)
    assert row.values.tolist() == VALUES[1].tolist()


@pytest.mark.parametrize(
    ("file", "name", "options", "message"),
    [
        ("sf.root", "bare", {}, "Sumw2"),
        ("sf.root", "counts", {}, "Sumw2"),
        ("sf.root", "raito", {}, "Did you mean 'ratio'"),
        ("sf.root", "ratio", {"axes": ["pt"]}, "has 2 axes"),
        ("sf.root", "ratio", {"scale": {"p": 2}}, "Unknown axis 'p'"),
        ("sf.root", None, {"data": "data", "simulation": "other"}, "different edges"),
        ("sf.pkl", "ratio", {}, "pickle.*ROOT file"),
        ("sf.json.gz", "id", {"inputs": YEAR}, "without errors"),
        ("sf.json.gz", "id", {"inputs": {"year": 2018}}, "'year' needs .* text"),
        ("sf.json.gz", "id", {"inputs": YEAR | {"year": "2017"}}, "Did you mean '2018'"),
        ("sf.json.gz", "id", {"inputs": YEAR | {"year": "ragged"}}, "is ragged"),
        ("sf.json.gz", "id", {"inputs": YEAR | {"year": "formula"}}, "formula node"),
        (
            "sf.json.gz",
            "id",
            {"inputs": YEAR, "variations": [{"input": "syst", "up": "stat"}]},
            "seems to hold errors",
        ),
    ],
)
def test_refusals(file, name, options, message):
    with pytest.raises(da.InputError, match=message):
        da.load_table(file, name, **{"axes": AXES} | options)
