"""The keys of the analysis file, and the types of their values."""

import re
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from diffadvocate.errors import InputError
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.expressions.syntax import parse
from diffadvocate.io.section import Section


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _parsed(text: str) -> str:
    parse(text)
    return text.strip()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _not_nan(value: float) -> float:
    if value != value:
        raise ValueError("It must be a number, not nan.")
    return value


Expression = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_parsed)]
OptionalExpression = Annotated[Expression | None, BeforeValidator(lambda v: None if v == "" else v)]
Number = Annotated[float, AfterValidator(_not_nan)]
Names = Annotated[list[str], BeforeValidator(_listed)]
PerBin = Annotated[list[Number], BeforeValidator(_listed), Field(min_length=1)]


class ApplySection(Section):
    """Every key but `map` is a feature of that map."""

    model_config = pydantic.ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Expression]

    map: str | None = None


class ChannelSection(Section):
    files: Annotated[Names, Field(min_length=1)]
    tree: str | None = None
    csv: CsvDialect | None = None
    cut: OptionalExpression = None
    weight: OptionalExpression = None
    define: dict[str, Expression] = {}
    apply: Annotated[list[ApplySection], BeforeValidator(_listed)] | None = None


class MapSection(Section):
    features: Names | None = None
    range: list[Number]
    max_slope: dict[str, Number] = {}
    resolution: dict[str, Number] = {}


class BinsSection(Section):
    of: Expression
    edges: list[Number] | None = None
    count: int | None = None


class MeasurementSection(Section):
    name: str | None = None
    channel: Annotated[Names, Field(min_length=1)]
    relative_to: Names = []
    mean: Expression | None = None
    observable: str | None = None
    bins: Annotated[list[BinsSection], BeforeValidator(_listed)] = []
    per_bin: bool = False


class CheckSection(MeasurementSection):
    tolerance: PerBin | None = None
    interval: list[PerBin] | None = None
    observed: PerBin | None = None
    error: PerBin | None = None
    n_sigma: Annotated[Number, Field(gt=0)] | None = None


class AnalysisFile(Section):
    channels: Annotated[dict[str, ChannelSection], Field(min_length=1)]
    define: dict[str, Expression] = {}
    features: dict[str, Expression] = {}
    mismodelling: MapSection | None = None
    maps: dict[str, MapSection] = {}
    target: MeasurementSection
    checks: Annotated[list[CheckSection], BeforeValidator(_listed)] = []
    spectators: Annotated[list[MeasurementSection], BeforeValidator(_listed)] = []
    candidates: Annotated[list[CheckSection], BeforeValidator(_listed)] = []


_EXAMPLES = {
    "channels": '[channels.signal] with files = "signal.root"',
    "files": 'files = "mc/signal_*.root"',
    "target": '[target] with channel = "signal"',
    "channel": 'channel = "signal"',
    "range": "range = [0.0, 2.0]",
    "max_slope": "max_slope = { pt = 0.25 }",
    "resolution": "resolution = { pt = 0.5 }",
    "bins": 'bins = { of = "pt", count = 8 }',
    "of": 'of = "pt"',
    "tolerance": "tolerance = 0.03",
    "interval": "interval = [-0.01, 0.03]",
    "features": '[features] with pt = "mu_PT"',
    "csv": 'csv = { separator = ";", decimal = ",", skip_rows = 1 }',
}
_TYPE_WORDS = {
    "dict_type": "a table",
    "model_type": "a table",
    "list_type": "a list",
    "string_type": "text in quotes",
    "float_type": "a number",
    "int_type": "a whole number",
    "bool_type": "true or false",
}


def parse_analysis(text: str) -> AnalysisFile:
    try:
        return AnalysisFile.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"This is not valid TOML: {error}.{_line_at(error, text)}") from error
    except RecursionError as error:
        raise InputError("Its brackets nest too deeply for an analysis file.") from error
    except pydantic.ValidationError as error:
        raise InputError(_explained(error.errors()[0])) from error


def _line_at(error: tomllib.TOMLDecodeError, text: str) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
    return f"\n  {line}\nText goes in straight quotes, and numbers look like 0.03." if line else ""


def _explained(fault: Mapping[str, Any]) -> str:
    key = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in fault["loc"])
    key = key.removeprefix(".")
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    last = next(part for part in reversed(fault["loc"]) if isinstance(part, str))
    example = f" For example: {_EXAMPLES[last]}" if last in _EXAMPLES else ""
    if fault["type"] == "missing":
        return f"{key} is missing.{example}"
    if fault["type"] in _TYPE_WORDS:
        found = repr(fault["input"])[:60]
        return f"{key} must be {_TYPE_WORDS[fault['type']]}, not {found}.{example}"
    return f"{key}: {fault['msg']}.{example}"
