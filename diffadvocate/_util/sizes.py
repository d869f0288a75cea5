"""A few standard sample sizes, so that samples of about one size share their compiled programs."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.inputs import is_traced, traced_namespace

# Renard's series, each size with the largest count that it stands for. The round numbers that
# people ask for lie far from any boundary.
_STANDARD = (100, 125, 160, 200, 250, 315, 400, 500, 630, 800, 1000)
_LARGEST = (112, 141, 178, 224, 282, 355, 447, 562, 708, 891, 1120)


def _scaled(series: tuple[int, ...], count: int) -> int:
    if count < 90:
        return count
    decade = 10 ** max(len(str(count)) - 3, 0)
    return series[bisect.bisect_left(_LARGEST, count / decade)] * decade


def standard_size(count: int) -> int:
    """Within 14% of `count`.

    >>> standard_size(19_000), standard_size(21_000)
    (20000, 20000)
    """
    return _scaled(_STANDARD, count)


def capacity(count: int) -> int:
    """Room for every sample of the same standard size."""
    return _scaled(_LARGEST, count)


def padded(rows: Any, length: int, axis: int = 0, *, zeros: bool = False) -> Any:
    """Filled up along an axis with zeros, or with the last entry, which is valid where it is."""
    xp = traced_namespace(rows)
    rows = xp.asarray(rows)
    widths = [(0, 0)] * rows.ndim
    widths[axis] = (0, length - rows.shape[axis])
    return xp.pad(rows, widths, "constant" if zeros else "edge") if widths[axis][1] else rows


def in_blocks(rows: Any, size: int, axis: int = 0) -> Any:
    """With an axis split into (blocks, size), and the last block filled up with zeros."""
    axis %= rows.ndim
    blocks = -(-rows.shape[axis] // size)
    filled = padded(rows, blocks * size, axis, zeros=True)
    return filled.reshape(*rows.shape[:axis], blocks, size, *rows.shape[axis + 1 :])


def with_room(weights: Any, *arrays: Any) -> tuple[Any, ...]:
    """Filled up to their capacity with events of weight zero, unless any is traced."""
    if is_traced(weights, arrays):
        return weights, *arrays
    room = capacity(len(weights))
    filled = jax.tree.map(lambda rows: padded(rows, room), arrays)
    return padded(weights, room, zeros=True), *filled


def first_rows(parts: Sequence[Any], count: int) -> Any:
    """The first `count` rows of blocks that follow each other, for each of their leaves."""
    if is_traced(parts) or jax.default_backend() != "cpu":
        return jax.tree.map(lambda *blocks: jnp.concatenate(blocks)[:count], *parts)

    # NumPy shares a CPU's memory, and does not compile the join and the slice for each length.
    def joined(*blocks: Any) -> np.ndarray:
        return (np.concatenate(blocks) if blocks[1:] else np.asarray(blocks[0]))[:count]

    return jax.device_put(jax.tree.map(joined, *parts))


def row_by_row(function: Callable[..., Any], *arrays: Any, at_once: int = 2**16) -> Any:
    """`function` of arrays whose rows it treats each by itself, in blocks of a few lengths."""
    count = len(arrays[0])
    if not count or is_traced(arrays):
        return function(*arrays)
    length, arrays = min(capacity(count), at_once), tuple(map(np.asarray, arrays))
    parts = [
        function(*(padded(each[start : start + length], length) for each in arrays))
        for start in range(0, count, length)
    ]
    return first_rows(parts, count)
