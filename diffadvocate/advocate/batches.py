"""The training events of the neural advocate, drawn in one pass and served block by block."""

from typing import NamedTuple

import numpy as np

from diffadvocate.problem.sample import Sample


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
    """Systematic resampling: memory follows `count`, whatever the size of the channel."""
    totals = sample.map_chunks(
        "training", lambda c: (np.abs(c.weights).sum(), c.weights.sum()), channel
    )
    absolute, total = np.sum(list(totals), axis=0)
    filled = rng.random()
    parts = []
    for chunk, by_key in sample.map_chunks("training", lambda c: (c, np.argsort(c.keys)), channel):
        marks = filled + np.r_[0, np.cumsum(np.abs(chunk.weights[by_key]))] * count / absolute
        filled = marks[-1]
        copies = np.diff(np.floor(marks)).astype(int)
        rows = by_key[copies > 0]
        columns = (chunk.positions, chunk.amounts, np.sign(chunk.weights), *chunk.features)
        parts.append([copies[copies > 0], *(column[rows] for column in columns)])
    copies, positions, amounts, signs, *features = map(np.concatenate, zip(*parts, strict=True))
    events = np.repeat(np.arange(len(copies)), copies)
    # An event's copies are spread evenly over the training, as in epochs.
    nth_copy = np.arange(len(events)) - (np.cumsum(copies) - copies)[events]
    times = (nth_copy + rng.random(len(events))) / copies[events]
    order = np.resize(events[np.argsort(times.astype(np.float32))], count)
    return Draws(features, positions, amounts, signs * absolute / total, order)
