"""Users' tables and arrays, whichever library they come from."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate.errors import InputError, unknown_name

Names = tuple[str, ...] | None


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def traced_namespace(*values: Any) -> Any:
    """`jax.numpy` if any leaf is traced, and else NumPy, which keeps float64."""
    return jnp if is_traced(*values) else np


def require_concrete(function: str, *values: Any) -> None:
    if is_traced(*values):
        raise InputError(
            f"{function} counts events on the host. It has no gradient by a cut, an efficiency or "
            "a score, and takes no traced values. Call it outside jit, vmap and grad."
        )


def column_names(table: Any) -> Names:
    """Of a dict, a structured array, or an Arrow, awkward or pandas table; else None."""
    if isinstance(table, Mapping):
        return tuple(table)
    if isinstance(table, np.ndarray):
        return table.dtype.names
    for attribute in ("column_names", "columns", "fields"):
        # Asking the type keeps a pandas column of that name from answering.
        if hasattr(type(table), attribute):
            return tuple(getattr(table, attribute)) or None
    return None


def column(table: Any, name: str) -> Any:
    """`as_numbers` of one column."""
    if name not in (names := column_names(table) or ()):
        raise unknown_name("column", name, map(str, names))
    return as_numbers(table[name], f"column {name!r}")


def as_numbers(values: Any, name: str) -> Any:
    """A traced array, or else a NumPy array in the precision that it came in."""
    if is_traced(values):
        return jnp.asarray(values)
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries. Drop those events, or fill them.")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cSU":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a regular array of real numbers ({error}).") from error


def finite_numbers(values: Any, name: str, widen: bool = True) -> Any:
    """A traced array, or else a NumPy array of finite numbers: with `widen`, of float64."""
    values = as_numbers(values, name)
    if is_traced(values):
        return values
    if bad := values.size - np.count_nonzero(np.isfinite(values)):
        raise InputError(
            f"{bad} values in {name} are NaN or infinite. Drop those events, or fill them in."
        )
    return values.astype(float, copy=False) if widen else values


def event_values(values: Any, events: int, name: str, widen: bool = True) -> Any:
    """`finite_numbers`, one for each event."""
    values = finite_numbers(values, name, widen)
    if values.shape not in ((events,), (events, 1)):
        raise InputError(f"{name} has shape {values.shape}; give one for each of {events} events.")
    return values.reshape(events)


def event_weights(weights: Any, events: int, name: str = "weights") -> Any:
    """`event_values`, or ones for None."""
    return np.ones(events) if weights is None else event_values(weights, events, name)
