"""The simulation's noise, against the scatter of repeated simulations."""

import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.events.noise import Noise
from diffadvocate.events.sample import Sample
from diffadvocate.problem.grid import Grid
from diffadvocate.problem.weighting import Shape

RAMP = {"w": Shape(terms=((Grid((np.array([-50.0, 50.0]),)), np.array([-4.0, 6.0])),))}
ASSUMED = da.Map(["x"], (0.5, 1.5), {"x": 0.1})


def pairs(kind, seed, size=2000):
    """Two channels' x and weights, and further options of each."""
    rng = np.random.default_rng(seed)
    x, other = rng.normal(size=(2, size))
    ones = np.ones(size)
    return {
        "independent": [(x, ones), (other, ones)],
        "independent and rounded": [(x.round(2), ones), (other.round(2), ones)],
        "independent and sorted": [(np.sort(x), ones), (np.sort(other), ones)],
        "reweighted": [(x, ones), (x, np.exp(0.3 * x))],
        "overlapping": [
            (x[: -size // 8], ones[: -size // 8]),
            (rng.permutation(x[300:]), ones[300:]),
        ],
        "mirrored": [(x, ones), (-0.8 * x + 0.6 * other, ones)],
    }[kind]


def sample_of(channels, **options):
    built = {
        n: da.Channel({"x": x}, u, **options) for n, (x, u) in zip("ab", channels, strict=True)
    }
    return Sample(da.Problem(built, da.efficiency("a", "b"), [], ASSUMED))


def scatter(kind):
    def shift(seed):
        above, below = (1 + 0.1 * np.average(x, weights=u) for x, u in pairs(kind, seed))
        return above / below

    return np.std([shift(seed) for seed in range(600)])


@pytest.mark.parametrize(
    "kind",
    [
        *("independent", "independent and rounded", "independent and sorted"),
        *("reweighted", "overlapping", "mirrored"),
    ],
)
def test_channels_that_share_events_get_the_error_of_their_scatter(kind):
    sample = sample_of(pairs(kind, 0))
    assert bool(sample.identities) != kind.startswith("independent")
    error = np.sqrt(Noise(sample, "all", RAMP).covariance()[0, 0])
    assert error == pytest.approx(scatter(kind), rel=0.12)


def test_thinned_channels_keep_their_shared_noise(monkeypatch):
    channels = pairs("reweighted", 0, 40_000)
    whole = Noise(sample_of(channels), "all", RAMP).covariance()[0, 0]
    monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 30_000)
    monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 16_384)
    monkeypatch.setattr("diffadvocate.events.sketch.SKETCH_EVENTS", 20_000)
    thinned = sample_of(channels)
    assert sum(len(chunk.weights) for chunk in thinned.sketch) < 45_000
    assert Noise(thinned, "all", RAMP).covariance()[0, 0] == pytest.approx(whole, rel=0.25)


def test_shared_events_may_be_joined_before_or_after_their_terms_are_summed(monkeypatch):
    noise = Noise(sample_of(pairs("overlapping", 0)), "all", RAMP)
    after = noise.covariance()
    monkeypatch.setattr("diffadvocate.events.influence.MOST_ENTRIES", 500)
    assert noise.covariance() == pytest.approx(after, rel=1e-10)


def test_an_event_id_pairs_events_that_no_value_gives_away():
    (x, _), (mirrored, _) = pairs("mirrored", 0)
    order, numbers = np.random.default_rng(0).permutation(2000), np.arange(2000)
    channels = {
        "a": da.Channel({"x": x, "event": numbers}, event_id="event"),
        "b": da.Channel({"x": mirrored[order], "event": numbers[order]}, event_id="event"),
    }
    sample = Sample(da.Problem(channels, da.efficiency("a", "b"), [], ASSUMED))
    error = np.sqrt(Noise(sample, "all", RAMP).covariance()[0, 0])
    assert error == pytest.approx(scatter("mirrored"), rel=0.12)


def reweighted(seed, power, size=2000):
    """exp(power·x) makes a Gamma(3, 1) sample one of scale 1/(1 − power)."""
    x = np.random.default_rng(seed).gamma(3, 1, size)
    assumed = da.Map(["x"], (0.5, 6), {"x": 0.1})
    return da.Problem(
        {"a": da.Channel({"x": x}, np.exp(power * x))}, da.efficiency("a"), [], assumed
    )


def test_errors_allow_for_weights_larger_than_any_drawn():
    plain, widened = [], []
    for seed in range(250):
        noise = Noise(Sample(reweighted(seed, 0.33)), "all", RAMP)
        short = 1 + 0.1 * 3 / 0.67 - noise.sums[0]
        plain.append(short > 1.645 * noise.covariance()[0, 0] ** 0.5)
        widened.append(short > 1.645 * noise.error(np.ones(1))[0])
    assert np.mean(widened) < 0.075 < 0.1 < np.mean(plain)


def test_weights_of_infinite_variance_get_no_interval(tmp_path):
    problem = reweighted(0, 0.6).replace(target=da.mean("a", "x"))
    result = da.bound(problem)
    assert result.interval is None
    assert result.headline.startswith("There is no interval")
    assert result.up.limit_error == np.inf
    assert any("'a' have so heavy a tail" in note for note in result.notes)
    da.save_result(result, tmp_path)
    assert str(da.load_result(tmp_path)) == str(result)


def test_merged_samples_have_a_step_in_their_weights_and_no_tail():
    rng = np.random.default_rng(0)
    weights = np.r_[np.full(60, 50.0), np.ones(5000)] * rng.normal(1, 0.03, 5060)
    noise = Noise(
        sample_of([(rng.normal(size=5060), weights), pairs("independent", 1)[0]]), "all", RAMP
    )
    assert 1 < noise.error(np.ones(1))[0] / noise.covariance()[0, 0] ** 0.5 < 1.3


def test_an_event_id_on_one_channel_does_not_hide_the_events_that_it_shares():
    (x, _), (_, weights) = channels = pairs("reweighted", 0)
    named = da.Channel({"x": x, "event": np.arange(len(x))}, event_id="event")
    problem = sample_of(channels).problem.replace(
        channels={"a": named, "b": da.Channel({"x": x}, weights)}
    )
    errors = [
        Noise(s, "all", RAMP).covariance()[0, 0] for s in (Sample(problem), sample_of(channels))
    ]
    assert errors[0] == pytest.approx(errors[1])
