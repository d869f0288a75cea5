"""A bounded share of the events to which a map applies, and axes that suit them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.problem import Problem

# Short runs spread over the channel, since its files often come in order of year or energy.
RUNS, RUN_LENGTH = 250, 160
MOST_CATEGORIES = 12
SHOWN_QUANTILES = (0.005, 0.99)
# An axis that spans more interquartile ranges than this is compressed.
WIDEST_LINEAR_SPAN = 12


@dataclass(frozen=True, eq=False)
class Entries:
    """A map's features in one channel: a row for each event and each use of the map in it."""

    values: np.ndarray
    weights: np.ndarray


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
        return values if self.categories is None else np.searchsorted(self.categories, values)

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
        thinned = [
            (entries, slice(None, None, -(-len(entries.weights) // each)))
            for entries in self.channels.values()
        ]
        sizes = [np.abs(entries.weights[rows]) for entries, rows in thinned]
        return Entries(
            np.concatenate([entries.values[rows] for entries, rows in thinned]),
            np.concatenate([size / (size.sum() or 1) for size in sizes]),
        )


def population(problem: Problem, map_name: str) -> Population:
    features = problem.maps[map_name].features
    channels = {}
    for name, channel in problem.channels.items():
        if uses := [use for use in problem.applications(name) if use.map == map_name]:
            runs = _runs(name, channel)
            columns = [
                np.concatenate([run[use.column(feature)] for use in uses for run in runs])
                for feature in features
            ]
            weights = np.tile(np.concatenate([run.weights for run in runs]), len(uses))
            channels[name] = Entries(np.stack(columns, axis=1), weights)
    rulers = [
        _ruler(feature, [entries.values[:, index] for entries in channels.values()])
        for index, feature in enumerate(features)
    ]
    return Population(channels, rulers)


def _runs(name: str, channel: Channel) -> list[Events]:
    size = len(channel.columns[channel.names[0]])
    if size <= RUNS * RUN_LENGTH:
        return [Events(name, channel, slice(0, size))]
    starts = np.linspace(0, size - RUN_LENGTH, RUNS).astype(int).tolist()
    return [Events(name, channel, slice(start, start + RUN_LENGTH)) for start in starts]


def _ruler(name: str, by_channel: list[np.ndarray]) -> Ruler:
    values = np.concatenate(by_channel)
    distinct = np.unique(values)
    if len(distinct) <= MOST_CATEGORIES:
        return Ruler(name, -0.5, len(distinct) - 0.5, categories=distinct)
    ends = np.array([np.quantile(each, SHOWN_QUANTILES) for each in by_channel])
    low, high = (ends.min(), ends.max()) if np.ptp(ends) else (distinct[0], distinct[-1])
    lower, middle, upper = np.quantile(values, [0.25, 0.5, 0.75])
    if 0 < WIDEST_LINEAR_SPAN * (upper - lower) < high - low:
        if low > 0:
            return Ruler(name, low, high, "log")
        return Ruler(name, low, high, "asinh", max(upper - lower, abs(middle)))
    return Ruler(name, low, high)
