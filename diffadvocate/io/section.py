"""A table of settings that users write, and the types of its values."""

from collections.abc import Callable
from typing import Annotated, Any, Union

import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, GetPydanticSchema, Tag

from diffadvocate.errors import unknown_name


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config.get("extra") != "allow":
            for key in table:
                if key not in cls.model_fields:
                    raise unknown_name("key", key, cls.model_fields)
        return table


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _not_nan(value: float) -> float:
    if value != value:
        raise ValueError("It must be a number, not nan.")
    return value


Number = Annotated[float, AfterValidator(_not_nan)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[list[str], BeforeValidator(listed)]
FORM_MARK = "\0"
"""Starts the tag of a form, which pydantic puts among the keys of a fault's place."""


def one_of(forms: dict[Any, Any], choose: Callable[[Any], Any]) -> GetPydanticSchema:
    """Validates a value only as the form that it looks like, so that one fault gives one error."""
    tagged = tuple(Annotated[form, Tag(f"{FORM_MARK}{key}")] for key, form in forms.items())
    chooser = Discriminator(lambda value: f"{FORM_MARK}{choose(value)}")
    union: Any = Union[tagged]  # noqa: UP007
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(Annotated[union, chooser]))


def either(plain: Any, other: Any, shape: type = dict) -> GetPydanticSchema:
    """The form `other` for a value of the type `shape`, and else `plain`."""
    return one_of({False: plain, True: other}, lambda value: isinstance(value, shape))
