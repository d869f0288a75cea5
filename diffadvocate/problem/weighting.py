"""Explicit mismodellings: functions w that can be applied to any events."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import namespace
from diffadvocate._util.inputs import is_traced
from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.bases import Basis, product
from diffadvocate.problem.channel import Apply, Channel, Events
from diffadvocate.problem.mismodellings.table import Table
from diffadvocate.problem.objects import Objects, objects_of
from diffadvocate.problem.spellings import Spellings, respelt_columns

# Events at a time on the host, so that they stay in the cache.
_BLOCK = 2**15


@dataclass(frozen=True, eq=False)
class Shape(Pytree):
    """One explicit map: a constant plus linear combinations of bases."""

    constant: float = 0.0
    terms: tuple[tuple[Basis, np.ndarray], ...] = ()

    leaves = ("constant", "terms")

    def __call__(self, features: Any) -> Any:
        """w for features of shape (events, features): NumPy for NumPy, JAX for JAX."""
        if isinstance(features, jax.Array) or is_traced(self):
            features = jnp.asarray(features)
            start = jnp.full(len(features), self.constant)
            return sum((product(basis.matrix(features), c) for basis, c in self.terms), start)
        features = np.asarray(features)
        # A copy would lose the tables that the bases keep.
        own = self if namespace(self) is np else jax.device_get(self)

        def of_block(start: int) -> np.ndarray:
            block = np.asfortranarray(features[start : start + _BLOCK], float)
            on_host = np.full(len(block), own.constant)
            return sum((product(basis.matrix(block), c) for basis, c in own.terms), on_host)

        starts = range(0, max(len(features), 1), _BLOCK)
        return np.concatenate(list((threaded_map if len(starts) > 2 else map)(of_block, starts)))


Shapes = Mapping[str, Shape]
"""An explicit map for each of a problem's maps."""


def mixture(shapes: Sequence[Shape], shares: np.ndarray) -> Shape:
    """Σ shares·shapes. With shares of 0 or more that sum to 1, range and slopes are kept."""
    constant = 0.0
    terms: dict[Basis, np.ndarray] = {}
    for shape, share in zip(shapes, shares, strict=True):
        if share:
            constant += float(share * shape.constant)
            for basis, coefficients in shape.terms:
                terms[basis] = terms.get(basis, 0.0) + share * coefficients
    return Shape(constant, tuple(terms.items()))


@dataclass(frozen=True, eq=False)
class Weighting(Pytree):
    """A worst case w, as a function that can be applied to any events.

    `w({"pt_plus": a, "pt_minus": b})` gives one weight for each event. It is a pytree, and on JAX
    arrays it works under `jit`, `vmap` and `grad`.
    """

    shapes: Shapes
    features: Mapping[str, tuple[str, ...]]
    """Each map's features."""
    applications: Mapping[str, tuple[Apply, ...]]
    """How each of the problem's channels applies the maps."""
    moving: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The maps that move events; of `Parameters`, with their names."""
    spellings: Mapping[str, Spellings] = field(default_factory=dict)
    """For each map, the float32 values of its discrete features that stand for float64 ones."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    """For each map, the table that the weights already hold."""

    leaves = ("shapes", "spellings")

    @property
    def parameters(self) -> dict[str, float]:
        """The value of every parameter and, under its name, of every shift without features.

        A name that several mismodellings use is written as "mismodelling.name".
        """
        rows: list[tuple[str, str, float]] = []
        for name, labels in self.moving.items():
            if not self.features[name]:
                indices = np.arange(len(labels) or 1)[:, None]
                numbers = self.shapes[name](indices)
                numbers = numbers if is_traced(numbers) else numbers.tolist()
                rows += [(name, *pair) for pair in zip(labels or [name], numbers, strict=True)]
        plain = [label for _, label, _ in rows]
        return {own if plain.count(own) == 1 else f"{name}.{own}": x for name, own, x in rows}

    def __call__(self, events: Any, like: str | Sequence[Apply] | None = None) -> Any:
        """Return w for each event: the product of the maps that act on it.

        It is the factor on the events' weights, and so is divided by any table that they hold.

        Args:
            events: a dict of arrays, a pandas frame or an awkward record array.
            like: a channel, to apply the maps as it does, or a list of `Apply`. It is needed
                only where the channels differ in this.
        """
        uses = self.uses(like)
        if moving := [use.map for use in uses if use.map in self.moving]:
            raise InputError(
                f"{moving[0]!r} is more than a factor on the weights. For its values use "
                "w.value(name, events) or w.parameters; for its events, da.mismodelled."
            )
        if like is None and any(table.calibration for table in self.tables.values()):
            raise InputError(
                "A table is in the weights of all channels but its calibration. Say which these "
                f"events are like: one of {list(self.applications)}."
            )
        channel = like if isinstance(like, str) else ""
        tables = {n: each for n, each in self.tables.items() if each.is_in_weights_of(channel)}
        return math.prod((self.factor(u, events, tables.get(u.map)) for u in uses), start=1.0)

    def factor(self, use: Apply, events: Any, table: Table | None = None) -> Any:
        """Return what one use of a map does to weights that hold this table, for each event."""
        if use.each is None:
            return self._values(use.map, self._columns(use, events), table)
        objects, size = self._objects(use, events)
        return objects.product(self._values(use.map, objects.columns, table), size)

    def value(self, use: str | Apply, events: Any) -> Any:
        """Return one mismodelling's value at each event. `use` is its name, or an `Apply`.

        No table is divided out. With `each` it is a list for each event, of the selected entries.
        """
        (use,) = self.uses([Apply(use) if isinstance(use, str) else use])
        if use.each is None:
            return self.factor(use, events)
        from diffadvocate.problem.lists import by_event

        objects, size = self._objects(use, events)
        return by_event(self._values(use.map, objects.columns), objects.owners, size)

    def _columns(self, use: Apply, events: Any) -> list[Any]:
        names = Channel(events).names
        wanted = [use.column(feature) for feature in self.features[use.map]]
        if not wanted:
            raise InputError(f"{use.map!r} has no features; its values are in w.parameters.")
        if missing := [column for column in wanted if column not in names]:
            raise unknown_name("column", missing[0], names, "the events given to w")
        return [events[column] for column in wanted]

    def _objects(self, use: Apply, events: Any) -> tuple[Objects, int]:
        """And the number of events."""
        if is_traced(self):
            raise InputError("With `each`, w works on the host, and not inside jit, vmap or grad.")
        if not isinstance(events, Events):
            size = len(self._columns(use, events)[0])
            events = Events("given to w", Channel(events), slice(0, size))
        return objects_of(events, use, self.features[use.map]), events.size

    def _values(self, name: str, columns: Sequence[Any], table: Table | None = None) -> Any:
        xp: Any = jnp if is_traced(self) or any(isinstance(c, jax.Array) for c in columns) else np
        columns = xp.broadcast_arrays(*map(xp.asarray, columns))
        points = xp.stack(respelt_columns(columns, self.spellings.get(name, ())))
        values = self.shapes[name](points.reshape(len(columns), -1).T).reshape(points.shape[1:])
        if table is None:
            return values
        return values / table.correction(dict(zip(self.features[name], columns, strict=True)))

    def uses(self, like: str | Sequence[Apply] | None = None) -> tuple[Apply, ...]:
        """The uses of maps that `like` stands for."""
        if like is None:
            distinct = set(self.applications.values())
            if len(distinct) > 1:
                raise InputError(
                    "The channels apply the maps differently. Say which these events are like: "
                    f"one of {list(self.applications)}."
                )
            return distinct.pop()
        if isinstance(like, str):
            if like not in self.applications:
                raise unknown_name("channel", like, self.applications)
            return self.applications[like]
        for use in like:
            if use.map not in self.shapes:
                raise unknown_name("map", use.map, self.shapes)
        return tuple(like)
