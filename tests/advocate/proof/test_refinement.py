"""Steps on the single events, for samples between the exact program and the grid."""

import pytest
import toys

import diffadvocate as da
from diffadvocate.advocate.proof.search import anchors, on_events

SHAPE = da.efficiency("control", "control", bins=da.Bins("x0", count=3))
CASES = {
    "a spectator": (3, "up", {"spectators": [SHAPE]}),
    "a ratio": (3, "down", {"target": da.efficiency("signal", "control")}),
    "data": (3, "up", {"checks": [*toys.CHECKS, da.Check(SHAPE, observed=[1] * 3, error=0.1)]}),
    "no grid": (4, "down", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_refined_limit_is_that_of_the_exact_program_and_is_saved(case, monkeypatch, tmp_path):
    dimensions, direction, changes = CASES[case]
    channels = toys.gaussians(seed=3, dimensions=dimensions, events=500)
    problem = toys.problem(channels).replace(**changes)
    exact = da.bound(problem, directions=direction).sides[direction]
    monkeypatch.setattr(anchors, "MOST_OWN_NODES", 100)
    monkeypatch.setattr(anchors, "NODES", 100)
    result = da.bound(problem, directions=direction)
    limit = result.sides[direction].limit
    assert limit == pytest.approx(exact.limit, rel=0.02)
    assert case == "data" or abs(limit) >= abs(exact.proof.attained)
    da.save_result(result, tmp_path)
    assert da.verify(da.load_result(tmp_path), problem)[direction] == pytest.approx(limit)
    monkeypatch.setattr(on_events, "MOST_NODES", 0)
    assert abs(da.bound(problem, directions=direction).sides[direction].limit) > 1.02 * abs(limit)


@pytest.mark.slow
def test_advice_shows_the_gain_that_bound_would():
    problem = toys.problem(toys.gaussians(seed=1, dimensions=3, events=1200))
    check = da.Check(da.efficiency("control", "control", bins=da.Bins("x0", count=4)), 0.01)
    (advised,) = da.advise(problem, [check], result=da.bound(problem)).ranking
    done = da.bound(problem.replace(checks=[*problem.checks, check]), directions="up")
    assert advised.up == pytest.approx(done.up.limit, rel=0.02)
