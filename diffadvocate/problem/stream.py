"""A problem's events after the first pass: binned, split in two, and served as chunks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from diffadvocate.parallel import threaded_map
from diffadvocate.problem.channel import Events
from diffadvocate.problem.chunk import Chunk, contributions
from diffadvocate.problem.measurement import Measurement, Quantity, Sum
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.split import event_keys, is_held_out
from diffadvocate.problem.survey import Distribution, equally_filled, pooled_feature, survey

Part = Literal["training", "held_out", "all"]
HALVES: tuple[Part, Part] = ("training", "held_out")


def add(first: Any, second: Any) -> Any:
    """The sum of two pytrees of arrays, where None stands for zero."""
    if first is None or second is None:
        return second if first is None else first
    return jax.tree.map(np.add, first, second)


class Stream:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.surveys = {
            name: survey(name, channel, self._surveyed_quantities(name))
            for name, channel in problem.channels.items()
        }
        self.features = {name: self._pooled_features(name) for name in problem.maps}
        self.measurements = [self._with_edges(each) for each in problem.measurements]

        self.starts: dict[Sum, int] = {}
        """Where each `Sum` begins in the vector of sums."""
        self.sum_channels: list[str] = []
        for term in dict.fromkeys(term for each in self.measurements for term in each.sums):
            self.starts[term] = len(self.sum_channels)
            self.sum_channels += [term.channel] * term.size
        self.channels = list(dict.fromkeys(self.sum_channels))
        """The channels that are measured."""
        self.has_linear_sums = all(len(problem.applications(c)) <= 1 for c in self.channels)
        # Channels of several slices are read again on every pass, so memory does not grow.
        self._kept: dict[str, list[Chunk]] = {}
        for name in self.channels:
            first, *others = problem.channels[name].slices(name)
            if not others:
                self._kept[name] = list(self._split(first, "all"))

    def is_in_memory(self, channel: str) -> bool:
        return channel in self._kept

    def map_chunks(
        self, part: Part, function: Callable[[Chunk], Any], channel: str | None = None
    ) -> Iterator[Any]:
        """`function` of each chunk, in a fixed order. Every pass over the events is this one."""
        for name in self.channels if channel is None else [channel]:
            if name in self._kept:
                yield from (function(chunk) for chunk in self._kept[name] if chunk.is_in(part))
                continue
            slices = self.problem.channels[name].slices(name)
            for both in threaded_map(lambda s: list(map(function, self._split(s, part))), slices):
                yield from both

    def reduce(self, part: Part, function: Callable[[Chunk], Any]) -> Any:
        """The sum over chunks of a pytree of arrays."""
        total = None
        for addend in self.map_chunks(part, function):
            total = add(total, addend)
        return total

    def uses(self, name: str) -> np.ndarray:
        """For each sum, how often its channel applies that map."""
        applied = {c: [use.map for use in self.problem.applications(c)] for c in self.channels}
        return np.array([applied[channel].count(name) for channel in self.sum_channels])

    def _surveyed_quantities(self, channel: str) -> list[Quantity]:
        problem = self.problem
        quantities: list[Quantity] = [
            use.column(feature)
            for use in problem.applications(channel)
            for feature in problem.maps[use.map].features
        ]
        for term in (term for each in problem.measurements for term in each.sums):
            if term.channel == channel:
                quantities += [axis.of for axis in term.bins if axis.edges is None]
        return list(dict.fromkeys(quantities))

    def _pooled_features(self, name: str) -> list[Distribution]:
        uses = [
            (channel, use)
            for channel in self.problem.channels
            for use in self.problem.applications(channel)
            if use.map == name
        ]
        return [
            pooled_feature(
                feature,
                [(c, self.surveys[c].distributions[use.column(feature)]) for c, use in uses],
            )
            for feature in self.problem.maps[name].features
        ]

    def _with_edges(self, measurement: Measurement) -> Measurement:
        """Counts of bins become edges, set by the first channel that has those bins."""
        edged = {}
        for term in measurement.sums:
            for axis in term.bins:
                if axis.edges is None and axis not in edged:
                    distribution = self.surveys[term.channel].distributions[axis.of]
                    edged[axis] = equally_filled(axis, distribution)
        sums = [Sum(s.channel, s.of, [edged.get(a, a) for a in s.bins]) for s in measurement.sums]
        return replace(measurement, sums=sums)

    def _split(self, events: Events, part: Part) -> Iterator[Chunk]:
        uses = self.problem.applications(events.name)
        columns = [
            [events[use.column(feature)] for feature in self.problem.maps[use.map].features]
            for use in uses
        ]
        weights = events.weights
        positions, amounts = contributions(events, self.starts)
        # Only what w sees decides the split, in a form that no change of units alters.
        unitless = (
            (column - spread.frame[0]) / spread.frame[1]
            for use, inputs in zip(uses, columns, strict=True)
            for column, spread in zip(inputs, self.features[use.map], strict=True)
        )
        keys = event_keys(unitless, [*amounts.T, *positions.T, weights])
        sides = is_held_out(keys)
        for held_out in (False, True) if part == "all" else (part == "held_out",):
            rows = np.flatnonzero(sides == held_out)
            if rows.size:
                yield Chunk(
                    events.name,
                    held_out,
                    [use.map for use in uses],
                    [np.stack([column.take(rows) for column in inputs]).T for inputs in columns],
                    weights.take(rows),
                    positions.take(rows, axis=0),
                    amounts.take(rows, axis=0),
                    keys.take(rows),
                    len(self.sum_channels),
                )
