"""The layout of a CSV file, where users state it."""

from typing import Annotated, Literal

from pydantic import Field

from diffadvocate.io.section import Section


class CsvDialect(Section):
    """What the CSV reader is told, and so does not have to find out."""

    separator: Annotated[str, Field(min_length=1, max_length=4)] | None = None
    decimal: Literal[".", ","] = "."
    skip_rows: Annotated[int, Field(ge=0, le=10**9)] | None = None
    comment: Annotated[str, Field(max_length=1)] = ""
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    names: Annotated[list[str], Field(min_length=1)] | None = None
