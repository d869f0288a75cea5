import jax
import jax.numpy as jnp
import numpy as np
import pytest

from diffadvocate.advocate.h_matrix import efficiency_weights, h_matrix, weighted_efficiency
from diffadvocate.errors import InputError

RNG = np.random.default_rng(0)
SCORES = [RNG.dirichlet(np.ones(4), size=events) for events in (50, 7, 20)]
WEIGHTS = [RNG.normal(1, 1, 50), None, RNG.normal(1, 1, 20)]
STACKED = RNG.dirichlet(np.ones(3), size=(5, 2, 30))


def test_rows_are_the_channels_weighted_means():
    assert WEIGHTS[0].min() < 0
    expected = [np.average(h, axis=0, weights=u) for h, u in zip(SCORES, WEIGHTS, strict=True)]
    np.testing.assert_allclose(jax.jit(h_matrix)(SCORES, WEIGHTS), expected, rtol=1e-5)


def test_stacked_channels_under_vmap():
    weights = np.random.default_rng(1).uniform(size=STACKED.shape[:-1])
    expected = np.einsum("pce,pceo->pco", weights / weights.sum(-1, keepdims=True), STACKED)
    np.testing.assert_allclose(jax.vmap(h_matrix)(STACKED, weights), expected, rtol=1e-5)


def test_h_alpha_gives_the_efficiencies_of_w():
    alpha = np.array([0.0, 2.0, 0.5, 1.0])
    w = efficiency_weights(SCORES[0], alpha)
    np.testing.assert_allclose(w, SCORES[0] @ alpha, rtol=1e-5)
    expected = np.average(SCORES[0] @ alpha, weights=WEIGHTS[0])
    assert weighted_efficiency(w, WEIGHTS[0]) == pytest.approx(expected, rel=1e-5)
    assert h_matrix(SCORES, WEIGHTS)[0] @ alpha == pytest.approx(expected, rel=1e-5)


def test_gradient_in_the_weights_has_its_closed_form():
    w, u = SCORES[0][:, 0], WEIGHTS[0]
    expected = (w - np.average(w, weights=u)) / u.sum()
    np.testing.assert_allclose(jax.grad(weighted_efficiency, 1)(w, u), expected, atol=1e-7)


def test_a_million_events_keep_their_digits():
    scores, weights = jnp.full((10**6, 2), 0.3), jnp.full(10**6, 0.7)
    np.testing.assert_allclose(h_matrix([scores], [weights]), 0.3, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (h_matrix, (SCORES[0],), "for each channel"),
        (h_matrix, ([],), "for each channel"),
        (h_matrix, ([SCORES[0], SCORES[1][:, :2]],), "same outputs"),
        (h_matrix, (SCORES, WEIGHTS[:2]), "3 channels"),
        (h_matrix, (SCORES, WEIGHTS[::-1]), "Channel 0 has 50 events"),
        (h_matrix, ([SCORES[0], SCORES[1][:0]],), "Channel 1 has no events"),
        (efficiency_weights, (SCORES[0], np.ones(3)), "each output"),
        (weighted_efficiency, (SCORES[0],), "each event"),
    ],
)
def test_shape_errors_name_the_cause(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
