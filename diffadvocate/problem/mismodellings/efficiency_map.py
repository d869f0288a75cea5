"""A mismodelled efficiency."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from diffadvocate._util.inputs import is_traced
from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.mismodellings.protocol import Allowed, Change, Companion
from diffadvocate.problem.mismodellings.smooth import Smooth
from diffadvocate.problem.mismodellings.table import Table

HIGHEST = 10_000


@dataclass(frozen=True, eq=False)
class Map(Smooth):
    """A mismodelled efficiency: any function w of some features, within a range and slopes.

    w is the true efficiency over the simulated one. A continuous feature with neither a slope nor a
    resolution leaves the bias without a limit.

    Args:
        features: the columns that w may depend on. To leave one out is to state a slope of zero.
        range: the lowest and the highest w.
        max_slope: the largest |∂w/∂x| for each feature x, in that feature's units.
        resolution: for each feature, w is linear between whole multiples of this spacing.
        table: a measurement of w in bins. The range and the slopes still bound the whole of w, and
            not its difference from the table.

    Example:
        >>> Map(["pt", "eta"], range=(0.5, 1.5), max_slope={"pt": 0.1, "eta": 0.2}).slopes
        (0.1, 0.2)
    """

    _: KW_ONLY
    table: Table | None = None

    kind = "w"
    subject = "the efficiency"
    label = "true / simulated"
    unchanged = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.table, Table | None):
            raise InputError("A map's table must be a Table. For a file, use load_table.")
        if self.table and not is_traced(self.allowed):
            self.table.require_fit(self.allowed)

    def apply(self, values: Any, events: Events) -> Change:
        return Change(values)

    def companion(self, name: str, channels: Mapping[str, Channel]) -> Companion | None:
        return self.table.companion(name, self.allowed, channels) if self.table else None

    def _require_sound_range(self, low: float, high: float) -> None:
        require_factor_range(low, high)


def require_factor(name: str, allowed: Allowed) -> None:
    """The proofs take a factor on the weights to be 1 in the simulation, and never negative."""
    if is_traced(allowed):
        return
    if allowed.unchanged != 1:
        raise InputError(
            f"The values of {name!r} multiply the weights, so its `unchanged` must be 1, not "
            f"{allowed.unchanged:g}."
        )
    require_factor_range(*map(float, allowed.range))


def require_factor_range(low: float, high: float) -> None:
    if not 0 <= low <= 1 <= high <= HIGHEST:
        raise InputError(
            f"The range {[low, high]} must lie within 0 and {HIGHEST:,}, and hold 1: "
            "a map is true over simulated, so ±10% is [0.9, 1.1]."
        )
