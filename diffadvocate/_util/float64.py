"""Computing in float64 while x64 is off, inside `jit` and `vmap`.

JAX falls back to float32, or fails, when it transforms a function after `enable_x64` has been left.
A primitive is opaque to transformations. Its body is traced on compilation into ordinary XLA code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Body = Callable[..., Sequence[Array]]


def with_float64(body: Body, *arrays: Array, smooth: bool = False) -> Sequence[Array]:
    """`body(*arrays)` with x64 on, whatever the setting. Only if `smooth` has it derivatives.

    The body must be hashable, close over no traced array, and return a flat sequence of arrays
    in types that the caller's setting allows. Those of a smooth body must be floats.
    """
    return _primitive.bind(*arrays, body=body, smooth=smooth)


@dataclass(frozen=True)
class _Mapped:
    """`vmap`, but equal for equal bodies, so that they share their compiled code."""

    body: Body
    axes: tuple[int | None, ...]

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        return jax.vmap(self.body, self.axes)(*arrays)


@dataclass(frozen=True)
class _Derivative:
    """Of a body by its `moved` arguments. It takes the body's arguments, then the (co)tangents."""

    body: Body
    moved: tuple[bool, ...]
    reverse: bool

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        at, changes = arrays[: len(self.moved)], arrays[len(self.moved) :]

        def function(*free: Array) -> tuple[Array, ...]:
            rest = iter(free)
            pairs = zip(at, self.moved, strict=True)
            return tuple(self.body(*(next(rest) if moved else each for each, moved in pairs)))

        free = tuple(compress(at, self.moved))
        if self.reverse:
            return jax.vjp(function, *free)[1](changes)
        return jax.jvp(function, free, changes)[1]


@lru_cache(maxsize=256)
def _compiled(body: Body) -> Any:
    return jax.jit(body)


def _evaluate(*arrays: Array, body: Body, smooth: bool) -> Sequence[Array]:
    with jax.enable_x64():
        return _compiled(body)(*arrays)


def _types(*arrays: Any, body: Body, smooth: bool) -> list[Any]:
    with jax.enable_x64():
        results = _compiled(body).eval_shape(*arrays)
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _lower(context: Any, *arrays: Any, body: Body, smooth: bool) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(_compiled(body))(context, *arrays)


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], body: Body, smooth: bool
) -> tuple[Any, Any]:
    results = with_float64(_Mapped(body, tuple(axes)), *arrays, smooth=smooth)
    return results, [0] * len(results)


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], body: Body, smooth: bool) -> Any:
    if not smooth:
        raise NotImplementedError(f"{body} has no derivatives.")
    moved = tuple(type(each) is not ad.Zero for each in tangents)
    forward = _Derivative(body, moved, reverse=False)
    changes = with_float64(forward, *arrays, *compress(tangents, moved), smooth=True)
    return with_float64(body, *arrays, smooth=True), changes


def _transpose(cotangents: Sequence[Any], *arrays: Any, body: Body, smooth: bool) -> list[Any]:
    """The body is linear in its unknown arguments, so its slopes at zero hold everywhere."""
    moved = tuple(map(ad.is_undefined_primal, arrays))
    at = [ad.zeros_like_aval(a.aval) if ad.is_undefined_primal(a) else a for a in arrays]
    reverse = _Derivative(body, moved, reverse=True)
    slopes = iter(with_float64(reverse, *at, *map(ad.instantiate_zeros, cotangents), smooth=True))
    return [next(slopes) if each else None for each in moved]


_primitive = Primitive("with_float64")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
