"""The effort that the exact advocate spends."""

import math
from dataclasses import dataclass
from numbers import Real

from diffadvocate.errors import InputError

LEAST_EFFORT, MOST_EFFORT = 1 / 256, 16


@dataclass(frozen=True)
class ExactSettings:
    """Less effort gives a looser limit, never a wrong one."""

    level: int | None = None
    """The finest grid for `found`, 2 or more. Each level halves the cells: with 1, 2 and 3
    features, level 3 has about 2048, 64² and 24³. The default is 3, or 2 where that is costly."""
    effort: float | None = None
    """The work of the search for a certificate, from 1/256 to 16 times the usual. The default is
    1 or, with `seconds`, as much as fits."""
    seconds: float | None = None
    """A time budget for that search, for each problem. It goes over the problem with ever more
    effort while the next round is likely to fit, and always finishes the first."""

    def __post_init__(self) -> None:
        if self.level is not None and not (isinstance(self.level, int) and 2 <= self.level <= 12):
            raise InputError(f"The level must be a whole number from 2 to 12, not {self.level}.")
        effort, seconds = self.effort, self.seconds
        if effort is not None and not (
            isinstance(effort, Real) and LEAST_EFFORT <= effort <= MOST_EFFORT
        ):
            raise InputError(f"The effort must lie from 1/256 to {MOST_EFFORT}, not {effort!r}.")
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"The time budget must be some seconds above 0, not {seconds!r}.")
