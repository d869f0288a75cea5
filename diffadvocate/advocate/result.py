"""What every advocate returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from diffadvocate.advocate.certificate import Certificate
from diffadvocate.problem.weighting import Weighting

Direction = Literal["down", "up"]
DIRECTIONS: tuple[Direction, ...] = ("down", "up")
SIGNS: dict[Direction, int] = {"down": -1, "up": 1}


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    nominal: float
    """The value at w = 1; for an efficiency or a ratio of them, 1."""
    relative: bool
    """Whether shifts are fractions, rather than in the target's own units."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """A check or a spectator under a worst case, on held-out events. Arrays run over its bins."""

    name: str
    labels: tuple[str, ...]
    """Each bin in words; one empty label where there are no bins."""
    relative: bool
    nominal: np.ndarray
    shift: np.ndarray
    error: np.ndarray
    low: np.ndarray
    """The allowed shifts; infinite for a spectator."""
    high: np.ndarray
    price: np.ndarray | None = None
    """How much the grid's optimum grows for each unit added to the tolerance."""


@dataclass(frozen=True, eq=False)
class Proof:
    """The two parts of a limit: `limit = proved + margin`."""

    proved: float
    """The shift that no map on the finest grid exceeds, by LP duality."""
    margin: float
    """The estimate of what finer grids could add, with the sign of the direction."""
    knots: tuple[int, ...]
    """The number of knots of each nested grid, coarsest first."""
    optima: tuple[float, ...]
    """The optimum on each."""
    certificates: tuple[Certificate, ...]
    """The programs and duals behind `proved`."""


@dataclass(frozen=True, eq=False)
class Side:
    """The bracket in one direction. All figures are shifts of the target from its nominal value."""

    found: float
    """The shift that `w` causes on held-out events, with every check passing on them."""
    found_error: float
    w: Weighting = field(repr=False)
    checks: tuple[Outcome, ...] = field(repr=False)
    spectators: tuple[Outcome, ...] = field(default=(), repr=False)
    limit: float | None = None
    """The shift that no mismodelling of the stated kind exceeds; None where none is proved."""
    limit_error: float | None = None
    linearised: float | None = None
    """The limit of a nonlinear problem's linear approximation at the worst case; no proof."""
    linearised_error: float | None = None
    proof: Proof | None = field(default=None, repr=False)
    history: np.ndarray | None = field(default=None, repr=False)
    """The neural advocate's estimate of the shift at each training step."""


@dataclass(frozen=True, eq=False)
class Result:
    """How far the target can move down and up. A direction that was not asked for is None."""

    target: Target
    down: Side | None
    up: Side | None
    method: str
    assumptions: tuple[str, ...] = field(repr=False)
    """The conditions under which the figures hold, in words."""
    notes: tuple[str, ...] = field(default=(), repr=False)
    """What a reader must know before quoting the figures."""

    @property
    def sides(self) -> Mapping[Direction, Side]:
        """The directions that were asked for."""
        both = zip(DIRECTIONS, (self.down, self.up), strict=True)
        return {direction: side for direction, side in both if side is not None}
