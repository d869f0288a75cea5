"""Two decorrelated autoencoders, on independent Gaussians where the best pair is known."""

import flax.linen as nn
import numpy as np
import pytest
from scipy.stats import chi2

from diffadvocate import MLP, InputError, load_model, save_model
from diffadvocate.ml import (
    Autoencoder,
    DoubleAutoencoder,
    FitSettings,
    disco_loss,
    train_double_autoencoder,
)

# Each linear code keeps two of four directions. The errors are independent only if the two keep
# opposite ones, and each is then a χ² of two degrees of freedom, over 4.
LINEAR = Autoencoder(MLP((2,)), MLP((4,)))
SETTINGS = FitSettings(epochs=30, learning_rate=0.03)
EVENTS = np.random.default_rng(0).normal(size=(30_000, 4))
FRESH = np.random.default_rng(1).normal(size=(200_000, 4))
SIGNAL = np.random.default_rng(2).normal(0, 3, (2000, 4))
# A closure term that does nothing shares the default's compiled code.
NO_CLOSURE = 1e-9


def train(events=EVENTS, weights=None, network=LINEAR, settings=SETTINGS, **options):
    return train_double_autoencoder(
        events, weights, key=0, network=network, settings=settings, **options
    )


def uncorrected(pair, *events, **options):
    """How well training alone has done, without the map and the held-out events."""
    return pair.abcd(*events, corrected=False, **options)


@pytest.fixture(scope="module")
def pair():
    return train()


@pytest.mark.slow
def test_the_pair_shares_the_directions_out_and_closes(pair):
    for errors in pair(FRESH):
        levels = [0.5, 0.9, 0.99]
        np.testing.assert_allclose(np.quantile(errors, levels), chi2.ppf(levels, 2) / 4, rtol=0.1)
    for efficiency in (0.5, 0.2, 0.1):
        assert abs(uncorrected(pair, FRESH, efficiency=efficiency).non_closure) < 0.1


@pytest.mark.slow
def test_without_the_penalties_it_does_not_close():
    plain = train(strength=0, closure=NO_CLOSURE)
    assert uncorrected(plain, FRESH).non_closure > 0.5
    fresh = float(disco_loss(*plain(FRESH[:20_000]), unbiased=True))
    assert plain.disco == pytest.approx(fresh, rel=0.3)


@pytest.mark.slow
def test_the_estimate_holds_whether_or_not_training_has_closed(pair):
    for model in (pair, train(strength=0, closure=NO_CLOSURE)):
        for efficiency in (0.5, 0.2, 0.1, 0.05):
            result = model.abcd(FRESH, efficiency=efficiency)
            assert abs(result.non_closure) < 3 * result.non_closure_error
    result = pair.abcd(np.concatenate([FRESH, SIGNAL]), efficiency=0.05)
    assert result.observed - result.estimate > 5 * result.error


@pytest.mark.slow
def test_a_signal_is_an_excess_of_the_planted_size(pair):
    result = uncorrected(pair, np.concatenate([FRESH, SIGNAL]))
    background, signal = 200_000, 2000 * chi2.sf(chi2.isf(0.1, 2) / 9, 2) ** 2
    passing = 0.1 * (background + 2000)
    background_passing = passing - np.sqrt(2000 * signal)
    a = background_passing**2 / background + signal
    estimate = (passing - a) ** 2 / (background + 2000 - 2 * passing + a)
    assert a / estimate > 1.5
    assert result.non_closure == pytest.approx(a / estimate - 1, abs=0.12)


def test_a_signal_in_training_stays_an_excess_only_without_the_closure_term():
    events, fresh = np.vstack([EVENTS[300:], SIGNAL[:300]]), np.vstack([FRESH, SIGNAL[300:]])
    alone = train(events, strength=10, closure=NO_CLOSURE)
    assert abs(uncorrected(alone, FRESH).non_closure) < 0.1
    assert uncorrected(alone, fresh).non_closure > 0.4
    with pytest.warns(UserWarning, match="closure=0 hides"):
        assert uncorrected(train(events), fresh).non_closure < 0.3


@pytest.mark.slow
def test_negative_weights_take_events_out(pair):
    """Events that lie along one line would tie the errors together, if they counted."""
    spoilers = np.random.default_rng(3).normal(0, 1.5, (3000, 1)) * np.ones(4)
    events = np.concatenate([EVENTS[:24_000], spoilers, spoilers])
    weights = np.repeat([1e3, 1e3, -1e3], [24_000, 3000, 3000])
    trained = train(events, weights, strength=10, closure=20)
    assert abs(uncorrected(trained, FRESH, efficiency=0.2).non_closure) < 0.15

    # The line may lie along what one network reconstructs, so the sign varies with the training.
    assert abs(uncorrected(pair, events).non_closure) > 0.5
    weighted, plain = uncorrected(pair, events, weights), uncorrected(pair, EVENTS[:24_000])
    assert weighted.observed == pytest.approx(1e3 * plain.observed, rel=0.02)
    assert weighted.yields.a + weighted.yields.b == pytest.approx(0.1 * weights.sum(), rel=1e-3)


@pytest.mark.slow
def test_saving(pair, tmp_path):
    save_model(pair, tmp_path / "pair.npz")
    loaded = load_model(tmp_path / "pair.npz")
    assert isinstance(loaded, DoubleAutoencoder)
    assert loaded.abcd(FRESH).estimate == pair.abcd(FRESH).estimate


def test_a_dependence_that_is_left_is_named():
    with pytest.warns(UserWarning, match="still depend"):
        train(settings=FitSettings(epochs=1, learning_rate=1e-6))


def test_too_few_effective_events_are_named():
    with pytest.warns(UserWarning, match="10,000 effective events"):
        train(weights=np.arange(len(EVENTS)) % 3 == 0)


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, events, train=False):
        return nn.Dense(2)(nn.BatchNorm(use_running_average=not train)(events))


@pytest.mark.slow
def test_own_network_on_a_table_with_a_sweep_of_targets(tmp_path):
    own = Autoencoder(Encoder(), MLP((4,)))
    table, fresh = (dict(zip("abcd", 100 + 5 * each.T, strict=True)) for each in (EVENTS, FRESH))
    loose, tight = train(table, network=(own, LINEAR), target=[0.3, 0.002])
    assert loose.reached
    assert tight.reached
    assert loose.strength < tight.strength
    assert abs(uncorrected(tight, fresh, efficiency=0.3).non_closure) < 0.15
    assert not np.all(tight.models[0].state["batch_stats"]["encoder"]["BatchNorm_0"]["mean"] == 0)
    save_model(tight, tmp_path / "pair.npz")
    loaded = load_model(tmp_path / "pair.npz", Encoder())
    np.testing.assert_array_equal(loaded(fresh), tight(fresh))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": [LINEAR] * 3}, "one network or two"),
        ({"network": MLP((4,))}, "must be an Autoencoder"),
        ({"strength": 1, "target": 0.1}, "not both"),
        ({"closure": -1}, "closure must be"),
        ({"weights": -np.ones(30_000)}, "weights sum to"),
        ({"events": EVENTS[:20]}, "too few"),
    ],
)
def test_bad_training_input(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)


@pytest.mark.slow
def test_bad_abcd_input(pair):
    with pytest.raises(InputError, match="between 0 and 1"):
        pair.abcd(FRESH, efficiency=10)
    with pytest.raises(InputError, match="sum to more than 0"):
        pair.abcd(FRESH, np.zeros(len(FRESH)))
