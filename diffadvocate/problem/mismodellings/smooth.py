"""What the kinds of mismodelling share that are an unknown function of some features."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from diffadvocate._util.inputs import is_traced
from diffadvocate.errors import InputError
from diffadvocate.problem.mismodellings.protocol import Allowed, Mismodelling


@dataclass(frozen=True, eq=False)
class Smooth(Mismodelling):
    """Its fields are those of `Allowed`."""

    features: Sequence[str]
    range: tuple[float, float]
    max_slope: Mapping[str, float] = field(default_factory=dict)
    resolution: Mapping[str, float] = field(default_factory=dict)

    unchanged: ClassVar[float]
    may_be_constant: ClassVar[bool] = False
    leaves: ClassVar[tuple[str, ...]] = ("range", "max_slope")

    def __post_init__(self) -> None:
        if not (len(self.features) or self.may_be_constant):
            raise InputError("A map needs one or more distinct features, not [].")
        if not is_traced(self.range) and np.shape(self.range) == (2,) and np.less(*self.range):
            self._require_sound_range(*map(float, self.range))
        for name in ("features", "range", "max_slope", "resolution"):
            vars(self)[name] = getattr(self.allowed, name)

    @cached_property
    def allowed(self) -> Allowed:  # type: ignore[override]
        return Allowed(self.range, self.unchanged, self.features, self.max_slope, self.resolution)

    @property
    def slopes(self) -> tuple[float, ...]:
        """The steepest slope of each feature; infinite where none is stated."""
        return self.allowed.slopes

    def restated(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @abstractmethod
    def _require_sound_range(self, low: float, high: float) -> None:
        """In the kind's own words."""
