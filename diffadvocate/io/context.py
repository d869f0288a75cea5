"""Saying where in a user's input an error lies."""

from collections.abc import Iterator
from contextlib import contextmanager

from diffadvocate.errors import InputError


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file or a key, before the message of any InputError."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",) if place else error.args
        raise
