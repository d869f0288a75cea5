"""A named variation of a correctionlib correction."""

from typing import Self

import pydantic

from diffadvocate.errors import InputError
from diffadvocate.io.section import Section


class Variation(Section):
    """Other values of one input, at which a correction gives a varied table, or its errors."""

    input: str
    up: str | int | None = None
    down: str | int | None = None
    error: str | int | None = None
    correlated: bool = False
    """Whether it moves all bins together."""

    @pydantic.model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if (self.error is None) == (self.up is None and self.down is None):
            raise InputError(
                "A variation needs either `up` and `down`, which name varied tables, or `error`, "
                "which names a table of errors."
            )
        return self

    @property
    def label(self) -> str:
        names = (each for each in (self.up, self.down, self.error) if each is not None)
        return f"{self.input} = {' or '.join(map(str, names))}"
