"""A problem's events after the first pass: binned, split in two, and served as chunks."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from diffadvocate.parallel import threaded_map
from diffadvocate.problem.channel import Events, Quantity, fits_in_memory
from diffadvocate.problem.chunk import Chunk, contributions
from diffadvocate.problem.emphasis import Emphasis, attention, emphasise
from diffadvocate.problem.layout import (
    counted_quantities,
    lay_out_sums,
    read_quantities,
    with_edges,
)
from diffadvocate.problem.measurement import Measurement, Sum
from diffadvocate.problem.moves import Use, some_rows
from diffadvocate.problem.moving import MovingChunk
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.spellings import float32_images, respelt_columns, respelt_distribution
from diffadvocate.problem.split import event_keys, is_held_out
from diffadvocate.problem.survey import (
    Distribution,
    Survey,
    distribution_of,
    pooled,
    pooled_feature,
    survey,
)
from diffadvocate.problem.weighting import Shape, Shapes

Part = Literal["training", "held_out", "all"]
HALVES: tuple[Part, Part] = ("training", "held_out")
_Spreads = Mapping[str, Mapping[Quantity, Distribution]]
"""For some channels, the distribution of each surveyed quantity."""


def add(first: Any, second: Any) -> Any:
    """The sum of two pytrees of arrays, where None stands for zero."""
    if first is None or second is None:
        return second if first is None else first
    return jax.tree.map(np.add, first, second)


def total(addends: Iterable[Any]) -> Any:
    return functools.reduce(add, addends, None)


class Stream:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.cluster = problem, problem.cluster
        stated = [
            (n, m.range, dict(m.max_slope), dict(m.resolution)) for n, m in problem.allowed.items()
        ]
        self.cluster.meet(f"the mismodelling {stated}")
        self.surveys = {name: self._survey(name) for name in problem.channels}
        surveyed = {name: each.distributions for name, each in self.surveys.items()}
        self.spellings = {
            name: tuple(float32_images(self._by_channel(name, f, surveyed)) for f in each.features)
            for name, each in problem.allowed.items()
        }
        self.features = {name: self._pooled_features(name, surveyed) for name in problem.maps}
        self.measurements = [with_edges(each, self.surveys) for each in problem.measurements]
        self.starts, self.sum_channels = lay_out_sums(self.measurements, problem.backgrounds)
        self.channels = list(dict.fromkeys(self.sum_channels))
        """The channels that are measured."""
        self._emphases: dict[str, Emphasis] = {}
        self.emphasised = self._emphasise()
        """As `features`, with each event weighted by its bearing on the target and the checks."""
        self.has_linear_sums = all(map(problem.is_linear, self.channels))
        self.strides: dict[str, dict[tuple[int, int], float]] = {c: {} for c in self.channels}
        self.differentiable: dict[str, set[tuple[int, int]]] = {c: set() for c in self.channels}
        # Channels of several slices are read again on every pass, so memory does not grow.
        self._kept: dict[str, list[Chunk]] = {}
        # Only each event's half is kept, in one bit: hashing would cost more than most passes.
        self._sides: dict[tuple[str, int], np.ndarray] = {}
        names = [each.name for each in self.measurements]
        self.cluster.combined(f"binning for {names}", self._keep_small_channels, lambda _: None)

    def is_small(self, channel: str) -> bool:
        """Whether one process would hold all of it in memory."""
        return fits_in_memory(self.surveys[channel].rows)

    def emphasis(self, chunk: Chunk) -> np.ndarray | float:
        """How much each event bears on the target and the checks, beside its |u|; 1 on average."""
        if chunk.channel not in self._emphases:
            return 1.0
        return self._emphases[chunk.channel](chunk.positions, chunk.amounts)

    def map_chunks(
        self,
        part: Part,
        function: Callable[[Chunk], Any],
        channel: str | None = None,
        keyed: bool = True,
    ) -> Iterator[Any]:
        """`function` of each of this process's chunks, in a fixed order. Every pass is this one.

        Without `keyed`, the chunks' keys may be zeros.
        """

        def of_slice(events: Events) -> list[Any]:
            return list(map(function, self._split(events, part, keyed)))

        for name in self.channels if channel is None else [channel]:
            if name in self._kept:
                yield from (function(chunk) for chunk in self._kept[name] if chunk.is_in(part))
                continue
            for both in threaded_map(of_slice, self.problem.channels[name].slices(name)):
                yield from both

    def reduce(self, what: str, part: Part, function: Callable[[Chunk], Any]) -> Any:
        """The sum over all processes' chunks of a pytree of arrays."""
        return self.cluster.combined(
            f"{what} ({part})", lambda: total(self.map_chunks(part, function, keyed=False)), total
        )

    def agreed(self, shapes: Shapes) -> Shapes:
        """With the leader's numbers, so that sums over the processes are those of one map."""
        if self.cluster.is_alone:
            return shapes
        own = [(each.constant, [c for _, c in each.terms]) for each in shapes.values()]
        pairs = zip(shapes.items(), self.cluster.leaders("choosing a map", own), strict=True)
        return {
            name: Shape(constant, tuple(zip((b for b, _ in each.terms), numbers, strict=True)))
            for (name, each), (constant, numbers) in pairs
        }

    def uses(self, name: str) -> np.ndarray:
        """For each sum, how often its channel applies that map."""
        applied = {c: [use.map for use in self.problem.applications(c)] for c in self.channels}
        return np.array([applied[channel].count(name) for channel in self.sum_channels])

    def _keep_small_channels(self) -> None:
        for name in self.channels:
            slices = list(self.problem.channels[name].slices(name))
            if len(slices) <= 1:
                self._kept[name] = [chunk for each in slices for chunk in self._split(each, "all")]

    def _survey(self, channel: str) -> Survey:
        problem, quantities = self.problem, self._surveyed_quantities(channel)
        previewed = read_quantities(self._attention(problem.measurements, channel))
        return survey(channel, problem.channels[channel], quantities, self.cluster, previewed)

    def _attention(self, measurements: Sequence[Measurement], channel: str) -> dict[Sum, float]:
        judged = measurements[: 1 + len(self.problem.checks)]
        return attention(judged, channel, self.problem.backgrounds)

    def _emphasise(self) -> dict[str, list[Distribution]]:
        """It uses up the surveys' previews."""
        spreads = {}
        for channel, seen in self.surveys.items():
            if not (shares := self._attention(self.measurements, channel)):
                continue
            spreads[channel] = seen.distributions
            if seen.preview is not None:
                self._emphases[channel], factors = emphasise(seen.preview, self.starts, shares)
                weights = factors * np.abs(seen.preview.weights)
                spreads[channel] = {
                    quantity: distribution_of(each, seen.preview.columns[quantity], weights)
                    for quantity, each in seen.distributions.items()
                }
                self.surveys[channel] = replace(seen, preview=None)

        if len(spreads) == len(self.surveys) and not self._emphases:
            return self.features

        def bearing(name: str, index: int, whole: Distribution) -> Distribution:
            parts = self._by_channel(name, self.problem.allowed[name].features[index], spreads)
            if not parts:
                return whole
            pairs = self.spellings[name][index]
            together = pooled([respelt_distribution(part, pairs) for _, part in parts])
            return replace(whole, values=together.values, weights=together.weights)

        return {
            name: [bearing(name, *each) for each in enumerate(distributions)]
            for name, distributions in self.features.items()
        }

    def _surveyed_quantities(self, channel: str) -> list[Quantity]:
        problem = self.problem
        quantities: list[Quantity] = [
            use.column(feature)
            for use in problem.applications(channel)
            for feature in problem.allowed[use.map].features
        ]
        return list(dict.fromkeys(quantities + counted_quantities(problem.measurements, channel)))

    def _by_channel(
        self, name: str, feature: str, spreads: _Spreads
    ) -> list[tuple[str, Distribution]]:
        """One feature of a map, in each use that these channels make of it."""
        return [
            (channel, distributions[use.column(feature)])
            for channel, distributions in spreads.items()
            for use in self.problem.applications(channel)
            if use.map == name
        ]

    def _pooled_features(self, name: str, spreads: _Spreads) -> list[Distribution]:
        def of_feature(feature: str, pairs: np.ndarray) -> Distribution:
            parts = self._by_channel(name, feature, spreads)
            return pooled_feature(feature, [(c, respelt_distribution(d, pairs)) for c, d in parts])

        return list(map(of_feature, self.problem.allowed[name].features, self.spellings[name]))

    def _split(self, events: Events, part: Part, keyed: bool = True) -> Iterator[Chunk]:
        uses = self.problem.applications(events.name)
        columns = [
            respelt_columns(
                [events[use.column(feature)] for feature in self.problem.allowed[use.map].features],
                self.spellings[use.map],
            )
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
        keys, place = np.zeros(events.size, np.uint64), (events.name, events.rows.start)
        if keyed or place not in self._sides:
            keys = event_keys(unitless, [*amounts.T, *positions.T, weights])
            self._sides[place] = np.packbits(is_held_out(keys))
        sides = np.unpackbits(self._sides[place], count=events.size).view(bool)
        maps = self.problem.maps
        moving = [use for use in uses if use.map in self.problem.nonlinear]
        weighing = [pair for pair in zip(uses, columns, strict=True) if pair[0] not in moving]
        matters = True if moving or events.channel.cut is None else events.passed
        for held_out in (False, True) if part == "all" else (part == "held_out",):
            rows = np.flatnonzero((sides == held_out) & matters)
            if not rows.size:
                continue
            chunk = Chunk(
                events.name,
                held_out,
                [use.map for use, _ in weighing],
                [np.stack([column.take(rows) for column in inputs]).T for _, inputs in weighing],
                weights.take(rows),
                positions.take(rows, axis=0),
                amounts.take(rows, axis=0),
                keys.take(rows),
                len(self.sum_channels),
            )
            if moving:
                own = some_rows(events, rows)
                chunk = MovingChunk(
                    **vars(chunk),
                    events=own,
                    starts=self.starts,
                    moves=[Use(use, maps[use.map], own, self.spellings[use.map]) for use in moving],
                    strides=self.strides[events.name],
                    differentiable=self.differentiable[events.name],
                )
            yield chunk
