"""A network as the basis of a map: w = α₀·h₀(x) + α₁·h₁(x), where h₀ + h₁ = 1."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import namespace
from diffadvocate._util.pytrees import Pytree
from diffadvocate._util.sizes import in_blocks
from diffadvocate.events.survey import Distribution
from diffadvocate.nn.slope_limited import SlopeLimitedNetwork
from diffadvocate.nn.two_class import TwoClassNetwork
from diffadvocate.problem.mismodellings.protocol import Allowed

# Events are padded to whole blocks, so that one compiled program serves samples of any size.
BLOCK_EVENTS = 8192
FARTHEST = 1e4


@dataclass(frozen=True)
class Architecture:
    """All that compiled code depends on."""

    network: SlopeLimitedNetwork | TwoClassNetwork
    gridded: tuple[int, ...]
    """The features with a resolution."""

    def __call__(
        self, parameters: dict, limits: dict, inputs: jax.Array, sharpness: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """h₁ and a logit. Along a feature with a resolution, h₁ is linear between the knots."""
        if not self.gridded:
            return self.network(parameters, limits, inputs, sharpness)
        axes = np.array(self.gridded)
        origin, spacing = limits["origin"][axes, None], limits["spacing"][axes, None]
        place = (inputs[axes] - origin) / spacing
        left = jnp.floor(place)
        sides = np.array(list(itertools.product((0, 1), repeat=len(axes))))[..., None]
        knots = jax.vmap(lambda side: inputs.at[axes].set(origin + (left + side) * spacing))(sides)
        shares = jnp.where(sides, place - left, 1 - (place - left)).prod(axis=1)
        outputs = jax.vmap(self.network, (None, None, 0, None))(
            parameters, limits, knots, sharpness
        )
        return (shares * outputs[0]).sum(axis=0), (shares * outputs[1]).sum(axis=0)


@partial(jax.jit, static_argnums=0)
def _share(architecture: Architecture, *arguments: Any) -> jax.Array:
    return architecture(*arguments)[0]


@dataclass(frozen=True, eq=False)
class NetworkBasis(Pytree):
    """With both α inside the map's range, w keeps to the range and to the slopes."""

    architecture: Architecture
    parameters: dict
    limits: dict
    sharpness: np.float32
    centre: np.ndarray
    scale: np.ndarray
    size = 2

    leaves = ("parameters", "limits", "sharpness", "centre", "scale")

    def standardised(self, features: Any) -> Any:
        # The clip keeps outliers within float32, and can only lessen a slope.
        return ((features - self.centre) / self.scale).clip(-FARTHEST, FARTHEST).T

    def matrix(self, features: Any) -> Any:
        share = self._share if isinstance(features, jax.Array) else self._share_on_host
        upper = share(self.standardised(features)).clip(0, 1).astype(float)
        return namespace(upper).stack([1 - upper, upper]).T

    def _share(self, inputs: jax.Array) -> jax.Array:
        def of_block(block: jax.Array) -> jax.Array:
            return _share(self.architecture, self.parameters, self.limits, block, self.sharpness)

        if inputs.shape[1] % BLOCK_EVENTS:
            return of_block(inputs)
        # A chunk. A block at a time, the network's steps stay in the cache.
        blocks = inputs.astype(np.float32).reshape(len(inputs), -1, BLOCK_EVENTS)
        return jax.lax.map(of_block, blocks.swapaxes(0, 1)).ravel()

    def _share_on_host(self, inputs: np.ndarray) -> np.ndarray:
        parameters, limits, sharpness = jax.device_put(
            (self.parameters, self.limits, self.sharpness)
        )
        blocks = in_blocks(inputs.astype(np.float32), BLOCK_EVENTS, 1).swapaxes(0, 1)
        shares = [_share(self.architecture, parameters, limits, b, sharpness) for b in blocks]
        return np.concatenate([np.empty(0), *shares])[: inputs.shape[1]]


def untrained_basis(
    rng: np.random.Generator,
    assumed: Allowed,
    distributions: list[Distribution],
    features: np.ndarray,
    network: SlopeLimitedNetwork | TwoClassNetwork,
) -> NetworkBasis:
    """A basis for a map, scaled to its features' distributions and started on some events."""
    centre = np.array([spread.quantiles(0.5) for spread in distributions])
    scale = np.array([spread.width for spread in distributions])
    low, high = assumed.range
    spacing = np.array([assumed.resolution.get(feature, 1.0) for feature in assumed.features])
    limits = {
        # The allowance is for rounding in float32.
        "slopes": np.array(assumed.slopes) * scale / (high - low) * (1 - 1e-5),
        "level": (assumed.unchanged - low) / (high - low),
        "swing": min(1, 2 / (high - low)),
        "origin": -(centre % spacing) / scale,
        "spacing": spacing / scale,
    }
    gridded = tuple(i for i, name in enumerate(assumed.features) if name in assumed.resolution)
    parameters = network.init(
        rng, ((features - centre) / scale).clip(-FARTHEST, FARTHEST).T, limits
    )
    parameters, limits = jax.tree.map(np.float32, (parameters, limits))
    return NetworkBasis(
        Architecture(network, gridded), parameters, limits, np.float32(0), centre, scale
    )
