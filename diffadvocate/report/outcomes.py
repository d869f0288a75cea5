"""Checks and spectators, each gathered over the worst cases."""

from dataclasses import dataclass
from typing import Literal

from diffadvocate.advocate.result import Direction, Outcome, Result

Role = Literal["hard", "statistical", "spectator"]


@dataclass(frozen=True, eq=False)
class Compared:
    """One measurement under each worst case. Only a hard check's interval is the user's own."""

    under: dict[Direction, Outcome]
    role: Role

    @property
    def common(self) -> Outcome:
        """For the name, the bins and the interval, which no worst case changes."""
        return next(iter(self.under.values()))

    @property
    def bins(self) -> int:
        return len(self.common.labels)

    @property
    def is_hard(self) -> bool:
        return self.role == "hard"


def compared(result: Result) -> list[Compared]:
    """The checks, then the spectators."""
    sides = result.sides

    def gathered(field: str) -> list[dict[Direction, Outcome]]:
        lists = (getattr(side, field) for side in sides.values())
        return [dict(zip(sides, each, strict=True)) for each in zip(*lists, strict=True)]

    checks = [
        Compared(under, "statistical" if next(iter(under.values())).is_statistical else "hard")
        for under in gathered("checks")
    ]
    return checks + [Compared(under, "spectator") for under in gathered("spectators")]
