"""A table of settings that users write."""

from typing import Any

import pydantic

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
