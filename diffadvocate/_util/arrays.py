"""What lets one pure function run in NumPy on a small sample, and compiled on a large one.

Compiling takes longer than NumPy needs for a million events.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.pytrees import Pytree

Array = Any
"""Of NumPy or of JAX."""

TABLE_SIZE = 2**15
# One running float32 sum over more entries than this would lose digits.
FLOAT32_BLOCK = 4096
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and else NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def gathered(values: Array, places: Array) -> Array:
    """values[places], for places from 0 that are known to exist."""
    if isinstance(values, np.ndarray) and isinstance(places, np.ndarray):
        return values.take(places)
    return jnp.asarray(values).at[places].get(**_IN_BOUNDS)


def added(total: Array, places: Array, values: Array) -> Array:
    """`total` with the values added at their places. A NumPy array is changed in place."""
    if isinstance(total, jax.Array):
        return total.at[places].add(values, **_IN_BOUNDS)
    np.add.at(total, places, values)
    return total


def histogram(places: Array, values: Array, size: int) -> Array:
    if namespace(places, values) is np:
        return np.bincount(places.ravel(), values.ravel(), size)
    places, values = places.ravel(), values.ravel()
    blocks = 1 if values.dtype == np.float64 else min(-(-len(values) // FLOAT32_BLOCK), len(values))
    blocks = max(min(blocks, 2**22 // size), 1)
    if blocks > 1:
        places = places + jnp.arange(len(values)) // -(-len(values) // blocks) * size
    return added(jnp.zeros(blocks * size, values.dtype), places, values).reshape(-1, size).sum(0)


@jax.custom_jvp
def change(values: Array) -> Array:
    """Zero, even for an infinite value, with a derivative of 1."""
    return jnp.zeros_like(values)


change.defjvp(lambda values, tangents: (change(*values), *tangents))


def run_compiled(function: Callable[..., Any], *arguments: Any, into: Any = ()) -> Any:
    """`function(*arguments)` under `jit`, in float64. What is no array or float is static.

    With `into`, it is `function(into, *arguments)`, which may reuse the memory of `into`.
    """
    leaves, structure = jax.tree.flatten(arguments)
    static = tuple(None if _is_number(leaf) else leaf for leaf in leaves)
    with jax.enable_x64():
        return _call(function, structure, static, list(filter(_is_number, leaves)), into)


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array | float)


@partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def _call(function: Callable[..., Any], structure: Any, static: Any, traced: Any, into: Any) -> Any:
    remaining = iter(traced)
    arguments = structure.unflatten(next(remaining) if leaf is None else leaf for leaf in static)
    return function(into, *arguments) if len(into) else function(*arguments)


@dataclass(frozen=True, eq=False)
class Locator(Pytree):
    """`searchsorted(edges, values, side="right")`, several times faster."""

    edges: Array

    leaves = ("edges",)

    def __call__(self, values: Array) -> Array:
        if len(self.edges) <= 1:
            return sum((values >= edge for edge in self.edges), 0 * (values > 0))
        if namespace(self.edges, values) is jnp:
            return self._by_bisection(jax.lax.stop_gradient(values))
        # A table of even slots answers for all values but those in a slot with an edge.
        cells = self._table.take(self._slot(values))
        doubtful = np.flatnonzero(cells < 0)
        cells[doubtful] = np.searchsorted(self.edges, values[doubtful], side="right")
        return cells.astype(np.intp)

    def _by_bisection(self, values: Array) -> Array:
        """Within each value's slot, which mostly takes one step."""
        edges = jax.lax.stop_gradient(jnp.asarray(self.edges))
        size = min(16 * len(edges), TABLE_SIZE)
        starts = jnp.searchsorted(self._slot(edges, size), jnp.arange(size + 1)).astype(np.int32)
        beyond = jnp.append(edges, np.nan)

        def halved(state: tuple[Array, Array]) -> tuple[Array, Array]:
            cells, stride = state
            edge = gathered(beyond, jnp.minimum(cells + stride - 1, len(edges)))
            return jnp.where(edge <= values, cells + stride, cells), stride // 2

        first = gathered(starts, self._slot(values, size))
        stride = 1 << (31 - jax.lax.clz(jnp.diff(starts).max()))
        return jax.lax.while_loop(lambda state: state[1] > 0, halved, (first, stride))[0]

    @cached_property
    def _table(self) -> np.ndarray:
        own = self._slot(self.edges)
        table = np.searchsorted(own, np.arange(TABLE_SIZE)).astype(np.int32)
        table[own] = -1
        return table

    def _slot(self, values: Array, size: int = TABLE_SIZE) -> Array:
        # Rounding never reverses an order, so only a value in an edge's own slot is in doubt.
        xp, first, last = namespace(self.edges, values), self.edges[0], self.edges[-1]
        slots = (values - first) * ((size - 4) / (last - first))
        return xp.fmin(xp.fmax(slots, -2), size - 3).astype(np.int32) + 2
