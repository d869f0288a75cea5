"""What is assumed about a mismodelling of the efficiency."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from diffadvocate.errors import InputError, unknown_name

HIGHEST = 10_000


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

    def __post_init__(self) -> None:
        features = (self.features,) if isinstance(self.features, str) else tuple(self.features)
        object.__setattr__(self, "features", features)
        if not features or len(set(features)) < len(features):
            raise InputError(f"A map needs one or more distinct features, not {list(features)}.")
        if len(self.range) != 2 or not self.range[0] < self.range[1]:
            raise InputError(f"The range must be [low, high], rising, not {list(self.range)}.")
        low, high = float(self.range[0]), float(self.range[1])
        object.__setattr__(self, "range", (low, high))
        if not 0 <= low <= 1 <= high <= HIGHEST:
            raise InputError(
                f"The range {[low, high]} must lie within 0 and {HIGHEST:,}, and hold 1: "
                "w is true over simulated efficiency, so ±10% is [0.9, 1.1]."
            )
        for key, table in (("max_slope", self.max_slope), ("resolution", self.resolution)):
            if not isinstance(table, Mapping):
                raise InputError(
                    f"{key} needs a value for each feature, as in {{{features[0]!r}: 1}}."
                )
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

    def steepened(self, factor: float) -> "Map":
        """The map with every stated slope multiplied by `factor`."""
        slopes = {name: factor * s for name, s in self.max_slope.items() if s < math.inf}
        return replace(self, max_slope=slopes)
