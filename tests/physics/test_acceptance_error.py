"""The acceptance's own error and bias in the moments, against planted models."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from diffadvocate.physics import (
    Acceptance,
    Angles,
    AngularModel,
    angular_moments,
    fit_acceptance,
    model_weights,
)

ISOTROPIC = AngularModel(1 / 3)
MODEL = AngularModel(0.55, -0.04, -0.12, -0.2, 0.1, 0.06, -0.05, 0.03)


def selected(rng, count, model=None):
    angles = np.array(
        [*rng.uniform(-1, 1, (2, 12 * count)), rng.uniform(-np.pi, np.pi, 12 * count)]
    )
    chance = (1 - 0.4 * angles[0] ** 2) * (1 - 0.6 * angles[1] ** 2) * (0.8 + 0.2 * angles[0])
    if model is not None:
        chance *= np.asarray(model_weights(model, Angles(*angles))) / 3.5
    return Angles(*angles[:, rng.random(12 * count) < chance][:, :count])


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    simulation, data = selected(rng, 3000), selected(rng, 3000)
    return simulation, data, fit_acceptance(simulation).weights(data)


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, MODEL])
def test_pulls_are_standard_with_no_more_simulation_than_data(model):
    rng, pulls = np.random.default_rng(1), []
    for _ in range(150):
        simulation, data = selected(rng, 3000, model), selected(rng, 3000, model)
        undone = None if model is None else 1 / np.asarray(model_weights(model, simulation))
        moments = angular_moments(data, fit_acceptance(simulation, undone).weights(data))
        misses = np.subtract(moments.model, model or ISOTROPIC)
        pulls.append(misses / np.sqrt(np.diag(moments.model_covariance)))
    # Three standard errors: of each coefficient's mean, and of the width of all eight together.
    np.testing.assert_allclose(np.mean(pulls, axis=0), 0, atol=0.25)
    assert np.std(pulls) == pytest.approx(1, abs=0.07)


def test_an_equally_large_simulation_doubles_the_variance_however_the_weights_arrive(samples):
    _, data, weights = samples

    def error(weights):
        return angular_moments(data, weights).error("FL")

    assert error(weights) / error(weights.array) == pytest.approx(2**0.5, rel=0.05)
    kept = np.full(3000, 2.0) * weights, weights * jnp.ones(3000) / 5, weights[np.arange(3000)]
    errors = [*map(error, kept), jax.jit(error)(weights)]
    np.testing.assert_allclose(errors, error(weights), rtol=1e-4)


def test_a_product_with_any_array_keeps_the_error(samples):
    _, data, weights = samples
    factors = np.random.default_rng(2).uniform(0.9, 1.1, 3000)

    def error(left, weights=weights):
        return angular_moments(data, left * weights).error("FL")

    plain = factors * np.asarray(weights)
    errors = [
        *map(error, (factors, jnp.asarray(factors))),
        error(weights, pd.Series(factors)),
        jax.jit(error)(factors, weights),
        jax.jvp(error, (factors,), (factors,))[0],
        angular_moments(data, weights.with_values(plain)).error("FL"),
    ]
    np.testing.assert_allclose(errors, 2**0.5 * angular_moments(data, plain).error("FL"), rtol=0.05)
    np.testing.assert_allclose(errors, errors[0], rtol=1e-4)


def test_a_frame_takes_the_weights_by_position(samples):
    weights, factors = samples[2], np.arange(3000.0)
    frame = pd.DataFrame({"w": factors}, index=np.arange(3000)[::-1])
    first = (weights * frame["w"])[np.arange(5)]
    frame["w"] *= weights
    np.testing.assert_allclose(frame["w"], factors * np.asarray(weights), rtol=1e-6)
    np.testing.assert_allclose(first, frame["w"].iloc[:5], rtol=1e-6)


def test_the_weights_serve_as_an_array(samples):
    weights = samples[2]
    plain = np.asarray(weights)
    for use in (
        lambda w: jnp.sum(w) + w.mean() + len(w) + w[3],
        lambda w: jnp.where(w > 1, 1 / w, 2 - w**2) @ -w,
        lambda w: jnp.concatenate([jnp.ones(3000) * w, w + w]),
        lambda w: (jnp.ones(3000) < w) + jnp.ones(3000) / w - jnp.ones(3000) @ w + (w[0] - w),
    ):
        np.testing.assert_allclose(use(weights), use(plain), rtol=1e-4)
        np.testing.assert_allclose(jax.jit(use)(weights), use(plain), rtol=1e-4)
    np.testing.assert_allclose(jax.grad(lambda w: jnp.sum(w**2))(weights), 2 * plain, rtol=1e-6)


def test_the_fitted_sample_itself_stays_exactly_isotropic(samples):
    simulation = samples[0]
    moments = angular_moments(simulation, fit_acceptance(simulation).weights(simulation))
    np.testing.assert_allclose(moments.model, ISOTROPIC, atol=1e-4)


def test_an_acceptance_without_its_noise_says_so(samples):
    simulation, data, weights = samples
    with pytest.warns(UserWarning, match="too small"):
        np.testing.assert_allclose(
            Acceptance(*fit_acceptance(simulation)[:2]).weights(data), weights
        )
