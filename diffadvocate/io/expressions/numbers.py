"""How numbers are held, so that a whole number keeps every digit.

An array is one of three kinds. Floats are float64, with NaN where a value is missing. Integers
have a NumPy integer or bool dtype, and are masked where one is missing. What neither can hold is
an array of Python's own numbers, with NaN again; that is slow, and only used where it is needed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from diffadvocate.errors import InputError

FLOATS_EXACT_BELOW = 2**53
# Without an end to exactness, 9**9**9 would take hours.
INTEGERS_EXACT_BELOW = 2**512

Reach = Callable[..., int]
"""The largest magnitude of a result, given those of the operands."""


def is_text(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "U"


def is_integer(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu"


def is_float(values: np.ndarray) -> bool:
    return values.dtype.kind == "f"


def from_column(column: np.ndarray) -> np.ndarray:
    """A file's column as one of the three kinds, or as text."""
    if is_float(column) or (column.dtype == bool and np.ma.isMaskedArray(column)):
        return floats(column)
    return column.astype(column.dtype.newbyteorder("="), copy=False)


def floats(values: np.ndarray) -> np.ndarray:
    if is_text(values):
        raise InputError('it takes text for a number. Text can only be compared: kind == "GG"')
    return missing_where(np.ma.getmask(values), np.asarray(values, dtype=np.float64))


def is_missing(values: np.ndarray) -> Any:
    """An array, or one False for all."""
    if is_integer(values) or is_text(values):
        return np.ma.getmask(values)
    return np.isnan(floats(values))


def missing_where(missing: Any, values: np.ndarray) -> np.ndarray:
    if not missing.any():
        return values
    if values.dtype.kind not in "iuU":
        return np.where(missing, np.nan, values)
    data, mask = np.broadcast_arrays(np.asarray(values), missing | np.ma.getmask(values))
    return np.ma.MaskedArray(data, mask)


def magnitude(integers: np.ndarray) -> int:
    data = np.asarray(integers)
    return max(int(data.max(initial=0)), -int(data.min(initial=0)))


def would_round(values: np.ndarray) -> bool:
    """Whether float64 might not hold every digit."""
    if is_float(values) or is_text(values) or values.dtype.itemsize < 8:
        return False
    if values.ndim == 0:
        return float(number := np.asarray(values).item()) != number
    return values.dtype == object or magnitude(values) >= FLOATS_EXACT_BELOW


def python_numbers(values: np.ndarray) -> np.ndarray:
    """As Python's own numbers, of which every whole one is an int."""
    if is_integer(values):
        wide = np.asarray(values, np.int64 if values.dtype == bool else None).astype(object)
        return missing_where(np.ma.getmask(values), wide)
    rounded, result = floats(values), np.array(values, dtype=object)
    is_whole = (rounded == np.floor(rounded)) & (np.abs(rounded) < float(INTEGERS_EXACT_BELOW))
    result[is_whole] = np.frompyfunc(int, 1, 1)(result[is_whole])
    return result


def alike(operands: Sequence[np.ndarray], reach: Reach | None = None) -> list[np.ndarray]:
    """The operands in the quickest kind that holds them and their result.

    Args:
        reach: left out if the result needs no more bits, and no other sign, than the operands.
    """
    if any(map(is_integer, operands)):
        integers = [_constant_as_integer(each) for each in operands]
        if all(map(is_integer, integers)):
            magnitudes = list(map(magnitude, integers))
            if max(*magnitudes, reach(*magnitudes) if reach else 0) < 2**63:
                return [each.astype(np.int64, copy=False) for each in integers]
            if not reach and all(np.asarray(each).min(initial=0) == 0 for each in integers):
                return [each.astype(np.uint64, copy=False) for each in integers]
            return list(map(python_numbers, integers))
    is_wide = any(each.dtype == object or would_round(each) for each in operands)
    return list(map(python_numbers if is_wide else floats, operands))


def _constant_as_integer(values: np.ndarray) -> np.ndarray:
    """Physicists write a large whole number as 1e9."""
    is_whole = values.ndim == 0 and is_float(values) and float(values).is_integer()
    return np.asarray(int(values)) if is_whole and abs(values) < 2.0**64 else values


def exactly(
    function: Callable[..., Any],
    reach: Reach | None = None,
    estimate: Callable[..., Any] | None = None,
) -> Callable[..., np.ndarray]:
    """`function`, so that it neither rounds nor wraps an integer.

    Args:
        estimate: stands in for a function that takes no floats, to find which results are
            missing or too large.
    """

    def compute(*given: np.ndarray) -> np.ndarray:
        operands = alike(given, reach)
        if is_float(operands[0]):
            return (estimate or function)(*operands)
        if is_integer(operands[0]):
            missing = reduce(np.logical_or, map(np.ma.getmask, operands))
            return missing_where(missing, function(*map(np.asarray, operands)))
        rough = np.asarray((estimate or function)(*map(floats, operands)))
        # This leaves out all that Python would raise an error for, such as 1 % 0.
        fits = np.abs(rough) < float(INTEGERS_EXACT_BELOW)
        result = rough.astype(object)
        result[fits] = function(*(each[fits] for each in np.broadcast_arrays(*operands)))
        return result

    return compute
