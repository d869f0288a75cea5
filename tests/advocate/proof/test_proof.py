"""The limit, against optima with w free at each event."""

import dataclasses
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import toys

import diffadvocate as da
from diffadvocate.advocate.proof.certificate import Certificate
from diffadvocate.advocate.proof.flows import GridFlow, TreeFlow
from diffadvocate.advocate.proof.ledger import proved_limit
from diffadvocate.events.sample import Sample

with mock.patch.object(sys, "path", [str(Path(__file__).parents[3] / "experiments"), *sys.path]):
    from gridless_study import proof_of
    from hard_problems import gridless_optimum, hard_problem

SEARCH = "diffadvocate.advocate.proof.search"
ROUNDING = 1e-8


def flow_of(proved):
    (flow,) = proved.certificate.cases[0].lemma.support.flows.values()
    return flow


def shifted(signal, control, slopes):
    """The signal's efficiency, with the control's within 3% and 0 ≤ w ≤ 2."""
    channels = {"signal": toys.columns(signal), "control": toys.columns(control)}
    names = toys.names(len(slopes))
    assumed = da.Map(names, (0, 2), dict(zip(names, slopes, strict=True)))
    return da.Problem(channels, da.efficiency("signal"), toys.CHECKS[:1], assumed)


def upward_optimum(signal, control, slopes):
    is_signal = np.arange(len(signal) + len(control)) < len(signal)
    one = np.eye(len(is_signal) + 1)[-1]
    means = [np.r_[mask / mask.sum(), 0] for mask in (is_signal, ~is_signal)]
    case = hard_problem(0, 200)._replace(
        problem=shifted(signal, control, slopes),
        sign=1,
        points=np.vstack([signal, control]) * slopes,
        numerator=means[0] - one,
        denominator=one,
        rows=(means[1] - 1.03 * one)[None],
    )
    return gridless_optimum(case)


def upward_limit(signal, control, slopes):
    return proof_of(shifted(signal, control, slopes), 1).limit


def test_the_gridless_optimum_of_two_events_is_their_distance_times_the_slopes():
    signal, control = np.array([[0.0, 1.0]]), np.array([[2.0, 0.5]])
    assert upward_optimum(signal, control, np.array([0.1, 0.4])) == pytest.approx(0.03 + 0.4)


@pytest.mark.parametrize("seed", range(24))
def test_the_limit_is_the_optimum_over_all_maps(seed):
    case = hard_problem(seed, 200)
    proved = proof_of(case.problem, case.sign)
    assert 1 - ROUNDING < proved.limit / gridless_optimum(case) < 1.02
    assert proved_limit(Sample(case.problem), proved.certificate) == pytest.approx(proved.limit)


@pytest.mark.parametrize(
    "slopes",
    [(300,), (10, 0.01), (100, 0.01), (0.01, 1000), (100, 0.3), (100, 0.03, 0.1), (0.1, 5, 5)],
    ids=str,
)
def test_the_limit_holds_against_every_map_however_unequal_the_slopes(slopes):
    signal, control = np.random.default_rng(1).normal(size=(2, 800, len(slopes)))
    case = signal + 0.2, control, np.array(slopes, float)
    assert 1 - ROUNDING < upward_limit(*case) / upward_optimum(*case) < 1.02


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_correlated_features(seed):
    rng = np.random.default_rng(seed)
    signal, control = rng.normal(size=(2, 400, 1)) + 0.2 * rng.normal(size=(2, 400, 3))
    case = signal, control, np.full(3, 0.3)
    assert 1 - ROUNDING < upward_limit(*case) / upward_optimum(*case) < 1.02


@pytest.fixture
def stream(monkeypatch):
    """After a call, channels come in slices, and the search sees only so many of their events."""

    def start(events, chunk=2**18):
        monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 100)
        monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", chunk)
        monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", events)

    return start


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 9, 17, 26, 42, 57, 6, 7])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_ways_of_large_samples_pay_for_their_rounding(seed, is_streamed, stream, monkeypatch):
    """Grids and blocks, forced on a problem small enough to solve exactly."""
    for name in ("supports.FEW_POINTS", "anchors.MOST_OWN_NODES", "pair_flow.EXACT_NODES"):
        monkeypatch.setattr(f"{SEARCH}.{name}", 0)
    monkeypatch.setattr(f"{SEARCH}.pair_flow.BLOCK_SIZES", (60, 60))
    monkeypatch.setattr(f"{SEARCH}.lemmas.OPEN_IN_A_PLANE", np.inf)
    monkeypatch.setattr(f"{SEARCH}.lemmas.OPEN_IN_SPACE", np.inf)
    monkeypatch.setattr(f"{SEARCH}.on_events.MOST_NODES", 0)
    case = hard_problem(seed, 300)
    optimum = gridless_optimum(case)
    if is_streamed:
        stream(100, chunk=170)
    proved = proof_of(case.problem, case.sign)
    assert proved.limit / optimum > 1 - ROUNDING
    if proved.certificate.cases[0].lemma and not is_streamed:
        assert isinstance(flow_of(proved), GridFlow if case.points.shape[1] <= 3 else TreeFlow)
        assert proved.limit / optimum < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_refined_proof_holds_against_every_map(seed, monkeypatch):
    monkeypatch.setattr(f"{SEARCH}.anchors.MOST_OWN_NODES", 0)
    monkeypatch.setattr(f"{SEARCH}.anchors.NODES", 50)
    for name in ("OPEN_IN_A_PLANE", "OPEN_IN_SPACE"):
        monkeypatch.setattr(f"diffadvocate.advocate.exact.refinement.{name}", 0)
    case = hard_problem(seed, 200)
    proved = proof_of(case.problem, case.sign)
    assert 1 - ROUNDING < proved.limit / gridless_optimum(case) < 1.05
    assert proved_limit(Sample(case.problem), proved.certificate) == pytest.approx(proved.limit)


def scrambled(node, rng, size):
    """With every number that the search chose disturbed."""
    if dataclasses.is_dataclass(node):
        kept = ("knots",)
        fields = {k: v for k, v in vars(node).items() if k in node.__dataclass_fields__}
        changes = {k: scrambled(v, rng, size) for k, v in fields.items() if k not in kept}
        return dataclasses.replace(node, **changes)
    if isinstance(node, tuple):
        return tuple(scrambled(each, rng, size) for each in node)
    if isinstance(node, dict):
        return {key: scrambled(each, rng, size) for key, each in node.items()}
    if np.asarray(node).dtype.kind == "f":
        return node * (1 + size * rng.normal(size=np.shape(node)))
    return node


@pytest.mark.parametrize("seed", [0, 4, 6, 9, 12])
def test_a_damaged_certificate_is_looser_and_never_wrong(seed):
    case, rng = hard_problem(seed, 200), np.random.default_rng(seed)
    sample, optimum = Sample(case.problem), gridless_optimum(case)
    certificate = proof_of(case.problem, case.sign).certificate
    assert isinstance(certificate, Certificate)
    sizes = np.repeat([1e-5, 1e-2, 1], 5)
    limits = np.array([proved_limit(sample, scrambled(certificate, rng, s)) for s in sizes])
    assert np.all(case.sign * (limits - optimum) > -ROUNDING)
    assert np.all(case.sign * (limits - optimum)[-5:] > 0.01 * abs(optimum))


def test_less_effort_gives_a_looser_limit():
    problem = toys.problem(toys.gaussians())
    efforts = [da.ExactSettings(effort=effort) for effort in (1 / 256, 1 / 16, 1)]
    least, some, usual = (proof_of(problem, 1, settings).limit for settings in efforts)
    assert least > some > usual
    assert proof_of(problem, 1, da.ExactSettings(seconds=1e-3)).limit > some
    assert proof_of(problem, 1, da.ExactSettings(effort=1, seconds=1e3)).limit <= usual


@pytest.mark.parametrize(
    "settings", [{"effort": 0}, {"effort": 17}, {"effort": "2"}, {"seconds": 0}]
)
def test_senseless_efforts_are_refused(settings):
    with pytest.raises(da.InputError, match=r"effort|budget"):
        da.ExactSettings(**settings)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_loosening_never_lowers_the_limit_by_more_than_its_slack(seed):
    problem = toys.random_problem(seed, 2, 1500)
    slope = problem.mismodelling.max_slope["x0"]
    narrow = problem.replace(mismodelling=da.Map(["x0"], (0, 2), {"x0": slope}))
    looser = [
        problem,
        narrow.with_maps(lambda assumed: assumed.steepened(1.001)),
        narrow.replace(checks=[check.widened(1.001) for check in narrow.checks]),
    ]
    side = da.bound(narrow, directions="up").up
    assert side.slack < 0.02 * side.limit
    assert all(proof_of(each, 1).limit >= side.limit - side.slack for each in looser)


@pytest.mark.parametrize("seed", range(6))
def test_found_never_lies_beyond_the_limit_and_is_what_its_map_does(seed):
    channels = toys.gaussians(seed, 1, 100)
    result = da.bound(toys.problem(channels, 0.1, toys.CHECKS[:1]))
    for sign, side in zip((-1, 1), result.sides.values(), strict=True):
        assert 0 < sign * side.found <= sign * side.limit
        assert abs(side.checks[0].shift) <= 0.03
    spectator = toys.problem(channels, 0.1, toys.CHECKS[:1]).replace(
        spectators=[da.efficiency("signal")]
    )
    side = da.bound(spectator, directions="up").up
    assert side.spectators[0].shift == pytest.approx(side.found, abs=1e-12)


def test_a_bin_in_a_falling_tail():
    rng, slices = np.random.default_rng(0), np.array([20, 50, 150, 400, 1000, 3000.0])
    above = (slices / 20) ** -4
    pt = 20 * rng.uniform(above[1:], above[:-1], (2000, 5)).T.ravel() ** -0.25
    weights = np.repeat(-np.diff(above), 2000)
    bins = (150, 200), (200, 300), (300, 400)
    low, middle, high = (da.efficiency("s", bins=da.Bins("pt", b), name=str(b)) for b in bins)
    problem = da.Problem(
        {"s": da.Channel({"pt": pt, "eta": rng.uniform(-2.5, 2.5, len(pt))}, weights)},
        middle,
        [da.Check(low, 0.02), da.Check(high, 0.02)],
        da.Map(["pt", "eta"], (0.5, 1.5), {"pt": 0.005, "eta": 0.05}),
    )
    tent = np.clip(1 + 0.005 * np.minimum(pt - 168, 338 - pt), 0.5, 1.5)
    shifts = [np.average(tent, weights=weights * (pt >= a) * (pt < b)) - 1 for a, b in bins]
    assert max(abs(shifts[0]), abs(shifts[2])) < 0.02
    assert shifts[1] < da.bound(problem, directions="up").up.limit < 1.15 * shifts[1]
    assert shifts[1] < da.sensitivity(problem).slope[1].up
    assert da.required_slope(problem, shifts[1]).factor < 1


@pytest.mark.slow
def test_many_features_get_a_limit_beside_the_networks_found():
    problem = toys.problem(toys.gaussians(dimensions=5, events=500), 0.05, toys.CHECKS[:1])
    result = da.bound(problem, directions="up")
    plane = 0.03 + 0.05 * sum(
        abs(
            problem.channels["signal"].columns[x].mean()
            - problem.channels["control"].columns[x].mean()
        )
        for x in toys.names(5)
    )
    assert 0.9 * plane < result.up.found <= result.up.limit
    assert plane < result.up.limit < 1.01 * result.up.proof.attained
    assert "but not beyond" in result.headline


@pytest.mark.slow
def test_the_error_of_a_limit_in_many_features_covers_its_scatter():
    problems = [
        toys.problem(toys.gaussians(seed, 4, 300), 0.05, toys.CHECKS[:1]) for seed in range(40)
    ]
    sides = [each.up for each in da.sweep(problems, directions="up")]
    limits, errors = np.array([(side.limit, side.limit_error) for side in sides]).T
    assert 0.6 < limits.std() / errors.mean() < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("slopes", [(10, 0.1), (100, 0.01)], ids=str)
def test_a_share_of_the_events_is_enough_to_lay_out_the_proof(slopes, stream):
    signal, control = np.random.default_rng(0).normal(size=(2, 400_000, 2))
    problem = shifted(signal + 0.1, control, np.array(slopes))
    in_memory, whole = Sample(problem), proof_of(problem, 1).limit
    stream(25_000)
    streamed = proof_of(problem, 1)
    assert proved_limit(in_memory, streamed.certificate) == pytest.approx(streamed.limit, rel=1e-9)
    assert 0.98 < streamed.limit / whole < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("teeth", [500, 5000, 50_000, 1_000_000])
@pytest.mark.parametrize("gentle", [(), (0.01,)], ids=str)
@pytest.mark.parametrize("rise", [4.0, 1.0])
def test_a_comb_along_a_steep_feature_is_within_the_limit(teeth, gentle, rise, is_streamed, stream):
    """The channels' teeth alternate, 0.4 or more of a period apart, and w can zigzag with them."""
    rng, events = np.random.default_rng(0), 20_000
    if is_streamed:
        stream(5000)

    def comb(offset):
        places = rng.integers(teeth, size=events) + offset + rng.uniform(-0.05, 0.05, events)
        return np.c_[places / teeth, rng.normal(size=(events, len(gentle)))]

    limit = upward_limit(comb(0.25), comb(0.75), np.array([rise * teeth, *gentle]))
    assert min(0.03 + 0.4 * rise, 0.999) < limit < (1.1 if is_streamed else 1.001)
