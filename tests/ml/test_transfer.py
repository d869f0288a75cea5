"""Transfer factors, against planted ones."""

import chex
import jax
import numpy as np
import pytest

from diffadvocate import MLP, InputError, load_model, save_model
from diffadvocate.ml import FitSettings, train_transfer_factor, transfer_loss

SMALL = {
    "network": MLP((16, 1), jax.nn.silu),
    "key": 0,
    "settings": FitSettings(learning_rate=0.01),
}
SLOPES = np.array([-0.3, 0.4, 0.3])
PROMPT = np.array([2.0, 0.0, 0.0])


def planted(x):
    """It moves a normal distribution by SLOPES, and keeps 0.4 of its events."""
    return 0.4 * np.exp(x @ SLOPES - SLOPES @ SLOPES / 2)


def region(rng, count, centre, fakes):
    """Data and simulation of `count` events each, so that trainings share compiled code."""
    prompt = count - fakes
    data = rng.normal(np.repeat([centre, PROMPT], [fakes, prompt], axis=0))
    # The negative weights cancel a surplus of another shape.
    surplus = np.arange(count) < count // 5
    simulation = rng.normal(np.where(surplus[:, None], PROMPT / 2, PROMPT), size=(count, 3))
    weights = np.where(np.arange(count) < count // 10, -1, 1) * prompt / (0.8 * count)
    return data, (simulation, weights)


def trained(seed, count):
    rng = np.random.default_rng(seed)
    c, d = (
        region(rng, count, SLOPES, int(0.3 * count)),
        region(rng, count, 0 * SLOPES, count * 3 // 4),
    )
    return train_transfer_factor(c[0], d[0], c[1], d[1], **SMALL), c, d


@pytest.fixture(scope="module")
def large():
    return trained(0, 30_000)


def binned(c, d, bins, x):
    edges = [np.r_[-99, np.quantile(v, np.arange(1, bins) / bins), 99] for v in d[0].T]
    above, below = (
        np.histogramdd(data, edges)[0] - np.histogramdd(simulation, edges, weights=weights)[0]
        for data, (simulation, weights) in (c, d)
    )
    table = np.where(below > 0, above.clip(0) / below.clip(1e-9), 0.4)
    return table[tuple(np.digitize(v, e) - 1 for v, e in zip(x.T, edges, strict=True))]


@pytest.mark.slow
def test_the_planted_factor_and_shapes_come_out_better_than_in_bins(large):
    factor, c, d = large
    x = np.random.default_rng(1).normal([-0.3, 0.3, 0], size=(30_000, 3))

    def errors(values):
        spectra = [
            [np.histogram(v, np.linspace(-2, 2, 11), weights=w)[0] for v in x.T]
            for w in (values, planted(x))
        ]
        return np.mean(np.abs(values / planted(x) - 1)), np.mean(np.abs(np.divide(*spectra) - 1))

    ours = errors(np.asarray(factor(x)))
    best_bins = np.min([errors(binned(c, d, bins, x)) for bins in range(2, 11)], axis=0)
    assert ours[0] < min(0.15, best_bins[0])
    assert ours[1] < min(0.06, best_bins[1])


@pytest.mark.slow
def test_the_prediction_subtracts_the_simulation(large):
    centre = np.array([0.0, 0.3, 0.0])
    data, simulation = region(np.random.default_rng(2), 30_000, centre, 20_000)
    prediction = large[0].predict(data, simulation)
    assert prediction.total == pytest.approx(20_000 * 0.4 * np.exp(centre @ SLOPES), rel=0.04)
    assert prediction.data_weights.sum() > 1.15 * prediction.total
    assert prediction.weights.shape == (60_000,)
    with pytest.raises(InputError, match="Pass simulation_b"):
        large[0].predict(data)


@pytest.mark.slow
def test_it_stays_sane_where_gamma_nears_one_and_far_from_any_event(large):
    factor = large[0]
    x = np.random.default_rng(3).normal([3.5, 0, 0], size=(30_000, 3))
    assert np.mean(factor.gamma(x) > 0.9) > 0.3
    assert 0 <= factor(x).min() <= np.quantile(factor(x), 0.99) < 3
    assert 0 <= factor(1e4 * (x - 3)).min() <= factor(1e4 * (x - 3)).max() < 30


def test_thin_regions_give_a_rough_but_sane_factor():
    x = np.random.default_rng(1).normal(size=(30_000, 3))
    for seed in range(3):
        values = np.asarray(trained(seed, 200)[0](x))
        # Region C has 60 fakes among 200 events, which alone is an error of 20%.
        assert values.mean() == pytest.approx(0.4, rel=0.5)
        assert 0 <= values.min() <= values.max() < 1.5 * planted(x).max()


def test_without_simulation_it_is_alpha_and_reads_names(tmp_path):
    rng = np.random.default_rng(4)
    c, d = rng.normal(SLOPES, size=(30_000, 3)), rng.normal(size=(30_000, 3))
    named_c = dict(zip("xyz", c.T, strict=True))
    named_d = dict(zip("zyx", d.T[::-1], strict=True))
    factor = train_transfer_factor((named_c, np.full(30_000, 0.4)), named_d, **SMALL)
    assert np.mean(np.abs(factor.predict(named_d).weights / planted(d) - 1)) < 0.05
    save_model(factor, tmp_path / "factor.npz")
    chex.assert_trees_all_equal(load_model(tmp_path / "factor.npz"), factor)


@pytest.mark.slow
def test_the_three_ratios_are_the_true_ones_and_give_the_factor(large):
    factor, x = large[0], np.random.default_rng(5).normal([0.7, 0, 0], 0.6, size=(30_000, 3))
    prompt = np.exp(x @ PROMPT - PROMPT @ PROMPT / 2) / 3
    alpha, beta, gamma = map(np.asarray, (factor.alpha(x), factor.beta(x), factor.gamma(x)))
    assert np.median(np.abs(alpha * (1 + prompt) / (planted(x) + 2.8 * prompt) - 1)) < 0.06
    assert np.median(np.abs(beta / 2.8 - 1)) < 0.06
    assert np.median(np.abs(gamma * (1 + prompt) / prompt - 1)) < 0.06
    np.testing.assert_allclose(factor(x), (alpha - beta * gamma) / (1 - gamma), rtol=1e-3)


@pytest.mark.slow
def test_a_simulation_that_exceeds_the_data_in_places_makes_no_pole(large):
    _, c, (data, (simulation, weights)) = large
    factor = train_transfer_factor(c[0], data, c[1], (simulation, 1.25 * weights), **SMALL)
    assert 0 < factor(data).min() <= factor(data).max() < 5


def test_the_loss_is_least_at_the_ratios_of_the_yields():
    in_c, simulated = np.array([[1, 0, 1, 0, 0], [0, 0, 1, 1, 1]])
    weights = np.array([30.0, 100, 12, 25, -5])

    @jax.jit
    @jax.grad
    def slope(logs):
        return transfer_loss(*(logs[:, None] * np.ones(5)), in_c, simulated, weights)

    best = np.log([(30 - 12) / (100 - 20), 12 / 20, 20 / (100 - 20)])
    assert np.abs(slope(best)).max() < 1e-6
    assert (np.diag([slope(best + step) for step in 0.1 * np.eye(3)]) > 1e-3).all()


X = np.ones((20, 3))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ((X, X, X), "both regions"),
        ((X[:0], X), "data_c has 0 events"),
        ((X, X[:, :2]), "same features"),
        ((X, X, X[:5], X), "Region D .* no fakes"),
        ((X, X, (X, -np.ones(20)), X), "simulation_c .* sum to -20"),
        (({"x": X[:, 0]}, X), "data_d has no names"),
    ],
)
def test_bad_input(samples, message):
    with pytest.raises(InputError, match=message):
        train_transfer_factor(*samples, key=0)
