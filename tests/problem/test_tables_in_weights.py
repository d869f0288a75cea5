"""A table that the weights already hold, and the objects that a table does not cover."""

import awkward as ak
import jax
import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.advocate.input_notes import input_notes
from diffadvocate.errors import InputError
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.events.sums import weighted_sums
from diffadvocate.problem.weighting import Shape

EDGES = np.r_[-np.inf, np.log([1, 2, 3, 5]), np.inf]
SIGNAL, CONTROL = np.random.default_rng(0).normal([[-0.1], [0.7]], 0.6, (2, 4000))


def truth(x):
    return 0.95 + 0.04 * (x - 0.7)


def cell(x):
    return np.digitize(x, EDGES) - 1


VALUES = np.bincount(cell(CONTROL), truth(CONTROL)) / np.bincount(cell(CONTROL))


def problem_of(signal, in_weights=True):
    table = da.Table({"x": EDGES}, VALUES, 0.0005, calibration="c", in_weights=in_weights)
    assumed = da.Map(["x"], (0.8, 1.2), {"x": 0.05}, table=table)
    return da.Problem({"s": signal, "c": {"x": CONTROL}}, da.efficiency("s"), [], assumed)


@pytest.fixture(scope="module")
def sawtooth():
    problem = problem_of(da.Channel({"x": SIGNAL}, VALUES[cell(SIGNAL)]))
    return problem, da.bound(problem)


def test_the_sawtooth_is_that_of_the_plain_weights_measured_from_the_corrected_ones(sawtooth):
    problem, result = sawtooth
    correction = VALUES[cell(SIGNAL)].mean()
    assert result.down.limit <= truth(SIGNAL).mean() / correction - 1 < -0.005
    plain = da.bound(problem_of({"x": SIGNAL}, in_weights=False))
    for name, limit in da.verify(result, problem).items():
        assert limit == pytest.approx((1 + plain.sides[name].limit) / correction - 1, abs=1e-4)
        assert result.sides[name].proof.attained == pytest.approx(limit, abs=3e-4)


def test_w_is_the_factor_on_the_given_weights_also_when_saved(sawtooth, tmp_path):
    problem, result = sawtooth
    da.save_result(result, tmp_path / "out")
    events, held = {"x": SIGNAL}, VALUES[cell(SIGNAL)]
    whole = result.down.w.value("w", events)
    for w in (result.down.w, da.load_result(tmp_path / "out").down.w):
        np.testing.assert_allclose(w(events, like="s"), whole / held)
        np.testing.assert_allclose(w(events, like="c"), whole)
        with pytest.raises(InputError, match="but its calibration"):
            w(events)
    compiled = jax.jit(lambda w, x: w({"x": x}, like="s"))(result.down.w, SIGNAL)
    np.testing.assert_allclose(compiled, whole / held, rtol=1e-5)
    np.testing.assert_allclose(da.mismodelled(problem, result.down.w, "s").weights, whole)
    assert whole.sum() / held.sum() - 1 == pytest.approx(result.down.found, abs=1e-3)


@pytest.mark.slow
def test_a_network_and_compiled_passes_measure_from_the_given_weights(sawtooth, monkeypatch):
    problem, result = sawtooth
    wide = da.Table({"x": EDGES}, VALUES, 0.01, calibration="c", in_weights=True)
    loose = problem.with_maps(lambda assumed: assumed.restated(table=wide))
    found = da.bound(loose, "neural", directions="down").down.found
    assert found == pytest.approx(da.bound(loose, directions="down").down.found, rel=0.15)
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 100)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 1024)
    assert da.verify(result, problem)["down"] == pytest.approx(result.down.limit)
    monkeypatch.setattr("diffadvocate.events.stream.MOST_KEPT_BYTES", 0)
    assert da.verify(result, problem)["down"] == pytest.approx(result.down.limit)


@pytest.mark.parametrize("kind", ["host", "compiled", "each", "twice", "moved"])
def test_sums_and_their_errors_are_those_of_w_over_the_table(kind, monkeypatch):
    if kind == "compiled":
        monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 100)
        monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 1024)
    columns, uses, shapes = {"x": SIGNAL}, [da.Apply("w")], {"w": Shape(1.1)}
    ratio = 1.1 / VALUES[cell(SIGNAL)]
    if kind == "each":
        counts = np.tile([0, 1, 3], 1000)
        columns, uses = {"x": ak.unflatten(SIGNAL, counts)}, [da.Apply("w", each=True)]
        ratio = ak.to_numpy(ak.prod(ak.unflatten(ratio, counts), axis=1))
    if kind == "twice":
        columns, uses = columns | {"y": CONTROL}, [*uses, da.Apply("w", x="y")]
        ratio = ratio * 1.1 / VALUES[cell(CONTROL)]
    u, passed = np.random.default_rng(1).uniform(0.5, 2, len(ratio)), np.ones(len(ratio))
    problem = problem_of(da.Channel(columns, u, uses))
    if kind == "moved":
        maps = {"w": problem.mismodelling, "shift": da.Shift([], (-1, 1), of="x", channels=["s"])}
        channels = problem.channels | {"s": da.Channel(columns, u, uses, lambda e: e["x"] > 0)}
        problem = problem.replace(channels=channels, mismodelling=maps)
        shapes, passed = shapes | {"shift": Shape(0.1)}, SIGNAL > 0
        ratio = ratio * (SIGNAL > -0.1)
    sample = Sample(problem)
    mean = u @ ratio / (u @ passed)
    shifts = sample.read_shifts("all", weighted_sums(sample, "all", shapes)).shifts
    assert shifts[0] == pytest.approx(mean - 1)
    error = np.linalg.norm(u * (ratio - mean * passed)) / (u @ passed)
    assert Noise(sample, "all", shapes).covariance()[0, 0] ** 0.5 == pytest.approx(error)


def tabled(pt, edges, values=0.9, each=None, **options):
    table = da.Table({"pt": edges}, values, 0.05, **options)
    assumed = da.Map(["pt"], (0.5, 1.5), {"pt": 0.001}, table=table)
    signal = da.Channel({"pt": pt}, apply=[da.Apply("w", each=each)])
    return da.Problem({"s": signal}, da.efficiency("s"), [], assumed)


PT = np.linspace(10.05, 109.95, 1000)


@pytest.mark.parametrize(("outside", "held"), [("nearest", 0.9), ("one", 1.0)])
def test_outside_the_edges_the_weights_hold_what_was_said(outside, held):
    sample = Sample(tabled(PT, [20, 60, 110], in_weights=True, outside=outside))
    signal, *points = weighted_sums(sample, "all", {"w": Shape(1.0)})
    assert signal == pytest.approx(0.1 / held + 0.9 / 0.9)
    assert sum(points) == pytest.approx(1)


def test_without_that_it_is_refused():
    problem = tabled(PT, [20, 60, 110], in_weights=True)
    with pytest.raises(InputError, match=r'100 of its objects.*"nearest".*"one"'):
        da.bound(problem)
    with pytest.raises(InputError, match="a table with `in_weights`"):
        da.limit(problem, "up")


@pytest.mark.parametrize("each", [None, True])
def test_objects_of_which_the_table_says_nothing_are_counted(each):
    pt = ak.unflatten(PT, np.tile([0, 1, 3], 250)) if each else PT
    problem = tabled(pt, [20, 40, 60, 80, np.inf], [0.9, np.nan, 0.9, 0.9], each)
    assert input_notes(Sample(problem)) == [
        "The table of 'w' says nothing of 600 of the 1,000 objects in 's': 100 outside the table, "
        "200 in empty bins and 300 in bins with an infinite edge. They are left to the range and "
        "slopes."
    ]


@pytest.mark.parametrize(
    ("pt", "edges", "cause"),
    [
        (PT, [-2.5, 0, 2.5], r"100% of the objects lie outside.*10\.05 to 110.*\[-2.5, 0, 2.5\]"),
        (PT, [0, 20_000, 50_000], r"50 times under.*\[0, 20000, 50000\]"),
        (1000 * PT, [10, 20, 50, np.inf], r"50 times beyond.*\[10, 20, 50, inf\]"),
    ],
)
def test_a_table_in_another_order_or_unit_is_refused(pt, edges, cause):
    with pytest.raises(InputError, match=f"does not fit the feature 'pt'.*{cause}"):
        da.bound(tabled(pt, edges))


def test_a_last_edge_far_beyond_the_events_is_no_other_unit():
    assert input_notes(Sample(tabled(PT, [10, 50, 1e6]))) == []
