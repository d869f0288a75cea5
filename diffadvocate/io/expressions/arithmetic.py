"""The operations that give a whole number from whole numbers, and so must be exact."""

import operator
from collections.abc import Callable

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions import conditions
from diffadvocate.io.expressions.numbers import (
    FLOATS_EXACT_BELOW,
    exactly,
    floats,
    is_float,
    is_integer,
    missing_where,
    python_numbers,
)

Function = Callable[..., np.ndarray]


def _unless_by_a_fraction(function: np.ufunc, exact: Function) -> Function:
    """`stamp * 1e-9` is rounded anyway, so it need not take the slow way."""

    def compute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if any(each.ndim == 0 and _has_fractions(each) for each in (a, b)):
            return function(floats(a), floats(b))
        return exact(a, b)

    return compute


add = _unless_by_a_fraction(np.add, exactly(np.add, operator.add))
subtract = _unless_by_a_fraction(np.subtract, exactly(np.subtract, operator.add))
multiply = _unless_by_a_fraction(np.multiply, exactly(np.multiply, operator.mul))
negative = exactly(np.negative, abs)
absolute = exactly(np.abs)
square = exactly(np.square, lambda a: a * a)
smaller = exactly(np.minimum)
larger = exactly(np.maximum)
_power = _unless_by_a_fraction(np.power, exactly(np.power, lambda a, b: a ** min(b, 64)))


def power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if not is_float(base) and np.any(np.asarray(floats(exponent)) < 0):
        return np.power(floats(base), floats(exponent))
    return _power(base, missing_where(np.ma.getmask(exponent), np.ma.filled(exponent, 0)))


def rounding(function: np.ufunc) -> Function:
    def compute(values: np.ndarray) -> np.ndarray:
        if is_integer(values):
            return values
        rounded = floats(values)
        whole = function(rounded)
        return np.where(whole == rounded, values, whole) if values.dtype == object else whole

    return compute


def _dividing(function: Function) -> Function:
    exact = exactly(function)
    return lambda a, b: exact(a, missing_where(floats(b) == 0, b))


def _remainder_with_sign_of_dividend(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sign(a) * (abs(a) % abs(b)) if a.dtype == object else np.fmod(a, b)


floor_divide = _dividing(np.floor_divide)
mod = _dividing(np.mod)
fmod = _dividing(_remainder_with_sign_of_dividend)


def remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if _has_fractions(a) or _has_fractions(b):
        raise InputError(
            "ROOT drops the fractions before it takes %, and Python keeps them. "
            "Write int(a) % int(b) to drop them, or mod(a, b) to keep them"
        )
    _require_all_digits(a, b)
    result = mod(a, b)
    is_signed = _has_negatives(a) or _has_negatives(b)
    if is_signed and np.any(conditions.compare(np.not_equal, result, fmod(a, b)) == 1):
        raise InputError(
            "ROOT and Python disagree on % of a negative number. "
            "Write fmod(a, b) for the sign of a, or mod(a, b) for the sign of b"
        )
    return result


def _has_fractions(values: np.ndarray) -> bool:
    if is_integer(values):
        return False
    rounded = floats(values)
    return bool(np.any(rounded > np.floor(rounded)))


def _has_negatives(values: np.ndarray) -> bool:
    return bool(np.any(np.ma.filled(values, 0) < 0))


def _require_all_digits(*operands: np.ndarray) -> None:
    columns = (each for each in operands if is_float(each) and each.ndim)
    if any(np.any(np.abs(each) >= FLOATS_EXACT_BELOW) for each in columns):
        raise InputError(
            "%, &, |, << and >> need every digit, but a float of 2^53 or more has lost its last "
            "ones. Store the column as integers, and divide it with //"
        )


def _bits(values: np.ndarray) -> np.ndarray:
    if _has_fractions(values):
        raise InputError("&, |, << and >> need whole numbers. Join conditions with && or ||")
    _require_all_digits(values)
    if not is_float(values):
        return values
    if values.ndim == 0 and abs(values) >= FLOATS_EXACT_BELOW:
        return python_numbers(values)
    return missing_where(np.isnan(values), np.asarray(values).astype(np.int64))


def _on_bits(function: np.ufunc) -> Function:
    exact = exactly(function, estimate=lambda a, b: np.abs(a) + np.abs(b))
    return lambda a, b: exact(_bits(a), _bits(b))


def _logic_or_bits(logic: Function, bits: Function) -> Function:
    # The second is often a constant mask, which settles it without a look at the first.
    return lambda a, b: (logic if all(map(conditions.is_condition, (b, a))) else bits)(a, b)


def _shift(function: Function) -> Function:
    def compute(values: np.ndarray, count: np.ndarray) -> np.ndarray:
        values, count = _bits(values), _bits(count)
        if _has_negatives(count):
            raise InputError("it shifts by a negative number of bits. Shift the other way")
        return function(values, count)

    return compute


bit_and = _logic_or_bits(conditions.both, _on_bits(np.bitwise_and))
bit_or = _logic_or_bits(conditions.either, _on_bits(np.bitwise_or))
shift_right = _shift(_on_bits(np.right_shift))
shift_left = _shift(exactly(np.left_shift, lambda a, b: a << min(b, 64), lambda a, b: a * 2**b))
