"""A map that applies to any number of objects, against the same events handled by hand."""

import dataclasses
import math

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import diffadvocate as da
from diffadvocate.advocate.proof.ledger import Ledger
from diffadvocate.advocate.proof.search.anchors import find_anchors
from diffadvocate.advocate.proof.search.supports import find_support
from diffadvocate.advocate.proof.view import View
from diffadvocate.errors import InputError
from diffadvocate.events.overlap import overlap
from diffadvocate.events.sample import Sample
from diffadvocate.events.sums import weighted_sums
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.weighting import Shape
from diffadvocate.report.population import population

EACH = [da.Apply("w", each=True)]
MAP = da.Map(["x"], (0.7, 1.3), {"x": 0.05})
KNOTS = np.linspace(-5, 5, 21)


def lists(seed, sizes, centre=0.5):
    """`sizes[n]` events have n objects."""
    rng = np.random.default_rng(seed)
    counts = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return ak.unflatten(rng.normal(centre, size=counts.sum()), counts)


def problem_of(signal, assumed=MAP, tolerance=0.01):
    control = {"x": np.random.default_rng(99).normal(size=1500)}
    check = da.Check(da.efficiency("control", bins=da.Bins("x", [-9, -0.5, 0.5, 9])), tolerance)
    return da.Problem({"s": signal, "control": control}, da.efficiency("s"), [check], assumed)


def products(function, x):
    return np.array([math.prod(function(np.array(own))) for own in x.tolist()])


@pytest.fixture(scope="module")
def bounded():
    x = lists(0, [300, 700, 500, 100, 3, 0, 0, 0, 0, 0, 1])
    problem = problem_of(da.Channel({"x": x}, apply=EACH))
    return x, problem, da.bound(problem)


def test_the_limit_is_verified_and_its_worst_case_is_a_product_over_the_objects(bounded):
    x, problem, result = bounded
    assert da.verify(result, problem) == pytest.approx(
        {"down": result.down.limit, "up": result.up.limit}
    )
    w = result.up.w
    by_hand = products(lambda own: w.value("w", {"x": own}), x)
    np.testing.assert_allclose(w({"x": x}, like="s"), by_hand)
    np.testing.assert_allclose(ak.prod(w.value(EACH[0], {"x": x}), axis=1), by_hand)
    assert by_hand.mean() - 1 == pytest.approx(result.up.found, abs=0.005)
    assert 0.015 < result.up.proof.attained < result.up.limit < 1.3 * result.up.proof.attained
    changed = da.mismodelled(problem, w, "s")
    np.testing.assert_allclose(changed.weights, by_hand)
    assert changed.columns["x"].tolist() == x.tolist()
    assert any("s (once for each selected object" in each for each in result.assumptions)


@pytest.mark.parametrize("seed", range(8))
def test_the_pooled_expansion_bounds_a_form_at_any_levels(seed, monkeypatch):
    """With two maps, weights of both signs, few anchors, and explicit maps climbing by steps."""
    monkeypatch.setattr(
        "diffadvocate.advocate.proof.search.anchors.NODES_IN_A_PRODUCT", 20 * seed + 8
    )
    rng = np.random.default_rng(seed)
    half, slope = [(0.05, 0.05), (0.3, 0.2)][seed % 2]
    columns = {"a": lists(seed, [40, 60, 60, 30, 9, 1]), "b": lists(seed + 50, [100, 60, 40])}
    weights, f = rng.normal(1, 0.7, 200), rng.normal(seed % 3 - 1, 1, 200)
    uses = [da.Apply(name, each=True, x=name) for name in "ab"]
    channel = da.Channel(columns | {"f": f}, weights, uses)
    maps = dict.fromkeys("ab", da.Map(["x"], (1 - half, 1 + half), {"x": slope}))
    target = da.Measurement("f", [da.Sum("s", "f")], lambda total: total)
    view = View(Sample(da.Problem({"s": channel}, target, [], maps)), ["s"])
    anchors, levels = find_anchors(view, 1.0), 1 + half * rng.uniform(-1, 1, 2)
    expansion = Ledger(view, anchors).expansion(np.r_[1.0, 0, 0, 0], levels)
    _, bound = find_support(expansion, np.zeros(2), 1.0, False)
    assert len(expansion.remainders) == 1 < len(view.products)

    flat = [
        (ak.to_numpy(ak.flatten(each)), np.repeat(np.arange(200), ak.num(each)))
        for each in columns.values()
    ]

    def value(steps):
        w = weights * f
        for own, (x, owners) in zip(steps, flat, strict=True):
            heights = 1 + half * own[0] + np.r_[0, np.cumsum(0.5 * slope * own[1:])]
            np.multiply.at(w, owners, np.interp(x, KNOTS, heights).clip(1 - half, 1 + half))
        return w.sum() / weights.sum()

    best = np.zeros((2, len(KNOTS)))
    for _ in range(600):
        trial = (best + rng.normal(size=best.shape) * (rng.random(best.shape) < 0.1)).clip(-1, 1)
        best = max(best, trial, key=value)
    assert value(0 * best) < value(best) <= bound < np.inf


@pytest.mark.parametrize("level", [0.6, 1.0, 1.4])
def test_a_shared_remainder_holds_at_levels_far_from_its_point_of_expansion(level):
    """An event's objects lie in one place, and the first order cancels over the two places."""
    counts = np.repeat([2, 3, 5], [400, 200, 40])
    places = np.tile([-1.0, 1.0], len(counts) // 2)
    signal = da.Channel({"x": ak.unflatten(np.repeat(places, counts), counts)}, apply=EACH)
    assumed = da.Map(["x"], (0.4, 1.6), {"x": 0.1})
    view = View(Sample(da.Problem({"s": signal}, da.efficiency("s"), [], assumed)), ["s"])
    anchors = {"w": dataclasses.replace(find_anchors(view, 1.0)["w"], weights=np.ones(2))}
    for at in (0.6, 1.0, 1.4):
        ledger = Ledger(view, anchors)
        ledger.box[:] = at
        expansion = ledger.expansion(np.r_[1.0, 0, 0], np.array([level]))
        support, bound = find_support(expansion, np.zeros(1), 1.0, False)
        tally = expansion.tally(support.flows, support.drains)
        (remainder,), (ellipsoid,) = expansion.remainders, support.ellipsoids
        leading, cost = remainder.priced(ellipsoid, tally)
        paid = [abs(sum(c * at ** len(p) for c, p in d)) for d in remainder.differences(tally)]
        whole = np.mean((at + 0.1 * places) ** counts)
        assert whole - np.mean(at**counts) <= cost * at ** len(leading) + sum(paid) + 1e-12
        assert whole <= bound


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [0.01, 0.1])
def test_it_is_as_tight_as_the_same_events_split_by_hand(tolerance):
    sizes = [600, 1400, 1000, 300, 100]
    x = lists(1, sizes)
    problem = problem_of(da.Channel({"x": x}, apply=EACH), tolerance=tolerance)
    channels = {"control": problem.channels["control"]}
    for n, size in enumerate(sizes):
        own = x[ak.num(x) == n]
        columns = {f"x{i}": ak.to_numpy(own[:, i]) for i in range(n)} | {"one": np.ones(size)}
        channels[str(n)] = da.Channel(columns, apply=[da.Apply("w", x=f"x{i}") for i in range(n)])
    whole = da.Measurement(
        "all",
        [da.Sum(str(n)) for n in range(len(sizes))],
        lambda *parts: sum(size * part for size, part in zip(sizes, parts, strict=True)),
        relative=True,
    )
    each, split = da.bound(problem), da.bound(problem.replace(channels=channels, target=whole))
    for sign, own, other in ((-1, each.down, split.down), (1, each.up, split.up)):
        assert sign * other.proof.attained <= sign * own.limit <= 1.03 * sign * other.limit
        assert own.proof.attained == pytest.approx(other.proof.attained, rel=0.02)


def test_an_absent_object_gets_no_factor():
    """Padding puts it far from the control, where only the range holds the map."""
    x = lists(2, [0, 1200, 300], centre=0)
    padded = ak.to_numpy(ak.fill_none(ak.pad_none(x, 2, clip=True), -999))
    uses = [da.Apply("w", x="first"), da.Apply("w", x="second")]
    by_padding = da.Channel({"first": padded[:, 0], "second": padded[:, 1]}, apply=uses)
    selected = da.Channel({"x": padded}, apply=[da.Apply("w", each=lambda e: e["x"] > -999)])
    wide, right = (da.bound(problem_of(c), directions="up").up for c in (by_padding, selected))
    assert wide.found > 0.2
    # The control holds each object's mean to 1%, and an event has 1.2 objects.
    assert 0.012 < right.limit < 0.02


def test_at_most_one_object_gives_the_share_of_the_events_that_have_one():
    signal = da.Channel({"x": lists(3, [750, 250])}, apply=EACH)
    result = da.bound(da.Problem({"s": signal}, da.efficiency("s"), [], MAP))
    assert (result.down.limit, result.up.limit) == pytest.approx((-0.075, 0.075), rel=1e-4)


FORMS = {
    "awkward": lambda x: x,
    "lists": lambda x: x.tolist(),
    "objects": lambda x: np.array([np.array(each) for each in x.tolist()], object),
    "pandas": lambda x: pd.Series(x.tolist()),
    "arrow": lambda x: pa.array(x.tolist()),
    "chunked": lambda x: pa.chunked_array([x[:50].tolist(), x[50:].tolist()]),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_sums_with_flags_a_cut_a_flat_feature_and_a_fixed_use(form, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 100)
        monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 128)
    x, (pileup, lead, u) = lists(4, [60, 100, 100, 40]), np.random.default_rng(0).random((3, 300))
    columns = {"x": FORMS[form](x), "good": FORMS[form](x > 0), "pileup": pileup, "lead": lead}
    uses = [da.Apply("w", each="good"), da.Apply("w", x="lead")]
    channel = da.Channel(columns, u, uses, lambda e: e["lead"] > 0.2)
    assumed = da.Map(["x", "pileup"], (0.1, 3), {"x": 0.1, "pileup": 0.3})
    sample = Sample(da.Problem({"s": channel}, da.efficiency("s"), [], assumed))
    grid = Grid((np.array([-9.0, 9]), np.array([0.0, 1])))
    shape = Shape(terms=((grid, 1 + grid.points() @ [0.1, 0.3]),))
    w = (1 + 0.1 * lead + 0.3 * pileup) * ak.prod((1 + 0.1 * x + 0.3 * pileup)[x > 0], axis=1)
    expected = np.average(ak.to_numpy(w), weights=u * (lead > 0.2))
    assert weighted_sums(sample, "all", {"w": shape}) == pytest.approx([expected])


def test_a_channel_without_objects_is_unchanged_and_the_others_are_pictured():
    x = lists(5, [100, 800, 400], centre=0)
    problem = problem_of(da.Channel({"x": x}, apply=EACH))
    empty = da.Channel({"x": x[x > 99]}, apply=EACH)
    problem = problem.replace(
        channels={**problem.channels, "empty": empty}, spectators=[da.efficiency("empty")]
    )
    sample = Sample(problem)
    assert weighted_sums(sample, "all", {"w": Shape(1.2)})[-1] == 1
    assert overlap(sample, "s", "control") > 0.9
    assert overlap(sample, "s", "empty") is None
    pictured = population(problem, "w").channels
    assert list(pictured) == ["s", "control"]
    np.testing.assert_array_equal(pictured["s"].values[:, 0], ak.flatten(x))


@pytest.mark.parametrize("each", [True, "good", lambda e: e["x"] > 0])
def test_a_saved_worst_case_keeps_its_selection_or_says_that_it_cannot(bounded, each, tmp_path):
    x, _, result = bounded
    events, use = {"x": x, "good": x > 0}, da.Apply("w", each=each)
    w = dataclasses.replace(result.up.w, applications={"s": (use,)})
    up = dataclasses.replace(result.up, w=w)
    da.save_result(dataclasses.replace(result, up=up), tmp_path / "out")
    loaded = da.load_result(tmp_path / "out")
    assert da.verify(loaded, bounded[1])["up"] == pytest.approx(up.limit)
    if callable(each):
        with pytest.raises(InputError, match="selected by a function"):
            loaded.up.w(events)
    np.testing.assert_allclose(loaded.up.w(events, [use] if callable(each) else None), w(events))


X = lists(6, [50, 100, 50])


@pytest.mark.parametrize(
    ("columns", "each", "message"),
    [
        ({"x": X, "good": X[:, :1] > 0}, "good", "unequal lengths: 2 and 1 in row"),
        ({"x": X}, None, "takes lists only with `each`"),
        ({"x": X.tolist()}, None, "takes lists only with `each`"),
        ({"x": np.arange(200.0)}, True, r"none of \['x'\] holds a list"),
        ({"x": X}, "x", "must be true or false"),
        ({"x": X}, "god", "column 'god'"),
        ({"x": ak.where(X > 1, np.nan, X)}, True, "NaN or infinite in .* selected entries"),
        ({"x": ak.mask(X, X < 1)}, True, "NaN or infinite in .* selected entries"),
        ({"x": ak.mask(X, ak.num(X) > 0)}, True, "missing in 50 events"),
        ({"x": X}, lambda e: e["x"] > 99, "selects no entry"),
    ],
)
def test_bad_lists_are_refused(columns, each, message):
    signal = da.Channel(columns, apply=[da.Apply("w", each=each)])
    with pytest.raises(InputError, match=message):
        da.bound(da.Problem({"s": signal}, da.efficiency("s"), [], MAP))


def test_what_cannot_work_with_each_says_so():
    problem = da.Problem({"s": da.Channel({"x": X}, apply=EACH)}, da.efficiency("s"), [], MAP)
    with pytest.raises(InputError, match="limit cannot work with `each`"):
        da.limit(problem, "up")
    with pytest.raises(InputError, match="takes no `each`"):
        da.bound(problem, "paper")
    with pytest.raises(InputError, match="`each` must be True"):
        da.Apply("w", each=X > 0)
    moved = da.Channel({"x": X}, apply=[da.Apply("scale", each=True)])
    with pytest.raises(InputError, match="uses `each` and applies 'scale'"):
        problem.replace(
            channels={"s": moved}, mismodelling={"scale": da.Scale(["x"], (-0.1, 0.1), of="x")}
        )


@pytest.mark.slow
def test_a_streamed_channel_with_a_rare_object_gives_the_limit_of_one_in_memory(monkeypatch):
    """Its sketch is so thin that it misses the one object of the second map."""
    columns = {"x": lists(8, [200, 400, 200]), "rare": lists(9, [799, 1])}
    uses = [da.Apply("w", each=True), da.Apply("v", each=True, x="rare")]
    control = da.Channel({"x": np.linspace(-2, 2, 500)}, apply=[da.Apply("w")])
    other = da.Channel({"x": np.linspace(-2, 2, 60)}, apply=[da.Apply("v")])
    channels = {"s": da.Channel(columns, apply=uses), "control": control, "other": other}
    checks = [da.Check(da.efficiency("control"), 0.01)]
    problem = da.Problem(channels, da.efficiency("s"), checks, {"w": MAP, "v": MAP})
    kept = da.bound(problem, directions="up")
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 600)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 512)
    monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", 100)
    assert all("v" not in chunk.maps for chunk in Sample(problem).sketch)
    assert da.verify(kept, problem)["up"] == pytest.approx(kept.up.limit)
    streamed = da.bound(problem, directions="up").up
    assert kept.up.proof.attained <= streamed.limit < 1.3 * kept.up.limit


@pytest.mark.slow
def test_a_network_finds_what_the_grid_does(bounded):
    _, problem, result = bounded
    found = da.bound(problem, "neural", directions="up").up.found
    assert found == pytest.approx(result.up.found, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_range_from_zero_still_has_a_limit(is_pinned):
    """Bins that pin the map keep its level above zero, and else the product is one map."""
    signal = da.Channel({"x": lists(7, [100, 300, 200, 3])}, apply=EACH)
    problem = problem_of(signal, da.Map(["x"], (0, 1.3), {"x": 0.05}))
    if not is_pinned:
        problem = problem.replace(checks=[da.Check(da.efficiency("s"), 0.01)])
    up = da.bound(problem, directions="up").up
    assert up.proof.certificate.joint != is_pinned
    assert up.proof.attained < up.proof.verify() == pytest.approx(up.limit)


@pytest.mark.slow
def test_advice_and_the_report_take_lists(bounded, tmp_path):
    _, problem, result = bounded
    shaped = da.Check(da.efficiency("s", "control"), 0.5)
    advice = da.advise(problem.replace(checks=[*problem.checks, shaped]))
    assert advice.ranking[0].width < advice.current.width
    assert "once for each selected object" in da.report.report_html(result, problem)
