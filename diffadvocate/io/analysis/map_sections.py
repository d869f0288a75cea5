"""The keys of each kind of mismodelling."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from diffadvocate.errors import unknown_name
from diffadvocate.io.analysis.sample_sections import Expression, SampleSection
from diffadvocate.io.section import Names, Number, Section, either, listed, one_of
from diffadvocate.io.tables.section import TableSection


class MapSection(Section):
    kind: str = "efficiency"
    features: Names | None = None
    range: list[Number]
    max_slope: dict[str, Number] = {}
    resolution: dict[str, Number] = {}


class EfficiencySection(MapSection):
    table: TableSection | None = None


class MovingSection(MapSection):
    of: Annotated[list[Expression], BeforeValidator(listed), Field(min_length=1)]
    channels: Names | None = None
    natural_edges: bool = False
    unmoved: Annotated[list[Expression], BeforeValidator(listed)] = []


class ShiftSection(MovingSection):
    times: Expression | None = None


class WideningSection(MovingSection):
    about: Annotated[float | str, either(Number, Expression, str)]


class BackgroundSection(MapSection):
    hides_in: str
    like: SampleSection | None = None
    flat_over: dict[str, list[Number]] | None = None
    max_fraction: Number | None = None


class SpectrumSection(MapSection):
    channel: str
    generated: SampleSection | None = None


_KINDS = {
    "efficiency": EfficiencySection,
    "scale": ShiftSection,
    "shift": ShiftSection,
    "widening": WideningSection,
    "background": BackgroundSection,
    "spectrum": SpectrumSection,
}


def _kind(table: Any) -> str:
    return str(table.get("kind", "efficiency")) if isinstance(table, dict) else "efficiency"


def _of_known_kind(table: Any) -> Any:
    if _kind(table) not in _KINDS:
        raise unknown_name("kind", _kind(table), _KINDS)
    return table


AnyMapSection = Annotated[MapSection, one_of(_KINDS, _kind), BeforeValidator(_of_known_kind)]
