"""Whether a function treats each event by itself, so that further events would change nothing."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

_ELEMENTWISE = frozenset(
    "abs add and atan atan2 broadcast_in_dim ceil clamp convert_element_type cos cosh "  # noqa: SIM905
    "custom_jvp_call div eq erf erfc exp expm1 floor ge gt integer_pow is_finite jit le log log1p "
    "logistic lt max min mul ne neg not or pow rem rsqrt select_n sign sin sinh sqrt square "
    "stop_gradient sub tan tanh xor".split()
)
# Two symbols of one name differ, so with a new one JAX would trace each of its own functions again.
_EVENTS = jax.export.symbolic_shape("events")


def is_elementwise(function: Callable[[Any], Any], columns: Any) -> bool:
    """Of a pytree of columns. It is false in any doubt, as for one that reads their length."""
    unsized = jax.tree.map(lambda each: jax.ShapeDtypeStruct(_EVENTS, each.dtype), columns)
    try:
        closed = jax.make_jaxpr(function)(unsized)
    except Exception:  # Whatever it raises, it has needed the number of events.
        return False
    return closed.out_avals[0].shape in ((), _EVENTS) and _is_elementwise(closed.jaxpr)


def _is_elementwise(jaxpr: Any) -> bool:
    for step in jaxpr.eqns:
        sizes = [size for each in (*step.invars, *step.outvars) for size in each.aval.shape]
        is_on_events = any(map(jax.export.is_symbolic_dim, sizes))
        name = step.primitive.name
        if name == "dim_as_value" or (is_on_events and name not in _ELEMENTWISE):
            return False
        if not all(map(_is_elementwise, jaxprs_in_params(step.params))):
            return False
    return True
