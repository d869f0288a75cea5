"""The simplex method as a JAX primitive, so that it computes in float64 while x64 is off.

JAX falls back to float32, or fails, when it transforms a function after `enable_x64` has been left.
A primitive is opaque to transformations. Its body is traced once, on compilation, into ordinary
XLA loops.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from diffadvocate.advocate.simplex import Vertex, optimal_vertex


def vertex_in_float64(c: Array, A: Array, b: Array) -> Vertex:
    """`optimal_vertex`, whatever the x64 setting and under any transformation but derivatives."""
    return Vertex(*_simplex.bind(c, A, b))


_simplex = Primitive("simplex")
_simplex.multiple_results = True


@_simplex.def_impl
def _solve_stack(c: Array, A: Array, b: Array) -> Vertex:
    """Solve a stack of programs with any number of leading axes."""
    solve = optimal_vertex
    for _ in c.shape[:-1]:
        solve = jax.vmap(solve)
    with jax.enable_x64():
        return solve(c, A, b)


@_simplex.def_abstract_eval
def _vertex_types(c: Any, A: Any, b: Any) -> list[Any]:
    *stack, n = c.shape
    shapes = [(n,), (), (n,), (n, n), (n,), ()]
    dtypes = 4 * [c.dtype] + 2 * [jnp.int32]
    return [
        jax.core.ShapedArray((*stack, *shape), dtype)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]


def _lower(context: Any, *program: Any) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(_solve_stack)(context, *program)


def _batch(program: Sequence[Array], axes: Sequence[int | None]) -> tuple[Any, list[int]]:
    pairs = list(zip(program, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    stacks = (
        jnp.broadcast_to(array, (size, *array.shape))
        if axis is None
        else jnp.moveaxis(array, axis, 0)
        for array, axis in pairs
    )
    return _simplex.bind(*stacks), [0] * len(Vertex._fields)


mlir.register_lowering(_simplex, _lower)
batching.primitive_batchers[_simplex] = _batch
