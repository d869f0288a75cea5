"""Mismodellings that move a measured quantity, so that events migrate across cuts and bins."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeGuard

import numpy as np

from diffadvocate._util.wording import listed
from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Events, Quantity, quantity_name
from diffadvocate.problem.mismodellings.protocol import Change, names_of
from diffadvocate.problem.mismodellings.smooth import Smooth


@dataclass(frozen=True, eq=False)
class Shift(Smooth):
    """A mismodelled column: in data it is larger than simulated by δ, or by δ·`times`.

    δ is a function of `features`, which `range`, `max_slope` and `resolution` bound as in a `Map`.
    With no features it is a constant. Cuts, bins and functions of the columns see the moved value,
    while the features of every mismodelling keep the simulated one.

    Args:
        of: a column, or several that move together. `Apply` can rename them, as it does features.
        times: a column or a function of the columns, such as charge·pT² for a sagitta bias.
        channels: those that it applies to; by default, all.
        natural_edges: says that the column ends abruptly by nature, and not by an earlier cut.

    Example:
        >>> Shift(["eta"], range=(-0.01, 0.01), max_slope={"eta": 0.005}, of="mass").subject
        'the value of mass'
    """

    _: KW_ONLY
    of: str | Sequence[str]
    times: Quantity | None = None
    channels: str | Sequence[str] | None = None
    natural_edges: bool = False

    kind = "shift"
    unchanged = 0.0
    may_be_constant = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "of", names_of(self.of, "of"))
        if self.times is not None and not _is_quantity(self.times):
            raise InputError("times must be a column or a function. A number belongs in the range.")
        if self.channels is not None:
            object.__setattr__(self, "channels", names_of(self.channels, "channels"))
        super().__post_init__()

    def apply(self, values: Any, events: Events) -> Change:
        levers = events.remembered(self.levers)
        return Change(steps={name: values * lever for name, lever in levers.items()})

    @property
    def moved_columns(self) -> Sequence[str]:
        return self.of

    @property
    def subject(self) -> str:
        return f"the value of {listed(list(self.of))}"

    @property
    def label(self) -> str:
        return "true − simulated" + (f", over {quantity_name(self.times)}" if self.times else "")

    def meaning(self, name: str) -> str:
        times = f" times {quantity_name(self.times)}" if self.times else ""
        return f"In data, {name}{times} is added to {listed(list(self.of))}."

    def levers(self, events: Events) -> Mapping[str, np.ndarray]:
        """How far each column moves for each unit of δ."""
        lever = np.ones(events.size) if self.times is None else events.values_of(self.times)
        return dict.fromkeys(self.of, lever)

    def _require_sound_range(self, low: float, high: float) -> None:
        if not (-np.inf < low <= 0 <= high < np.inf):
            raise InputError(
                f"The range {[low, high]} of a {type(self).__name__} must be finite and hold 0, "
                "which means no change: ±0.1% of a scale is [-0.001, 0.001]."
            )


@dataclass(frozen=True, eq=False)
class Scale(Shift):
    """A mismodelled scale: in data, the column `of` is 1 + δ times the simulated one.

    The arguments are those of `Shift`, so a scale that is known to 0.1% has the range ±0.001.
    """

    kind = "scale"

    @property
    def subject(self) -> str:
        return f"the scale of {listed(list(self.of))}"

    @property
    def label(self) -> str:
        return "true / simulated − 1"

    def meaning(self, name: str) -> str:
        times = f" times {quantity_name(self.times)}" if self.times else ""
        return f"In data, {listed(list(self.of))} is multiplied by 1 + {name}{times}."

    def levers(self, events: Events) -> Mapping[str, np.ndarray]:
        return {name: lever * events[name] for name, lever in super().levers(events).items()}


@dataclass(frozen=True, eq=False)
class Widening(Shift):
    """A mismodelled resolution: in data, `of` lies 1 + δ times as far from `about` as simulated.

    The other arguments are those of `Shift`, but it takes a single column and no `times`.

    Args:
        about: the true value, as a column or a function of the columns; or a peak's position.
    """

    _: KW_ONLY
    about: Quantity | float

    kind = "widening"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.of) > 1 or self.times is not None:
            raise InputError("A Widening takes one column, and no `times`.")
        if self.range[0] < -1:
            raise InputError(f"A Widening's range starts at -1 or above, not {self.range[0]:g}.")

    @property
    def subject(self) -> str:
        return f"the resolution of {self.of[0]}"

    @property
    def label(self) -> str:
        return "true / simulated width − 1"

    def meaning(self, name: str) -> str:
        about = quantity_name(self.about) if _is_quantity(self.about) else f"{self.about:g}"
        return f"In data, {self.of[0]} lies 1 + {name} times as far from {about}."

    def levers(self, events: Events) -> Mapping[str, np.ndarray]:
        centre = events.values_of(self.about) if _is_quantity(self.about) else self.about
        return {self.of[0]: events[self.of[0]] - centre}


def _is_quantity(about: Any) -> TypeGuard[Quantity]:
    return isinstance(about, str) or callable(about)
