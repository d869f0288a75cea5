"""Checks and spectators, each gathered over the worst cases."""

from dataclasses import dataclass
from typing import Literal

from diffadvocate.advocate.result import Direction, Outcome, Result
from diffadvocate.events.stand_ins import NAME as COMBINED
from diffadvocate.problem.problem import Problem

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


def compared(result: Result, problem: Problem | None = None) -> list[Compared]:
    """The checks, then the spectators. Without the problem, only a fit tells which are hard."""
    sides = result.sides

    def gathered(field: str) -> list[dict[Direction, Outcome]]:
        lists = (getattr(side, field) for side in sides.values())
        return [dict(zip(sides, each, strict=True)) for each in zip(*lists, strict=True)]

    def role(index: int, name: str) -> Role:
        if problem and index < len(problem.checks):
            return "statistical" if problem.checks[index].is_statistical else "hard"
        fitted = result.agreement.checks if result.agreement else ()
        return "statistical" if any(each.name == name for each in fitted) else "hard"

    names = [each.name for each in next(iter(sides.values())).checks]
    checks = [
        Compared(under, role(index, name))
        for index, (name, under) in enumerate(zip(names, gathered("checks"), strict=True))
        if name != COMBINED
    ]
    return checks + [Compared(under, "spectator") for under in gathered("spectators")]
