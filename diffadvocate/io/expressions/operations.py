"""What each operator and function computes.

Numbers are float64, so integer branches neither overflow nor divide as integers. NaN stands for a
value that is missing, and a condition on it is NaN too, unless the rest of the condition settles
it: `false && NaN` is false. So a gap never turns into an ordinary 0 or 1.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from diffadvocate.errors import InputError
from diffadvocate.io.expressions.jagged import Jagged, Values, entrywise

LARGEST_EXACT_INTEGER = 2.0**53
CONSTANTS = {"pi": math.pi, "M_PI": math.pi, "inf": math.inf}
CONSTANTS |= dict.fromkeys(("true", "True", "kTRUE"), 1.0)
CONSTANTS |= dict.fromkeys(("false", "False", "kFALSE"), 0.0)


class Operation(NamedTuple):
    compute: Callable[..., Any]
    fewest_arguments: int
    most_arguments: float


def is_text(values: Values) -> bool:
    return not isinstance(values, Jagged) and np.asarray(values).dtype.kind == "U"


def numbers(values: np.ndarray) -> np.ndarray:
    if is_text(values):
        raise InputError('it takes text for a number. Text can only be compared: kind == "GG"')
    return np.asarray(values, dtype=np.float64)


def _unknown_where(unknown: np.ndarray, result: np.ndarray) -> np.ndarray:
    return np.where(unknown, np.nan, result) if unknown.any() else result


def _compare(relation: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if relation in (np.equal, np.not_equal) and is_text(a) and is_text(b):
        return relation(a, b)
    if is_text(a) or is_text(b):
        raise InputError("text can only be compared with text, by == or !=")
    return _unknown_where(np.isnan(a) | np.isnan(b), relation(a, b))


def _truth(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == bool else _compare(np.not_equal, values, np.asarray(0.0))


def _not(values: np.ndarray) -> np.ndarray:
    truth = _truth(values)
    return ~truth if truth.dtype == bool else 1 - truth


def _and(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = _truth(a), _truth(b)
    return a & b if a.dtype == b.dtype == bool else np.where((a == 0) | (b == 0), 0.0, a * b)


def _or(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _not(_and(_not(a), _not(b)))


def is_condition(values: np.ndarray) -> bool:
    if values.dtype == bool:
        return True
    return bool(np.all(np.isnan(numbers(values)) | (values == 0) | (values == 1)))


def _invert(values: np.ndarray) -> np.ndarray:
    if not is_condition(values):
        raise InputError("~ negates a condition, not a number. Write ~(x > 0), or x == 0")
    return _not(values)


def _require_exact(*operands: np.ndarray) -> None:
    if any(np.any(np.abs(each) >= LARGEST_EXACT_INTEGER) for each in operands):
        raise InputError("%, &, | and >> need numbers below 2^53, whose digits are all exact")


def _on_bits(operation: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require_exact(a, b)
    if np.any(a % 1 > 0) or np.any(b % 1 > 0):
        raise InputError("&, | and >> need whole numbers. Join conditions with && or ||")
    bits = operation(*(np.nan_to_num(each).astype(np.int64) for each in (a, b)))
    return _unknown_where(np.isnan(a + b), numbers(bits))


def _logic_or_bits(
    logic: Callable[..., np.ndarray], bits: np.ufunc, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    if is_condition(a) and is_condition(b):
        return logic(a, b)
    return _on_bits(bits, numbers(a), numbers(b))


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require_exact(a, b)
    result = np.mod(a, b)
    if np.any(np.abs(result - np.fmod(a, b)) > 0):
        raise InputError(
            "ROOT and Python disagree on % of a negative number. "
            "Write fmod(a, b) for the sign of a, or mod(a, b) for the sign of b"
        )
    return result


def _where(condition: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    return _unknown_where(np.isnan(condition), np.where(condition != 0, if_true, if_false))


def _hypot(*sides: np.ndarray) -> np.ndarray:
    # Several times faster than np.hypot, whose care against overflow no momentum needs.
    return np.sqrt(reduce(np.add, map(np.square, sides)))


def _lists(values: Values) -> Jagged:
    if not isinstance(values, Jagged):
        raise InputError("it indexes or reduces a column that holds one value for each event")
    return values


def _index(values: Values, index: Values) -> Values:
    lists = _lists(values)
    if isinstance(index, Jagged):
        kept = lists.aligned(index)
        if kept.dtype != bool:
            raise InputError("a list in [] must be a condition, on entries that are not NaN")
        return lists.where(kept)
    index = numbers(index)
    if np.any(index % 1 > 0):
        raise InputError("an index must be a whole number")
    # A typed −1 counts from the end; in a column of indices it means "no match".
    return lists.at(index + lists.counts if index.ndim == 0 and index < 0 else index)


def _reduction(operation: np.ufunc, if_empty: float) -> Callable[[Values], np.ndarray]:
    return lambda values: _lists(values).reduce(operation, if_empty)


def _extreme(operation: np.ufunc, *arguments: Values) -> Values:
    if len(arguments) == 1:
        return _lists(arguments[0]).reduce(operation, np.nan)
    return entrywise(lambda *each: reduce(operation, map(numbers, each)), *arguments)


def _position_of(extreme: np.ufunc, values: Values) -> np.ndarray:
    lists = _lists(values)
    positions = np.arange(len(lists.entries)) - lists.aligned(lists.starts)
    is_extreme = lists.entries == lists.aligned(lists.reduce(extreme, np.nan))
    return Jagged(np.where(is_extreme, positions, np.nan), lists.counts).reduce(np.fmin, np.nan)


def _logical(function: Callable[..., np.ndarray], arguments: int) -> Operation:
    return Operation(partial(entrywise, function), arguments, arguments)


def _numeric(function: Callable[..., Any], arguments: int = 1, most: float = 0) -> Operation:
    compute = partial(entrywise, lambda *each: function(*map(numbers, each)))
    return Operation(compute, arguments, most or arguments)


_RELATIONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_sum = _reduction(np.add, 0)

# Keys hold one or more spellings, in lower case.
_SPELLINGS: dict[str, Operation] = {
    **{sign: _logical(partial(_compare, relation), 2) for sign, relation in _RELATIONS.items()},
    "&& and": _logical(_and, 2),
    "|| or": _logical(_or, 2),
    "! not": _logical(_not, 1),
    "~": _logical(_invert, 1),
    "&": _logical(partial(_logic_or_bits, _and, np.bitwise_and), 2),
    "|": _logical(partial(_logic_or_bits, _or, np.bitwise_or), 2),
    ">>": _numeric(partial(_on_bits, np.right_shift), 2),
    "<<": _numeric(lambda a, b: a * 2**b, 2),
    "+": _numeric(np.add, 2),
    "-": _numeric(np.subtract, 2),
    "*": _numeric(np.multiply, 2),
    "/": _numeric(np.divide, 2),
    "%": _numeric(_remainder, 2),
    "** ^ pow power": _numeric(np.power, 2),
    "[]": Operation(_index, 2, 2),
    "negative": _numeric(np.negative),
    "where": _numeric(_where, 3),
    **{
        name: _numeric(getattr(np, name))
        for name in ("sqrt", "cbrt", "exp", "expm1", "log10", "log2", "log1p", "floor", "ceil")
    },
    **{
        spellings: _numeric(function)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        for spellings, function in (
            (name, getattr(np, name)),
            (f"arc{name} a{name}", getattr(np, f"arc{name}")),
        )
    },
    "arctan2 atan2": _numeric(np.arctan2, 2),
    "abs fabs": _numeric(np.abs),
    "log ln": _numeric(np.log),
    "square sq": _numeric(np.square),
    "rint nint": _numeric(np.rint),
    "trunc int": _numeric(np.trunc),
    "float double": _numeric(np.positive),
    "erf": _numeric(scipy.special.erf),
    "sign": _numeric(lambda a, b=None: np.sign(a) if b is None else np.copysign(a, b), 1, 2),
    "hypot": _numeric(_hypot, 2, math.inf),
    "mod": _numeric(np.mod, 2),
    "fmod": _numeric(np.fmod, 2),
    "clip": _numeric(np.clip, 3),
    "delta_phi deltaphi": _numeric(lambda a, b: (a - b + np.pi) % (2 * np.pi) - np.pi, 2),
    "isnan": _numeric(np.isnan),
    "isfinite finite": _numeric(np.isfinite),
    "fill alt$": _numeric(lambda value, other: np.where(np.isnan(value), other, value), 2),
    "pi": _numeric(lambda: np.asarray(math.pi), 0),
    "twopi": _numeric(lambda: np.asarray(math.tau), 0),
    "e": _numeric(lambda: np.asarray(math.e), 0),
    "min minimum": Operation(partial(_extreme, np.minimum), 1, math.inf),
    "max maximum": Operation(partial(_extreme, np.maximum), 1, math.inf),
    "min$": Operation(_reduction(np.minimum, 0), 1, 1),
    "max$": Operation(_reduction(np.maximum, 0), 1, 1),
    "argmin": Operation(partial(_position_of, np.minimum), 1, 1),
    "argmax": Operation(partial(_position_of, np.maximum), 1, 1),
    "sum sum$": Operation(_sum, 1, 1),
    "prod": Operation(_reduction(np.multiply, 1), 1, 1),
    "mean": Operation(lambda values: _sum(values) / values.counts, 1, 1),
    "len length$": Operation(lambda values: numbers(_lists(values).counts), 1, 1),
    "any": Operation(lambda values: _truth(_sum(entrywise(_truth, values))), 1, 1),
    "all": Operation(lambda values: _not(_sum(entrywise(_not, values))), 1, 1),
}
OPERATIONS = {name: operation for names, operation in _SPELLINGS.items() for name in names.split()}
