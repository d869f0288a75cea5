"""An error in place of a gradient that would silently be zero, as that of a count by its cut."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from diffadvocate.errors import InputError


def refused_gradient(values: Any, message: str) -> Any:
    """A zero to add to a result, whose derivative by `values` then raises the message.

    A derivative that is never used, as that of a loss's auxiliary output, raises nothing.
    """
    traced = [each for each in jax.tree.leaves(values) if isinstance(each, jax.core.Tracer)]
    return _zero(message, *traced) if traced else 0


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _zero(message: str, *values: jax.Array) -> jax.Array:
    return jnp.float32(0)


@partial(_zero.defjvp, symbolic_zeros=True)
def _zero_jvp(message: str, _: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    moves = [each.sum() for each in tangents if not isinstance(each, SymbolicZero)]
    return jnp.float32(0), _refusal.bind(jnp.float32(sum(moves)), message=message)


def _refuse(*_: Any, message: str) -> Any:
    raise InputError(message)


_refusal = Primitive("refused_gradient")
_refusal.def_impl(_refuse)
_refusal.def_abstract_eval(lambda tangent, message: tangent)
mlir.register_lowering(_refusal, _refuse)
batching.defvectorized(_refusal)
ad.primitive_transposes[_refusal] = lambda cotangent, _, message: (
    [None] if type(cotangent) is ad.Zero else _refuse(message=message)
)
