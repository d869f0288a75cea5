"""Chunks, the only form in which advocates see events."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import numpy as np

from diffadvocate._util.arrays import Array, namespace, run_compiled
from diffadvocate.events.split import below
from diffadvocate.events.terms import Terms
from diffadvocate.problem.bases import Basis, Matrix, product
from diffadvocate.problem.weighting import Shape, Shapes


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk(Terms):
    """Some events of one channel, all for training or all held out.

    Those of a large channel lie on the device, padded to one size with events of weight zero.
    """

    channel: str
    held_out: bool
    maps: tuple[str, ...]
    """The map of each application."""
    features: Sequence[Array]
    """The (events, features) input of each application."""
    keys: Array
    chances: np.ndarray | float = 1.0
    """With which a thinned chunk kept each event."""
    corrections: Array | None = None
    """The product t of the tables that the user's weights hold. `weights` are then u/t."""

    leaves = (*Terms.leaves, "features", "keys", "corrections")

    def attributes(self) -> dict[str, Any]:
        """Without its labels, so that all channels and both halves share their compiled code."""
        return {n: v for n, v in super().attributes().items() if n not in ("channel", "held_out")}

    @property
    def is_on_device(self) -> bool:
        """A trace is compiled already, and keeps the precision that it began in."""
        return isinstance(self.weights, jax.Array) and not isinstance(self.weights, jax.core.Tracer)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(chunk, *arguments)`, with the answer on the host."""
        if not self.is_on_device:
            return function(self, *arguments)
        with jax.enable_x64():
            # A copy, since the bases' values on so many events must not be kept.
            return jax.device_get(function(replace(self), *arguments))

    def compiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A pure `function(*arguments)`, under `jit` if the chunk is on the device.

        Bases, factors and sums are compiled apart, since a search meets them in many combinations.
        """
        return run_compiled(function, *arguments) if self.is_on_device else function(*arguments)

    def sums(self, w: Array = 1.0, functions: Matrix | None = None) -> Array:
        terms = Terms(**{each.name: getattr(self, each.name) for each in fields(Terms)})
        return self.compiled(Terms.sums, terms, w, functions)

    def is_in(self, part: str) -> bool:
        return part != ("training" if self.held_out else "held_out")

    @property
    def nominal_w(self) -> Array:
        """The w that gives the events the user's weights, from which shifts are measured."""
        return 1.0 if self.corrections is None else self.corrections

    @property
    def counted(self) -> Array:
        """What each event adds to the channel's Σu."""
        return self.weights if self.corrections is None else self.weights * self.corrections

    def taken(self, rows: np.ndarray) -> Self:
        """Some of its events, on the host."""
        arrays = {name: getattr(self, name) for name in Chunk.leaves}
        return replace(self, **jax.tree.map(lambda each: np.asarray(each)[rows], arrays))

    def lottery(
        self, typical: Array, emphasis: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """Each event's chance |u|·emphasis/typical, and whether it is drawn with that."""
        due = abs(self.weights) / (typical / emphasis(self.positions, self.amounts))
        chances = namespace(due).minimum(due, 1)
        return chances, below(self.keys, chances)

    def thinned(self, chances: np.ndarray, is_drawn: np.ndarray) -> Self:
        """The winners of a `lottery`, weighted so that sums of u² stay unbiased."""
        rows = np.flatnonzero(is_drawn)
        kept = self.taken(rows)
        return replace(kept, weights=kept.weights / np.sqrt(chances[rows]), chances=chances[rows])

    def joined(self, others: Sequence[Self]) -> Self:
        """With further chunks of the same channel, half and maps."""
        chunks = [self, *others]
        arrays = [{name: getattr(each, name) for name in Chunk.leaves} for each in chunks]
        chances = np.concatenate([np.broadcast_to(c.chances, c.weights.shape) for c in chunks])
        return replace(self, chances=chances, **jax.tree.map(lambda *a: np.concatenate(a), *arrays))

    def sizes(self) -> np.ndarray:
        """Σ|u·f|, also if the chunk is thinned."""
        absolute = replace(self, weights=abs(self.weights), amounts=abs(self.amounts))
        return absolute.sums(1 / np.sqrt(self.chances))

    def under(self, shapes: Shapes) -> "Chunk":
        """The chunk with its events where these maps move them. It does not apply w."""
        return self

    def sums_under(self, shapes: Shapes) -> Array:
        return self.under(shapes).sums(self.w(shapes))

    def all_shares(self, pairs: Sequence[tuple[str, Basis]], at: Shapes | None) -> list[Array]:
        """Σ u·f·∂w/∂c, for the coefficients c of each basis that is added to the map of a name."""
        others = self._others(at)
        return [self._shares(name, basis, others) for name, basis in pairs]

    def shares(self, name: str, basis: Basis, at: Shapes | None = None) -> Array:
        return self._shares(name, basis, self._others(at))

    def _shares(self, name: str, basis: Basis, others: Sequence[Array]) -> Array:
        parts = [
            self.sums(others[index], self.matrix(basis, index))
            for index, used in enumerate(self.maps)
            if used == name
        ]
        return sum(parts[1:], parts[0]) if parts else np.zeros((self.sum_count, basis.size))

    def _others(self, at: Shapes | None) -> list[Array]:
        """For each application, the product of all the others."""
        if at is None or len(self.maps) < 2:
            return [1.0] * len(self.maps)
        factors = [self.factor(at[name], index) for index, name in enumerate(self.maps)]
        before = itertools.accumulate(factors[:-1], operator.mul, initial=1.0)
        after = list(itertools.accumulate(factors[:0:-1], operator.mul, initial=1.0))
        return list(map(operator.mul, before, reversed(after)))

    @cached_property
    def _matrices(self) -> WeakKeyDictionary[Basis, dict[int, Matrix]]:
        return WeakKeyDictionary()

    def matrix(self, basis: Basis, application: int) -> Matrix:
        """The basis on these events, kept for as long as the basis lives."""
        matrices = self._matrices.setdefault(basis, {})
        if application not in matrices:
            matrices[application] = self.compiled(
                type(basis).matrix, basis, self.inputs(application)
            )
        return matrices[application]

    def inputs(self, application: int) -> Array:
        return self.features[application]

    def factor(self, shape: Shape, application: int) -> Array:
        inputs = self.inputs(application)
        start = namespace(inputs).full(len(inputs), shape.constant)
        parts = (self.compiled(product, self.matrix(b, application), c) for b, c in shape.terms)
        return sum(parts, start)

    def w(self, shapes: Shapes) -> Array:
        """The product over all applications."""
        w = namespace(self.weights).ones(len(self.weights))
        for application, name in enumerate(self.maps):
            w *= self.factor(shapes[name], application)
        return w
