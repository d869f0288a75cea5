"""Arrow's types, as the columns that expressions work on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow
import pyarrow.compute as pc
from pyarrow import types

from diffadvocate.io.events.table import UnusableError, jagged
from diffadvocate.io.expressions.jagged import Values

_LISTS = (
    pyarrow.ListType,
    pyarrow.LargeListType,
    pyarrow.FixedSizeListType,
    pyarrow.ListViewType,
    pyarrow.LargeListViewType,
    pyarrow.MapType,
)
_TEXTS = (
    types.is_string,
    types.is_large_string,
    types.is_string_view,
    types.is_binary,
    types.is_large_binary,
    types.is_binary_view,
    types.is_fixed_size_binary,
)


def member_paths(kind: pyarrow.DataType) -> Iterator[tuple[str, ...]]:
    """The fields that lead to each innermost value of a type; () if it has no fields."""
    if isinstance(kind, pyarrow.BaseExtensionType):
        yield from member_paths(kind.storage_type)
    elif isinstance(kind, _LISTS):
        yield from member_paths(kind.field(0).type)
    elif types.is_struct(kind):
        for field in kind:
            yield from ((field.name, *path) for path in member_paths(field.type))
    else:
        yield ()


def member_values(array: pyarrow.Array, path: Sequence[str]) -> Values:
    """The member at `path` of each row. A null list is empty."""
    kind = array.type
    if isinstance(kind, pyarrow.BaseExtensionType):
        return member_values(array.storage, path)
    if types.is_map(kind):
        return member_values(array.cast(pyarrow.list_(kind.field(0))), path)
    if isinstance(kind, _LISTS):
        counts = pc.list_value_length(array).fill_null(0).to_numpy()
        return jagged(member_values(array.flatten(), path), counts)
    if types.is_struct(kind):
        # Unlike `field`, `flatten` passes the nulls of a struct on to its members.
        return member_values(array.flatten()[kind.get_field_index(path[0])], path[1:])
    return flat_values(array)


def flat_values(array: pyarrow.Array) -> np.ndarray:
    """Numbers or text. Nulls are masked among integers and text, and otherwise NaN."""
    kind = array.type
    if types.is_dictionary(kind):
        return flat_values(array.dictionary_decode())
    if types.is_null(kind):
        return np.full(len(array), np.nan)
    if types.is_decimal(kind):
        return _decimals(array)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return flat_values(array.view(f"int{kind.bit_width}"))
    if any(is_text(kind) for is_text in _TEXTS):
        return _texts(array)
    if types.is_integer(kind):
        return _masked_like(array, (array.fill_null(0) if array.null_count else array).to_numpy())
    if types.is_boolean(kind) and not array.null_count:
        return array.to_numpy(zero_copy_only=False)
    if types.is_boolean(kind) or types.is_float16(kind):
        array = array.cast(pyarrow.float32())
    if types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False)
    raise UnusableError(f"values of the type {kind}")


def _decimals(array: pyarrow.Array) -> np.ndarray:
    # Arrow's direct cast can miss the nearest float, and then x == 0.3 would fail.
    digits = array.cast(pyarrow.string())
    for kind in ("int64", "uint64") if array.type.scale == 0 else ():
        with suppress(pyarrow.ArrowInvalid):
            return flat_values(digits.cast(kind))
    return flat_values(digits.cast(pyarrow.float64()))


def _texts(array: pyarrow.Array) -> np.ndarray:
    try:
        coded = array.cast(pyarrow.large_string()).dictionary_encode()
    except pyarrow.ArrowInvalid as error:
        raise UnusableError("bytes that are not UTF-8 text") from error
    words = np.array([*coded.dictionary.to_pylist(), ""], str)
    return _masked_like(array, words[coded.indices.fill_null(-1).to_numpy()])


def _masked_like(array: pyarrow.Array, values: np.ndarray) -> np.ndarray:
    if not array.null_count:
        return values
    return np.ma.MaskedArray(values, array.is_null().to_numpy(zero_copy_only=False))
