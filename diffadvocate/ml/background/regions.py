"""The yields of the four regions that two cuts make, for a whole grid of cuts in one pass.

Arrays are summed on the host and traced ones by XLA, both in float64.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.float64 import with_float64
from diffadvocate._util.inputs import as_numbers, event_values, is_traced, traced_namespace
from diffadvocate._util.refused_gradients import refused_gradient
from diffadvocate.errors import InputError

_CHUNK = 2**15
_NO_GRADIENT = (
    "abcd and closure_scan have no gradient by {}: a count changes in steps. Use closure_loss, "
    "whose cuts are soft, or hold those values fixed with jax.lax.stop_gradient."
)


class Regions(NamedTuple):
    """One value for each region. "Above" is strict: an event on a cut is below it."""

    a: Any
    """Above both cuts."""
    b: Any
    """Above the cut in x alone."""
    c: Any
    """Above the cut in y alone."""
    d: Any
    """Above neither."""


def region_sums(x: Any, y: Any, cuts: Any, weights: Any, whose: str = "") -> Any:
    """Σw and Σw², of shape (2, regions, cuts in x, cuts in y). NaN if traced input holds NaN."""
    x, y = _column(x, f"x{whose}"), _column(y, f"y{whose}")
    if len(x) != len(y):
        raise InputError(f"x{whose} has {len(x)} events and y has {len(y)}; they must be the same.")
    if weights is not None:
        weights = event_values(weights, len(x), "weights", widen=False)
    x_cuts, y_cuts = _cut_values(cuts[0], x), _cut_values(cuts[1], y)
    shape = (len(x_cuts) + 1, len(y_cuts) + 1)
    size = shape[0] * shape[1]

    def cells(part: slice) -> Any:
        """Events that hold NaN go to a further cell."""
        (column, void_x), (row, void_y) = _passed(x[part], x_cuts), _passed(y[part], y_cuts)
        xp, cell, void = traced_namespace(column, row), column * shape[1] + row, void_x | void_y
        return cell if xp is np and not void.any() else xp.where(void, size, cell)

    xp = traced_namespace(x, y, x_cuts, y_cuts, weights)
    sums: Any
    if xp is jnp:
        w = jnp.ones(len(x)) if weights is None else jnp.asarray(weights, float)
        sums = _histogram(size + 1, jnp.asarray(cells(slice(None))), jnp.stack([w, w * w]))
        sums = jnp.where(sums[1, size] == 0, sums, jnp.nan)
    else:
        sums = np.zeros((2, size + 1))
        for start in range(0, len(x), _CHUNK):
            part = slice(start, start + _CHUNK)
            sums += _sums_by_cell(cells(part), None if weights is None else weights[part], size)
        if sums[1, size]:
            raise InputError(f"x or y{whose} holds NaN. Drop such events, or weight them by zero.")

    grid = sums[:, :size].reshape(2, *shape)
    regions = [
        corner
        for side in _above_and_below(grid, x_cuts, 1)
        for corner in _above_and_below(side, y_cuts, 2)
    ]
    sums = xp.where(xp.isnan(x_cuts)[:, None] | xp.isnan(y_cuts), xp.nan, xp.stack(regions, axis=1))
    for by, values in (("a cut", (x_cuts, y_cuts)), ("x or y", (x, y))):
        sums += refused_gradient(values, _NO_GRADIENT.format(by))
    return sums


def _sums_by_cell(cells: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    """Σw and Σw² in float64, for each cell and the further one."""
    powers = np.empty((2, len(cells)))
    powers[0] = 1 if weights is None else weights
    np.square(powers[0], out=powers[1])
    if size > 4 or cells.max() == size:
        return np.array([np.bincount(cells, power, size + 1) for power in powers])
    # In so few cells, each of `bincount`'s additions would wait for the last.
    sums = np.zeros((2, size + 1))
    for cell in range(size):
        sums[:, cell] = powers @ (cells == cell).astype(float)
    return sums


def _column(values: Any, name: str) -> Any:
    values = as_numbers(values, name)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {values.shape}; give one number for each event.")
    values = values.reshape(len(values))
    return values.astype(np.uint8) if values.dtype == bool else values


def _cut_values(cuts: Any, values: Any) -> Any:
    plain = {type(cut) for cut in (cuts if isinstance(cuts, list | tuple) else [cuts])} - {int} == {
        float
    }
    cuts = as_numbers(cuts, "cuts")
    if cuts.ndim > 1 or cuts.size == 0:
        raise InputError(f"The cuts in one variable have shape {cuts.shape}; give a flat list.")
    if not is_traced(cuts) and np.isnan(cuts).any():
        raise InputError("A cut is NaN.")
    # As in `x > 0.1`, a Python float takes the precision of the values.
    floating = jnp.issubdtype(values.dtype, jnp.floating)
    return (cuts.astype(values.dtype) if plain and floating else cuts).reshape(-1)


def _passed(values: Any, cuts: Any) -> tuple[Any, Any]:
    """How many cuts each value exceeds, and whether it is NaN."""
    xp, void = traced_namespace(values, cuts), values != values
    if is_traced(values) and not is_traced(cuts):
        cuts = _rounded(cuts, values.dtype, -np.inf)
    elif is_traced(cuts) and not is_traced(values):
        values = _rounded(values, cuts.dtype, np.inf)
    if len(cuts) == 1:
        return (values > cuts).astype(np.int32), void
    return xp.searchsorted(xp.sort(cuts), values), void


def _rounded(values: np.ndarray, dtype: Any, towards: float) -> np.ndarray:
    """In a type that JAX holds, rounded in the direction that changes no `value > cut`."""
    if not jnp.issubdtype(dtype, jnp.floating):
        whole = (np.ceil if towards > 0 else np.floor)(np.nan_to_num(values.astype(float)))
        widest = np.iinfo(dtype if dtype.itemsize >= 4 else np.int32)
        return np.clip(whole, widest.min, widest.max).astype(widest.dtype)
    with np.errstate(over="ignore"):
        near = values.astype(np.float64 if dtype.itemsize == 8 else np.float32)
    crossed = near < values if towards > 0 else near > values
    return np.where(crossed, np.nextafter(near, near.dtype.type(towards)), near)


def _above_and_below(cells: Any, cuts: Any, axis: int) -> tuple[Any, Any]:
    """Each is summed from its own end, so that an empty region is exactly zero."""
    xp = cells.__array_namespace__()
    place = (cuts[:, None] > cuts).sum(axis=1)
    above = xp.flip(xp.cumsum(xp.flip(cells, axis), axis), axis)
    return xp.take(above, place + 1, axis), xp.take(xp.cumsum(cells, axis), place, axis)


@dataclass(frozen=True)
class _Histogram:
    size: int

    def __call__(self, cells: Array, values: Array) -> list[Array]:
        sums = jnp.zeros((len(values), self.size), float).at[:, cells].add(values.astype(float))
        return [sums.astype(values.dtype)]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _histogram(size: int, cells: Array, values: Array) -> Array:
    return with_float64(_Histogram(size), cells, values)[0]


@_histogram.defjvp
def _histogram_jvp(size: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _histogram(size, *primals), _Histogram(size)(primals[0], tangents[1])[0]
