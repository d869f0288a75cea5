"""The protocol that every kind of mismodelling follows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from diffadvocate._util.inputs import is_traced
from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.check import Condition


@dataclass(frozen=True, eq=False)
class Allowed(Pytree):
    """The set in which a mismodelling's values may lie: a function of features, or a few numbers.

    Args:
        range: the lowest and the highest value. With `names`, each is an array.
        unchanged: the value that the simulation has.
        features: the columns that the value may depend on. Without any, it is a constant.
        max_slope: the largest |∂value/∂x| for each feature x, in that feature's units.
        resolution: for each feature, the value is linear between whole multiples of this spacing.
        names: the names of the numbers, if the mismodelling is several numbers and no function.

    >>> Allowed((-0.1, 0.1), unchanged=0.0, features=["pt", "eta"], max_slope={"pt": 0.01}).slopes
    (0.01, inf)
    """

    range: tuple[Any, Any]
    unchanged: Any
    features: Sequence[str] = ()
    max_slope: Mapping[str, Any] = field(default_factory=dict)
    resolution: Mapping[str, float] = field(default_factory=dict)
    names: Sequence[str] = ()

    leaves = ("range", "unchanged", "max_slope")

    def __post_init__(self) -> None:
        features = (self.features,) if isinstance(self.features, str) else tuple(self.features)
        vars(self).update(features=features, names=tuple(self.names))
        if len(set(features)) < len(features):
            raise InputError(f"A map needs one or more distinct features, not {list(features)}.")
        if self.names and features:
            raise InputError("Several named numbers cannot depend on features.")
        for key in ("max_slope", "resolution"):
            vars(self)[key] = self._by_feature(key)
        if is_traced(self.range, self.unchanged):
            return
        shape = (2, len(self.names)) if self.names else (2,)
        if np.shape(self.range) != shape or not np.less(*self.range).all():
            given = np.ravel(self.range).tolist()
            raise InputError(f"The range must be [low, high], rising, not {given}.")
        low, high, unchanged = np.broadcast_arrays(*np.array(self.range, float), self.unchanged)
        if not (
            np.isfinite([low, high]).all() and np.all((low <= unchanged) & (unchanged <= high))
        ):
            raise InputError(
                f"The range {[low.tolist(), high.tolist()]} must be finite and hold "
                f"{unchanged.tolist()}, which is the value in the simulation."
            )
        number: Any = (lambda each: each.astype(float)) if self.names else float
        vars(self).update(range=(number(low), number(high)), unchanged=number(unchanged))

    def _by_feature(self, key: str) -> dict[str, Any]:
        table = getattr(self, key)
        if not isinstance(table, Mapping):
            example = next(iter(self.features), "pt")
            raise InputError(f"{key} needs a value for each feature, as in {{{example!r}: 1}}.")
        for feature, value in table.items():
            if feature not in self.features:
                raise unknown_name("feature", feature, self.features, key)
            if key == "max_slope" and not (is_traced(value) or value >= 0):
                raise InputError(f"The max_slope of {feature!r} must be 0 or more, not {value}.")
            if key == "resolution" and not 0 < value < math.inf:
                raise InputError(f"The resolution of {feature!r} must be above 0, not {value}.")
        return {name: value if is_traced(value) else float(value) for name, value in table.items()}

    @property
    def slopes(self) -> tuple[Any, ...]:
        """The steepest slope of each feature; infinite where none is stated."""
        return tuple(self.max_slope.get(feature, math.inf) for feature in self.features)

    @property
    def indices(self) -> np.ndarray:
        """Without features it is a few numbers, and its shape gives them at 0, 1, 2 and so on."""
        return np.arange(np.size(self.unchanged), dtype=float)

    @property
    def far_ends(self) -> list[np.ndarray]:
        """Values towards each end of the range, in unequal steps whose effects cannot cancel."""
        shares = np.linspace(1, 0.6, len(self.indices))
        return [self.unchanged + shares * (end - self.unchanged) for end in self.range]


class Change(NamedTuple):
    """What a mismodelling does to some events.

    Attributes:
        factor: multiplies each event's weight.
        steps: for some columns, what is added to each event's value.
    """

    factor: Any = 1.0
    steps: Mapping[str, Any] = {}


class Companion(NamedTuple):
    """A channel that a mismodelling brings along, and is alone in applying to."""

    name: str
    channel: Channel | None
    """None where its condition is on one of the problem's own channels."""
    condition: Condition | None
    adds_to: str | None = None
    """The channel to whose sums its own are added."""
    is_whole: bool = False
    """Whether every process of a cluster has made all of its events."""
    is_exact: bool = False
    """Whether its events are chosen points, which have no statistical noise."""


class Count(NamedTuple):
    """How much a channel holds."""

    rows: int
    selected: int
    total_weight: float


class Mismodelling(Pytree, ABC):
    """A way in which the simulation may be wrong. Subclass it to state a kind of your own.

    A subclass sets `allowed` and defines `apply`. All else has a default.

    >>> class Offset(Mismodelling):
    ...     subject = "the zero of the mass scale"
    ...     allowed = Allowed(range=(-0.01, 0.01), unchanged=0.0)
    ...     def apply(self, values, events):
    ...         return Change(steps={"mass": values})
    >>> Offset().is_factor
    False

    Attributes:
        allowed: the set in which its values may lie, and their value in the simulation.
        kind: its name, where it is a problem's only mismodelling.
        subject: what is mismodelled, in words that fit "if nothing but … is mismodelled".
        label: for the axis of a plot of its values.
        channels: the only channels that it applies to; None means all.
        natural_edges: whether the columns that it moves end abruptly by nature, and not by a cut.
        moved_columns: columns that it moves in proportion to its values, however large these are.
    """

    allowed: Allowed
    kind: ClassVar[str] = "mismodelling"
    subject: Any = "what is stated"
    label: Any = "value"
    channels: Any = None
    natural_edges: bool = False
    moved_columns: Any = ()

    leaves: ClassVar[tuple[str, ...]] = ("allowed",)

    @abstractmethod
    def apply(self, values: Any, events: Events) -> Change:
        """Say how these values change some events. It must be pure, and treat each event alone.

        At the `unchanged` values it must change nothing: the factor is 1 and every step is 0.

        Args:
            values: one for each event if it has features, and otherwise one for each number.
            events: a mapping from names to the simulated columns.

        Returns:
            The factor on the weights and the steps of the columns. Only `Change(values)`, with the
            values themselves as the factor, can be given a proved limit.
        """

    @property
    def is_factor(self) -> bool:
        """Whether its values simply multiply the weights, which makes the sums linear in them.

        That is read off `apply`, so that a proof cannot rest on a wrong declaration.
        """
        opaque: Any = object()
        numbers = np.broadcast_to(0.5, 2)

        def is_handed_back(values: Any) -> bool:
            try:
                change = self.apply(values, opaque)
            except Exception:  # Whatever it raises, it has looked at the values or the events.
                return False
            return isinstance(change, Change) and change.factor is values and not change.steps

        return bool(self.allowed.features) and is_handed_back(opaque) and is_handed_back(numbers)

    def meaning(self, name: str) -> str | None:
        """Return a sentence for a result's assumptions, on what its value `name` does."""
        return None

    def companion(self, name: str, channels: Mapping[str, Channel]) -> Companion | None:
        """A further channel that it needs, such as a background's template."""
        return None

    def review(self, name: str, counts: Mapping[str, Count]) -> list[str]:
        """Notes for the result, once the events have been counted. It may also refuse them."""
        return []

    def restated(self, **changes: Any) -> Self:
        """A copy with some fields of `allowed` changed."""
        other = object.__new__(type(self))
        vars(other).update(self.attributes(), allowed=replace(self.allowed, **changes))
        return other

    def steepened(self, factor: float) -> Self:
        """A copy with every stated slope multiplied by `factor`."""
        stated = self.allowed.max_slope.items()
        return self.restated(max_slope={name: factor * s for name, s in stated if s < math.inf})


def names_of(given: str | Sequence[str], role: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{role}` must be a name or a list of names, not {given!r}.")
    return tuple(dict.fromkeys(map(str, names)))
