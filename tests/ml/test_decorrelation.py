"""Single and double DisCo training, and their losses."""

import chex
import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from diffadvocate import MLP, InputError, load_model, save_model
from diffadvocate.ml import (
    FitSettings,
    closure_loss,
    disco_loss,
    double_disco_loss,
    train_double_disco,
    train_single_disco,
)

SMALL = {"network": MLP((12, 1), jax.nn.relu), "key": 0}
SETTINGS = FitSettings(epochs=15, learning_rate=0.01)


def sample(seed, count):
    """The signal lies one unit off in four features, and the variable follows the first."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    features = rng.normal(labels[:, None], size=(count, 4))
    return features, labels, np.exp(features[:, 0] + 0.3 * rng.normal(size=count))


# Closure is only as good as the training sample's count in A, here 1,600 at the cuts of `miss`.
FEATURES, LABELS, VARIABLE = sample(0, 100_000)
FRESH, FRESH_LABELS, FRESH_VARIABLE = sample(1, 2**17)


def miss(*axes):
    """Of the ABCD estimate on fresh background, with cuts that each pass 20%."""
    x, y = (np.asarray(axis)[FRESH_LABELS == 0] for axis in axes)
    x, y = x > np.quantile(x, 0.8), y > np.quantile(y, 0.8)
    return abs((x & ~y).sum() * (~x & y).sum() / (~x & ~y).sum() / (x & y).sum() - 1)


def rejection(scores):
    background, signal = np.asarray(scores).reshape(-1, 2).T
    return 1 / np.mean(background > np.median(signal))


def swept(variable=VARIABLE, weights=None, closure=1e-9, settings=SETTINGS, **goal):
    """A closure term that does nothing lets all these sweeps share their compiled code."""
    return train_single_disco(
        FEATURES, LABELS, variable, weights, closure=closure, settings=settings, **SMALL, **goal
    )


@pytest.mark.slow
def test_single_disco_closes_where_the_plain_classifier_does_not():
    plain, decorrelated = swept(strength=[0, 100])
    assert miss(plain(FRESH), FRESH_VARIABLE) > 0.5
    assert miss(decorrelated(FRESH), FRESH_VARIABLE) < 0.1
    # Four features can reject 44 and the other three 24.
    assert rejection(plain(FRESH)) > 38
    assert 18 < rejection(decorrelated(FRESH)) < 30
    assert (decorrelated.strength, decorrelated.reached) == (100, None)


@pytest.mark.slow
def test_the_closure_term_alone_closes():
    closed = swept(strength=[0, 0], closure=50)[0]
    assert miss(closed(FRESH), FRESH_VARIABLE) < 0.1
    assert rejection(closed(FRESH)) > 18


def test_targets_are_reached_and_no_more():
    loose, tight = swept(target=[0.02, 0.001])
    assert loose.reached
    assert tight.reached
    assert loose.strength < tight.strength
    rows = FRESH_LABELS == 0
    scores = np.asarray(loose(FRESH), float)[rows]
    fresh = disco_loss(scores[:3000], np.log(FRESH_VARIABLE[rows][:3000]), unbiased=True)
    assert 0.003 < fresh < 0.03
    assert miss(tight(FRESH), FRESH_VARIABLE) < miss(loose(FRESH), FRESH_VARIABLE)


def test_a_missed_target_is_reported():
    with pytest.warns(UserWarning, match="not to 1e-06"):
        easy, hard = swept(target=[0.9, 1e-6], settings=FitSettings(epochs=1, learning_rate=1e-6))
    assert (easy.reached, hard.reached) == (True, False)


def test_too_few_events_and_a_useless_classifier_are_reported():
    few = (np.arange(len(LABELS)) < 2000) + 1e-9
    with pytest.warns(UserWarning, match="resolve"):
        results = swept(weights=few, target=[0.9, 0.002])
    assert [each.reached for each in results] == [True, False]
    noise = np.random.default_rng(3).normal(size=FEATURES.shape)
    options = {"closure": 1e-9, "settings": FitSettings(epochs=1), "strength": [0, 1]}
    with pytest.warns(UserWarning, match="no better than chance"):
        train_single_disco(noise, LABELS, VARIABLE, **options, **SMALL)


def test_the_weighted_background_is_decorrelated():
    """Only the weights, some negative, tie this variable to a feature."""
    rng = np.random.default_rng(2)

    def tied(features):
        variable = rng.normal(size=len(features))
        return variable, 1 + 0.9 * np.tanh(2 * features[:, 0]) * np.tanh(2 * variable)

    variable, weights = tied(FEATURES)
    signs = rng.choice([1e3, -1e3], len(LABELS), p=[0.95, 0.05])
    background = FRESH[FRESH_LABELS == 0]
    fresh_variable, fresh_weights = tied(background)
    correlations = []
    for trained in swept(variable, signs * weights, strength=[0, 100]):
        (a, ab), (_, b) = np.cov(trained(background), fresh_variable, aweights=fresh_weights)
        correlations.append(ab / np.sqrt(a * b))
    assert correlations[0] > 0.15
    assert abs(correlations[1]) < 0.04


@pytest.mark.slow
def test_double_disco_closes_by_default_and_saves(tmp_path):
    pair = train_double_disco(FEATURES, LABELS, settings=SETTINGS, **SMALL)
    assert pair.reached
    assert miss(*pair(FRESH)) < 0.1
    # An even split of the four features rejects 12.7 twice.
    assert min(map(rejection, pair(FRESH))) > 7
    save_model(pair, tmp_path / "pair.npz")
    chex.assert_trees_all_equal(load_model(tmp_path / "pair.npz"), pair)


def test_the_disco_loss_is_the_talks():
    (first, second), labels = FEATURES[:200, :2].T, LABELS[:200]
    scores = expit([first, second + first])
    expected = sum(log_loss(labels, each) for each in scores)
    expected += 7 * float(disco_loss(*scores[:, labels == 0], unbiased=True))
    loss = jax.jit(double_disco_loss)(first, second + first, labels, strength=7)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_the_closure_loss_counts_the_regions():
    x, y = FEATURES[:2000, 0], np.log(VARIABLE[:2000]) + FEATURES[:2000, 1]
    loss = jax.jit(
        jax.value_and_grad(lambda *a: closure_loss(*a, efficiencies=[0.2], softness=1e-3))
    )
    in_a = np.mean((x > np.quantile(x, 0.8)) & (y > np.quantile(y, 0.8)))
    a, b, d = in_a, 0.2 - in_a, 0.6 + in_a
    expected = ((a * d - b * b) / (2 * 0.2**2 * 0.8**2)) ** 2
    assert loss(x, y, np.full(2000, 5.0))[0] == pytest.approx(expected, rel=0.03)
    # On a product of weights, negative ones too, the two are exactly independent.
    rng = np.random.default_rng(0)
    weights = np.outer(rng.uniform(-0.3, 1, 40), rng.uniform(-0.3, 1, 50)).ravel()
    assert loss(np.repeat(x[:40], 50), np.tile(y[:50], 40), weights)[0] < 1e-9
    for value, slope in (loss(0 * x, y, weights), loss(x, y, 0 * weights)):
        assert value < 1e-9
        assert np.isfinite(slope).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 1, "target": 0.1}, "not both"),
        ({"strength": [1, -1]}, "0 or more"),
        ({"target": 0}, "above 0"),
        ({"closure": -1}, "0 or more"),
        ({"variable": LABELS}, "same value"),
        ({"variable": VARIABLE[1:]}, "each of 100000"),
        ({"settings": FitSettings(validation=0)}, "too few"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        train_single_disco(FEATURES, LABELS, **{"variable": VARIABLE, **SMALL, **options})
