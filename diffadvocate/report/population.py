"""A bounded share of the events to which a map applies, and axes that suit them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from diffadvocate.events.reducer import Reducer
from diffadvocate.problem.channel import Apply, Channel, Events
from diffadvocate.problem.objects import objects_of
from diffadvocate.problem.problem import Problem

# Short runs spread over the channel, since its files often come in order of year or energy.
RUNS, RUN_LENGTH = 250, 160
RULED_ENTRIES = 20_000
MOST_CATEGORIES = 12
# An axis holds at least the middle 90% of each channel, and at most the middle 99%.
_LEVELS = (0.005, 0.05, 0.25, 0.75, 0.95, 0.995)
# An axis that spans more interquartile ranges than this is compressed.
WIDEST_LINEAR_SPAN = 12


@dataclass(frozen=True, eq=False)
class Entries:
    """A map's features in one channel: a row for each event and each use of the map in it."""

    values: np.ndarray
    weights: np.ndarray

    def unsigned(self, most: int) -> "Entries":
        """At most so many entries, under |u| scaled to a total of 1."""
        rows = slice(None, None, -(-len(self.weights) // most))
        sizes = np.abs(self.weights[rows])
        sizes = sizes if sizes.any() else np.ones_like(sizes)
        return Entries(self.values[rows], sizes / sizes.sum())

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        """For weights of 0 or more. Each quantile is one of the values, as a category must be."""
        levels = np.asarray(levels, float)
        return np.quantile(self.values, levels, 0, weights=self.weights, method="inverted_cdf")


@dataclass(frozen=True, eq=False)
class Ruler:
    """How a feature is laid along an axis. Categories sit at 0, 1, 2 and so on."""

    name: str
    low: float
    high: float
    scale: Literal["linear", "log", "asinh"] = "linear"
    linear_width: float = 1.0
    categories: np.ndarray | None = None

    def positions(self, values: np.ndarray) -> np.ndarray:
        if self.categories is None:
            return values
        # The nearest, since a float32 column holds a category only roughly.
        return np.searchsorted((self.categories[1:] + self.categories[:-1]) / 2, values)

    def edges(self, count: int) -> np.ndarray:
        """Bins that look equally wide on the axis."""
        if self.categories is not None:
            return np.arange(len(self.categories) + 1) - 0.5
        if self.scale == "log":
            return np.geomspace(self.low, self.high, count + 1)
        if self.scale == "asinh":
            low, high = np.arcsinh(np.array([self.low, self.high]) / self.linear_width)
            return self.linear_width * np.sinh(np.linspace(low, high, count + 1))
        return np.linspace(self.low, self.high, count + 1)

    def centres(self, count: int) -> np.ndarray:
        """The feature's value in the middle of each of those bins."""
        return self.edges(2 * count)[1::2] if self.categories is None else self.categories


@dataclass(frozen=True, eq=False)
class Population:
    channels: dict[str, Entries]
    rulers: list[Ruler]

    def pooled(self, each: int) -> Entries:
        """At most so many entries of each channel, under |u|, with every channel counting alike."""
        parts = [entries.unsigned(each) for entries in self.channels.values()]
        return Entries(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


def population(problem: Problem, map_name: str) -> Population:
    features, reducer = problem.allowed[map_name].features, Reducer(problem)
    channels = {}
    for name, channel in problem.channels.items():
        if uses := [use for use in problem.applications(name) if use.map == map_name]:
            own = _entries(name, channel, uses, features, reducer.processes)
            table, weights, passed = reducer.merged("drawing a picture", own, _joined)
            # A very tight cut may leave none of these few, and the picture then shows all.
            shown = passed if passed.any() else ~passed
            if shown.any():
                channels[name] = Entries(table[shown], weights[shown])
    # A table's evenly spread points are no events. They only give the axes of an unused map.
    channels = {n: each for n, each in channels.items() if not problem.is_exact(n)} or channels
    values = np.concatenate([entries.values for entries in channels.values()])
    quantiles = np.stack([e.unsigned(RULED_ENTRIES).quantiles(_LEVELS) for e in channels.values()])
    rulers = list(map(_ruler, features, values.T, quantiles.T))
    return Population(channels, rulers)


def _entries(
    name: str, channel: Channel, uses: Sequence[Apply], features: Sequence[str], processes: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each use and run: the features, the weights, and which events pass the cut."""
    size, count = len(channel.columns[channel.names[0]]), max(RUNS // processes, 1)
    if size <= count * RUN_LENGTH:
        runs = [Events(name, channel, slice(0, size))] * (size > 0)
    else:
        starts = np.linspace(0, size - RUN_LENGTH, count).astype(int).tolist()
        runs = [Events(name, channel, slice(start, start + RUN_LENGTH)) for start in starts]
    # A process with more events counts for more.
    factor = max(size / (count * RUN_LENGTH), 1)
    for use, run in itertools.product(uses, runs):
        owners, columns = objects_of(run, use, features)
        yield np.stack(columns, 1), run.weights[owners] * factor, run.passed[owners]


def _joined(parts: list[Any]) -> list[np.ndarray]:
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _ruler(name: str, values: np.ndarray, quantiles: np.ndarray) -> Ruler:
    """`quantiles` has a row for each of `_LEVELS` and a column for each channel."""
    distinct = np.unique(values)
    if len(distinct) <= MOST_CATEGORIES:
        return Ruler(name, -0.5, len(distinct) - 0.5, categories=distinct)
    lowest, low, lower, upper, high, highest = quantiles
    spread = (upper - lower).max()
    if 0 < WIDEST_LINEAR_SPAN * spread < highest.max() - lowest.min():
        if lowest.min() > 0:
            return Ruler(name, lowest.min(), highest.max(), "log")
        return Ruler(name, lowest.min(), highest.max(), "asinh", spread)
    # Thin tails, where w hardly matters, would take most of the room: stop at Tukey's fences.
    start = np.clip(lower - 1.5 * (upper - lower), lowest, low).min()
    stop = np.clip(upper + 1.5 * (upper - lower), high, highest).max()
    return Ruler(name, start, stop) if start < stop else Ruler(name, distinct[0], distinct[-1])
