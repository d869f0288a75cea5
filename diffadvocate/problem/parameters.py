"""A mismodelling with a few bounded numbers, such as couplings or a detector's alignment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Events
from diffadvocate.problem.mismodelling import Map, names_of
from diffadvocate.wording import listed

MOST_PARAMETERS = 64

Effect = Callable[[dict[str, float], Mapping[str, np.ndarray]], Any]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Parameters(Map):
    """Numbers within bounds, from which functions of your own give new weights or columns.

    Both functions take a dict of the parameters and some of a channel's events. They may be NumPy
    or JAX, need no gradient, and must treat each event by itself and the same at every call.

    Args:
        bounds: each parameter's lowest and highest value.
        weights: gives each event's factor on its weight, which is 1 at the nominal values.
        columns: gives a dict of columns. The channel's own change by as much as these do.
        nominal: the values that the simulation has; by default 0.
        channels: those that it applies to; by default, all.
        natural_edges: as for a `Shift`.

    >>> Parameters({"c": (-0.2, 0.2)}, weights=lambda p, events: 1 + p["c"] * events["x"]).names
    ('c',)
    """

    names: tuple[str, ...] = ()
    nominal: Any = None
    weights: Effect | None = None
    columns: Effect | None = None
    channels: Sequence[str] | None = None
    natural_edges: bool = False

    kind: ClassVar[str] = "parameters"
    moves: ClassVar[bool] = True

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
        vars(self).update(
            features=(),
            range=tuple(np.array(list(bounds.values()), float).T),
            max_slope={},
            resolution={},
            names=tuple(bounds),
            nominal=np.array(list(values.values()), float),
            weights=weights,
            columns=columns,
            natural_edges=natural_edges,
            channels=None if channels is None else names_of(channels, "channels"),
        )

    def __repr__(self) -> str:
        return f"Parameters({', '.join(self.names)})"

    @property
    def unchanged(self) -> Any:
        return self.nominal

    @property
    def own_channels(self) -> Sequence[str] | None:
        return self.channels

    @property
    def subject(self) -> str:
        return listed(list(self.names))

    def meaning(self, name: str) -> str:
        rows = zip(self.names, *np.asarray(self.range), self.nominal, strict=True)
        spans = [f"{n} from {low:g} to {high:g} (simulated: {at:g})" for n, low, high, at in rows]
        return f"The parameters are {listed(spans)}."

    def steepened(self, factor: float) -> "Parameters":
        return self

    def factors(self, values: np.ndarray, events: Events) -> np.ndarray | float:
        if self.weights is None:
            return 1.0
        with jax.enable_x64():
            factors = self.weights(self._named(values), events)
        if np.ndim(factors) == 0:
            factors = np.full(events.size, factors)
        return events.checked(factors, f"the weight for {self._named(values)}")

    def recomputed(self, values: np.ndarray, events: Events) -> dict[str, np.ndarray]:
        if self.columns is None:
            return {}
        with jax.enable_x64():
            columns = self.columns(self._named(values), events)
        if not isinstance(columns, Mapping):
            raise InputError(f"`columns` must return a dict, not {type(columns).__name__}.")
        at = self._named(values)
        return {name: events.checked(each, f"{name!r} for {at}") for name, each in columns.items()}

    def _named(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))
