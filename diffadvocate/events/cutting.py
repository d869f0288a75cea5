"""From a slice of a channel to its chunks: on the host if it is small, and else compiled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from diffadvocate._util.arrays import Array, namespace, run_compiled
from diffadvocate._util.sizes import padded
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.split import hashed, untied
from diffadvocate.events.terms import Terms, ingredients, terms_of
from diffadvocate.problem.channel import Events, longest_slice
from diffadvocate.problem.measurement import Sum

Columns = Sequence[Sequence[Array]]
"""For each application of a map, its features."""


class Slice:
    """All that the advocates need of some events, read once.

    Args:
        frames: an origin and a unit for each of the columns.
        corrections: for each event, the product of the tables that its weight holds.
    """

    def __init__(
        self,
        events: Events,
        columns: Columns,
        frames: Sequence[Sequence[tuple[float, float]]],
        starts: Mapping[Sum, int],
        sum_count: int,
        is_compiled: bool,
        corrections: np.ndarray | None = None,
    ) -> None:
        self.events, self.frames, self.is_compiled = events, frames, is_compiled
        self.passed, self.corrections = events.passed, corrections
        read, weights, passed = ingredients(events, starts), events.weights, self.passed
        if is_compiled:
            # All slices get one length, and so one program.
            def filled(column: np.ndarray) -> np.ndarray:
                return padded(column, longest_slice())

            columns, weights, passed = jax.tree.map(filled, (columns, weights, passed))
            read = [each.with_columns(filled) for each in read]
            with jax.enable_x64():
                columns = jax.device_put(columns)
        self.columns = columns
        self.terms: Terms = self._run(terms_of, read, weights, passed, sum_count)

    def keys(self) -> np.ndarray:
        size, terms = self.events.size, self.terms
        keys = np.array(self._run(_keys, self.columns, self.frames, terms.weights))[:size]
        amounts, positions, weights = jax.device_get(
            (terms.amounts, terms.positions, terms.weights)
        )
        return untied(keys, [*amounts[:size].T, *positions[:size].T, weights[:size]])

    def chunks(
        self, rows: np.ndarray, factors: Mapping[int, str], keys: np.ndarray | None, held_out: bool
    ) -> Iterator[Chunk]:
        """Of some rows. `factors` holds the applications that only reweight, and their maps."""
        # Half of a slice, with room for its fluctuations.
        length = longest_slice() * 17 // 32 if self.is_compiled else len(rows)
        for start in range(0, len(rows), length or 1):
            own = rows[start : start + length]
            yield self._chunk(padded(own, length), len(own), factors, keys, held_out)

    def undivided(self, factors: Mapping[int, str]) -> Chunk:
        """All the rows of a compiled slice, in place. It has no keys, and belongs to no half."""
        return self._chunk(None, self.events.size, factors, None, False)

    def _chunk(
        self,
        rows: np.ndarray | None,
        count: int,
        factors: Mapping[int, str],
        keys: np.ndarray | None,
        held_out: bool,
    ) -> Chunk:
        columns = [self.columns[index] for index in factors]
        terms, features = self._run(_taken, self.terms, columns, rows, np.int32(count))
        length = len(terms.weights)
        chunk = Chunk(
            **vars(terms),
            channel=self.events.name,
            held_out=held_out,
            maps=tuple(factors.values()),
            features=features,
            keys=np.zeros(length, np.uint64) if keys is None else keys[rows],
        )
        if self.corrections is None:
            return chunk
        own = padded(self.corrections, length) if rows is None else self.corrections.take(rows)
        weights, held = self._run(_divided, terms.weights, own)
        return replace(chunk, weights=weights, corrections=held)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return run_compiled(function, *arguments) if self.is_compiled else function(*arguments)


def _keys(columns: Columns, frames: Any, like: Array) -> Array:
    """Only what w sees decides the split, in a form that no change of units alters."""
    unitless = (
        (column - origin) / unit
        for features, own in zip(columns, frames, strict=True)
        for column, (origin, unit) in zip(features, own, strict=True)
    )
    return hashed(unitless, like)


def _divided(weights: Array, corrections: Array) -> tuple[Array, Array]:
    """The corrections are handed back so that they too lie on the chunk's device."""
    return weights / corrections, corrections


def _taken(
    terms: Terms, columns: Columns, rows: Array | None, count: Array
) -> tuple[Terms, list[Array]]:
    xp = namespace(terms, rows)
    if rows is not None:
        terms, columns = jax.tree.map(lambda a: a.take(rows, 0, mode="clip"), (terms, columns))
    if xp is not np:
        is_event = xp.arange(len(terms.weights)) < count
        vars(terms)["weights"] = xp.where(is_event, terms.weights, 0)
    return terms, [xp.stack(features).T for features in columns]
