"""Features with sentinels and long tails reach a network with their bulk resolved."""

import jax
import numpy as np
import pytest

from diffadvocate import load_model, ml, save_model

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=20_000)


def standardised(values):
    return ml.Model.create(values, key=0).standardise(values)[:, 0]


@pytest.mark.parametrize("share", [0.001, 0.1, 0.7])
@pytest.mark.parametrize("bulk", [0.5 + 0.1 * NORMAL, np.floor(2 * NORMAL), np.exp(NORMAL)])
def test_a_sentinel_leaves_the_bulk_its_spread(bulk, share):
    missing = np.arange(len(bulk)) < share * len(bulk)
    inputs = standardised(np.where(missing, -999, bulk))
    assert 0.1 < inputs[~missing].std() < 1.1
    assert inputs[missing].max() < inputs[~missing].min()


def test_decades_become_even_steps_and_mild_features_stay_linear():
    steps = np.diff(np.unique(standardised(10.0 ** RNG.integers(-2, 4, 5000))))
    np.testing.assert_allclose(steps, steps.mean(), rtol=0.1)
    assert np.corrcoef(standardised(np.exp(3 * NORMAL)), NORMAL)[0, 1] > 0.99
    for mild in (np.exp(0.8 * NORMAL), 1.0 * (NORMAL > 3)):
        np.testing.assert_allclose(standardised(mild), (mild - mild.mean()) / mild.std(), atol=1e-5)


def test_a_squashed_model_is_the_same_under_jit_and_from_its_file(tmp_path):
    values = np.c_[np.where(NORMAL > 1, -999, NORMAL), NORMAL[::-1]]
    model = ml.Model.create(values, key=0)
    save_model(model, tmp_path / "model.npz")
    scores = jax.jit(ml.Model.__call__)(load_model(tmp_path / "model.npz"), values)
    np.testing.assert_allclose(scores, model(values), atol=1e-5)
