"""pydantic's faults, in the words of the analysis file."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from diffadvocate.errors import InputError
from diffadvocate.io.section import FORM_MARK, Section

S = TypeVar("S", bound=Section)

_EXAMPLES = {
    "channels": '[channels.signal] with files = "signal.root"',
    "files": 'files = "mc/signal_*.root"',
    "target": '[target] with channel = "signal"',
    "channel": 'channel = "signal"',
    "range": "range = [0.0, 2.0]",
    "max_slope": "max_slope = { pt = 0.25 }",
    "resolution": "resolution = { pt = 0.5 }",
    "bins": 'bins = { of = "pt", count = 8 }',
    "of": 'of = "pt"',
    "tolerance": "tolerance = 0.03",
    "interval": "interval = [-0.01, 0.03]",
    "features": '[features] with pt = "mu_PT"',
    "table": 'table = { file = "sf.root", name = "ratio", axes = ["eta", "pt"] }',
    "axes": 'axes = ["eta", "pt"]',
    "scale": "scale = { p = 0.001 }",
    "variations": 'variations = [{ input = "syst", up = "up", down = "down" }]',
    "covariance": "covariance = [[1e-4, 2e-5], [2e-5, 1e-4]]",
    "correlation": 'correlation = { "other check" = 0.4 }',
    "each": 'each = "Electron_pt > 20"',
    "hides_in": 'hides_in = "signal"',
    "flat_over": "flat_over = { mass = [5.0, 5.6] }",
    "csv": 'csv = { separator = ";", decimal = ",", skip_rows = 1 }',
}
_TYPE_WORDS = {
    "dict_type": "a table",
    "model_type": "a table",
    "list_type": "a list",
    "string_type": "text in quotes",
    "float_type": "a number",
    "int_type": "a whole number",
    "bool_type": "true or false",
}


def validated(section: type[S], table: Mapping[str, Any]) -> S:
    try:
        return section.model_validate(table)
    except pydantic.ValidationError as error:
        raise InputError(_explained(error.errors()[0])) from error


def _explained(fault: Mapping[str, Any]) -> str:
    parts = [part for part in fault["loc"] if not str(part).startswith(FORM_MARK)]
    key = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in parts)
    key = key.removeprefix(".")
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    last = next(part for part in reversed(parts) if isinstance(part, str))
    example = f" For example: {_EXAMPLES[last]}" if last in _EXAMPLES else ""
    if fault["type"] == "missing":
        return f"{key} is missing.{example}"
    if fault["type"] in _TYPE_WORDS:
        found = repr(fault["input"])[:60]
        return f"{key} must be {_TYPE_WORDS[fault['type']]}, not {found}.{example}"
    return f"{key}: {fault['msg']}.{example}"
