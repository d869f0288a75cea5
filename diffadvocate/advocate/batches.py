"""The training events of the neural advocate, drawn in one pass and served block by block."""

from typing import Any, NamedTuple

import numpy as np

from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.split import below
from diffadvocate.problem.stream import total

FEWEST_DRAWS = 100


class Draws(NamedTuple):
    """Events of one channel, drawn in proportion to |u|, so that a plain mean estimates a sum."""

    features: list[np.ndarray]
    """Each application's (events, features)."""
    positions: np.ndarray
    amounts: np.ndarray
    weights: np.ndarray
    """sign(u)·Σ|u|/Σu."""
    order: np.ndarray
    """Which of the events each draw is."""


def draw(rng: np.random.Generator, sample: Sample, channel: str, count: int) -> Draws:
    """Memory follows `count`, whatever the size of the channel.

    An event's key rounds its due number of copies, so that no draw depends on the order of the
    rows, or on how they are split over files and processes.
    """
    absolute, weight = sample.cluster.combined(
        f"weighing {channel!r}",
        lambda: total(sample.map_chunks("training", _weight_sums, channel)),
        total,
    )
    # Rounding at random could miss all of a very few draws.
    due = max(count, FEWEST_DRAWS) / absolute
    offset = rng.integers(2**64, dtype=np.uint64)

    def drawn(chunk: Chunk) -> list[np.ndarray]:
        whole, rest = np.divmod(np.abs(chunk.weights) * due, 1)
        keys = chunk.keys + offset
        copies = whole.astype(int) + below(keys, rest)
        rows = np.flatnonzero(copies)
        columns = (chunk.positions, chunk.amounts, np.sign(chunk.weights), *chunk.features)
        return [column[rows] for column in (keys, copies, *columns)]

    def by_key(parts: list[Any]) -> list[np.ndarray]:
        keys, *columns = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys)
        return [column.take(order, axis=0) for column in columns]

    copies, positions, amounts, signs, *features = sample.cluster.pooled(
        f"drawing from {channel!r}", lambda: sample.map_chunks("training", drawn, channel), by_key
    )
    events = np.repeat(np.arange(len(copies)), copies)
    # An event's copies are spread evenly over the training, as in epochs.
    nth_copy = np.arange(len(events)) - (np.cumsum(copies) - copies)[events]
    times = (nth_copy + rng.random(len(events))) / copies[events]
    order = np.resize(events[np.argsort(times.astype(np.float32))], count)
    return Draws(features, positions, amounts, signs * absolute / weight, order)


def _weight_sums(chunk: Chunk) -> np.ndarray:
    return np.array([np.abs(chunk.weights).sum(), chunk.weights.sum()])
