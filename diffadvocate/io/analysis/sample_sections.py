"""The keys that name some events: of a channel, of a check's data, and of a template."""

from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.expressions.syntax import parse
from diffadvocate.io.section import Names, Section, either, listed


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _parsed(text: str) -> str:
    parse(text)
    return text.strip()


Expression = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_parsed)]
OptionalExpression = Annotated[Expression | None, BeforeValidator(lambda v: None if v == "" else v)]


class SampleSection(Section):
    files: Annotated[Names, Field(min_length=1)]
    tree: str | None = None
    csv: CsvDialect | None = None
    cut: OptionalExpression = None
    weight: OptionalExpression = None
    define: dict[str, Expression] = {}


class ApplySection(Section):
    """Every further key is a feature of that map, or another column that it reads."""

    model_config = pydantic.ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Expression]

    map: str | None = None
    each: Annotated[str | bool, either(Expression, bool, bool)] = False


class ChannelSection(SampleSection):
    apply: Annotated[list[ApplySection], BeforeValidator(listed)] | None = None
