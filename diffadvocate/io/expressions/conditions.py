"""Comparisons, logic and choices.

A condition on a missing value is missing too, and held as NaN among 0 and 1, unless the rest of
the condition settles it: `false && NaN` is false. So a gap never turns into an ordinary 0 or 1.
"""

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions.numbers import (
    alike,
    floats,
    is_integer,
    is_missing,
    is_text,
    missing_where,
    python_numbers,
    would_round,
)


def compare(relation: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if is_text(a) != is_text(b) or (is_text(a) and relation not in (np.equal, np.not_equal)):
        raise InputError("text can only be compared with text, by == or !=")
    if is_text(a) or (is_integer(a) and is_integer(b)):
        verdicts = relation(np.asarray(a), np.asarray(b))
    else:
        verdicts = _compare_with_floats(relation, a, b)
    missing = [gaps for gaps in (is_missing(a), is_missing(b)) if gaps.any()]
    return missing_where(missing[0] | missing[-1], verdicts) if missing else verdicts


def _compare_with_floats(relation: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    rounded = floats(a), floats(b)
    verdicts = np.asarray(relation(*rounded))
    if would_round(a) or would_round(b):
        # Rounding keeps the order of two numbers, unless it makes them equal.
        ties = np.equal(*rounded)
        sides = np.broadcast_arrays(a, b)
        verdicts[ties] = relation(*(python_numbers(side[ties]) for side in sides))
    return verdicts


def truth(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == bool else compare(np.not_equal, values, np.asarray(0))


def negation(values: np.ndarray) -> np.ndarray:
    verdicts = truth(values)
    return ~verdicts if verdicts.dtype == bool else 1 - verdicts


def both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = truth(a), truth(b)
    return a & b if a.dtype == b.dtype == bool else np.where((a == 0) | (b == 0), 0.0, a * b)


def either(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return negation(both(negation(a), negation(b)))


def is_condition(values: np.ndarray) -> bool:
    if values.dtype == bool:
        return True
    values = floats(values)
    return bool(np.all(np.isnan(values) | (values == 0) | (values == 1)))


def invert(values: np.ndarray) -> np.ndarray:
    if not is_condition(values):
        raise InputError("~ negates a condition, not a number. Write ~(x > 0), or x == 0")
    return negation(values)


def choose(condition: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    verdicts = truth(condition)
    chosen = _pick(verdicts != 0, *alike([if_true, if_false]))
    return missing_where(is_missing(verdicts), chosen)


def fill(values: np.ndarray, default: np.ndarray) -> np.ndarray:
    if not (is_text(values) and is_text(default)):
        values, default = alike([values, default])
    return _pick(is_missing(values), default, values)


def _pick(takes_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    picked = np.where(takes_first, first, second)
    if not (np.ma.isMaskedArray(first) or np.ma.isMaskedArray(second)):
        return picked
    missing = (takes_first & np.ma.getmask(first)) | (~takes_first & np.ma.getmask(second))
    return missing_where(missing, picked)
