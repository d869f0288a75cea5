"""What every advocate returns."""

import html
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from diffadvocate._util.pytrees import Pytree
from diffadvocate._util.wording import listed
from diffadvocate.advocate.interval.figures import Agreement, Interval, Variations
from diffadvocate.advocate.interval.wording import findings
from diffadvocate.advocate.proof.format_1 import GridProof
from diffadvocate.advocate.proof.proof import Proof
from diffadvocate.problem.weighting import Weighting

Direction = Literal["down", "up"]
DIRECTIONS: tuple[Direction, ...] = ("down", "up")
SIGNS: dict[Direction, int] = {"down": -1, "up": 1}
SLACK = "slack, at most"
ESTIMATED_LIMIT = (
    "This result was saved by an earlier version, whose limit was an estimate and not a proof. It "
    "can be too small by a factor of three or more. Bound the problem again before quoting it."
)


@dataclass(frozen=True, eq=False)
class Target(Pytree):
    """A result's target: its `name`, its simulated value, and how its shifts are to be read."""

    name: str
    nominal: float
    """The value at w = 1; for an efficiency or a ratio of them, 1."""
    relative: bool
    """Whether shifts are fractions, rather than in the target's own units."""

    leaves = ("nominal",)

    def format(self, shift: float, error: float | None = None) -> str:
        """A shift as a percentage or in the target's units, to three digits or to its error's."""
        scale, unit = (100, "%") if self.relative else (1, "")
        if error == math.inf:
            return f"{self.format(shift)} ± ∞"

        def decimals_for(value: float, digits: int) -> int:
            rounded = float(f"{scale * value:.{digits}g}")
            return digits - 1 - math.floor(math.log10(abs(rounded) or 1))

        if max(abs(shift), error or 0) < 1e-13 * abs(self.nominal):
            shift, error = 0.0, error and 0.0  # Only rounding is left.
        decimals = decimals_for(max(abs(shift), error or 0), 3)
        if error:
            decimals = int(np.clip(decimals_for(error, 1), decimals, decimals + 1))
        decimals = int(np.clip(decimals, 0, 4 if unit else 15))
        text = f"{scale * shift:+.{decimals}f}".replace("-", "−")
        return (
            f"{text}{unit}" if error is None else f"({text} ± {scale * error:.{decimals}f}){unit}"
        )

    def quote(self, interval: Interval) -> tuple[str, str]:
        """The correction and the uncertainty, with the same digits. The latter is rounded up."""
        scale, unit = (100, "%") if self.relative else (1, "")
        width = scale * max(interval.half_width, 1e-13 * abs(self.nominal), 1e-15)
        decimals = int(np.clip(2 - math.floor(math.log10(width)), 0, 6 if unit else 15))
        centre = round(scale * interval.centre, decimals) + 0.0
        width += abs(centre - scale * interval.centre)
        width = math.ceil(width * 10**decimals - 1e-6) / 10**decimals
        return f"{centre:+.{decimals}f}{unit}".replace("-", "−"), f"±{width:.{decimals}f}{unit}"


@dataclass(frozen=True, eq=False)
class Outcome(Pytree):
    """What a worst case does to a check or a spectator, on held-out events.

    Each array has one entry for each bin. `nominal` is the simulated value, `shift` the change from
    it, and `error` the statistical error of that shift. A check allows the shifts from `low` to
    `high`, which are infinite for a spectator.
    """

    name: str
    labels: tuple[str, ...]
    """Each bin in words; one empty label where there are no bins."""
    relative: bool
    nominal: np.ndarray
    shift: np.ndarray
    error: np.ndarray
    low: np.ndarray
    high: np.ndarray
    price: np.ndarray | None = None
    """How much the grid's optimum grows for each unit added to the tolerance."""
    is_statistical: bool = False
    """Whether it is a statistical check, whose `low` and `high` are only its wide stand-ins."""

    leaves = ("nominal", "shift", "error", "low", "high", "price")


@dataclass(frozen=True, eq=False)
class Side(Pytree):
    """The answer in one direction. Each figure is a shift of the target from its simulated value.

    Attributes:
        found: the shift that `w` causes on held-out events, with every check passing on them.
        found_error: its statistical error, from the finite size of the simulation.
        w: the worst case that was found, as a function of any events.
        checks: what `w` does to each check.
        spectators: what `w` does to each spectator.
        limit: the shift that no mismodelling of the stated kind exceeds on the simulated events, or
            None where none is proved.
        limit_error: its statistical error.
        linearised: for a nonlinear problem, the worst case of a local search on all the events. It
            is no proof.
        linearised_error: its statistical error.
        proof: the certificate whose cost is the limit.
        history: the neural advocate's estimate of the shift at each training step.
        notes: those of the result's notes that concern this direction.
    """

    found: float
    found_error: float
    w: Weighting = field(repr=False)
    checks: tuple[Outcome, ...] = field(repr=False)
    spectators: tuple[Outcome, ...] = field(default=(), repr=False)
    limit: float | None = None
    limit_error: float | None = None
    linearised: float | None = None
    linearised_error: float | None = None
    proof: Proof | GridProof | None = field(default=None, repr=False)
    history: np.ndarray | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)

    # The proof stays static: rounded to float32, it would no longer give the limit.
    leaves = (
        *("found", "found_error", "limit", "limit_error", "linearised", "linearised_error"),
        *("w", "checks", "spectators", "history"),
    )

    @property
    def slack(self) -> float | None:
        """The most by which the limit can lie beyond the true worst case on the same events."""
        return self.proof.slack if isinstance(self.proof, Proof) else None


@dataclass(frozen=True, eq=False)
class Result(Pytree):
    """How far the target can move down and up, as `bound` returns it. Print it to read it.

    It is a pytree of its figures and worst cases. The proofs are static, and so never rounded.

    Attributes:
        target: the target's name and simulated value.
        down: the answer downwards, or None if that direction was not asked for.
        up: the same upwards.
        method: "exact", "neural" or "paper".
        assumptions: the conditions under which the figures hold, in words.
        notes: what a reader must know before quoting the figures.
        mismodelled: what the problem takes to be mismodelled, unless that is the efficiency alone.
        interval: the figure to quote. It is None without a limit, where the data refute the
            assumptions, and where the weights allow no honest error; a note then says why.
        agreement: how well the statistical checks fit the assumptions, if there are any.
        bins: for a binned target, a result for each bin. The other figures are then those of all
            the bins together.
        variations: for a binned target with an interval in every bin, how they move together.
    """

    target: Target
    down: Side | None
    up: Side | None
    method: str
    assumptions: tuple[str, ...] = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    mismodelled: tuple[str, ...] = field(default=(), repr=False)
    interval: Interval | None = None
    agreement: Agreement | None = field(default=None, repr=False)
    bins: tuple["Result", ...] = field(default=(), repr=False)
    variations: Variations | None = field(default=None, repr=False)

    leaves = ("target", "down", "up", "interval", "bins")

    @property
    def sides(self) -> Mapping[Direction, Side]:
        """The directions that were asked for."""
        both = zip(DIRECTIONS, (self.down, self.up), strict=True)
        return {direction: side for direction, side in both if side is not None}

    @property
    def has_estimated_limit(self) -> bool:
        """Whether it was saved in format 1 with a limit, which was then no proof."""
        return any(isinstance(side.proof, GridProof) for side in self.sides.values())

    @property
    def failed_checks(self) -> tuple[str, ...]:
        """The names of the hard checks that the simulation fails as it is."""
        checks = (c for c in next(iter(self.sides.values())).checks if not c.is_statistical)
        return tuple(each.name for each in checks if np.any((each.low > 0) | (each.high < 0)))

    @property
    def headline(self) -> str:
        """What to quote, what was found and proved, and the condition under which that holds."""
        if self.agreement and self.agreement.is_refuted:
            return (
                f"The data refute the assumptions (p = {self.agreement.p_value:.2g}), so there is "
                f"no interval to quote for {self.target.name}. Widen the range or the slopes, add "
                "a feature, or look for a fault in the checks."
            )
        return " ".join(filter(None, (self._quotation(), self._bracket())))

    def _quotation(self) -> str:
        if (interval := self.interval) is None:
            is_heavy = any(side.limit_error == math.inf for side in self.sides.values())
            return (
                "There is no interval to quote, since the weights have too heavy a tail." * is_heavy
            )
        level, name = f"At {100 * interval.cl:g}% confidence", self.target.name
        if interval.is_two_sided:
            return "{}, correct {} by {} and assign {}.".format(
                level, name, *self.target.quote(interval)
            )
        word, end = ("most", interval.high) if self.up else ("least", interval.low)
        return f"{level}, the shift of {name} is at {word} {self._show(end)}."

    def _bracket(self) -> str:
        sides, show = list(self.sides.values()), self._show
        found = " or ".join(show(side.found) for side in sides)
        sentence = f"With every check passing, {self.target.name} can be shifted by {found}"
        if failed := list(map(repr, self.failed_checks)):
            sentence = (
                f"The simulation as it is (w = 1) fails the check{'s' * (len(failed) > 1)} "
                f"{listed(failed)}, so these figures hold a correction as well as an uncertainty. "
                + sentence
            )
        limits = [show(side.limit) for side in sides if side.limit is not None]
        if len(limits) == len(sides) and self.has_estimated_limit:
            sentence += f", and by an estimate that may be too small up to {' or '.join(limits)},"
        elif len(limits) == len(sides):
            sentence += f", but not beyond {' or '.join(limits)},"
        else:
            sentence += ", and perhaps by more: this is only a floor, and it holds"
        if self.mismodelled:
            return (
                f"{sentence} if nothing but {listed(list(self.mismodelled))} is mismodelled, in "
                "the stated way and within the stated bounds."
            )
        held = "" if self.method == "paper" else ", within the stated range and slopes"
        return f"{sentence} if the efficiency is mismodelled in the stated features alone{held}."

    @property
    def findings(self) -> tuple[str, ...]:
        """Sentences on the interval's causes, on each bin, and on how well the data fit."""
        return findings(self.target, self.interval, self.agreement, self.bins)

    def table(self) -> list[list[str]]:
        """Return rows of text: the headings, then the figures with their statistical errors."""
        rows = [["", *self.sides]]
        for kind in ("found", "limit", "linearised"):
            pairs = [(getattr(s, kind), getattr(s, f"{kind}_error")) for s in self.sides.values()]
            if kind != "linearised" or any(shift is not None for shift, _ in pairs):
                cells = ["none" if s is None else self._show(s, e) for s, e in pairs]
                rows.append([kind, *cells])
        if any(side.slack is not None for side in self.sides.values()):
            slacks = (side.slack for side in self.sides.values())
            cells = ["unknown" if s is None else self._show(s).lstrip("+") for s in slacks]
            rows.insert(3, [SLACK, *cells])
        return rows

    def _show(self, shift: float, error: float | None = None) -> str:
        """Where the target can move only one way, the other's figure is the solver's residue."""
        if max(abs(shift), error or 0) < 1e-5 * max(abs(s.found) for s in self.sides.values()):
            shift, error = 0.0, error and 0.0
        return self.target.format(shift, error)

    def __str__(self) -> str:
        rows = ["  " + "".join(f"{cell:<18}  " for cell in row).rstrip() for row in self.table()]
        parts = [self.headline, "\n".join(rows)]
        sections = {"Interval": self.findings, "Assumptions": self.assumptions, "Notes": self.notes}
        for title, lines in sections.items():
            if lines:
                parts.append("\n- ".join([f"{title}:", *lines]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Iterable[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *body = self.table()
        rows = [tagged("th", head), *(tagged("td", row) for row in body)]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        conditions = tagged("li", (*self.findings, *self.assumptions, *self.notes))
        return f"{tagged('p', [self.headline])}<table>{table}</table><ul>{conditions}</ul>"
