"""What an output may replace: never an input, and another file only on request."""

import os
from collections.abc import Iterable
from pathlib import Path

from diffadvocate.errors import InputError


def destination(path: str | os.PathLike[str]) -> Path:
    """Where a write would land. `new/../s.csv` names nothing yet, but writing makes `new`."""
    return Path(os.path.realpath(Path(path).parent), Path(path).name)


def is_taken(path: str | os.PathLike[str]) -> bool:
    return os.path.lexists(destination(path))


def is_same_file(out: Path, other: Path) -> bool:
    """Under any spelling, and through symbolic and hard links."""
    out = destination(out)
    return os.path.exists(out) and os.path.exists(other) and out.samefile(other)


def require_no_input(out: Path, inputs: Iterable[Path]) -> None:
    for each in inputs:
        if is_same_file(out, each):
            raise InputError(
                f"{out} is the input {each}, which would be lost. Give --out another name."
            )


def require_replaceable(out: str | os.PathLike[str], overwrite: bool) -> None:
    if is_taken(out) and not overwrite:
        raise InputError(f"{out} exists already. Give --out another name, or add --overwrite.")
