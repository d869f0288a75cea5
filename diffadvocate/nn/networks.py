"""The fully connected network that the advocates and the classifiers share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from diffadvocate._util.elementwise import is_elementwise
from diffadvocate._util.precise import dot
from diffadvocate.errors import InputError

# A minimax fit of log(1 + exp(−t)) up to _TAIL: the numerator in powers of _TAIL − t, the
# denominator in powers of t, highest first. Beyond _TAIL the function is below float32's rounding.
_TAIL = 16.0
_NUMERATOR = (1.16288386e-06, -1.48697057e-05, 0.000130710392, -0.000390310773, 0.000800375296, 0.0)
_DENOMINATOR = (
    6.4356894e-05,
    0.000296384376,
    0.00461597429,
    0.0331208772,
    0.148903618,
    0.395125047,
    1.0,
)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), to an absolute 1e-6 in float32 and several times faster than JAX's.

    For hidden layers: it is exactly 0 below −16, so take no logarithm of it.
    """
    if jnp.result_type(x) != jnp.float32:
        return jax.nn.softplus(x)
    t = jnp.minimum(jnp.abs(x), _TAIL)
    return jnp.maximum(x, 0) + _horner(_NUMERATOR, _TAIL - t) / _horner(_DENOMINATOR, t)


@softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The sigmoid from the output, which the backward pass keeps anyway.
    value = softplus(*primals)
    return value, tangents[0] * (1 - jnp.exp(-value))


def _horner(coefficients: Sequence[Any], x: Array) -> Array:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)


class MLP(nn.Module):
    """A fully connected network, which maps (events, features) to (events, outputs) of logits.

    Attributes:
        widths: the width of each layer. The last is the number of outputs.
        activation: applied to (events, units) after every layer but the last.

    >>> network, events = MLP((20, 20, 3)), jnp.ones((5, 2))
    >>> network.apply(network.init(jax.random.key(0), events), events).shape
    (5, 3)
    """

    widths: Sequence[int]
    activation: Callable[[Array], Array] = softplus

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
            layer = nn.Dense(width, precision=lax.Precision.HIGHEST)
            values = layer(self.activation(values) if depth else values)
        return values

    @nn.nowrap
    def on_columns(self, params: Any, columns: Array) -> Array:
        """`apply(params, columns.T).T`, with the events along the last axis throughout.

        Narrow layers then fill a CPU's vector registers, which about doubles their speed.
        It can be differentiated in reverse mode only.
        """
        values = columns
        for depth in range(len(self.widths)):
            layer = params["params"][f"Dense_{depth}"]
            inputs = self.activated(values) if depth else values
            values = _dense(layer["kernel"], layer["bias"], inputs)
        return values

    @nn.nowrap
    def activated(self, columns: Array) -> Array:
        """The activation of (units, events). One such as softmax must see the events as rows."""
        if is_elementwise(self.activation, columns):
            return self.activation(columns)
        return self.activation(columns.T).T


@jax.custom_vjp
def _dense(kernel: Array, bias: Array, columns: Array) -> Array:
    # The barrier keeps XLA from folding the transpose into the product, which is then slower.
    return dot(lax.optimization_barrier(kernel.T), columns) + bias[:, None]


def _dense_backward(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array, Array]:
    kernel, columns = saved
    # As a product, the sum over the events is several times faster than as a reduction.
    ones = lax.optimization_barrier(jnp.ones_like(slope[0]))
    return (
        lax.optimization_barrier(dot(slope, columns.T)).T,
        dot(slope, ones),
        dot(kernel, slope),
    )


_dense.defvjp(lambda kernel, bias, x: (_dense(kernel, bias, x), (kernel, x)), _dense_backward)
