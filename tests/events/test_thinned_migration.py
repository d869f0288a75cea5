"""A large channel is thinned, and the events that may move into a cut or a bin must still count."""

import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.problem.weighting import Shape

EVENTS, SKETCHED = 200_000, 2000
SCALE = da.Scale([], (-0.05, 0.05), of="pt")
WINDOWS = [(4, np.inf), (1, 1.02)]

in_a_bin_or_a_cut = pytest.mark.parametrize("is_cut", [False, True])


@pytest.fixture(autouse=True)
def every_channel_is_large(monkeypatch):
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 1000)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 50_000)
    monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", SKETCHED)


def falling(seed):
    return np.random.default_rng(seed).exponential(1, EVENTS)


def sample_of(pt, window, is_cut, assumed=SCALE):
    def inside(events):
        return (events["pt"] > window[0]) & (events["pt"] < window[1])

    signal = da.Channel({"pt": pt}, cut=inside if is_cut else None)
    target = da.efficiency("signal", bins=None if is_cut else da.Bins("pt", window))
    return Sample(da.Problem({"signal": signal}, target, [], assumed))


@in_a_bin_or_a_cut
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("window", WINDOWS)
def test_a_smooth_spectrum_is_not_taken_for_a_cut_one(window, seed, is_cut):
    assert sample_of(falling(seed), window, is_cut).migrates


@in_a_bin_or_a_cut
def test_a_spectrum_that_was_cut_at_the_edge_is_refused(is_cut):
    pt = falling(0)
    with pytest.raises(da.InputError, match="none could come in"):
        sample_of(pt[(pt > 2) | (pt < 1)], (2, np.inf), is_cut)


@in_a_bin_or_a_cut
def test_a_spectrum_that_was_cut_within_reach_of_the_edge_is_refused(is_cut):
    with pytest.raises(da.InputError, match="ends abruptly at 2"):
        sample_of(2 + falling(0), (2.08, np.inf), is_cut)


@in_a_bin_or_a_cut
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("scale", [-0.05, 0.01, 0.05])
def test_the_error_holds_the_events_that_cross_the_edge(scale, window, is_cut):
    pt = falling(1)
    before, after = ((each > window[0]) & (each < window[1]) for each in (pt, pt * (1 + scale)))
    # The delta method, on all the events.
    by_event = (after - before * after.sum() / before.sum()) / before.sum()
    noise = Noise(sample_of(pt, window, is_cut), "all", {"scale": Shape(scale)})
    assert np.sqrt(noise.covariance()[0, 0]) == pytest.approx(np.linalg.norm(by_event), rel=0.1)


@in_a_bin_or_a_cut
def test_a_shift_from_the_bulk_into_a_tail_does_not_keep_every_event(is_cut):
    shift = da.Shift([], (-4, 4), of="pt", natural_edges=True)
    sample = sample_of(falling(0), (6, np.inf), is_cut, shift)
    noise = Noise(sample, "all", {"shift": Shape(4.0)})
    for chunks in (sample.sketch, [chunk for chunk, _ in noise.chunks]):
        assert sum(len(chunk.weights) for chunk in chunks) < 3 * SKETCHED
