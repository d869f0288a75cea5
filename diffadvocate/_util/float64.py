"""Computing in float64 while x64 is off, inside `jit` and `vmap`.

JAX falls back to float32, or fails, when it transforms a function after `enable_x64` has been left.
A primitive is opaque to transformations. Its body is traced on compilation into ordinary XLA code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Body = Callable[..., Sequence[Array]]


def with_float64(body: Body, *arrays: Array) -> Sequence[Array]:
    """`body(*arrays)` with x64 on, whatever the setting. It has no derivatives of its own.

    The body must be hashable, close over no traced array, and return a flat sequence of arrays
    in types that the caller's setting allows.
    """
    return _primitive.bind(*arrays, body=body)


@dataclass(frozen=True)
class _Mapped:
    """`vmap`, but equal for equal bodies, so that they share their compiled code."""

    body: Body
    axes: tuple[int | None, ...]

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        return jax.vmap(self.body, self.axes)(*arrays)


@lru_cache(maxsize=256)
def _compiled(body: Body) -> Any:
    return jax.jit(body)


def _evaluate(*arrays: Array, body: Body) -> Sequence[Array]:
    with jax.enable_x64():
        return _compiled(body)(*arrays)


def _types(*arrays: Any, body: Body) -> list[Any]:
    with jax.enable_x64():
        results = _compiled(body).eval_shape(*arrays)
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _lower(context: Any, *arrays: Any, body: Body) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(_compiled(body))(context, *arrays)


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], body: Body) -> tuple[Any, Any]:
    results = with_float64(_Mapped(body, tuple(axes)), *arrays)
    return results, [0] * len(results)


_primitive = Primitive("with_float64")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
