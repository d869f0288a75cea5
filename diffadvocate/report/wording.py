"""Words and numbers that the figures and the page share."""

import math

from diffadvocate.advocate.advice.scenarios import Kind
from diffadvocate.advocate.result import Direction, Target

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
