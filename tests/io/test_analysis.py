import hashlib
import os
import tomllib
from functools import partial

import awkward as ak
import numpy as np
import pytest
import uproot

from diffadvocate.errors import InputError
from diffadvocate.events.sample import Sample
from diffadvocate.io.analysis import load_analysis, read_analysis, read_map_inputs
from diffadvocate.io.analysis.starting import starting_file
from diffadvocate.io.events.writing import write_events
from diffadvocate.problem.channel import Apply

SIZE = 600
BASIC = """
[channels.signal]
files = "mc/signal_*.npz"
cut = "L1_PT > 1 && !(eta > 4)"
weight = "sweight * 2"

[channels.jpsi]
files = ["mc/jpsi.npz"]
define = { L1_PT = "L1_PT / 1000", L2_PT = "L2_PT / 1000" }

[define]
pt_sum = "L1_PT + L2_PT"

[features]
pt = "L1_PT"

[mismodelling]
range = [0, 2]
max_slope = { pt = 0.25 }

[target]
channel = "signal"

[[checks]]
channel = "jpsi"
tolerance = 0.03
"""
MAPS = """
[channels.mumu]
files = "mc/signal_1.npz"
apply = [{ map = "muon", pt = "L1_PT" }, { map = "muon", pt = "2 * L2_PT" }]
[channels.ee]
files = "mc/signal_2.npz"
apply = { map = "electron" }
[channels.perfect]
files = "mc/jpsi.npz"
apply = []

[maps.muon]
features = ["pt", "eta"]
range = [0.8, 1.2]
max_slope = { pt = 0.1 }
resolution = { eta = 0.5 }
[maps.electron]
features = "eta"
range = [0.5, 1.5]

[target]
name = "double ratio"
channel = ["mumu", "perfect"]
relative_to = ["ee", "perfect"]

[[checks]]
channel = "mumu"
relative_to = "ee"
per_bin = true
bins = [{ of = "min(L1_PT, L2_PT)", count = 2 }, { of = "eta", edges = [-inf, 3, inf] }]
tolerance = [0.01, 0.02, 0.03, 0.04]
[[checks]]
channel = "ee"
observed = 1.02
error = 0.01
n_sigma = 3
[[checks]]
channel = "mumu"
interval = [-0.01, 0.05]

[[spectators]]
channel = "ee"
mean = "L1_PT**2"

[[candidates]]
channel = "mumu"
bins = { of = "L1_PT - L2_PT", count = 3 }
tolerance = 0.02
"""


@pytest.fixture
def events(tmp_path):
    random = np.random.default_rng(1)
    samples = {}
    for name, unit in (("signal_1", 1), ("signal_2", 1), ("jpsi", 1000)):
        samples[name] = {
            "L1_PT": unit * random.gamma(2, 1, SIZE),
            "L2_PT": unit * random.gamma(2, 1, SIZE),
            "eta": random.uniform(2, 5, SIZE),
            "sweight": random.normal(1, 0.7, SIZE),
            "gap": np.where(np.arange(SIZE) % 100 == 7, np.nan, 1.0),
        }
        write_events(tmp_path / "mc" / f"{name}.npz", samples[name])
    return samples


@pytest.fixture
def saved(tmp_path, events):
    def save(text, encoding="utf-8"):
        (tmp_path / "analysis.toml").write_text(text, encoding)
        return tmp_path / "analysis.toml"

    return save


def test_cuts_weights_globs_and_definitions(saved, events):
    analysis = read_analysis(saved(BASIC, "utf-8-sig"))
    both = {
        name: np.concatenate([events["signal_1"][name], events["signal_2"][name]])
        for name in events["jpsi"]
    }
    kept = (both["L1_PT"] > 1) & (both["eta"] <= 4)
    (signal,) = analysis.problem.channels["signal"].slices("signal")
    (jpsi,) = analysis.problem.channels["jpsi"].slices("jpsi")
    np.testing.assert_array_equal(signal["pt"], both["L1_PT"][kept])
    np.testing.assert_array_equal(signal.weights, 2 * both["sweight"][kept])
    assert signal.weights.min() < 0
    expected = (events["jpsi"]["L1_PT"] + events["jpsi"]["L2_PT"]) / 1000
    np.testing.assert_allclose(jpsi["pt_sum"], expected)
    assert analysis.text == BASIC
    assert analysis.rows_read == {"signal": 2 * SIZE, "jpsi": SIZE}
    assert list(analysis.fingerprints()) == ["mc/signal_1.npz", "mc/signal_2.npz", "mc/jpsi.npz"]


def test_named_maps_ratios_and_every_form_of_check(saved, events):
    problem = load_analysis(saved(MAPS))
    assert problem.applications("mumu")[1] == Apply("muon", pt="2 * L2_PT")
    assert problem.applications("perfect") == ()
    assert problem.maps["muon"].resolution == {"eta": 0.5}
    assert problem.target.name == "double ratio"
    assert [term.channel for term in problem.target.sums] == ["mumu", "perfect", "ee", "perfect"]
    assert [term.size for term in problem.checks[0].measurement.sums] == [4, 4]
    assert problem.spectators[0].name == "mean L1_PT**2 of ee"
    sample = Sample(problem)
    lows, highs = [-0.01, -0.02, -0.03, -0.04, -0.01, -0.01], [0.01, 0.02, 0.03, 0.04, 0.05, 0.05]
    np.testing.assert_allclose(sample.intervals, [lows, highs])
    np.testing.assert_allclose(sample.nominal[-1], np.mean(events["signal_2"]["L1_PT"] ** 2), 1e-6)
    difference = problem.channels["mumu"].columns["L1_PT - L2_PT"][:]
    np.testing.assert_allclose(
        difference, events["signal_1"]["L1_PT"] - events["signal_1"]["L2_PT"]
    )


def test_an_interval_for_each_bin(saved):
    keys = "bins = { of = 'eta', count = 2 }\ninterval = [[-0.02, 0.01], [-0.01, 0.03]]"
    sample = Sample(load_analysis(saved(BASIC.replace("tolerance = 0.03", keys))))
    np.testing.assert_allclose(sample.intervals.T, [[-0.02, 0.01], [-0.01, 0.03]])


def test_unused_definitions_fail_only_when_read(saved):
    text = BASIC.replace("[define]", '[define]\nholed = "gap"\nabsent = "K_PT"')
    columns = load_analysis(saved(text)).channels["jpsi"].columns
    assert "absent" not in columns
    assert len(columns["holed"]) == SIZE
    with pytest.raises(InputError, match=f"6 of {SIZE} rows"):
        columns["holed"][:]


def test_a_file_that_changes_between_passes_is_refused(saved, events, tmp_path):
    columns = load_analysis(saved(BASIC)).channels["jpsi"].columns
    write_events(tmp_path / "mc/jpsi.npz", {name: v[::2] for name, v in events["jpsi"].items()})
    with pytest.raises(InputError, match="changed during the run"):
        columns["pt_sum"][:]


def test_a_fingerprint_is_of_the_file_as_it_was_read(saved, tmp_path):
    analysis, file = read_analysis(saved(BASIC)), tmp_path / "mc/jpsi.npz"
    as_read = hashlib.sha256(file.read_bytes()).hexdigest()
    write_events(file, {"x": [1.0]})
    assert analysis.fingerprints()["mc/jpsi.npz"]["sha256"] == as_read
    file.unlink()
    assert analysis.fingerprints()["mc/jpsi.npz"]["sha256"] == as_read


@pytest.mark.parametrize("reader", ["analysis", "apply"])
def test_a_file_that_changes_while_it_is_read_is_refused(saved, tmp_path, reader):
    path, file = saved(BASIC), tmp_path / "mc/jpsi.npz"
    before = file.stat()

    def rewrite_with_the_same_size_and_time(*_):
        file.write_bytes(file.read_bytes())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    read = partial(read_analysis, path)
    if reader == "apply":
        read = partial(read_map_inputs, BASIC, "jpsi", file)
    with pytest.raises(InputError, match=r"jpsi\.npz changed during the run"):
        read(progress=rewrite_with_the_same_size_and_time)


def test_a_channel_may_replace_a_feature(saved, events):
    text = BASIC.replace("define = { ", 'define = { pt = "eta", ')
    found = load_analysis(saved(text)).channels["jpsi"].columns["pt"][:]
    np.testing.assert_array_equal(found, events["jpsi"]["eta"])


def test_rows_that_a_cut_cannot_decide_are_counted_aloud(saved, caplog):
    text = BASIC.replace("L1_PT > 1 && !(eta > 4)", "gap > 0").replace("sweight * 2", "gap")
    assert len(load_analysis(saved(text)).channels["signal"].columns["pt"]) == 2 * SIZE - 12
    assert f"12 of {2 * SIZE} rows fail the cut" in caplog.text


def test_progress_rises_to_the_total(saved):
    calls = []
    load_analysis(saved(BASIC), lambda *call: calls.append(call))
    _, done, totals = zip(*calls, strict=True)
    assert list(done) == sorted(done)
    assert 0 < done[0] < done[-1] == totals[-1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mc/jpsi.npz", "mc/jspi.npz", r"jpsi\.files: Unknown file.*Did you mean 'jpsi.npz'"),
        ("mc/jpsi.npz", "data/jpsi.npz", "no folder"),
        ("mc/jpsi.npz", "mc", "is a folder"),
        ("mc/jpsi.npz", "analysis.toml", "format .* is unknown"),
        ("mc/jpsi.npz", "a.root:Tuple/DecayTree", 'tree = "Tuple/DecayTree"'),
        ("mc/jpsi.npz", "root://example.invalid//a.root", "is a URL"),
        ('"mc/jpsi.npz"', '"mc/jpsi.npz", "mc/j*"', "named twice"),
        ("signal_*", "sgnl_*", "No file matches"),
        ("tolerance", "tolerence", "checks #1: Unknown key.*Did you mean 'tolerance'"),
        ("[target]", "[Target]", "Did you mean 'target'"),
        ("range = [0, 2]", "", r"mismodelling\.range is missing"),
        ("[0, 2]", "[2, 0]", "mismodelling: The range"),
        ("{ pt = 0.25 }", "0.25", "max_slope must be a table"),
        ("{ pt = 0.25 }", "{ pT = 0.25 }", "Did you mean 'pt'"),
        ("0.03", "'3%'", "must be a number"),
        ("0.03", "nan", "not nan"),
        ("0.03", "0,03", "not valid TOML.*\n  tolerance = 0,03"),
        ("0.03", "[0.01, 0.02]", "1 bins but 2"),
        ("0.03", "0.03\nbins = { of = 'pt', count = 5000 }", "use 1 to"),
        ('channel = "jpsi"', 'channel = "jspi"', "checks #1: .*Did you mean 'jpsi'"),
        ('channel = "signal"', 'channel = "signal"\nmean = "pt"\nrelative_to = "jpsi"', "A mean"),
        ('pt = "L1_PT"', 'pt = "L1_PTT"', r"definition of 'pt'.*signal_1\.npz.*mean 'L1_PT'"),
        ('pt = "L1_PT"', 'pt = "L1_PT +"', r"features\.pt: Cannot read"),
        ("[define]", "[define]\npt = 'eta'", "in both"),
        ("[target]", "[maps.a]\nrange = [0, 2]\n[target]", "not both"),
        ("L1_PT > 1", "L1_PT > 1000", "leaves none of the 1200"),
        ("L1_PT > 1 &&", "eta *", "not true or false"),
        (
            'L1_PT > 1 && !(eta > 4)"\nweight = "',
            'eta > 0"\nweight = "gap * ',
            "12 of 1200.*gap = nan",
        ),
        (
            "0.03",
            "0.03\n[[candidates]]\nchannel = 'jpsi'\nmean = 'et'\ntolerance = 1",
            "mean 'eta'",
        ),
    ],
)
def test_faults_name_the_file_and_the_cure(saved, old, new, message):
    assert old in BASIC
    with pytest.raises(InputError, match=rf"analysis\.toml: .*{message}"):
        load_analysis(saved(BASIC.replace(old, new)))


def test_an_event_file_is_no_analysis_file(events, tmp_path):
    with pytest.raises(InputError, match="diffadvocate init"):
        load_analysis(tmp_path / "mc/jpsi.npz")


def test_map_inputs_keep_every_row(tmp_path):
    write_events(tmp_path / "new.npz", {"L1_PT": [500, np.nan], "L2_PT": [1, 2], "eta": [3, 9]})
    for channel, first in (("signal", 500), ("jpsi", 0.5)):
        inputs = read_map_inputs(BASIC, channel, tmp_path / "new.npz")
        np.testing.assert_equal(inputs, {"pt": [first, np.nan]})
    inputs = read_map_inputs(MAPS, "mumu", tmp_path / "new.npz")
    np.testing.assert_equal(inputs, {"L1_PT": [500, np.nan], "eta": [3, 9], "2 * L2_PT": [2, 4]})


def test_map_inputs_come_from_the_only_tree_whatever_its_name(tmp_path):
    write_events(tmp_path / "new.root", {"L1_PT": [1.0, 2.0]})
    text = BASIC.replace("cut =", 'tree = "Tuple/Other"\ncut =')
    assert read_map_inputs(text, "signal", tmp_path / "new.root")["pt"].tolist() == [1, 2]


def test_the_starting_file_works_from_another_folder(tmp_path, events, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study").mkdir()
    path = tmp_path / "study" / "analysis.toml"
    path.write_text(starting_file(["mc/signal_2.npz", "mc/signal_*.npz"], "study"))
    problem = load_analysis(path)
    assert [survey.size for survey in Sample(problem).surveys.values()] == [SIZE, 2 * SIZE]
    assert problem.maps["w"].features == ("L1_PT", "L2_PT")
    assert problem.channels["signal"].weights == "sweight"
    assert len(problem.checks) == 1
    assert "../mc/signal_*.npz" in path.read_text()


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"mu_PX": [1, 2, 4], "mu_PY": [0, 1, 2]}, {"mu_PT": "hypot(mu_PX, mu_PY)"}),
        ({"pt": [1, 1, 1], "bad": [1, np.nan, 2], "q 2": [1, 2, 3]}, {"q_2": "`q 2`"}),
        ({"Jet_pt": ak.Array([[1.0], [], [3.0, 2.0]])}, {"first_Jet_pt": "Jet_pt[0]"}),
    ],
)
def test_the_starting_file_finds_usable_features(tmp_path, columns, features):
    with uproot.recreate(tmp_path / "2018 μ.root") as file:
        file.mktree("Lumi", {"x": np.array([1.0])})
        file.mktree("Events", {name: ak.Array(values) for name, values in columns.items()})
    path = tmp_path / "analysis.toml"
    path.write_text(starting_file([tmp_path / "2018 μ.root"], tmp_path), "utf-8")
    assert tomllib.loads(path.read_text("utf-8"))["features"].items() >= features.items()
    assert load_analysis(path).target.name == "sample_2018 efficiency"


def test_a_starting_file_without_a_feature_says_why(tmp_path):
    write_events(tmp_path / "a.npz", {"x": [1, 1, 1]})
    text = starting_file([tmp_path / "a.npz"], tmp_path)
    assert "hardly varies" in text.replace("\n# ", " ")
    assert tomllib.loads(text)["channels"]["a"]["files"] == "a.npz"
