"""What is assumed about a mismodelling of the efficiency, and what other kinds share with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Channel
from diffadvocate.problem.measurement import Condition

HIGHEST = 10_000


def names_of(given: str | Sequence[str], role: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{role}` must be a name or a list of names, not {given!r}.")
    return tuple(dict.fromkeys(map(str, names)))


class Companion(NamedTuple):
    """A channel that a mismodelling brings along, and is alone in applying to."""

    name: str
    channel: Channel
    condition: Condition | None
    adds_to: str | None = None
    """The channel to whose sums its own are added."""
    is_whole: bool = False
    """Whether every process of a cluster has made all of its events."""


@dataclass(frozen=True, eq=False)
class Map:
    """All functions w(features), true over simulated efficiency, within a range and slopes.

    Args:
        features: the columns that w may depend on. Leaving one out is a slope of zero.
        range: the lowest and the highest w.
        max_slope: the largest |∂w/∂x| for each feature, in that feature's units.
        resolution: for each feature, w is linear between whole multiples of this spacing.

    A continuous feature with neither a slope nor a resolution leaves the bias without a limit.

    >>> Map(["pt", "eta"], range=(0.5, 1.5), max_slope={"pt": 0.1, "eta": 0.2}).slopes
    (0.1, 0.2)
    """

    features: Sequence[str]
    range: tuple[float, float]
    max_slope: Mapping[str, float] = field(default_factory=dict)
    resolution: Mapping[str, float] = field(default_factory=dict)

    kind: ClassVar[str] = "w"
    """Also its name, where it is a problem's only mismodelling."""
    moves: ClassVar[bool] = False
    """Whether it does more than multiply the weights by its value."""
    fewest_features: ClassVar[int] = 1

    def __post_init__(self) -> None:
        features = (self.features,) if isinstance(self.features, str) else tuple(self.features)
        object.__setattr__(self, "features", features)
        if len(features) < self.fewest_features or len(set(features)) < len(features):
            raise InputError(f"A map needs one or more distinct features, not {list(features)}.")
        if np.shape(self.range) != (2,) or not self.range[0] < self.range[1]:
            given = np.ravel(self.range).tolist()
            raise InputError(f"The range must be [low, high], rising, not {given}.")
        low, high = float(self.range[0]), float(self.range[1])
        object.__setattr__(self, "range", (low, high))
        self._require_sound_range(low, high)
        for key, table in (("max_slope", self.max_slope), ("resolution", self.resolution)):
            if not isinstance(table, Mapping):
                example = next(iter(features), "pt")
                raise InputError(f"{key} needs a value for each feature, as in {{{example!r}: 1}}.")
            for feature, value in table.items():
                if feature not in features:
                    raise unknown_name("feature", feature, features, key)
                if key == "max_slope" and not value >= 0:
                    raise InputError(
                        f"The max_slope of {feature!r} must be 0 or more, not {value}."
                    )
                if key == "resolution" and not 0 < value < math.inf:
                    raise InputError(f"The resolution of {feature!r} must be above 0, not {value}.")

    @property
    def slopes(self) -> tuple[float, ...]:
        """The steepest slope of each feature; infinite where none is stated."""
        return tuple(float(self.max_slope.get(feature, math.inf)) for feature in self.features)

    @property
    def unchanged(self) -> Any:
        """Its value where nothing is mismodelled."""
        return 1.0

    @property
    def far_ends(self) -> list[np.ndarray]:
        """Values towards each end of the range, in unequal steps whose effects cannot cancel."""
        shares = np.linspace(1, 0.6, len(self.indices))
        return [self.unchanged + shares * (end - self.unchanged) for end in self.range]

    @property
    def indices(self) -> np.ndarray:
        """Without features it is a few numbers, and its shape gives them at 0, 1, 2 and so on."""
        return np.arange(np.size(self.unchanged), dtype=float)

    @property
    def own_channels(self) -> Sequence[str] | None:
        """The only channels that it applies to, whatever they `apply`; None leaves it to them."""
        return None

    @property
    def subject(self) -> str:
        """What is mismodelled."""
        return "the efficiency"

    @property
    def label(self) -> str:
        return "true / simulated"

    def meaning(self, name: str) -> str | None:
        """What its value does, in a sentence."""
        return None

    def companion(self, name: str, channels: Mapping[str, Channel]) -> Companion | None:
        return None

    def steepened(self, factor: float) -> "Map":
        """The map with every stated slope multiplied by `factor`."""
        slopes = {name: factor * s for name, s in self.max_slope.items() if s < math.inf}
        return replace(self, max_slope=slopes)

    def _require_sound_range(self, low: float, high: float) -> None:
        if not 0 <= low <= 1 <= high <= HIGHEST:
            raise InputError(
                f"The range {[low, high]} must lie within 0 and {HIGHEST:,}, and hold 1: "
                "a map is true over simulated, so ±10% is [0.9, 1.1]."
            )
