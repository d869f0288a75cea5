"""The fully connected network that the advocates and the classifiers share."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
from jax import Array

from diffadvocate.errors import InputError


class MLP(nn.Module):
    """Dense layers with `activation` between them: (events, features) to logits.

    Attributes:
        widths: the width of each layer. The last is the number of outputs.
        activation: applied element by element after every layer but the last.

    >>> network, events = MLP((20, 20, 3)), jax.numpy.ones((5, 2))
    >>> network.apply(network.init(jax.random.key(0), events), events).shape
    (5, 3)
    """

    widths: Sequence[int]
    activation: Callable[[Array], Array] = jax.nn.softplus

    def __post_init__(self) -> None:
        if not self.widths or min(self.widths) < 1:
            raise InputError(f"widths must be one or more positive sizes, not {self.widths}.")
        # A list would make the network unhashable, and so no static argument of `jit`.
        self.widths = tuple(self.widths)
        super().__post_init__()

    @nn.compact
    def __call__(self, features: Array) -> Array:
        values = features
        for depth, width in enumerate(self.widths):
            layer = nn.Dense(width, precision=jax.lax.Precision.HIGHEST)
            values = layer(self.activation(values) if depth else values)
        return values
