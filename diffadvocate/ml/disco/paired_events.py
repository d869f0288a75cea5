"""Users' x, y and weights, checked and brought into JAX without losing their differences."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.inputs import as_numbers, event_weights, is_traced
from diffadvocate._util.sizes import with_room
from diffadvocate.errors import InputError


def paired_events(x: Any, y: Any, weights: Any, fewest: int) -> tuple[Any, Any, Any]:
    """Floating-point x and y of shape (events, features), each up to a shift and a scale."""
    x, y = _rows(x, "x"), _rows(y, "y")
    if len(x) != len(y):
        raise InputError(f"x has {len(x)} events and y has {len(y)}; they must be the same events.")
    if weights is not None:
        weights = event_weights(weights, len(x))
    live = np.ones(len(x), bool) if weights is None else weights != 0
    # Inside a training step, a batch that the weights leave empty must not stop the run.
    concrete = not is_traced(x, y, weights)
    if (count := live.sum() if concrete else len(x)) < fewest:
        raise InputError(f"It takes at least {fewest} events with a weight, not {count}.")
    if weights is not None and not is_traced(weights):
        weights = weights / (np.abs(weights.astype(float)).max() or 1.0)
        if concrete and abs(weights.sum()) <= 1e-12 * np.abs(weights).sum():
            raise InputError("The weights sum to zero, so they describe no distribution.")
    x, y = _floating(x, live, "x"), _floating(y, live, "y")
    return x, y, None if weights is None else weights.astype(_float_type(weights))


def filled_up(x: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """What `paired_events` gave, at a length that other samples share, unless it is traced."""
    if is_traced(x, y, weights):
        return x, y, weights
    weights, x, y = with_room(np.ones(len(x), x.dtype) if weights is None else weights, x, y)
    return x, y, weights


def _rows(values: Any, name: str) -> Any:
    values = as_numbers(values, name)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"{name} has shape {values.shape}; it must be (events,) or (events, features), "
            "and not empty."
        )
    return values.reshape(len(values), -1)


def _float_type(values: Any) -> Any:
    single = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize <= 4
    return jnp.result_type(jnp.float32 if single else float)


def _floating(values: Any, live: Any, name: str) -> Any:
    dtype = _float_type(values)
    if is_traced(values):
        exact = values.dtype.itemsize < 4 or values.dtype == dtype
        return values.astype(dtype) if exact else _about_median(values, live, dtype)
    if not is_traced(live) and not np.isfinite(values).all(axis=1)[live].all():
        raise InputError(f"{name} holds NaN or infinity. Drop such events, or weight them by zero.")
    if values.dtype.itemsize < 4 or values.dtype == dtype:
        return values.astype(dtype, copy=False)
    # 10⁹ + (0, 1, 2, …) survives the rounding to float32 only once its offset is gone.
    usable = np.isfinite(values).all(axis=1) & (True if is_traced(live) else live)
    if usable.any():
        values = _difference(values, np.quantile(values[usable], 0.5, 0, method="lower"), np)
    with np.errstate(over="ignore"):
        exponent = np.frexp(np.abs(values[usable]).max(initial=0))[1]
        return np.ldexp(values, -exponent).astype(dtype)


def _about_median(integers: Array, live: Any, dtype: Any) -> Array:
    ordered = lax.sort(
        jnp.where(live[:, None], integers, integers.max()), dimension=0, is_stable=False
    )
    return _difference(integers, ordered[(live.sum() - 1) // 2], jnp).astype(dtype)


def _difference(values: Any, centre: Any, xp: Any) -> Any:
    """values − centre as floats; for integers, without an overflow or a rounding before it."""
    if values.dtype.kind == "f":
        return values - centre
    gap = (xp.maximum(values, centre) - xp.minimum(values, centre)).view(f"u{values.itemsize}")
    return xp.where(values < centre, -1.0, 1.0) * gap
