"""A plain softmax network with two outputs, for maps whose slopes are free."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

# Adam's rate suits the slope-limited network; dense layers need it smaller.
PACE = 0.1


@dataclass(frozen=True)
class TwoClassNetwork:
    """Gives the second of two softmax outputs, with the interface of `SlopeLimitedNetwork`."""

    hidden: tuple[int, ...] = (32, 32)

    @property
    def _layers(self) -> Any:
        from diffadvocate.nn.networks import MLP  # Importing flax is slow, and often not needed.

        return MLP((*self.hidden, 2), jax.nn.silu)

    def init(self, rng: np.random.Generator, inputs: np.ndarray, limits: dict) -> dict:
        key = jax.random.key(rng.integers(2**31))
        parameters = jax.jit(self._layers.init)(key, inputs.T[:1].astype(np.float32))
        return jax.tree.map(lambda leaf: np.asarray(leaf) / PACE, parameters)

    def project(self, parameters: dict, limits: dict) -> dict:
        return parameters

    def __call__(
        self, parameters: dict, limits: dict, inputs: jax.Array, sharpness: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The share and its logit. Without slopes the best map is a step, so the share sharpens."""
        weights = jax.tree.map(lambda leaf: PACE * leaf, parameters)
        # The squeeze keeps heavy tails from saturating the network.
        logits = self._layers.apply(weights, 3 * jax.numpy.arcsinh(inputs.T / 3))
        return jax.nn.softmax(logits * 4**sharpness)[:, 1], logits[:, 1] - logits[:, 0]
