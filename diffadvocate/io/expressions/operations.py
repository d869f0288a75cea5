"""The operators and functions, by their spellings."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from diffadvocate.io.expressions import arithmetic, conditions, lists
from diffadvocate.io.expressions.jagged import Values, entrywise
from diffadvocate.io.expressions.numbers import floats, is_missing

CONSTANTS: dict[str, float] = {"pi": math.pi, "M_PI": math.pi, "inf": math.inf}
CONSTANTS |= dict.fromkeys(("true", "True", "kTRUE"), 1)
CONSTANTS |= dict.fromkeys(("false", "False", "kFALSE"), 0)


class Operation(NamedTuple):
    compute: Callable[..., Any]
    fewest_arguments: int
    most_arguments: float


def _hypot(*sides: np.ndarray) -> np.ndarray:
    # Several times faster than np.hypot, whose care against overflow no momentum needs.
    return np.sqrt(reduce(np.add, map(np.square, sides)))


def _around_zero(angle: np.ndarray) -> np.ndarray:
    """The same angle in [−π, π). One that lies there already is not rounded on the way."""
    is_inside = (angle >= -np.pi) & (angle < np.pi)
    return np.where(is_inside, angle, (angle + np.pi) % math.tau - np.pi)


def _clip(values: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return arithmetic.smaller(arithmetic.larger(values, lowest), highest)


def _extreme(operation: np.ufunc, of_two: Callable[..., np.ndarray]) -> Operation:
    def compute(*arguments: Values) -> Values:
        if len(arguments) == 1:
            return lists.extreme(operation, arguments[0])
        return entrywise(lambda *each: reduce(of_two, each), *arguments)

    return Operation(compute, 1, math.inf)


def _on_entries(function: Callable[..., np.ndarray], arguments: int = 1) -> Operation:
    return Operation(partial(entrywise, function), arguments, arguments)


def _on_floats(function: Callable[..., Any], arguments: int = 1, most: float = 0) -> Operation:
    compute = partial(entrywise, lambda *each: function(*map(floats, each)))
    return Operation(compute, arguments, most or arguments)


def _on_lists(function: Callable[..., Values], arguments: int = 1) -> Operation:
    return Operation(function, arguments, arguments)


_RELATIONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

# Keys hold one or more spellings, in lower case.
_SPELLINGS: dict[str, Operation] = {
    **{
        sign: _on_entries(partial(conditions.compare, relation), 2)
        for sign, relation in _RELATIONS.items()
    },
    "&& and": _on_entries(conditions.both, 2),
    "|| or": _on_entries(conditions.either, 2),
    "! not": _on_entries(conditions.negation),
    "~": _on_entries(conditions.invert),
    "where": _on_entries(conditions.choose, 3),
    "fill alt$": _on_entries(conditions.fill, 2),
    "&": _on_entries(arithmetic.bit_and, 2),
    "|": _on_entries(arithmetic.bit_or, 2),
    ">>": _on_entries(arithmetic.shift_right, 2),
    "<<": _on_entries(arithmetic.shift_left, 2),
    "+": _on_entries(arithmetic.add, 2),
    "-": _on_entries(arithmetic.subtract, 2),
    "*": _on_entries(arithmetic.multiply, 2),
    "/": _on_floats(np.divide, 2),
    "//": _on_entries(arithmetic.floor_divide, 2),
    "%": _on_entries(arithmetic.remainder, 2),
    "mod": _on_entries(arithmetic.mod, 2),
    "fmod": _on_entries(arithmetic.fmod, 2),
    "** ^ pow power": _on_entries(arithmetic.power, 2),
    "negative": _on_entries(arithmetic.negative),
    "abs fabs": _on_entries(arithmetic.absolute),
    "square sq": _on_entries(arithmetic.square),
    "floor": _on_entries(arithmetic.rounding(np.floor)),
    "ceil": _on_entries(arithmetic.rounding(np.ceil)),
    "rint nint": _on_entries(arithmetic.rounding(np.rint)),
    "trunc int": _on_entries(arithmetic.rounding(np.trunc)),
    "clip": _on_entries(_clip, 3),
    **{
        name: _on_floats(getattr(np, name))
        for name in ("sqrt", "cbrt", "exp", "expm1", "log10", "log2", "log1p")
    },
    **{
        spellings: _on_floats(function)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        for spellings, function in (
            (name, getattr(np, name)),
            (f"arc{name} a{name}", getattr(np, f"arc{name}")),
        )
    },
    "arctan2 atan2": _on_floats(np.arctan2, 2),
    "log ln": _on_floats(np.log),
    "float double": _on_floats(np.positive),
    "erf": _on_floats(scipy.special.erf),
    "sign": _on_floats(lambda a, b=None: np.sign(a) if b is None else np.copysign(a, b), 1, 2),
    "hypot": _on_floats(_hypot, 2, math.inf),
    "delta_phi deltaphi": _on_floats(lambda a, b: (a - b + np.pi) % math.tau - np.pi, 2),
    "phi_mpi_pi": _on_floats(_around_zero),
    "phi_0_2pi": _on_floats(lambda angle: angle % math.tau),
    "isnan": _on_entries(lambda values: np.broadcast_to(is_missing(values), values.shape)),
    "isfinite finite": _on_floats(np.isfinite),
    "pi": _on_floats(lambda: np.asarray(math.pi), 0),
    "twopi": _on_floats(lambda: np.asarray(math.tau), 0),
    "piover2": _on_floats(lambda: np.asarray(math.pi / 2), 0),
    "piover4": _on_floats(lambda: np.asarray(math.pi / 4), 0),
    "degtorad": _on_floats(lambda: np.asarray(math.pi / 180), 0),
    "radtodeg": _on_floats(lambda: np.asarray(180 / math.pi), 0),
    "e": _on_floats(lambda: np.asarray(math.e), 0),
    "min minimum": _extreme(np.minimum, arithmetic.smaller),
    "max maximum": _extreme(np.maximum, arithmetic.larger),
}
_ON_LISTS: dict[str, Operation] = {
    "[]": _on_lists(lists.index, 2),
    "min$": _on_lists(partial(lists.extreme_or_zero, np.minimum)),
    "max$": _on_lists(partial(lists.extreme_or_zero, np.maximum)),
    "minif$": _on_lists(partial(lists.extreme_if, np.minimum), 2),
    "maxif$": _on_lists(partial(lists.extreme_if, np.maximum), 2),
    "argmin": _on_lists(partial(lists.position_of, np.minimum)),
    "argmax": _on_lists(partial(lists.position_of, np.maximum)),
    "sum sum$": _on_lists(lists.total),
    "prod": _on_lists(lists.product),
    "mean": _on_lists(lists.mean),
    "len length$": _on_lists(lists.length),
    "any": _on_lists(lists.any_of),
    "all": _on_lists(lists.all_of),
}
OPERATIONS = {
    name: each for names, each in (_SPELLINGS | _ON_LISTS).items() for name in names.split()
}


def needs_lists(name: str, arguments: int) -> bool:
    is_extreme = name in ("min", "minimum", "max", "maximum") and arguments == 1
    return is_extreme or any(name in names.split() for names in _ON_LISTS)
