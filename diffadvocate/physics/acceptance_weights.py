"""An array of weights that remembers how well the acceptance behind it is known."""

import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.inputs import event_values

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_JAX_OPERATORS = "jax._src.numpy.array_methods"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class AcceptanceWeights:
    """The weights of `Acceptance.weights`. Use them as an array, also under `jit`.

    `angular_moments` reads the acceptance's bias and error from them. These survive indexing,
    `reshape`, `astype`, `copy`, `weights * other`, `weights / other`, and a NumPy or JAX array
    times them. Anything else gives a plain array, to which `with_values` gives them back.

    Attributes:
        array: 1/acceptance for each event.
        bias: the fraction by which each weight is too large, on average over fits.
        noise: the weight, as a share of their sum, of the fitted events near each event.
    """

    array: Array
    bias: Array
    noise: Array

    # NumPy then leaves its products with the weights to them. pandas must not, or `*=` would fail.
    __array_priority__ = 1000

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    @property
    def __jax_array__(self) -> Callable[[], Array]:
        """JAX's functions need this. Its operators defer to the weights only if they miss it."""
        if sys._getframe(1).f_globals.get("__name__") == _JAX_OPERATORS:
            raise AttributeError("__jax_array__")
        return lambda: jnp.asarray(self.array)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(name)
        return getattr(self.array, name)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Array]:
        return iter(self.array)

    def __getitem__(self, index: Any) -> Any:
        chosen = jax.tree.map(lambda each: each[index], self)
        return chosen if chosen.ndim else chosen.array

    def reshape(self, *shape: Any, **options: Any) -> "AcceptanceWeights":
        """Return the weights in another shape, such as (toys, events) for `vmap`."""
        return jax.tree.map(lambda each: each.reshape(*shape, **options), self)

    def astype(self, *dtype: Any, **options: Any) -> Any:
        """Return the weights in another precision."""
        return self._scaled_to(self.array.astype(*dtype, **options))

    def copy(self) -> "AcceptanceWeights":
        """Return a copy."""
        return self._scaled_to(self.array.copy())

    def with_values(self, values: ArrayLike) -> "AcceptanceWeights":
        """Return `values` with this acceptance's bias and error.

        Args:
            values: weights of the same events that hold 1/acceptance as a factor, such as a column
                of a file, or the result of `jnp.where`.
        """
        return replace(self, array=event_values(_plain(values), len(self), "values"))

    def __mul__(self, other: Any) -> Any:
        return self._scaled_to(self.array * _plain(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        return self._scaled_to(self.array / _plain(other))

    def __neg__(self) -> Array:
        return -self.array

    def __abs__(self) -> Array:
        return abs(self.array)

    def _scaled_to(self, array: Array) -> Any:
        if array.shape != self.array.shape:
            return array
        # A pandas series would be indexed by its labels, and the bias and noise by position.
        return replace(self, array=array if isinstance(array, Array) else np.asarray(array))


def _plain(values: Any) -> Any:
    return values.array if isinstance(values, AcceptanceWeights) else values


def _on_arrays(operation: Callable[[Any, Any], Any], swapped: bool) -> Callable[[Any, Any], Any]:
    def method(self: AcceptanceWeights, other: Any) -> Any:
        return operation(other, self.array) if swapped else operation(self.array, _plain(other))

    return method


def _add_plain_operators() -> None:
    methods = [(name, False) for name in _ARITHMETIC + _COMPARISONS]
    for name, swapped in methods + [(name, True) for name in _ARITHMETIC]:
        special = f"__{'r' * swapped}{name}__"
        if special not in vars(AcceptanceWeights):
            setattr(AcceptanceWeights, special, _on_arrays(getattr(operator, name), swapped))


_add_plain_operators()
