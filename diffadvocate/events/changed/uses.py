"""What a mismodelling that is more than a factor does to a slice of events."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.inputs import is_traced
from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Apply, Events
from diffadvocate.problem.mismodellings.protocol import Change, Mismodelling
from diffadvocate.problem.spellings import Spellings, respelt_columns


@dataclass(frozen=True, eq=False, kw_only=True)
class _View(Events):
    """Some rows of some events, under other names. A column is read once, when it is needed."""

    source: Events
    picked: Any
    renamed: Mapping[str, str] = field(default_factory=dict)
    read: dict[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self.read:
            self.read[column] = self.source[self.renamed.get(column, column)][self.picked]
        # It serves again and again, so a user's function must not change it in place.
        if not is_traced(self.read[column]):
            self.read[column].flags.writeable = False
        return self.read[column]

    def each(self, values: Any, what: str) -> Any:
        return self.checked(values, what) if is_traced(values) else super().each(values, what)

    def checked(self, values: Any, what: str) -> Any:
        """Traced values have no numbers to check."""
        if is_traced(values):
            return jnp.broadcast_to(jnp.asarray(values, float), self.size)
        return super().checked(values, what)

    def __contains__(self, column: object) -> bool:
        return column in self.renamed or column in self.source

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.source, *self.renamed]))


def _whole(events: Events, **options: Any) -> _View:
    size = slice(0, events.size)
    return _View(events.name, events.channel, size, source=events, picked=slice(None), **options)


def some_rows(events: Events, rows: np.ndarray) -> Events:
    # Straight from the source, so that a few rows do not keep all that the many have read.
    if isinstance(events, _View):
        rows, events = events.picked[rows], events.source
    return _View(events.name, events.channel, slice(0, len(rows)), source=events, picked=rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class _EndToEnd(Events):
    parts: Sequence[Events]

    def __getitem__(self, column: str) -> np.ndarray:
        return np.concatenate([part[column] for part in self.parts])


def end_to_end(parts: Sequence[Events]) -> Events:
    size = sum(part.size for part in parts)
    joined = _EndToEnd(parts[0].name, parts[0].channel, slice(0, size), parts=parts)
    return some_rows(joined, np.arange(size))


@dataclass(frozen=True, eq=False)
class Use:
    """One use of a mismodelling that is more than a factor, on some events."""

    applied: Apply
    mismodelling: Mismodelling
    events: Events
    spellings: Spellings = ()

    @cached_property
    def seen(self) -> Events:
        """The events, with their columns named as the mismodelling names them."""
        return _whole(self.events, renamed=dict(self.applied.columns))

    @cached_property
    def inputs(self) -> np.ndarray:
        """Where its shape is read: at each event or, without features, at each number's index."""
        allowed = self.mismodelling.allowed
        if not allowed.features:
            return allowed.indices[:, None]
        columns = [self.seen[feature] for feature in allowed.features]
        return np.stack(respelt_columns(columns, self.spellings)).T

    def change(self, values: np.ndarray) -> Change:
        return self._checked(self._applied(values), values)

    def tangent(self, values: np.ndarray, along: np.ndarray) -> Change | None:
        """The change's derivative; None unless JAX can give a finite one."""
        try:
            with jax.enable_x64():
                slope = jax.jvp(self._applied, (values,), (along,))[1]
            return self._checked(slope, values)
        except (TypeError, ValueError, IndexError):
            return None

    def is_in_jax(self, values: np.ndarray) -> bool:
        return any(isinstance(each, jax.Array) for each in jax.tree.leaves(self._applied(values)))

    def _applied(self, values: Any) -> Change:
        allowed = self.mismodelling.allowed
        if allowed.features and len(values) == 1:
            values = np.full(self.events.size, values[0])
        # A trace keeps the precision that it began in.
        with nullcontext() if is_traced(values) else jax.enable_x64():
            change = self.mismodelling.apply(values.copy(), self.seen)
        if not isinstance(change, Change):
            raise InputError(f"`apply` must return a Change, not a {type(change).__name__}.")
        if not isinstance(change.steps, Mapping):
            raise InputError("The `steps` of a Change must be a dict by column.")
        return change

    def _checked(self, change: Change, values: np.ndarray) -> Change:
        names, each = self.mismodelling.allowed.names, self.events.each
        is_named = names and not is_traced(values)
        at = dict(zip(names, values.tolist(), strict=True)) if is_named else repr(self.applied.map)
        is_plain = isinstance(change.factor, float) and change.factor == 1
        return Change(
            1.0 if is_plain else each(change.factor, f"the weight for {at}"),
            {self.applied.column(n): each(s, f"{n!r} for {at}") for n, s in change.steps.items()},
        )


def changed(events: Events, changes: Sequence[Change]) -> Events:
    """Every change is worked out on the simulated columns, so their order does not matter."""
    moved: dict[str, Any] = {}
    for change in changes:
        for column, step in change.steps.items():
            moved[column] = (moved[column] if column in moved else events[column]) + step
    return _whole(events, read=moved)
