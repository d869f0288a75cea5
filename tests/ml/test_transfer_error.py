"""The error of a transfer factor's prediction, against planted factors and closed forms."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

from diffadvocate import MLP, InputError, load_model, save_model
from diffadvocate.ml import FitSettings, train_transfer_factor

# So short a training leaves the network biased, which the prediction must not be.
BRIEF = {"network": MLP((8, 1), jax.nn.silu), "settings": FitSettings(epochs=4)}
EDGES = np.array([-2, -1, 0, 0.7, 1.4, 2.5])
SLOPE = -0.4


def region(rng, fakes, prompt, centre=0.0):
    data = np.r_[
        rng.normal([centre, 0], size=(rng.poisson(fakes), 2)),
        rng.normal(0.7, size=(rng.poisson(prompt), 2)),
    ]
    count = rng.poisson(prompt)
    return data, (rng.normal(0.7, size=(count, 2)), rng.choice([1.25, -1.25], count, p=[0.9, 0.1]))


def toy(seed, normalisation=1.0, **options):
    """T keeps 0.3 of the fakes, and moves their first feature by SLOPE."""
    rng = np.random.default_rng(seed)
    regions = region(rng, 3000, 1500, SLOPE), region(rng, 10_000, 1500), region(rng, 30_000, 2000)
    c, d, b = ((data, (x, normalisation * weights)) for data, (x, weights) in regions)
    factor = train_transfer_factor(c[0], d[0], c[1], d[1], key=seed, **BRIEF)
    return factor.predict(*b, **options), np.r_[b[0], b[1][0]][:, 0]


@pytest.fixture(scope="module")
def predicted():
    return toy(0, simulation_error=0.05)


@pytest.mark.slow
def test_the_total_and_each_bin_have_standard_pulls():
    truth = 9000 * np.diff(scipy.stats.norm.cdf(EDGES, SLOPE))
    pulls, chi2 = [], []
    for seed in range(60):
        fakes, values = toy(seed)
        spectrum = fakes.histogram(values, EDGES)
        misses = spectrum.counts - truth
        pulls.append([(fakes.total - 9000) / fakes.error, *misses / spectrum.errors])
        chi2.append(misses @ np.linalg.solve(spectrum.covariance, misses))
    # Three standard errors of 60 toys.
    np.testing.assert_allclose(np.std(pulls, axis=0), 1, atol=0.27)
    np.testing.assert_allclose(np.mean(pulls, axis=0), 0, atol=0.39)
    assert np.mean(chi2) == pytest.approx(len(truth), rel=0.25)


@pytest.mark.slow
def test_the_totals_error_is_near_that_of_counting_and_the_bins_add_up_to_it(predicted):
    fakes, values = predicted
    subtraction = 1500 * (1 + 1.25**2)
    counting = 9000 * np.sqrt((3000 + subtraction) / 3000**2 + (10_000 + subtraction) / 10_000**2)
    assert fakes.error_parts["factor"] == pytest.approx(counting, rel=0.15)
    spectrum = fakes.histogram(values, 7)
    np.testing.assert_allclose(spectrum.counts, np.histogram(values, 7, weights=fakes.weights)[0])
    assert spectrum.covariance.sum() == pytest.approx(fakes.error**2)


@pytest.mark.slow
def test_the_normalisations_error_is_the_shift_from_training_again(predicted):
    shift = (toy(0, 0.95)[0].total - toy(0, 1.05)[0].total) / 2
    assert predicted[0].error_parts["normalisation"] == pytest.approx(shift, rel=0.1)


@pytest.mark.slow
def test_a_prediction_is_saved_with_its_error_and_unpacks(predicted, tmp_path):
    fakes = predicted[0]
    save_model(fakes, tmp_path / "fakes.npz")
    assert load_model(tmp_path / "fakes.npz").error_parts == fakes.error_parts
    data_weights, simulation_weights = fakes
    assert data_weights.sum() + simulation_weights.sum() == pytest.approx(fakes.total)


def test_a_released_factor_says_that_it_lacks_its_error():
    factor, x = load_model(Path(__file__).parents[1] / "data/0.1.0/transfer.npz"), np.ones((9, 2))
    with pytest.warns(UserWarning, match="region B alone"):
        factor.predict(x, x[:2]).histogram(np.arange(11))
    with pytest.raises(InputError, match="Train it again"):
        factor.predict(x, x[:2], simulation_error=0.1)


@pytest.mark.slow
def test_a_histogram_names_its_bad_input(predicted):
    fakes, values = predicted
    with pytest.raises(InputError, match="then the simulation's"):
        fakes.histogram(values[:10])
    with pytest.raises(InputError, match="rising edges"):
        fakes.histogram(values, [1, 0])
