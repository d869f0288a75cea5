"""A mismodelling with a few bounded numbers, such as couplings or a detector's alignment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from diffadvocate._util.wording import listed
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Events
from diffadvocate.problem.mismodellings.protocol import Allowed, Change, Mismodelling, names_of

MOST_PARAMETERS = 64

Effect = Callable[[dict[str, float], Mapping[str, np.ndarray]], Any]


class Parameters(Mismodelling):
    """Numbers within bounds, from which functions of your own give new weights or columns.

    Both functions take a dict of the parameters and some of a channel's events. They must treat
    each event by itself, and the same at every call. Written in `jax.numpy` they are differentiated
    exactly; in NumPy, or where events cross a cut, by differences.

    Args:
        bounds: each parameter's lowest and highest value.
        weights: gives each event's factor on its weight, which is 1 at the nominal values.
        columns: gives a dict of columns. The channel's own change by as much as these do.
        nominal: the values that the simulation has; by default 0.
        channels: those that it applies to; by default, all.
        natural_edges: says that the moved columns end abruptly by nature, and not by a cut.

    >>> Parameters({"c": (-0.2, 0.2)}, weights=lambda p, events: 1 + p["c"] * events["x"]).names
    ('c',)
    """

    kind = "parameters"

    def __init__(
        self,
        bounds: Mapping[str, tuple[float, float]],
        *,
        weights: Effect | None = None,
        columns: Effect | None = None,
        nominal: Mapping[str, float] | None = None,
        channels: str | Sequence[str] | None = None,
        natural_edges: bool = False,
    ) -> None:
        if not isinstance(bounds, Mapping) or not 1 <= len(bounds) <= MOST_PARAMETERS:
            raise InputError(
                f"bounds must name 1 to {MOST_PARAMETERS} parameters, as in {{'c': (-1, 1)}}."
            )
        if not all(map(callable, filter(None, (weights, columns)))) or not (weights or columns):
            raise InputError(
                "Parameters needs `weights` or `columns`: function(parameters, events)."
            )
        for name in nominal or {}:
            if name not in bounds:
                raise unknown_name("parameter", name, bounds, "nominal")
        values = {name: (nominal or {}).get(name, 0.0) for name in bounds}
        for name, ends in bounds.items():
            if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(f"{name!r} needs finite, rising bounds (low, high), not {ends}.")
            if not ends[0] <= values[name] <= ends[1]:
                raise InputError(
                    f"The bounds of {name!r} must hold its value in the simulation, "
                    f"{values[name]:g}. If that is another, give it in `nominal`."
                )
        ends = tuple(np.array(list(bounds.values()), float).T)
        self.allowed = Allowed(ends, list(values.values()), names=tuple(bounds))
        self.weights, self.columns, self.natural_edges = weights, columns, natural_edges
        self.channels = None if channels is None else names_of(channels, "channels")

    def __repr__(self) -> str:
        return f"Parameters({', '.join(self.names)})"

    @property
    def names(self) -> Sequence[str]:
        return self.allowed.names

    @property
    def subject(self) -> str:
        return listed(list(self.names))

    def meaning(self, name: str) -> str:
        rows = zip(self.names, *self.allowed.range, self.allowed.unchanged, strict=True)
        spans = [f"{n} from {low:g} to {high:g} (simulated: {at:g})" for n, low, high, at in rows]
        return f"The parameters are {listed(spans)}."

    def apply(self, values: Any, events: Events) -> Change:
        before = events.remembered(self._as_simulated)
        factor, after = self._evaluated(values, events)
        return Change(factor, {name: after[name] - before[name] for name in before})

    def _as_simulated(self, events: Events) -> Mapping[str, Any]:
        factor, columns = self._evaluated(self.allowed.unchanged, events)
        if not np.allclose(events.each(factor, "the nominal weight"), 1, rtol=0, atol=1e-5):
            raise InputError(
                f"In channel {events.name!r}, the `weights` of {self!r} are not 1 at the nominal "
                "values. Divide by the model that was simulated, or correct `nominal`."
            )
        return {
            name: events.checked(each, f"the nominal {name!r}") for name, each in columns.items()
        }

    def _evaluated(self, values: Any, events: Events) -> tuple[Any, Mapping[str, Any]]:
        numbers = values.tolist() if isinstance(values, np.ndarray) else values
        named = dict(zip(self.names, numbers, strict=True))
        columns = self.columns(named, events) if self.columns else {}
        if not isinstance(columns, Mapping):
            raise InputError(f"`columns` must return a dict, not {type(columns).__name__}.")
        return self.weights(named, events) if self.weights else 1.0, columns
