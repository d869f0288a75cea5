"""A problem's events after the first pass: binned, split in two, and served as chunks."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from diffadvocate._util.inputs import is_traced
from diffadvocate._util.parallel import threaded_map
from diffadvocate.errors import InputError
from diffadvocate.events.calibration import measurable
from diffadvocate.events.changed.chunk import ChangedChunk, further_bytes
from diffadvocate.events.changed.uses import Use, some_rows
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.coverage import table_coverage
from diffadvocate.events.cutting import Slice
from diffadvocate.events.emphasis import EVEN, Emphasis, attention, emphasise, previewed_terms
from diffadvocate.events.float32_images import float32_images, respelt_distribution
from diffadvocate.events.layout import (
    counted_quantities,
    lay_out_sums,
    read_quantities,
    with_edges,
)
from diffadvocate.events.multiplicities import (
    ObjectSurvey,
    by_multiplicity,
    fingerprints,
    pattern_counts,
    survey_objects,
)
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.sharing import identities, identity_keys
from diffadvocate.events.split import is_held_out
from diffadvocate.events.survey import (
    Distribution,
    Survey,
    distribution_of,
    pooled,
    pooled_feature,
    survey,
)
from diffadvocate.problem.binned import target_axes, whole_target
from diffadvocate.problem.channel import Apply, Events, Quantity, fits_in_memory
from diffadvocate.problem.measurement import Measurement, Sum
from diffadvocate.problem.objects import Objects, objects_of
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.spellings import respelt_columns
from diffadvocate.problem.weighting import Shape, Shapes

Part = Literal["training", "held_out", "all"]
HALVES: tuple[Part, Part] = ("training", "held_out")
_Spreads = Mapping[str, Mapping[Any, Distribution]]
"""For some channels, the distribution of each surveyed quantity, and of each (use, feature)."""


# Channels in memory also keep their chunks, up to this many bytes in all problems.
MOST_KEPT_BYTES = 2**30
_KEPT_BYTES: WeakKeyDictionary["Stream", int] = WeakKeyDictionary()
_KEEPING = threading.Lock()


class Stream:
    def __init__(self, problem: Problem) -> None:
        arrays = [(each.columns, each.weights) for each in problem.channels.values()]
        if is_traced(arrays, problem.checks, problem.allowed):
            raise InputError(
                "Inside jit, vmap or grad a problem has no numbers to work on. "
                "Use diffadvocate.limit there."
            )
        if target_axes(problem.target):
            problem = problem.with_checks(problem.checks, whole_target(problem.target))
        self.problem, self.reducer = problem, Reducer(problem)
        stated = [
            (n, m.range, dict(m.max_slope), dict(m.resolution)) for n, m in problem.allowed.items()
        ]
        self.reducer.require_same(f"the mismodelling {stated}")
        self.measurements = measurable(problem, self.reducer)
        self.surveys = {name: self._survey(name) for name in problem.channels}
        self.identities = self.reducer.once(
            "finding shared events",
            lambda: identities(problem, self.surveys, by_rows=self.reducer.processes == 1),
        )
        """For each channel that shares events with another, what names them."""
        self.patterns = {
            name: pattern_counts(problem, name, each.size, self.reducer)
            for name, each in self.surveys.items()
        }
        """For each channel, how many selected events have each pattern of maps."""
        self._objects = {name: self._survey_objects(name) for name in problem.channels}
        surveyed = {name: self._spreads(name) for name in problem.channels}
        self.coverage = {
            name: table_coverage(
                problem,
                name,
                {a: self._by_channel(name, a, surveyed) for a in t.edges},
                self.reducer,
            )
            for name, t in problem.tables.items()
        }
        self.spellings = {
            name: tuple(float32_images(self._by_channel(name, f, surveyed)) for f in each.features)
            for name, each in problem.allowed.items()
        }
        self.features = {name: self._pooled_features(name, surveyed) for name in problem.maps}
        self.measurements = [with_edges(each, self.surveys) for each in self.measurements]
        self.starts, self.sum_channels = lay_out_sums(self.measurements, problem.backgrounds)
        self.channels = list(dict.fromkeys(self.sum_channels))
        """The channels that are measured."""
        self._emphases: dict[str, Emphasis] = {}
        self.emphasised = self._emphasise()
        """As `features`, with each event weighted by its bearing on the target and the checks."""
        self.has_linear_sums = all(map(problem.is_linear, self.channels))
        self.strides: dict[str, dict[tuple[int, int], float]] = {c: {} for c in self.channels}
        self.differentiable: dict[str, set[tuple[int, int]]] = {c: set() for c in self.channels}
        # The other channels are read again on every pass, so memory does not grow.
        self._kept: dict[str, list[Chunk]] = {}
        # Only each event's half is kept, in one bit: hashing would cost more than most passes.
        self._sides: dict[tuple[str, int], np.ndarray] = {}
        names = [each.name for each in self.measurements]
        self.reducer.total(f"binning for {names}", map(self._keep, self.channels))

    def is_small(self, channel: str) -> bool:
        """Whether one process would hold all of it in memory."""
        return fits_in_memory(self.surveys[channel].rows)

    @property
    def is_kept(self) -> bool:
        """Whether no pass needs to read any events again."""
        return self.reducer.processes == 1 and all(name in self._kept for name in self.channels)

    def emphasis(self, channel: str) -> Emphasis:
        """How much each event bears on the target and the checks, beside its |u|; 1 on average."""
        return self._emphases.get(channel, EVEN)

    def map_chunks(
        self,
        part: Part,
        function: Callable[[Chunk], Any],
        channels: Iterable[str] | None = None,
        keyed: bool = True,
        halved: bool = True,
    ) -> Iterator[Any]:
        """`function` of each of this process's chunks, in a fixed order. Every pass is this one.

        Without `keyed`, the chunks' keys may be zeros. Without `halved`, a chunk of "all" may hold
        events of both halves, and has no keys.
        """

        def of_slice(events: Events) -> list[Any]:
            return list(map(function, self._split(events, part, keyed, halved)))

        for name in self.channels if channels is None else channels:
            if name in self._kept:
                kept = [chunk for chunk in self._kept[name] if chunk.is_in(part)]
                yield from (map if self.is_small(name) else threaded_map)(function, kept)
                continue
            slices = self.problem.channels[name].slices(name, not self.is_small(name))
            for both in (map if self.is_small(name) else threaded_map)(of_slice, slices):
                yield from both

    def chunks(self, part: Part, channels: Iterable[str]) -> Iterator[Chunk]:
        return self.map_chunks(part, lambda chunk: chunk, channels, keyed=False, halved=False)

    def reduce(self, what: str, part: Part, function: Callable[[Chunk], Any]) -> Any:
        """The sum over all processes' chunks of a pytree of arrays."""
        return self.reducer.total(f"{what} ({part})", self.map_chunks(part, function, keyed=False))

    def agreed(self, shapes: Shapes) -> Shapes:
        """With the leader's numbers, so that sums over the processes are those of one map."""
        if self.reducer.processes == 1:
            return shapes
        own = [(each.constant, [c for _, c in each.terms]) for each in shapes.values()]
        pairs = zip(shapes.items(), self.reducer.agreed("choosing a map", own), strict=True)
        return {
            name: Shape(constant, tuple(zip((b for b, _ in each.terms), numbers, strict=True)))
            for (name, each), (constant, numbers) in pairs
        }

    def uses(self, name: str) -> np.ndarray:
        """For each sum, how often its channel applies that map; with `each`, on average."""
        means = {
            channel: sum(p.count(name) * n for p, n in own.items()) / sum(own.values())
            for channel, own in self.patterns.items()
        }
        return np.array([means[channel] for channel in self.sum_channels])

    def _keep(self, name: str) -> None:
        channel = self.problem.channels[name]
        rows = sum(events.size for events in channel.slices(name))
        if not self.is_small(name):
            uses = self.problem.applications(name)
            if any(use.each for use in uses) or not channel.is_in_memory:
                return
            features = sum(len(self.problem.allowed[use.map].features) for use in uses)
            terms = sum(term.channel == name for term in self.starts)
            size = rows * (8 * (2 + features) + 12 * terms + further_bytes(self.problem, name))
            with _KEEPING:
                if size + sum(_KEPT_BYTES.values()) > MOST_KEPT_BYTES:
                    return
                _KEPT_BYTES[self] = _KEPT_BYTES.get(self, 0) + size
        self._kept[name] = list(self.map_chunks("all", lambda chunk: chunk, [name]))

    def _survey(self, channel: str) -> Survey:
        problem, quantities = self.problem, self._surveyed_quantities(channel)
        previewed = read_quantities(self._attention(self.measurements, channel))
        return survey(channel, problem.channels[channel], quantities, self.reducer, previewed)

    def _survey_objects(self, channel: str) -> dict[Apply, ObjectSurvey]:
        problem = self.problem
        previewed = read_quantities(self._attention(self.measurements, channel))
        return {
            use: seen
            for use in problem.for_each(channel)
            if (seen := survey_objects(problem, channel, use, previewed, self.reducer))
        }

    def _spreads(self, channel: str) -> dict[Any, Distribution]:
        pairs = self._objects[channel].items()
        listed = {(use, f): d for use, seen in pairs for f, d in seen.distributions.items()}
        return {**self.surveys[channel].distributions, **listed}

    def _attention(self, measurements: Sequence[Measurement], channel: str) -> dict[Sum, float]:
        judged = measurements[: 1 + len(self.problem.checks)]
        return attention(judged, channel, self.problem.backgrounds)

    def _emphasise(self) -> dict[str, list[Distribution]]:
        """It uses up the surveys' previews."""
        spreads = {}
        for channel, seen in self.surveys.items():
            if not (shares := self._attention(self.measurements, channel)):
                continue
            spreads[channel] = self._spreads(channel)
            if seen.preview is not None:
                self._emphases[channel], factors = emphasise(seen.preview, self.starts, shares)
                weights = factors * np.abs(seen.preview.weights)
                spreads[channel] = {
                    quantity: distribution_of(each, seen.preview.columns[quantity], weights)
                    for quantity, each in seen.distributions.items()
                }
                for use, own in self._objects[channel].items():
                    terms = previewed_terms(own.events, self.starts, shares)
                    weights = self._emphases[channel](*terms) * np.abs(own.events.weights)
                    spreads[channel] |= {
                        (use, feature): distribution_of(each, own.features[feature], weights)
                        for feature, each in own.distributions.items()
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
            if use.each is None
            for feature in problem.allowed[use.map].features
        ]
        return list(dict.fromkeys(quantities + counted_quantities(problem.measurements, channel)))

    def _by_channel(
        self, name: str, feature: str, spreads: _Spreads
    ) -> list[tuple[str, Distribution]]:
        """One feature of a map, in each use that these channels make of it."""
        return [
            (channel, distributions[key])
            for channel, distributions in spreads.items()
            for use in self.problem.applications(channel)
            if use.map == name
            and (key := (use, feature) if use.each else use.column(feature)) in distributions
        ]

    def _pooled_features(self, name: str, spreads: _Spreads) -> list[Distribution]:
        def of_feature(feature: str, pairs: np.ndarray) -> Distribution:
            parts = self._by_channel(name, feature, spreads)
            exact = list(filter(self.problem.is_exact, spreads))
            if all(channel in exact for channel, _ in parts):
                raise InputError(f"The map {name!r} meets no object: `each` selects no entry.")
            parts = [(c, respelt_distribution(d, pairs)) for c, d in parts]
            return pooled_feature(feature, parts, exact)

        return list(map(of_feature, self.problem.allowed[name].features, self.spellings[name]))

    def _split(self, events: Events, part: Part, keyed: bool, halved: bool) -> Iterator[Chunk]:
        problem, name = self.problem, events.name
        uses = problem.applications(name)
        others = [use for use in uses if use.map in problem.nonlinear]
        objects = [objects_of(events, use, problem.allowed[use.map].features) for use in uses]
        corrections = problem.corrections(name, objects, events.size)
        columns, frames, listed = [], [], []
        for use, (owners, read) in zip(uses, objects, strict=True):
            read = respelt_columns(read, self.spellings[use.map])
            frame = [spread.frame for spread in self.features[use.map]]
            if use.each is not None:
                listed.append((use.map, Objects(owners, read)))
                read, frame = fingerprints(listed[-1][1], frame, events.size), [(0, 1)] * len(read)
            columns.append(read)
            frames.append(frame)
        factors = {n: use.map for n, use in enumerate(uses) if not (use in others or use.each)}
        is_compiled = not (others or listed or self.is_small(name))
        count = len(self.sum_channels)
        whole = Slice(events, columns, frames, self.starts, count, is_compiled, corrections)
        if is_compiled and part == "all" and not halved:
            yield whole.undivided(factors)
            return
        keys, place = None, (name, events.rows.start)
        if keyed or place not in self._sides:
            identity, size = self.identities.get(name), self.surveys[name].rows
            keys = whole.keys() if identity is None else identity_keys(events, identity, size)
            self._sides[place] = np.packbits(is_held_out(keys))
        sides = np.unpackbits(self._sides[place], count=events.size).view(bool)
        # Events that fail the cut may come to pass it once they are moved.
        matters = True if others or events.channel.cut is None else whole.passed
        for held_out in (False, True) if part == "all" else (part == "held_out",):
            rows = np.flatnonzero((sides == held_out) & matters)
            for chunk in whole.chunks(rows, factors, keys, held_out):
                if not others:
                    yield from (
                        by_multiplicity(chunk, rows, listed, events.size) if listed else [chunk]
                    )
                    continue
                own = some_rows(events, rows)
                yield ChangedChunk(
                    **vars(chunk),
                    events=own,
                    starts=self.starts,
                    uses=[Use(u, problem.maps[u.map], own, self.spellings[u.map]) for u in others],
                    strides=self.strides[name],
                    differentiable=self.differentiable[name],
                )
