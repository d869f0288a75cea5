"""The training events of the neural advocate, drawn in one pass and served block by block."""

from typing import Any, NamedTuple

import numpy as np

from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.split import below
from diffadvocate.problem.stream import total

FEWEST_DRAWS = 100


class Draws(NamedTuple):
    """Events of one channel, drawn by |u|·emphasis and weighted so that a mean estimates a sum."""

    features: list[np.ndarray]
    """Each application's (events, features)."""
    positions: np.ndarray
    amounts: np.ndarray
    weights: np.ndarray
    """sign(u)/emphasis · Σ|u|·emphasis/Σu."""
    order: np.ndarray
    """Which of the events each draw is."""


def draw(rng: np.random.Generator, sample: Sample, channel: str, count: int) -> Draws:
    """Memory follows `count`, whatever the size of the channel.

    An event's key rounds its due number of copies, so that no draw depends on the order of the
    rows, or on how they are split over files and processes.
    """

    def weight_sums(chunk: Chunk) -> np.ndarray:
        return np.array(
            [np.sum(np.abs(chunk.weights) * sample.emphasis(chunk)), chunk.weights.sum()]
        )

    absolute, weight = sample.cluster.combined(
        f"weighing {channel!r}",
        lambda: total(sample.map_chunks("training", weight_sums, channel)),
        total,
    )
    # Rounding at random could miss all of a very few draws.
    due = max(count, FEWEST_DRAWS) / absolute
    offset = rng.integers(2**64, dtype=np.uint64)

    def drawn(chunk: Chunk) -> list[np.ndarray]:
        emphasis = sample.emphasis(chunk)
        whole, rest = np.divmod(np.abs(chunk.weights) * emphasis * due, 1)
        keys = chunk.keys + offset
        copies = whole.astype(int) + below(keys, rest)
        rows = np.flatnonzero(copies)
        columns = (
            chunk.positions,
            chunk.amounts,
            np.sign(chunk.weights) / emphasis,
            *chunk.features,
        )
        return [column[rows] for column in (keys, copies, *columns)]

    def by_key(parts: list[Any]) -> list[np.ndarray]:
        keys, *columns = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys)
        return [column.take(order, axis=0) for column in columns]

    copies, positions, amounts, weights, *features = sample.cluster.pooled(
        f"drawing from {channel!r}", lambda: sample.map_chunks("training", drawn, channel), by_key
    )
    events = np.repeat(np.arange(len(copies)), copies)
    # An event's copies are spread evenly over the training, as in epochs.
    nth_copy = np.arange(len(events)) - (np.cumsum(copies) - copies)[events]
    times = (nth_copy + rng.random(len(events))) / copies[events]
    order = np.resize(events[np.argsort(times.astype(np.float32))], count)
    return Draws(features, positions, amounts, weights * absolute / weight, order)
