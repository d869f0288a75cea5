"""Checks and spectators, each gathered over the worst cases."""

from dataclasses import dataclass

from diffadvocate.advocate.result import Direction, Outcome, Result


@dataclass(frozen=True, eq=False)
class Compared:
    """One measurement under each worst case."""

    under: dict[Direction, Outcome]
    is_check: bool

    @property
    def common(self) -> Outcome:
        """For the name, the bins and the interval, which no worst case changes."""
        return next(iter(self.under.values()))

    @property
    def bins(self) -> int:
        return len(self.common.labels)


def compared(result: Result) -> list[Compared]:
    """The checks, then the spectators."""
    sides = result.sides
    return [
        Compared(dict(zip(sides, outcomes, strict=True)), is_check=role == "checks")
        for role in ("checks", "spectators")
        for outcomes in zip(*(getattr(side, role) for side in sides.values()), strict=True)
    ]
