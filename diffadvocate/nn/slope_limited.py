"""A network whose slope in each input is bounded by construction, not by a penalty.

Each unit is a tent: the lowest of a few ridges h − |a·(x − c)|. The output mixes a soft maximum
over upright tents with a soft minimum over inverted ones. Minima, soft maxima and mixtures are
never steeper than their parts, so bounding the ridges' a bounds the whole, everywhere. Tents can
approximate any function within those slopes (McShane's extension), and they have its kinks.
"""

import functools
import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

Parameters = dict[str, jax.Array]

# Slopes start no steeper than this many swings per standard deviation, and may grow from there.
STEEPEST_START = 1.0
# Adam moves all parameters equally fast; these factors slow some down.
TILT_PACE, STEEPNESS_PACE, LEVEL_PACE = 0.2, 0.3, 0.1


@dataclass(frozen=True)
class SlopeLimitedNetwork:
    """Gives a share between 0 and 1 for standardised inputs of shape (features, events).

    Its `limits` are a dict of `slopes`, the largest |∂share/∂x| of each feature, which may be
    infinite; `level`, the share to start from; and `swing`, the size of a large change in it.
    """

    tents: int = 16

    def init(self, rng: np.random.Generator, inputs: np.ndarray, limits: dict) -> dict:
        features = len(inputs)
        slopes = np.clip(limits["slopes"], 1e-12, STEEPEST_START * limits["swing"])
        corners = [(1, *signs) for signs in itertools.product((1, -1), repeat=min(features, 3) - 1)]
        tilts = rng.choice([-1.0, 1.0], (len(corners), 2, self.tents, features))
        tilts[..., :3] = np.array(corners)[:, None, None]
        spread = [_spread_out(rng, inputs.T, slopes / slopes.mean(), self.tents) for _ in range(2)]
        # With more than three features a few ridges cannot make a cone, so each tent blends one in.
        cones = {"roundness": rng.normal(0, 2, (2, self.tents))} if features > 3 else {}
        return cones | {
            "centres": np.stack(spread),
            "tilts": tilts / TILT_PACE,
            "steepness": np.log(slopes) / STEEPNESS_PACE,
            "ridge_heights": np.zeros(tilts.shape[:-1]),
            "tent_heights": np.zeros((2, self.tents)),
            "balance": np.zeros(()),
            "level": np.zeros(()),
        }

    def project(self, parameters: Parameters, limits: dict) -> Parameters:
        """Bring the parameters back to where they still have a gradient."""
        steepest = jnp.log(jnp.maximum(limits["slopes"], 1e-12)) / STEEPNESS_PACE
        return parameters | {
            "tilts": jnp.clip(parameters["tilts"], -1 / TILT_PACE, 1 / TILT_PACE),
            "steepness": jnp.minimum(parameters["steepness"], steepest),
        }

    def __call__(
        self, parameters: Parameters, limits: dict, inputs: jax.Array, sharpness: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The share, and a logit for classification; `sharpness` runs from 0 to 1 in training.

        The bound on the slopes holds for parameters that `project` has been through.
        """
        softness = 0.3 * 0.1**sharpness
        slopes = jnp.exp(STEEPNESS_PACE * parameters["steepness"])
        unit = slopes.mean()
        tilts = TILT_PACE * parameters["tilts"] * slopes / unit
        offsets = -(tilts * parameters["centres"]).sum(axis=-1, keepdims=True)
        heights = parameters["ridge_heights"] + parameters["tent_heights"]
        tents = _tents(tilts, offsets, heights[..., None], inputs)
        if "roundness" in parameters:
            centres, share = (
                parameters["centres"][..., None],
                jax.nn.sigmoid(parameters["roundness"])[..., None],
            )
            distance = sum(
                slopes[i] / unit * jnp.abs(x - centres[:, :, i]) for i, x in enumerate(inputs)
            )
            tents += share * (parameters["tent_heights"][..., None] - distance - tents)
        envelopes = softness * jax.nn.logsumexp(tents / softness, axis=1)
        upright = jax.nn.sigmoid(parameters["balance"] / 2)
        relief = upright * envelopes[0] - (1 - upright) * envelopes[1]
        raw = limits["level"] + limits["swing"] * LEVEL_PACE * parameters["level"] + unit * relief
        rounding = 0.2 * softness * jnp.minimum(unit, 0.3)
        return _soft_clip(raw, rounding), 2 * relief


def _tents(
    tilts: jax.Array, offsets: jax.Array, heights: jax.Array, inputs: jax.Array
) -> jax.Array:
    """The lowest of height − |tilt·input + offset| over the ridges, for both kinds of tent."""
    # Written out, the short sums fuse into one loop; as a product and a `min` they run far slower.
    ridges = [
        height - jnp.abs(sum((tilt[..., i, None] * x for i, x in enumerate(inputs)), offset))
        for tilt, offset, height in zip(tilts, offsets, heights, strict=True)
    ]
    return functools.reduce(lambda a, b: jnp.where(a < b, a, b), ridges)


def _soft_clip(value: jax.Array, rounding: jax.Array) -> jax.Array:
    """A smooth clip to [0, 1] with a slope under 1, in a form that does not cancel far outside."""
    to_floor = jnp.sqrt(value**2 + rounding**2)
    to_ceiling = jnp.sqrt((value - 1) ** 2 + rounding**2)
    return 0.5 + (value - 0.5) / (to_floor + to_ceiling)


def _spread_out(
    rng: np.random.Generator, points: np.ndarray, metric: np.ndarray, count: int
) -> np.ndarray:
    """Some of the points, far apart but not all in the tails (k-means++ with a capped distance)."""
    nearest = np.full(len(points), 1.5)
    chosen = []
    for _ in range(count):
        odds = nearest**2 + 1e-9
        chosen.append(points[rng.choice(len(points), p=odds / odds.sum())])
        nearest = np.minimum(nearest, np.abs(points - chosen[-1]) @ metric)
    return np.array(chosen)
