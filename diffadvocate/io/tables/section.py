"""Where a table lies, and how it is to be read."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from diffadvocate.errors import InputError
from diffadvocate.io.section import Names, Positive, Section, either, listed
from diffadvocate.io.tables.variation import Variation


class HistogramSection(Section):
    file: str | None = None
    name: str


Histogram = Annotated[
    HistogramSection, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)
]
Axes = Annotated[Names | dict[str, str], either(Names, dict[str, str])]


class TableSection(Section):
    """The arguments of `load_table`."""

    file: str | None = None
    name: str | None = None
    axes: Axes
    data: Histogram | None = None
    simulation: Histogram | None = None
    inputs: dict[str, object] = Field(default_factory=dict)
    variations: Annotated[list[Variation], BeforeValidator(listed)] = Field(default_factory=list)
    error: Positive | None = None
    scale: dict[str, Positive] = Field(default_factory=dict)
    calibration: str | None = None
    in_weights: bool = False
    outside: Literal["nearest", "one"] | None = None

    @pydantic.model_validator(mode="after")
    def _require_one_form(self) -> Self:
        given = [each is not None for each in (self.name, self.data, self.simulation)]
        if given not in ([True, False, False], [False, True, True]):
            raise InputError("A table needs either a `name`, or both `data` and `simulation`.")
        if any(file is None for file, _ in self._places):
            raise InputError('A table needs its file, as in file = "sf.root".')
        return self

    @property
    def _places(self) -> list[tuple[str | None, str]]:
        pair = [
            (each.file or self.file, each.name) for each in (self.data, self.simulation) if each
        ]
        return pair or [(self.file, self.name or "")]

    @property
    def places(self) -> list[tuple[str, str]]:
        """The file and the name of the table, or of those for data and simulation."""
        return [(str(file), name) for file, name in self._places]
