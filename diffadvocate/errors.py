"""The errors that users can cause, and cure."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the cure."""


class InfeasibleError(InputError):
    """No mismodelling of the stated kind passes every check."""


class ClusterError(RuntimeError):
    """Another process of the job has failed, or has gone another way."""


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
