"""The effort that the exact advocate spends."""

from dataclasses import dataclass

from diffadvocate._util.settings import POSITIVE, whole, within

LEAST_EFFORT, MOST_EFFORT = 1 / 256, 16


@dataclass(frozen=True)
class ExactSettings:
    """How hard the exact advocate works. Less effort gives a looser limit, never a wrong one."""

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
        whole(2, 12).check_fields(self, "level")
        within(LEAST_EFFORT, MOST_EFFORT).check_fields(self, "effort")
        POSITIVE._replace(wording="must be a time budget above 0").check_fields(self, "seconds")
