"""Chunks whose events a mismodelling changes by more than a map's factor on their weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from diffadvocate.events.changed.uses import Use, changed, end_to_end, some_rows
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.terms import ingredients, terms_of
from diffadvocate.problem.bases import Basis
from diffadvocate.problem.channel import Events
from diffadvocate.problem.measurement import Sum
from diffadvocate.problem.mismodellings.protocol import Change
from diffadvocate.problem.weighting import Shapes

# As a share of the secant's stride.
TANGENT_STEP = 1e-3


def along_tangent(change: Change, slope: Change, step: float) -> Change:
    steps = {name: each + step * slope.steps[name] for name, each in change.steps.items()}
    return Change(change.factor + step * slope.factor if np.ndim(change.factor) else 1.0, steps)


class Response(NamedTuple):
    """The slopes of the sums by one move's value."""

    move: int
    number: int
    slopes: Chunk | np.ndarray
    """By its value at each event, as the terms of a chunk; or by that one of its numbers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedChunk(Chunk):
    """It keeps the events that fail the channel's cut, since they may come to pass it."""

    events: Events
    starts: Mapping[Sum, int]
    uses: Sequence[Use]
    strides: dict[tuple[int, int], float]
    """For each move and number, half the span of its secant. The whole channel shares them."""
    differentiable: set[tuple[int, int]]
    """Those for which JAX's derivative agrees with the secant, and takes its place."""
    _outset: list[Response] = field(default_factory=list, init=False)

    @cached_property
    def counted(self) -> np.ndarray:
        return super().counted * self.events.passed

    def taken(self, rows: np.ndarray) -> Self:
        return super().taken(rows)._on(some_rows(self.events, rows))

    def joined(self, others: Sequence[Self]) -> Self:
        return super().joined(others)._on(end_to_end([each.events for each in (self, *others)]))

    def _on(self, events: Events) -> Self:
        return replace(self, events=events, uses=[replace(m, events=events) for m in self.uses])

    def values(self, shapes: Shapes | None) -> list[np.ndarray]:
        """Of each move, at its inputs."""
        if shapes is None:
            return [
                np.full(len(move.inputs), move.mismodelling.allowed.unchanged) for move in self.uses
            ]
        maps = len(self.maps)
        return [
            self.factor(shapes[m.applied.map], maps + index) for index, m in enumerate(self.uses)
        ]

    def inputs(self, application: int) -> np.ndarray:
        """The moves are numbered after the maps."""
        index = application - len(self.maps)
        return self.uses[index].inputs if index >= 0 else super().inputs(application)

    def after(self, changes: Sequence[Change]) -> Chunk:
        positions, amounts = self.positions, self.amounts
        if any(change.steps for change in changes):
            moved = changed(self.events, changes)
            passed = moved.passed
            terms = terms_of(ingredients(moved, self.starts), self.weights, passed, self.sum_count)
            positions, amounts = terms.positions, terms.amounts
        weights = math.prod((c.factor for c in changes if np.ndim(c.factor)), start=self.weights)
        chunk = self._with(positions=positions, amounts=amounts, weights=weights)
        # The features have not moved, so the bases' values on them still serve.
        vars(chunk)["_matrices"] = self._matrices
        return chunk

    def under(self, shapes: Shapes) -> Chunk:
        return self.after(list(map(Use.change, self.uses, self.values(shapes))))

    def ends(
        self, move: int, number: int, values: np.ndarray, stride: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of a secant about these values. It leaves the range only if it is wider."""
        assumed = self.uses[move].mismodelling
        low, high = assumed.allowed.range
        stepped = stride * (
            np.arange(len(values)) == number if not assumed.allowed.features else 1.0
        )
        if assumed.moved_columns and stride > (high - low) / 2:
            return values - stepped, values + stepped
        # An event's value may lie a rounding error outside the range.
        values = values.clip(low, high)
        return np.maximum(values - stepped, low), np.minimum(values + stepped, high)

    def all_shares(self, pairs: Sequence[tuple[str, Basis]], at: Shapes | None) -> list[np.ndarray]:
        values = self.values(at)
        # One move alone needs no change at the point itself: its secant has its own two.
        is_needed = at is not None and len(self.uses) + len(self.maps) > 1
        changes = list(map(Use.change, self.uses, values)) if is_needed else []
        here = self.after(changes) if self.maps else self
        responses = self._outset if at is None else []
        if not responses:
            responses[:] = list(self._responses(values, changes, 1.0 if at is None else self.w(at)))
        totals = []
        for name, basis in pairs:
            total = here.shares(name, basis, at)
            for index, number, slopes in responses:
                if self.uses[index].applied.map != name:
                    continue
                if isinstance(slopes, Chunk):
                    total += slopes.shares(name, basis)
                else:
                    picked = np.eye(len(self.uses[index].inputs))[number]
                    total += np.outer(slopes, picked @ self.matrix(basis, len(self.maps) + index))
            totals.append(total)
        return totals

    def _responses(
        self, values: list[np.ndarray], changes: list[Change], w: np.ndarray | float
    ) -> Iterator[Response]:
        """By secants, since an event's derivative does not see the cuts that it crosses."""
        for (index, number), stride in self.strides.items():
            move = self.uses[index]
            others = [change for i, change in enumerate(changes) if i != index]
            at_ends, span = self._secant(index, number, values[index], stride)
            lower, upper = (self.after([*others, change]) for change in at_ends)
            if not move.mismodelling.allowed.features:
                yield Response(index, number, (upper.sums(w) - lower.sums(w)) / span[number])
                continue
            before, after = (each.amounts * each.weights[:, None] for each in (lower, upper))
            differs = (lower.positions != upper.positions) | (before != after)
            rows = np.flatnonzero(differs.any(axis=1))
            terms = self._with(
                maps=(move.applied.map,),
                features=[move.inputs[rows]],
                weights=(w / span)[rows],
                positions=np.hstack([upper.positions[rows], lower.positions[rows]]),
                amounts=np.hstack([after[rows], -before[rows]]),
                binned=2 * self.binned,
            )
            if rows.size:
                yield Response(index, number, terms)

    def _secant(
        self, move: int, number: int, values: np.ndarray, stride: float
    ) -> tuple[list[Change], np.ndarray]:
        """The changes at its two ends, and how far apart their values are."""
        use = self.uses[move]
        if (move, number) in self.differentiable:
            along = 1.0 * (np.arange(len(values)) == number)
            if (slope := use.tangent(values, along)) is not None:
                # Only the measured quantities, which may be NumPy, are left to a difference.
                here, step = use.change(values), TANGENT_STEP * stride
                sides = [along_tangent(here, slope, each) for each in (-step, step)]
                return sides, 2 * step * along
        ends = self.ends(move, number, values, stride)
        return list(map(use.change, ends)), ends[1] - ends[0]

    def _with(self, **changes: Any) -> Chunk:
        """A plain chunk."""
        return Chunk(**{each.name: getattr(self, each.name) for each in fields(Chunk)} | changes)
