"""ABCD on learnt scores: the non-closure is in the estimate, and its uncertainty in the error."""

from pathlib import Path

import numpy as np
import pytest
import released

import diffadvocate as da
from diffadvocate import ml
from diffadvocate.ml.background.abcd_correction import HeldOut, abcd_at_efficiency


def plane(rng, count, correlation, weighted=False):
    x, noise = rng.normal(size=(2, count))
    weights = rng.choice([2.0, 1, -1], count, p=[0.4, 0.5, 0.1]) if weighted else np.ones(count)
    return x, correlation * x + np.sqrt(1 - correlation**2) * noise, weights


@pytest.mark.parametrize(("correlation", "weighted"), [(0, False), (0.3, False), (0.2, True)])
def test_pulls_have_unit_width_on_a_plane_that_does_not_close(correlation, weighted):
    rng, pulls = np.random.default_rng(0), []
    for _ in range(150):
        held_out = HeldOut(*plane(rng, 5000, correlation, weighted))
        result = abcd_at_efficiency(*plane(rng, 10_000, correlation, weighted), 0.2, held_out)
        pulls.append(result.non_closure / result.non_closure_error)
    assert abs(np.mean(pulls)) < 0.3
    assert 0.8 < np.std(pulls) < 1.2


def test_the_result_is_consistent_and_each_axis_takes_its_own_efficiency():
    rng = np.random.default_rng(1)
    result = abcd_at_efficiency(
        *plane(rng, 10**5, 0.3), (0.3, 0.1), HeldOut(*plane(rng, 5000, 0.3))
    )
    a, b, c, d = result.yields
    assert (a + b, a + c) == (30_000, 10_000)
    assert result.estimate == pytest.approx(result.correction * b * c / d)
    assert result.non_closure == pytest.approx(a / result.estimate - 1)
    low, high = result.interval()
    assert (high - low) / 2 == pytest.approx(result.error, rel=0.05)


@pytest.mark.parametrize(
    ("efficiency", "message"),
    [
        (0.02, "cannot vouch"),
        (0.99, "cannot vouch"),
        (1e-5, "cannot vouch"),
        ([0.1] * 3, "each axis"),
    ],
)
def test_cuts_that_are_refused(efficiency, message):
    rng = np.random.default_rng(2)
    with pytest.raises(da.InputError, match=message):
        abcd_at_efficiency(*plane(rng, 10**5, 0), efficiency, HeldOut(*plane(rng, 10_000, 0)))


@pytest.mark.parametrize("name", ["single_disco", "double_disco", "double_autoencoder"])
def test_a_released_model_names_what_it_lacks(name):
    model = da.load_model(Path(__file__).parents[1] / "data" / "0.1.0" / f"{name}.npz")
    options = {"variable": released.EVENTS[:, 0]} if name == "single_disco" else {}
    with pytest.raises(da.InputError, match="no `held_out` events"):
        model.abcd(released.EVENTS, **options)


def events(seed, background, signal=0):
    """Features that share one cause, and a mass that follows the first but is not among them."""
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], [background, signal])
    features = rng.normal(2.0 * labels[:, None], size=(len(labels), 4))
    features += 0.5 * rng.normal(size=(len(labels), 1))
    return features, labels, np.exp(features[:, 0] + 0.5 * rng.normal(size=len(labels)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("single", [True, False])
def test_a_trained_model_has_a_small_honest_error_and_sees_a_signal(single):
    features, labels, mass = events(0, 50_000, 5000)
    options = {"settings": ml.FitSettings(epochs=25, learning_rate=0.01)}
    if single:
        model = ml.train_single_disco(features, labels, mass, **options)
    else:
        model = ml.train_double_disco(features, labels, **options)

    def estimate(signal, efficiency):
        features, _, mass = events(1, 200_000, signal)
        return model.abcd(features, efficiency=efficiency, variable=mass if single else None)

    for efficiency, largest in ((0.3, 0.05), (0.1, 0.1), (0.03, 0.35)):
        result = estimate(0, efficiency)
        assert abs(result.non_closure) < 3 * result.non_closure_error
        assert result.error < largest * result.estimate
    result = estimate(4000, 0.1)
    assert result.observed - result.estimate > 5 * result.error
    with pytest.raises(da.InputError, match="cannot vouch"):
        estimate(0, 0.01)
    with pytest.raises(da.InputError, match="Pass variable" if single else "takes no variable"):
        model.abcd(features, variable=None if single else mass)
