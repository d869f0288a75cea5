"""The errors that users can cause, and cure."""

import difflib
import unicodedata
from collections.abc import Iterable

# Control and format characters, lone surrogates, and Unicode's own line and paragraph breaks.
_UNSHOWABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")


def escaped(text: str) -> str:
    """With what a terminal would obey or hide spelt out as in Python. Line breaks stay."""
    return "".join(
        ascii(sign)[1:-1] if sign != "\n" and unicodedata.category(sign) in _UNSHOWABLE else sign
        for sign in text
    )


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the cure."""

    def __str__(self) -> str:
        return escaped(super().__str__())


class InfeasibleError(InputError):
    """No mismodelling of the stated kind passes every check."""


class ClusterError(RuntimeError):
    """Another process of the job has failed, or has made a different call than this one."""

    def __str__(self) -> str:
        return escaped(super().__str__())


def unknown_name(kind: str, name: str, known: Iterable[str], where: str = "") -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    names = list(by_lower_case.values())
    if nearest:
        hint = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    else:
        listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        hint = f"Known: {listed or 'none'}."
    return InputError(f"Unknown {kind} {name!r}{f' in {where}' if where else ''}. {hint}")
