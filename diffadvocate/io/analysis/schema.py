"""The keys of the analysis file, and the types of their values."""

import re
import tomllib
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from diffadvocate.errors import InputError
from diffadvocate.io.analysis.map_sections import AnyMapSection, MapSection
from diffadvocate.io.analysis.sample_sections import ChannelSection, Expression, SampleSection
from diffadvocate.io.explaining import validated
from diffadvocate.io.section import Names, Number, Section, either, listed, one_of


def _is_by_channel(data: Any) -> bool:
    return isinstance(data, dict) and {type(each) for each in data.values()} == {dict}


PerBin = Annotated[list[Number], BeforeValidator(listed), Field(min_length=1)]
Coefficients = Annotated[float | list[PerBin], either(Number, list[PerBin], list)]
Data = Annotated[
    SampleSection | dict[str, SampleSection],
    one_of({False: SampleSection, True: dict[str, SampleSection]}, _is_by_channel),
]


class BinsSection(Section):
    of: Expression
    edges: list[Number] | None = None
    count: int | None = None
    channels: Names | None = None


class MeasurementSection(Section):
    name: str | None = None
    channel: Annotated[Names, Field(min_length=1)]
    relative_to: Names = []
    mean: Expression | None = None
    observable: str | None = None
    bins: Annotated[list[BinsSection], BeforeValidator(listed)] = []
    per_bin: bool = False


class CheckSection(MeasurementSection):
    tolerance: PerBin | None = None
    interval: list[PerBin] | None = None
    observed: PerBin | None = None
    error: PerBin | None = None
    covariance: Annotated[list[PerBin] | str, either(list[PerBin], str, str)] | None = None
    correlation: dict[str, Coefficients] | None = None
    data: Data | None = None
    n_sigma: Annotated[Number, Field(gt=0)] | None = None


class AnalysisFile(Section):
    channels: Annotated[dict[str, ChannelSection], Field(min_length=1)]
    define: dict[str, Expression] = {}
    features: dict[str, Expression] = {}
    mismodelling: AnyMapSection | None = None
    maps: dict[str, AnyMapSection] = {}
    target: MeasurementSection
    checks: Annotated[list[CheckSection], BeforeValidator(listed)] = []
    spectators: Annotated[list[MeasurementSection], BeforeValidator(listed)] = []
    candidates: Annotated[list[CheckSection], BeforeValidator(listed)] = []

    def placed_maps(self) -> dict[str, MapSection]:
        """By their places in the file."""
        named = {f"maps.{name}": section for name, section in self.maps.items()}
        return named | ({"mismodelling": self.mismodelling} if self.mismodelling else {})

    def placed(self, *roles: str) -> dict[str, Any]:
        """The sections in lists such as "checks", by their places in the file."""
        numbered = ((role, *each) for role in roles for each in enumerate(getattr(self, role), 1))
        return {f"{role} #{number}": section for role, number, section in numbered}


def parse_analysis(text: str) -> AnalysisFile:
    try:
        return validated(AnalysisFile, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"This is not valid TOML: {error}.{_line_at(error, text)}") from error
    except RecursionError as error:
        raise InputError("Its brackets nest too deeply for an analysis file.") from error


def _line_at(error: tomllib.TOMLDecodeError, text: str) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
    return f"\n  {line}\nText goes in straight quotes, and numbers look like 0.03." if line else ""
