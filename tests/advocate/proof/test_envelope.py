"""What checks on one map alone tell a proof about a product of maps."""

import numpy as np
import pytest
import scipy.optimize

import diffadvocate as da
from diffadvocate.advocate.proof.envelope import envelope
from diffadvocate.advocate.proof.ledger import Ledger
from diffadvocate.advocate.proof.search.anchors import find_anchors
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.sample import Sample

EDGES, SLOPE = np.linspace(0, 4, 9), 0.1
TRACKS = [da.Apply("w", x=name) for name in "abc"]


def problem_of(seed, events, tolerance):
    rng = np.random.default_rng(seed)
    channels = {
        name: da.Channel({track: 4 * rng.beta(a, 2, events) for track in "abc"}, apply=TRACKS)
        for name, a in (("s", 4), ("n", 2))
    }
    channels["probe"] = da.Channel(
        {"x": rng.uniform(0, 4, 400)}, rng.choice([1, 1, 1, 1, -0.3], 400)
    )
    centres = 0.03 * np.sin(EDGES[1:] + seed)
    bins = da.efficiency("probe", bins=da.Bins("x", EDGES))
    check = da.Check(bins, interval=(centres - tolerance, centres + tolerance))
    return da.Problem(
        channels, da.efficiency("s", "n"), [check], da.Map(["x"], (0.5, 1.5), {"x": SLOPE})
    )


@pytest.mark.parametrize("seed", range(2))
def test_the_envelope_holds_the_most_extreme_values_of_a_linear_program(seed):
    problem = problem_of(seed, 200, 0.005)
    view = View(Sample(problem), list(problem.channels))
    anchors = find_anchors(view, 1.0)
    ends = envelope(view, "w", anchors["w"], Ledger(view, anchors).pinned)
    probe, check = problem.channels["probe"], problem.checks[0]
    rows = np.eye(8)[np.digitize(probe.columns["x"], EDGES) - 1].T * probe.weights
    rows = np.c_[rows / rows.sum(axis=1, keepdims=True), np.zeros(8)]
    places = view.spaces["w"].features_at(anchors["w"].tree.nodes)[:, 0]
    for node in np.argsort(places)[:: len(places) // 4]:
        x = np.r_[probe.columns["x"], places[node]]
        steps = np.diff(np.eye(len(x))[np.argsort(x)], axis=0)
        most = SLOPE * np.diff(np.sort(x))
        walls = np.r_[steps, -steps, rows, -rows]
        bounds = np.r_[most, most, 1 + check.interval[1], -1 - check.interval[0]]
        for sign, end in zip((-1, 1), ends[:, node], strict=True):
            best = scipy.optimize.linprog(
                -sign * np.eye(len(x))[-1], walls, bounds, bounds=(0.5, 1.5)
            )
            assert 0 <= sign * (end - best.x[-1]) + 1e-9 < SLOPE * 0.5


@pytest.mark.parametrize("tolerance", [0.002, pytest.param(0.02, marks=pytest.mark.slow)])
def test_a_calibrated_product_gets_a_limit_near_the_best_explicit_map(tolerance):
    problem = problem_of(2, 3000, tolerance)
    result = da.bound(problem)
    lowest, highest = result.down.linearised, result.up.linearised
    assert result.down.limit < lowest < highest < result.up.limit
    assert result.up.limit - result.down.limit < 1.6 * (highest - lowest)
    assert da.verify(result, problem)["up"] == pytest.approx(result.up.limit)
