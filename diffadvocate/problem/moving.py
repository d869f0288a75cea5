"""Chunks whose events a mismodelling changes by more than a map's factor on their weights."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Apply, Channel, Events
from diffadvocate.problem.chunk import Chunk, contributions
from diffadvocate.problem.measurement import Sum
from diffadvocate.problem.parameters import Parameters
from diffadvocate.problem.shifts import Shift
from diffadvocate.problem.weighting import Basis, Shapes


class _Rows(Mapping[str, np.ndarray]):
    """Some rows of some events, under other names. A column is read once, when it is needed."""

    def __init__(self, events: Events, rows: Any, renamed: Mapping[str, str]) -> None:
        self.events, self.rows, self.renamed = events, rows, renamed
        self.read: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.read:
            self.read[name] = self.events[self.renamed.get(name, name)][self.rows]
            # It serves again and again, so a user's function must not change it in place.
            self.read[name].flags.writeable = False
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.events, *self.renamed]))

    def __len__(self) -> int:
        return len(list(iter(self)))


def some_rows(events: Events, rows: np.ndarray) -> Events:
    source = events.channel.columns
    # Straight from the source, so that a few rows do not keep all that the many have read.
    if isinstance(source, _Rows):
        events, rows = source.events, source.rows[rows]
    channel = Channel(_Rows(events, rows, {}), cut=events.channel.cut)
    return Events(events.name, channel, slice(0, len(rows)))


class Change(NamedTuple):
    """What is added to each column, and the factor on the weights."""

    columns: Mapping[str, np.ndarray]
    factor: np.ndarray | float = 1.0


@dataclass(frozen=True, eq=False)
class Move:
    """One use of a `Shift` or of `Parameters` on some events."""

    use: Apply
    assumed: Shift | Parameters
    events: Events

    @cached_property
    def seen(self) -> Events:
        """The events, with their columns named as the mismodelling names them."""
        columns = _Rows(self.events, slice(None), dict(self.use.columns))
        return Events(self.events.name, Channel(columns), slice(0, self.events.size))

    @cached_property
    def inputs(self) -> np.ndarray:
        """Where its shape is read: at each event or, without features, at each number's index."""
        if not self.assumed.features:
            return self.assumed.indices[:, None]
        return np.stack([self.seen[feature] for feature in self.assumed.features]).T

    @cached_property
    def levers(self) -> Mapping[str, np.ndarray]:
        assert isinstance(self.assumed, Shift)
        return self.assumed.levers(self.seen)

    @cached_property
    def as_simulated(self) -> Mapping[str, np.ndarray]:
        assumed, name = self.assumed, self.events.name
        assert isinstance(assumed, Parameters)
        if not np.allclose(assumed.factors(assumed.nominal, self.seen), 1, rtol=0, atol=1e-5):
            raise InputError(
                f"In channel {name!r}, the `weights` of {assumed!r} are not 1 at the nominal "
                "values. Divide by the model that was simulated, or correct `nominal`."
            )
        return assumed.recomputed(assumed.nominal, self.seen)

    def change(self, values: np.ndarray) -> Change:
        if isinstance(self.assumed, Shift):
            return Change({self.use.column(c): values * each for c, each in self.levers.items()})
        before, after = self.as_simulated, self.assumed.recomputed(values, self.seen)
        columns = {self.use.column(name): after[name] - before[name] for name in before}
        return Change(columns, self.assumed.factors(values, self.seen))


def changed(events: Events, changes: Sequence[Change]) -> Events:
    """Every change is worked out on the simulated columns, so their order does not matter."""
    moved: dict[str, Any] = {}
    for change in changes:
        for column, step in change.columns.items():
            moved[column] = (moved[column] if column in moved else events[column]) + step
    columns = ChainMap(moved, _Rows(events, slice(None), {}))  # type: ignore[arg-type]
    return Events(events.name, Channel(columns, cut=events.channel.cut), slice(0, events.size))


class Response(NamedTuple):
    """The slopes of the sums by one move's value: at each event, or by one of its numbers."""

    move: int
    number: int
    terms: Chunk


@dataclass(frozen=True, eq=False, kw_only=True)
class MovingChunk(Chunk):
    """It keeps the events that fail the channel's cut, since they may come to pass it."""

    events: Events
    starts: Mapping[Sum, int]
    moves: Sequence[Move]
    strides: dict[tuple[int, int], float]
    """For each move and number, half the span of its secant. The whole channel shares them."""
    _outset: list[Response] = field(default_factory=list, init=False)

    @cached_property
    def counted(self) -> np.ndarray:
        return self.weights * self.events.passed

    def taken(self, rows: np.ndarray) -> "MovingChunk":
        events = some_rows(self.events, rows)
        moves = [replace(move, events=events) for move in self.moves]
        return replace(super().taken(rows), events=events, moves=moves)

    def values(self, shapes: Shapes | None) -> list[np.ndarray]:
        """Of each move, at its inputs."""
        if shapes is None:
            return [np.full(len(move.inputs), move.assumed.unchanged) for move in self.moves]
        maps = len(self.maps)
        return [self.factor(shapes[m.use.map], maps + index) for index, m in enumerate(self.moves)]

    def inputs(self, application: int) -> np.ndarray:
        """The moves are numbered after the maps."""
        index = application - len(self.maps)
        return self.moves[index].inputs if index >= 0 else super().inputs(application)

    def after(self, changes: Sequence[Change]) -> Chunk:
        positions, amounts = self.positions, self.amounts
        if any(change.columns for change in changes):
            positions, amounts = contributions(changed(self.events, changes), self.starts)
        for change in changes:
            if np.ndim(change.factor):
                amounts = amounts * np.asarray(change.factor)[:, None]
        return self._with(positions=positions, amounts=amounts)

    def under(self, shapes: Shapes) -> Chunk:
        return self.after(list(map(Move.change, self.moves, self.values(shapes))))

    def ends(
        self, move: int, number: int, values: np.ndarray, stride: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of a secant about these values. It leaves the range only if it is wider."""
        assumed = self.moves[move].assumed
        low, high = assumed.range
        stepped = stride * (np.arange(len(values)) == number if not assumed.features else 1.0)
        if isinstance(assumed, Shift) and stride > (high - low) / 2:
            return values - stepped, values + stepped
        # An event's value may lie a rounding error outside the range.
        values = values.clip(low, high)
        return np.maximum(values - stepped, low), np.minimum(values + stepped, high)

    def all_shares(self, pairs: Sequence[tuple[str, Basis]], at: Shapes | None) -> list[np.ndarray]:
        values = self.values(at)
        changes = list(map(Move.change, self.moves, values)) if at is not None else None
        here = self if changes is None else self.after(changes)
        responses = self._outset if at is None else []
        if not responses:
            responses[:] = list(self._responses(values, changes, 1.0 if at is None else self.w(at)))
        totals = []
        for name, basis in pairs:
            total = here.shares(name, basis, at)
            for index, number, terms in responses:
                move = self.moves[index]
                if move.use.map == name and move.assumed.features:
                    total += terms.shares(name, basis)
                elif move.use.map == name:
                    picked = np.eye(len(move.inputs))[number]
                    functions = picked @ self.matrix(basis, len(self.maps) + index)
                    total += np.outer(terms.plain_terms.sum(axis=1), functions)
            totals.append(total)
        return totals

    def _responses(
        self, values: list[np.ndarray], changes: list[Change] | None, w: np.ndarray | float
    ) -> Iterator[Response]:
        """By secants, since an event's derivative does not see the cuts that it crosses."""
        for (index, number), stride in self.strides.items():
            move = self.moves[index]
            others = [change for i, change in enumerate(changes or ()) if i != index]
            ends = self.ends(index, number, values[index], stride)
            lower, upper = (self.after([*others, move.change(end)]) for end in ends)
            span = ends[1] - ends[0]
            weights = self.weights * w / (span if move.assumed.features else span[number])
            differs = (lower.positions != upper.positions) | (lower.amounts != upper.amounts)
            rows = np.flatnonzero(differs.any(axis=1))
            terms = self._with(
                maps=[move.use.map],
                features=[move.inputs[rows]] if move.assumed.features else [],
                weights=weights[rows],
                positions=np.hstack([upper.positions[rows], lower.positions[rows]]),
                amounts=np.hstack([upper.amounts[rows], -lower.amounts[rows]]),
                _matrices=WeakKeyDictionary(),
            )
            if rows.size:
                yield Response(index, number, terms)

    def _with(self, **changes: Any) -> Chunk:
        """A plain chunk, which shares the bases' values on these events."""
        return Chunk(**{name: getattr(self, name) for name in Chunk.__dataclass_fields__} | changes)
