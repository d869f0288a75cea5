"""A user's own kind of `Model`."""

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from diffadvocate import ml
from diffadvocate.nn.networks import MLP


def test_scores_follow_the_logits_of_a_subclass():
    class Shifted(ml.Model):
        def logits(self, features):
            return super().logits(features) + 5

    events = np.random.default_rng(0).normal(size=(50, 3))
    plain, shifted = (kind.create(events, key=0) for kind in (ml.Model, Shifted))
    np.testing.assert_allclose(shifted(events), expit(plain.logits(events) + 5), rtol=1e-5)


class Doubled(ml.Model):
    def standardise(self, features, what="features"):
        return 2 * super().standardise(features, what)


class Negated(ml.Model):
    def apply(self, inputs):
        return -super().apply(inputs)


@pytest.mark.parametrize(("kind", "scale", "sign"), [(Doubled, 2, 1), (Negated, 1, -1)])
@pytest.mark.parametrize("count", [50, 9000])
def test_scores_follow_the_steps_of_a_subclass(kind, scale, sign, count):
    events = np.random.default_rng(0).normal(size=(count, 8))
    model = kind.create(events, key=0)
    inputs = scale * (events - events.mean(0)) / events.std(0)
    logits = sign * model.network.apply(model.variables, inputs)[:, 0]
    np.testing.assert_allclose(model.logits(events), logits, atol=1e-5)
    np.testing.assert_allclose(model.apply_in_blocks(inputs), logits, atol=1e-5)
    np.testing.assert_allclose(model(events), expit(logits), atol=1e-6)


def test_an_activation_across_units_does_not_mix_events():
    events = np.random.default_rng(0).normal(size=(50, 3))
    model = ml.Model.create(events, MLP((4, 1), jax.nn.softmax), key=0)
    first, second = (model.parameters[f"Dense_{depth}"]["kernel"] for depth in range(2))
    expected = softmax(model.standardise(events) @ first, axis=1) @ second
    np.testing.assert_allclose(model.logits(events), expected[:, 0], atol=1e-6)
