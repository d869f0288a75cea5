"""A problem made ready for the advocates: surveyed, binned, split in two and cut into chunks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
import scipy.optimize

from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Events
from diffadvocate.problem.chunk import Chunk, contributions
from diffadvocate.problem.measurement import Measurement, Quantity, Sum
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.readout import Reading, Readout
from diffadvocate.problem.split import event_keys, is_held_out
from diffadvocate.problem.survey import Distribution, equally_filled, pooled_feature, survey
from diffadvocate.problem.weighting import Shapes, Weighting

Part = Literal["training", "held_out", "all"]
PARTS: tuple[Part, ...] = ("all", "training", "held_out")
# Larger samples are read again on every pass, so that memory does not grow with them.
MOST_CACHED_EVENTS = 4_000_000


class UnfixedScaleError(InputError):
    """A map can shrink to nothing without any check noticing."""


class Sample:
    """The events of a problem, and the measurements as rows: target, checks, then spectators."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.surveys = {
            name: survey(name, channel, self._surveyed_quantities(name))
            for name, channel in problem.channels.items()
        }
        self.features = {name: self._pooled_features(name) for name in problem.maps}
        self.measurements = [self._with_edges(each) for each in problem.measurements]

        self.starts: dict[Sum, int] = {}
        self.sum_channels: list[str] = []
        for term in dict.fromkeys(term for each in self.measurements for term in each.sums):
            self.starts[term] = len(self.sum_channels)
            self.sum_channels += [term.channel] * term.size
        self.channels = list(dict.fromkeys(self.sum_channels))
        self.has_linear_sums = all(len(problem.applications(c)) <= 1 for c in self.channels)
        self.readout = Readout.of(self.measurements, self.starts)

        self._cache: list[Chunk] | None = None
        if sum(self.surveys[name].size for name in self.channels) <= MOST_CACHED_EVENTS:
            self._cache = list(self.chunks("all"))
        self._total_up()
        self._lay_out_rows()
        self._require_fixed_scale()

    def chunks(self, part: Part, channel: str | None = None) -> Iterator[Chunk]:
        names = self.channels if channel is None else [channel]
        chunks = self._cache or (
            chunk
            for name in names
            for events in self.problem.channels[name].slices(name)
            for chunk in self._halves(events)
        )
        for chunk in chunks:
            if chunk.channel in names and part != ("training" if chunk.held_out else "held_out"):
                yield chunk

    def reduce(self, part: Part, function: Callable[[Chunk], Any]) -> Any:
        """The sum over chunks of a pytree of arrays. Every pass over the events goes through it."""
        total = None
        for chunk in self.chunks(part):
            addend = function(chunk)
            total = addend if total is None else jax.tree.map(np.add, total, addend)
        return total

    def read(self, part: Part, sums: np.ndarray) -> Reading:
        return self.readout.read(sums, self.nominal_sums[part])

    def weighting(self, shapes: Shapes) -> Weighting:
        problem = self.problem
        features = {name: tuple(each.features) for name, each in problem.maps.items()}
        uses = {name: problem.applications(name) for name in problem.channels}
        return Weighting(shapes, features, uses)

    def tightened(self, share: float) -> np.ndarray:
        """The checks' intervals, with each end moved inwards by this share of its width."""
        return self.intervals + np.array([[share], [-share]]) * self.check_widths

    def checks_of(self, rows: np.ndarray) -> list[str]:
        """The names of the checks that own the rows marked true among the checks' rows."""
        marked = np.r_[False, rows]
        pairs = zip(self.problem.checks, self.rows[1:], strict=False)
        return [check.name for check, span in pairs if marked[span].any()]

    def has_linear_terms(self, index: int) -> bool:
        """Whether that measurement's sums are linear in the maps."""
        sums = self.measurements[index].sums
        return all(len(self.problem.applications(term.channel)) <= 1 for term in sums)

    @cached_property
    def fractional(self) -> list[bool]:
        """For the target and each check: is it a ratio of expressions linear in the maps?"""
        judged = range(1 + len(self.problem.checks))
        return [self.has_linear_terms(i) and self.readout.is_fractional(i) for i in judged]

    @property
    def is_fractional(self) -> bool:
        return all(self.fractional)

    def labels(self, index: int) -> list[str]:
        """What to call each row of one measurement."""
        rows = self.rows[index].stop - self.rows[index].start
        for term in self.measurements[index].sums:
            if term.size == rows:
                return term.labels()
        return [""] if rows == 1 else [f"entry {row}" for row in range(rows)]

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

    def _halves(self, events: Events) -> Iterator[Chunk]:
        uses = self.problem.applications(events.name)
        columns = [
            [events[use.column(feature)] for feature in self.problem.maps[use.map].features]
            for use in uses
        ]
        weights = events.weights
        positions, amounts = contributions(events, self.starts)
        # Only what w sees decides the split, in a form that no change of units alters.
        unitless = (
            (column - spread.low) / (spread.high - spread.low)
            for use, inputs in zip(uses, columns, strict=True)
            for column, spread in zip(inputs, self.features[use.map], strict=True)
        )
        keys = event_keys(unitless, [*amounts.T, *positions.T, weights])
        for held_out in (False, True):
            rows = np.flatnonzero(is_held_out(keys) == held_out)
            if rows.size:
                yield Chunk(
                    events.name,
                    held_out,
                    [use.map for use in uses],
                    [np.stack([column[rows] for column in inputs]).T for inputs in columns],
                    weights[rows],
                    positions.take(rows, axis=0),
                    amounts.take(rows, axis=0),
                    keys[rows],
                    len(self.sum_channels),
                )

    def _total_up(self) -> None:
        """Σu of each sum's channel, and the sums at w = 1, in each part."""
        owners = np.array(self.sum_channels)

        def totals(chunk: Chunk) -> np.ndarray:
            both = np.zeros((2, 2, len(owners)))
            both[int(chunk.held_out), 0] = (owners == chunk.channel) * chunk.weights.sum()
            both[int(chunk.held_out), 1] = chunk.plain_terms @ np.ones(len(chunk.weights))
            return both

        halves = self.reduce("all", totals)
        self.total_weights: dict[Part, np.ndarray] = {}
        self.nominal_sums: dict[Part, np.ndarray] = {}
        for part, (total, sums) in zip(PARTS, (halves.sum(axis=0), *halves), strict=True):
            self._require_filled(part, total, sums)
            self.total_weights[part], self.nominal_sums[part] = total, sums / total

    def _require_filled(self, part: Part, total: np.ndarray, sums: np.ndarray) -> None:
        half = "" if part == "all" else f" in the {part.replace('_', '-')} half of the events"
        for term, start in self.starts.items():
            if not total[start] > 0:
                raise InputError(
                    f"The weights of channel {term.channel!r} sum to zero or less{half}. "
                    "It needs more events."
                )
            empty = np.flatnonzero(~(sums[start : start + term.size] > 0))
            if term.of is None and empty.size:
                raise InputError(
                    f"In channel {term.channel!r}, the bin {term.labels()[empty[0]]} is empty, or "
                    f"its weights sum to zero or less{half}. Merge it with a neighbour."
                )

    def _lay_out_rows(self) -> None:
        nominal_sums = self.nominal_sums["all"]
        readings = self.readout.read_each(nominal_sums, nominal_sums)
        self.rows: list[slice] = []
        self.nominal: list[np.ndarray] = []
        for measurement, reading in zip(self.measurements, readings, strict=True):
            if not all(np.isfinite(field).all() for field in reading):
                raise InputError(
                    f"{measurement.name!r}, or its derivative, is not finite at w = 1"
                    + (", or it is relative to a value of 0." if measurement.relative else ".")
                )
            start = self.rows[-1].stop if self.rows else 0
            self.rows.append(slice(start, start + len(reading.nominal)))
            self.nominal.append(reading.denominator if measurement.relative else reading.nominal)
        if len(self.nominal[0]) != 1:
            raise InputError(
                f"The target {self.problem.target.name!r} must be one number, not "
                f"{len(self.nominal[0])}. Choose one bin; others can be spectators."
            )
        ends = [
            np.stack(check.allowed_shifts(nominal))
            for check, nominal in zip(self.problem.checks, self.nominal[1:], strict=False)
        ]
        self.intervals = np.concatenate([np.empty((2, 0)), *ends], axis=1)
        """The lowest and the highest shift of each row of the checks."""
        self.check_rows = slice(1, 1 + self.intervals.shape[1])
        slope = self.read("all", nominal_sums).shift_slope[self.check_rows]
        half_widths = np.diff(self.intervals, axis=0)[0] / 2
        self.check_widths = np.minimum(
            half_widths, 0.1 * np.abs(slope) @ np.abs(nominal_sums) + 1e-12
        )
        """A scale for each row: its tolerance or, where that is wide or one-sided, its response."""

    def _require_fixed_scale(self) -> None:
        """Refuse maps that can shrink to nothing unnoticed: εw meets any slope."""
        problem, sums = self.problem, self.nominal_sums["all"]
        free = [name for name, each in problem.maps.items() if each.range[0] == 0]
        uses = [[use.map for use in problem.applications(c)] for c in self.sum_channels]
        powers = np.array([[maps.count(name) for name in free] for maps in uses])
        free, powers = list(np.compress(powers.any(axis=0), free)), powers[:, powers.any(axis=0)]
        if not free:
            return
        slope = self.read("all", sums).shift_slope[self.check_rows]
        response = slope @ (sums[:, None] * powers)
        response[np.abs(response) < 1e-9 * (np.abs(slope) @ np.abs(sums))[:, None]] = 0
        low, high = self.intervals
        relative = np.concatenate(
            [
                np.full(len(n), m.relative)
                for m, n in zip(self.measurements, self.nominal, strict=True)
            ]
        )[self.check_rows]
        has_floor = low > np.where(relative, -1, -np.inf)
        walls = np.concatenate([response[has_floor], -response[np.isfinite(high)]])
        shrinking = scipy.optimize.linprog(
            np.zeros(len(free)), walls, np.zeros(len(walls)), np.ones((1, len(free))), [1]
        )
        if shrinking.success:
            names = " and ".join(repr(str(name)) for name in np.compress(shrinking.x > 0, free))
            raise UnfixedScaleError(
                f"The range of {names} starts at 0 and no check fixes its scale, so a tiny "
                "multiple of any shape would pass every slope. Start the range above 0, or add a "
                "check on a channel's efficiency without relative_to."
            )
