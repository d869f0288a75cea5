"""The limit where grids are too coarse, against optima that need no grid."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

with mock.patch.object(sys, "path", [str(Path(__file__).parents[1] / "experiments"), *sys.path]):
    from gridless_study import gridless_optimum, upward_limit


def test_the_gridless_optimum_of_two_events_is_their_distance_times_the_slopes():
    signal, control = np.array([[0.0, 1.0]]), np.array([[2.0, 0.5]])
    assert gridless_optimum(signal, control, np.array([0.1, 0.4])) == pytest.approx(0.03 + 0.4)


@pytest.mark.parametrize(
    "slopes",
    [(300,), (10, 0.01), (100, 0.01), (0.01, 1000), (100, 0.3), (100, 0.03, 0.1), (0.1, 5, 5)],
    ids=str,
)
def test_the_limit_holds_against_every_map_however_unequal_the_slopes(slopes):
    signal, control = np.random.default_rng(1).normal(size=(2, 800, len(slopes)))
    case = signal + 0.2, control, np.array(slopes, float)
    assert 0.999 < upward_limit(*case) / gridless_optimum(*case) < 1.4


@pytest.mark.parametrize("seed", [0, 1])
def test_correlated_features_keep_their_cells_full_for_longer(seed):
    """Counted as if spread over all cells, these events give limits 4 and 10% too small."""
    rng = np.random.default_rng(seed)
    signal, control = rng.normal(size=(2, 400, 1)) + 0.2 * rng.normal(size=(2, 400, 3))
    case = signal, control, np.full(3, 0.3)
    assert 0.98 < upward_limit(*case) / gridless_optimum(*case) < 1.4


@pytest.fixture
def stream(monkeypatch):
    """After a call, the margin sees only so many events of each channel."""

    def start(events):
        monkeypatch.setattr("diffadvocate.problem.stream.IN_MEMORY_EVENTS", 1000)
        monkeypatch.setattr("diffadvocate.problem.sample.SKETCH_EVENTS", events)

    return start


@pytest.mark.parametrize("slopes", [(10, 0.1), (100, 0.01)], ids=str)
def test_a_share_of_the_events_gives_the_margin_of_all(slopes, stream):
    signal, control = np.random.default_rng(0).normal(size=(2, 400_000, 2))
    case = signal + 0.1, control, np.array(slopes)
    whole = upward_limit(*case)
    stream(25_000)
    assert 0.98 < upward_limit(*case) / whole < 1.1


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
