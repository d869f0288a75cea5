"""Words and numbers that the figures and the page share."""

import math

from diffadvocate.advocate.advice.scenarios import Kind
from diffadvocate.advocate.interval.figures import ONE_SIGMA
from diffadvocate.advocate.result import Direction, Result, Target

WORST_CASES: dict[Direction, str] = {"down": "worst case down", "up": "worst case up"}
KINDS: dict[Kind, str] = {
    "limit": "limit",
    "linearised": "linearised, not proved",
    "found": "found, only a floor",
}


def number(value: float, digits: int = 6) -> str:
    """With a true minus sign."""
    return f"{value + 0.0:.{digits}g}".replace("-", "−").replace("inf", "∞")


def shift_text(shift: float, relative: bool, error: float | None = None) -> str:
    """The shift of any measurement, written as a target's is."""
    if not math.isfinite(shift):
        return number(shift)
    return Target("", math.nan, relative).format(shift, error)


def size_text(target: Target, size: float) -> str:
    return target.format(size).lstrip("+")


def level(cl: float) -> str:
    return "68%" if cl == ONE_SIGMA else f"{100 * cl:g}%"


def bin_labels(result: Result) -> list[str]:
    """The bins of a binned target, without the name that they share."""
    return [each.target.name.removeprefix(f"{result.target.name} for ") for each in result.bins]
