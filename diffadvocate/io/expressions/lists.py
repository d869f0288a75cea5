"""Indexing and reducing the list in each event."""

from functools import partial

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions import conditions
from diffadvocate.io.expressions.jagged import Jagged, Values, entrywise
from diffadvocate.io.expressions.numbers import (
    INTEGERS_EXACT_BELOW,
    floats,
    is_float,
    is_integer,
    magnitude,
    missing_where,
    python_numbers,
)


def _lists(values: Values) -> Jagged:
    if not isinstance(values, Jagged):
        raise InputError("it indexes or reduces a column that holds one value for each event")
    return values


def length(values: Values) -> np.ndarray:
    return _lists(values).counts


def index(values: Values, position: Values) -> Values:
    lists = _lists(values)
    if isinstance(position, Jagged):
        kept = lists.aligned(position)
        if kept.dtype != bool:
            raise InputError("a list in [] must be a condition, on entries that are not NaN")
        return lists.where(kept)
    position = floats(position)
    if np.any(position % 1 > 0):
        raise InputError("an index must be a whole number")
    # A typed −1 counts from the end; in a column of indices it means "no match".
    if position.ndim == 0 and position < 0:
        position = position + lists.counts
    exists = (position >= 0) & (position < lists.counts)
    found = lists.entries[(lists.starts + position)[exists].astype(np.int64)]
    result = np.zeros(len(lists), found.dtype)
    missing = ~exists
    result[exists] = found
    if np.ma.isMaskedArray(found):
        missing[exists] = np.ma.getmask(found)
    return missing_where(missing, result)


def _reduce(operation: np.ufunc, values: Values, if_empty: int) -> np.ndarray:
    lists = _lists(values)
    entries = lists.entries
    if is_float(entries):
        return lists.reduce(operation, if_empty)
    if is_integer(entries) and _stays_in_64_bits(operation, lists):
        dtype = np.uint64 if entries.dtype == np.uint64 else np.int64
        result = Jagged(np.asarray(entries), lists.counts).reduce(operation, if_empty, dtype)
        if not np.ma.is_masked(entries):
            return result
        gaps = Jagged(np.ma.getmaskarray(entries), lists.counts).reduce(np.add, 0)
        return missing_where(gaps > 0, result)
    rough = Jagged(floats(entries), lists.counts).reduce(operation, if_empty)
    fits = np.abs(rough) < float(INTEGERS_EXACT_BELOW)
    result = rough.astype(object)
    exact = entrywise(python_numbers, lists.compress(fits))
    result[fits] = _lists(exact).reduce(operation, if_empty, object)
    return result


def _stays_in_64_bits(operation: np.ufunc, lists: Jagged) -> bool:
    if operation in (np.minimum, np.maximum):
        return True
    largest, longest = magnitude(lists.entries), magnitude(lists.counts)
    return (largest * longest if operation is np.add else largest ** min(longest, 64)) < 2**63


total = partial(_reduce, np.add, if_empty=0)
product = partial(_reduce, np.multiply, if_empty=1)
extreme_or_zero = partial(_reduce, if_empty=0)


def mean(values: Values) -> np.ndarray:
    return floats(total(values)) / length(values)


def extreme(operation: np.ufunc, values: Values) -> np.ndarray:
    return missing_where(length(values) == 0, extreme_or_zero(operation, values))


def extreme_if(operation: np.ufunc, values: Values, condition: Values) -> np.ndarray:
    """Of the entries that meet the condition, or 0 if none does."""
    lists = _lists(values)
    verdicts = lists.aligned(entrywise(conditions.truth, condition))
    verdicts = np.broadcast_to(verdicts, len(lists.entries))
    undecided = Jagged(np.isnan(verdicts), lists.counts).reduce(np.add, 0) > 0
    return missing_where(undecided, extreme_or_zero(operation, lists.where(verdicts == 1)))


def position_of(operation: np.ufunc, values: Values) -> np.ndarray:
    lists = _lists(values)
    positions = np.arange(len(lists.entries)) - lists.aligned(lists.starts)
    best = lists.aligned(extreme(operation, lists))
    is_best = lists.entries == best if is_float(best) else _are_equal(lists.entries, best)
    return Jagged(np.where(is_best, positions, np.nan), lists.counts).reduce(np.fmin, np.nan)


def _are_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return conditions.compare(np.equal, a, b) == 1


def any_of(values: Values) -> np.ndarray:
    return conditions.truth(total(entrywise(conditions.truth, values)))


def all_of(values: Values) -> np.ndarray:
    return conditions.negation(total(entrywise(conditions.negation, values)))
