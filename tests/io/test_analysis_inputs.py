"""Data, lists, shared events and the kinds of mismodelling, from the analysis file."""

import awkward as ak
import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.events.changed.uses import changed
from diffadvocate.events.sample import Sample
from diffadvocate.io.analysis import read_analysis, read_map_inputs
from diffadvocate.io.analysis.assembly import named_files
from diffadvocate.io.analysis.schema import parse_analysis

SIZE = 3000
HEAD = '[channels.s]\nfiles = "a.npz"\n{}\n[target]\nchannel = "s"\n{}\n[mismodelling]\n'
MAP = 'features = "y"\nrange = [0.5, 1.5]\nmax_slope = { y = 0.2 }\n'
SHAPE = '[[checks]]\nchannel = "s"\nrelative_to = "s"\nbins = { of = "x", edges = [0, 3, inf] }\n'
SCALE = 'kind = "scale"\nfeatures = []\nrange = [-0.02, 0.02]\nof = "x"\n'


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, samples = np.random.default_rng(0), {}
    for name in "abc":
        x, y = random.gamma(3, 1, SIZE), random.uniform(0, 4, SIZE)
        pairs = random.uniform(0, 40, (SIZE, 2))
        samples[name] = {"x": x, "y": y, "gap": np.where(y < 1, np.nan, y), "pair": pairs}
        np.savez(f"{name}.npz", **samples[name])
    return samples


@pytest.fixture
def read(events, tmp_path):
    def read(rest, channel="", target=""):
        (tmp_path / "a.toml").write_text(HEAD.format(channel, target) + rest)
        return read_analysis("a.toml")

    return read


def selected(channel, column):
    (part,) = channel.slices("s")
    return part[column][part.passed], part.weights[part.passed]


def test_data_on_the_same_events_share_their_rows(read, events):
    one = 'data = { files = "b.npz", cut = "z > 1", weight = "gap", define = { z = "y" } }\n'
    two = 'data = { files = ["./b.npz", "c.npz"], cut = "z > 1", define = { z = "x" } }\n'
    analysis = read(MAP + SHAPE + one + SHAPE + two)
    first, second = (check.data["s"] for check in analysis.problem.checks)
    assert first.columns is second.columns
    b, both = events["b"], np.r_[events["b"]["x"], events["c"]["x"]]
    np.testing.assert_equal(selected(first, "x"), (b["x"][b["y"] > 1], b["y"][b["y"] > 1]))
    np.testing.assert_equal(selected(second, "x")[0], both[both > 1])
    assert list(analysis.fingerprints()) == ["a.npz", "b.npz", "c.npz"]


def test_a_covariance_from_a_file(read, tmp_path):
    np.savetxt("c.csv", [[4e-4, 1e-4], [1e-4, 9e-4]], delimiter=",")
    analysis = read(MAP + SHAPE + 'observed = [1, 1.1]\ncovariance = "c.csv"')
    assert analysis.problem.checks[0].covariance.tolist() == [[4e-4, 1e-4], [1e-4, 9e-4]]
    assert analysis.files["checks #1.covariance"] == [tmp_path / "c.csv"]


def test_lists(read, events):
    use = 'apply = { each = "pair > 20", y = "sqrt(pair - 20) + x" }'
    analysis, a = read(MAP, f'cut = "x > 2"\n{use}'), events["a"]
    columns, pairs = analysis.problem.channels["s"].columns, a["pair"][a["x"] > 2]
    assert columns["pair > 20"][5:9].tolist() == (pairs[5:9] > 20).tolist()
    assert len(columns["sqrt(pair - 20) + x"]) == len(pairs)
    inputs = read_map_inputs(analysis.text, "s", "a.npz")
    assert ak.sum(np.isnan(inputs["sqrt(pair - 20) + x"])) == np.sum(a["pair"] < 20)


def test_channels_in_one_file_number_their_events_alike(read, events):
    others = '[channels.t]\nfiles = ["b.npz", "a.npz"]\n[channels.u]\nfiles = "c.npz"'
    s, t, u = read(MAP + others, 'cut = "x > 2"').problem.channels.values()
    own, theirs = (each.columns[each.event_id][:] for each in (s, t))
    np.testing.assert_equal(own, theirs[SIZE:][events["a"]["x"] > 2])
    assert len(set(theirs)) == 2 * SIZE
    assert u.event_id is None


def test_a_cut_and_a_mean_follow_a_move_but_data_do_not(read, events):
    check = '[[checks]]\nchannel = "s"\nmean = "r"\n'
    check += 'data = { files = "b.npz", define = { gap = "y" } }\n'
    rest = SCALE + check + '[define]\nr = "hypot(x, gap)"'
    problem = read(rest, 'cut = "max(pair) > 9 && y > 1 && r > 4"').problem
    (part,) = problem.channels["s"].slices("s")
    moved, a, b = changed(part, [da.Change(steps={"x": 0.5})]), events["a"], events["b"]
    r = np.hypot(a["x"] + 0.5, a["y"])[(a["pair"].max(1) > 9) & (a["y"] > 1)]
    quantity = problem.checks[0].measurement.sums[0].of
    np.testing.assert_allclose(moved.values_of(quantity)[moved.passed], r[r > 4])
    (data,) = problem.checks[0].data["s"].slices("s")
    np.testing.assert_allclose(data.values_of(quantity), np.hypot(b["x"], b["y"]))


@pytest.mark.parametrize("kind", ["scale", "widening", "spectrum", "like", "flat"])
def test_a_kind_gives_what_it_gives_in_python(read, events, kind):
    a, b = ({name: events[each][name] for name in "xy"} for each in "ab")
    smooth, keys = (["y"], (0, 1.5), {"y": 0.2}), MAP.replace("0.5", "0")
    constant = SCALE.replace("scale", kind)
    hidden = keys + 'kind = "background"\nhides_in = "s"\n'
    spans = {"x": (0, 6), "y": (0, 4)}
    text, stated = {
        "scale": (constant, da.Scale([], (-0.02, 0.02), of="x")),
        "widening": (constant + "about = 'y'", da.Widening([], (-0.02, 0.02), of="x", about="y")),
        "spectrum": (
            keys + 'kind = "spectrum"\nchannel = "s"',
            da.PhysicsModel(*smooth, channel="s"),
        ),
        "like": (
            hidden + 'like = { files = "b.npz" }',
            da.Background(*smooth, hides_in="s", like=b),
        ),
        "flat": (
            hidden + "flat_over = { x = [0, 6], y = [0, 4] }",
            da.Background(*smooth, hides_in="s", flat_over=spans),
        ),
    }[kind]
    from_file = read(text, 'cut = "x + y > 4"', 'mean = "x * y"').problem
    channel = da.Channel(a, cut=lambda e: e["x"] + e["y"] > 4)
    in_python = da.Problem({"s": channel}, da.mean("s", lambda e: e["x"] * e["y"]), [], stated)
    first, second = (da.bound(each).up for each in (from_file, in_python))
    # Where nothing moves, the file drops the rows that fail the cut, which changes the split.
    figure = "found" if first.limit is None else "limit"
    assert getattr(first, figure) > 0
    assert getattr(first, figure) == pytest.approx(getattr(second, figure), rel=1e-3)


@pytest.mark.parametrize(
    ("rest", "channel", "message"),
    [
        (MAP + SHAPE + 'data = { files = "b.npz", weight = "sw" }', "", r"checks #1.*'sw'.*b\.npz"),
        (MAP + SHAPE + 'data = { files = "b.npz", cut = "x < 0" }', "", "leaves none"),
        (MAP + SHAPE + 'data = { t = { files = "b.npz" } }', "", "Unknown channel 't'"),
        (
            MAP
            + SHAPE
            + 'data = { files = "b.npz" }\n'
            + SHAPE
            + 'data = { files = "b.npz", define = { x = "y" } }',
            "",
            "define 'x' differently",
        ),
        (MAP + SHAPE + "observed = 1\ncovariance = [[1, 2], [2, 1]]", "", "not positive"),
        (
            MAP + "table = { file = 'b.npz', name = 'h' }",
            "",
            r"mismodelling\.table\.axes is missing",
        ),
        (MAP + 'kind = "scael"', "", "Did you mean 'scale'"),
        (MAP, 'apply = { each = "x > 1" }', "each entry of a list"),
        (SCALE, 'cut = "any(pair > x)"', "lists cannot follow"),
        (SCALE, 'cut = "y > 1"\napply = { x = "y / 1000" }', "would not follow"),
        (SCALE, 'apply = { xx = "y" }', "Unknown column 'xx'"),
    ],
)
def test_refusals(read, rest, channel, message):
    with pytest.raises(da.InputError, match=message):
        read(rest, channel)


def test_an_observable_follows_a_move_beside_unmoved_columns(read, events):
    angles = '[define]\ncos_theta_k = "tanh(r - y)"\ncos_theta_l = "0"\nphi = "0"\nr = "x + y"'
    rest = SCALE.replace('"x"', '"r"') + 'unmoved = "y"\n' + angles
    problem = read(rest, target='observable = "FL"').problem
    (part,) = problem.channels["s"].slices("s")
    moment = problem.target.sums[0].of
    moved = changed(part, [da.Change(steps={"r": -1.0})]).values_of(moment)
    by_hand = {"cos_theta_k": np.tanh(events["a"]["x"] - 1), "cos_theta_l": np.zeros(SIZE)}
    expected = moment.function(by_hand | {"phi": np.zeros(SIZE)})
    np.testing.assert_allclose(moved, expected, atol=1e-5)


def test_every_named_file_is_guarded():
    table = 'table = { file = "t.root", axes = "y", data = "d", simulation = { file = "m.root", '
    text = HEAD.format("", "") + MAP + table + 'name = "m" } }\n'
    text += SHAPE + 'data = { s = { files = "d*" } }\n' + SHAPE + 'covariance = "c.npy"'
    assert named_files(parse_analysis(text)) == ["a.npz", "d*", "t.root", "m.root", "c.npy"]


def test_a_correlation_between_checks(read):
    first = SHAPE + 'name = "shape"\nobserved = [1, 1.1]\nerror = [0.02, 0.03]\n'
    second = '[[checks]]\nchannel = "s"\nobserved = 1\nerror = 0.1\n'
    for stated, expected in (("0.5", [1e-3, 1.5e-3]), ("[[0.5, -0.2]]", [1e-3, -6e-4])):
        problem = read(f"{MAP}{first}{second}correlation = {{ shape = {stated} }}").problem
        covariance = Sample(problem).observed.covariance
        np.testing.assert_allclose(covariance[2], [*expected, 0.01])
        np.testing.assert_allclose(covariance[:2, 2], expected)


def test_bins_on_one_channel_of_a_ratio(read, events):
    target = 'relative_to = "n"\nbins = { of = "y", edges = [0, 1, 4], channels = "n" }'
    problem = read(MAP + '[channels.n]\nfiles = "b.npz"\n', target=target).problem
    assert [(term.channel, term.size) for term in problem.target.sums] == [("s", 1), ("n", 2)]
    low, _ = da.bound(problem, directions="up").bins
    w, y = low.up.w, events["b"]["y"]
    shift = w(events["a"]).mean() / w({"y": y[y < 1]}).mean() - 1
    assert 0.3 < shift == pytest.approx(low.up.found, abs=4 * low.up.found_error)
