"""The rules that settings must keep, and the errors that name them."""

import dataclasses
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args

from diffadvocate.errors import InputError, unknown_name


class Rule(NamedTuple):
    """What one number must be.

    >>> POSITIVE.check(radius=-1)
    Traceback (most recent call last):
    diffadvocate.errors.InputError: radius must be a positive number, not -1.
    """

    wording: str
    holds: Callable[[Any], Any]

    def check(self, **settings: Any) -> None:
        for name, value in settings.items():
            is_number = isinstance(value, Real) or getattr(value, "shape", None) == ()
            if not (is_number and self.holds(value)):
                raise InputError(f"{name} {self.wording}, not {value!r}.")

    def check_fields(self, settings: Any, *names: str) -> None:
        """These fields of a dataclass. One may be None if its annotation says so."""
        types = {field.name: get_args(field.type) for field in dataclasses.fields(settings)}
        for name in names:
            if (value := getattr(settings, name)) is not None or type(None) not in types[name]:
                self.check(**{name: value})


def whole(least: int, most: float = math.inf) -> Rule:
    return Rule(
        f"must be a whole number from {least} " + ("up" if most == math.inf else f"to {most}"),
        lambda value: isinstance(value, Integral) and least <= int(value) <= most,
    )


def within(low: float, high: float) -> Rule:
    return Rule(f"must lie from {low:g} to {high:g}", lambda value: low <= value <= high)


def one_of(kind: str, name: Any, choices: Collection[str]) -> None:
    if not (isinstance(name, str) and name in choices):
        raise unknown_name(kind, str(name), choices)


COUNT = whole(1)
POSITIVE = Rule("must be a positive number", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("must be 0 or more", lambda value: 0 <= value < math.inf)
CEILING = Rule("must be above 0, or infinite", lambda value: value > 0)
SHARE = Rule("is a share, from 0 to below 1", lambda value: 0 <= value < 1)
EFFICIENCY = Rule("must be above 0 and at most 1", lambda value: 0 < value <= 1)
FRACTION = Rule("must lie between 0 and 1", lambda value: 0 < value < 1)
