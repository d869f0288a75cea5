"""Chunks, the only form in which advocates see events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from diffadvocate.problem.channel import Events, Quantity
from diffadvocate.problem.measurement import Sum
from diffadvocate.problem.split import below
from diffadvocate.problem.weighting import Basis, Shape, Shapes


def placed(
    term: Sum, values: Callable[[Quantity], np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's bin of one `Sum`, and its f, which is 0 outside all bins."""
    amount = np.ones(size) if term.of is None else values(term.of)
    cell = np.zeros(size, np.int32)
    for axis in term.bins:
        index = axis.locate(values(axis.of)).astype(np.int32)
        cell = cell * axis.size + np.maximum(index, 0)
        amount = np.where(index >= 0, amount, 0.0)
    return cell, amount


def contributions(events: Events, starts: Mapping[Sum, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each event and each `Sum` of its channel: the position that it adds to, and its f."""
    positions, amounts = [], []
    passed = None if events.channel.cut is None else events.passed
    for term, start in starts.items():
        if term.channel != events.name:
            continue
        cell, amount = placed(term, events.values_of, events.size)
        positions.append(start + cell)
        amounts.append(amount if passed is None else amount * passed)
    events.derived.clear()
    return np.column_stack(positions), np.column_stack(amounts)


def sparse_terms(positions: np.ndarray, amounts: np.ndarray, sums: int) -> scipy.sparse.csc_array:
    """`contributions` as a (sums, events) matrix."""
    events, per_event = amounts.shape
    starts = np.arange(0, events * per_event + 1, per_event, dtype=np.int32)
    return scipy.sparse.csc_array((amounts.ravel(), positions.ravel(), starts), (sums, events))


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some events of one channel, all for training or all held out."""

    channel: str
    held_out: bool
    maps: Sequence[str]
    """The map of each application."""
    features: Sequence[np.ndarray]
    """The (events, features) input of each application."""
    weights: np.ndarray
    positions: np.ndarray
    amounts: np.ndarray
    keys: np.ndarray
    sum_count: int
    chances: np.ndarray | float = 1.0
    """With which a thinned chunk kept each event."""
    _matrices: WeakKeyDictionary[Basis, dict[int, Any]] = field(default_factory=WeakKeyDictionary)

    def is_in(self, part: str) -> bool:
        return part != ("training" if self.held_out else "held_out")

    @property
    def counted(self) -> np.ndarray:
        """What each event adds to the channel's Σu."""
        return self.weights

    def taken(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            features=[each[rows] for each in self.features],
            weights=self.weights[rows],
            positions=self.positions[rows],
            amounts=self.amounts[rows],
            keys=self.keys[rows],
            _matrices=WeakKeyDictionary(),
        )

    def thinned(self, typical: np.ndarray | float) -> Self:
        """Each event with the chance |u|/typical, weighted so that sums of u² stay unbiased."""
        chance = np.minimum(np.abs(self.weights) / typical, 1)
        rows = np.flatnonzero(below(self.keys, chance))
        weights = self.weights[rows] / np.sqrt(chance[rows])
        return replace(self.taken(rows), weights=weights, chances=chance[rows])

    def joined(self, others: Sequence[Self]) -> Self:
        """With further chunks of the same channel and half."""
        chunks = [self, *others]
        names = ("weights", "positions", "amounts", "keys")
        columns: dict[str, Any] = {
            n: np.concatenate([getattr(c, n) for c in chunks]) for n in names
        }
        features = list(map(np.concatenate, zip(*(c.features for c in chunks), strict=True)))
        chances = np.concatenate([np.broadcast_to(c.chances, c.weights.shape) for c in chunks])
        return replace(
            self, features=features, chances=chances, **columns, _matrices=WeakKeyDictionary()
        )

    def sizes(self) -> np.ndarray:
        """Σ|u·f|, also if the chunk is thinned."""
        entries = np.abs(self.amounts.T * (self.weights / np.sqrt(self.chances))).T
        return np.bincount(self.positions.ravel(), entries.ravel(), self.sum_count)

    def under(self, shapes: Shapes) -> "Chunk":
        """The chunk with its events where these maps move them. It does not apply w."""
        return self

    def all_shares(self, pairs: Sequence[tuple[str, Basis]], at: Shapes | None) -> list[np.ndarray]:
        return [self.shares(name, basis, at) for name, basis in pairs]

    def shares(self, name: str, basis: Basis, at: Shapes | None = None) -> np.ndarray:
        """Σ u·f·∂w/∂c, where c are the coefficients of a basis that is added to the map `name`."""
        total = np.zeros((self.sum_count, basis.size))
        for application in (index for index, used in enumerate(self.maps) if used == name):
            others = 1.0 if at is None else self.w(at, without=application)
            functions = self.matrix(basis, application)
            if not scipy.sparse.issparse(functions):
                total += self.terms(others) @ functions
                continue
            for positions, amounts in zip(self.positions.T, self.amounts.T, strict=True):
                entries = amounts * self.weights * others
                if positions.min() == positions.max():
                    total[positions[0]] += entries @ functions
                else:
                    cells = positions.take(functions.row) * np.intp(basis.size) + functions.col
                    filled = np.bincount(
                        cells, entries.take(functions.row) * functions.data, total.size
                    )
                    total += filled.reshape(total.shape)
        return total

    def sums(self, w: np.ndarray | float = 1.0) -> np.ndarray:
        """Σ u·w·f."""
        total, weights = np.zeros(self.sum_count), self.weights * w
        for positions, amounts in zip(self.positions.T, self.amounts.T, strict=True):
            if positions.min() == positions.max():
                total[positions[0]] += amounts @ weights
            else:
                total += np.bincount(positions, amounts * weights, self.sum_count)
        return total

    def terms(self, factor: np.ndarray | float = 1.0) -> scipy.sparse.csc_array:
        """u·f·factor as a (sums, events) matrix."""
        entries = self.amounts * (self.weights * factor)[:, None]
        return sparse_terms(self.positions, entries, self.sum_count)

    @cached_property
    def plain_terms(self) -> scipy.sparse.csc_array:
        return self.terms()

    def matrix(self, basis: Basis, application: int) -> Any:
        """The basis on these events, kept for as long as the basis lives."""
        matrices = self._matrices.setdefault(basis, {})
        if application not in matrices:
            matrices[application] = basis.matrix(self.inputs(application))
        return matrices[application]

    def inputs(self, application: int) -> np.ndarray:
        return self.features[application]

    def factor(self, shape: Shape, application: int) -> np.ndarray:
        start = np.full(len(self.inputs(application)), shape.constant)
        return sum((self.matrix(basis, application) @ c for basis, c in shape.terms), start)

    def w(self, shapes: Shapes, without: int | None = None) -> np.ndarray:
        """The product over all applications, or over all but one."""
        product = np.ones(len(self.weights))
        for application, name in enumerate(self.maps):
            if application != without:
                product *= self.factor(shapes[name], application)
        return product
