"""Variations as the modifiers of a pyhf workspace."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.export.nuisances import (
    DEFAULT_NAME,
    Nuisances,
    require_no_repeat,
    sample_list,
)


class _Part(pydantic.BaseModel, strict=True):
    """Only what an export reads or extends is checked. The rest is pyhf's to judge."""


class _Named(_Part):
    name: str


class _Templates(_Part):
    hi_data: list[float] = pydantic.Field(default_factory=list)


class _Modifier(_Named):
    data: _Templates | list[float] | None = None


class _Sample(_Named):
    data: list[pydantic.FiniteFloat]
    modifiers: list[_Modifier]


class _Channel(_Named):
    samples: list[_Sample]


class _Config(_Part):
    parameters: list[_Named]


class _Measurement(_Part):
    config: _Config


class _Workspace(_Part):
    channels: list[_Channel]
    measurements: list[_Measurement] = pydantic.Field(min_length=1)


def export_pyhf(
    result: Result,
    workspace: dict[str, Any],
    samples: str | Sequence[str],
    *,
    name: str = DEFAULT_NAME,
) -> dict[str, Any]:
    """Return a copy of a pyhf workspace in which samples carry all the bias that can hide.

    Each variation becomes a `histosys`. A correction becomes one more, fixed at +1, unless it is
    so small that slightly wider variations hold it. Nothing that was there is changed.

    Args:
        result: that of a relative target with the samples' bins, such as an efficiency.
        workspace: as read from its JSON file, or a `pyhf.Workspace`.
        samples: one or several, as "CHANNEL/SAMPLE". They share the nuisance parameters.
        name: the nuisance parameters are `name_1`, `name_2`, … and `name_correction`.
    """
    nuisances = Nuisances.of(result, name)
    _require_workspace(workspace)
    # Unlike a deep copy, this also parts the lists that samples built in Python may share.
    new = json.loads(json.dumps(workspace))
    configs = [measurement["config"] for measurement in new["measurements"]]
    labelled = [(f"{c['name']}/{s['name']}", s) for c in new["channels"] for s in c["samples"]]
    chosen = {label: _find(label, labelled) for label in sample_list(samples)}
    nuisances.require_unused(each["name"] for _, s in labelled for each in s["modifiers"])
    nuisances.require_unused(each["name"] for config in configs for each in config["parameters"])
    shifts = dict(zip(nuisances.names, nuisances.shapes, strict=True))
    if nuisances.correction.any():
        shifts[nuisances.correction_name] = nuisances.correction
        for config in configs:
            # With its constraint centred there too, the fixed parameter adds no pull.
            fixed = {"inits": [1.0], "auxdata": [1.0], "fixed": True}
            config["parameters"].append({"name": nuisances.correction_name, **fixed})
    for label, sample in chosen.items():
        yields = np.array(sample["data"], float)
        nuisances.require_fitting(label, yields)
        require_no_repeat(label, [yields * (1 + s) for s in shifts.values()], _upwards(sample))
        sample["modifiers"] += [_histosys(each, yields, shift) for each, shift in shifts.items()]
    return new


def read_workspace(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not JSON: {error}.") from error


def _require_workspace(workspace: Any) -> None:
    try:
        _Workspace.model_validate(workspace)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        cause = "expected an object" if first["type"] == "model_type" else first["msg"].lower()
        raise InputError(f"This is no pyhf workspace: at {place}, {cause}.") from error


def _find(label: str, labelled: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Whole labels are compared, since both names may hold a slash."""
    matches = [sample for each, sample in labelled if each == label]
    if not matches:
        raise unknown_name("channel or sample", label, (each for each, _ in labelled))
    if len(matches) > 1:
        raise InputError(f"{label!r} names {len(matches)} samples. Rename all but one.")
    return matches[0]


def _upwards(sample: Mapping[str, Any]) -> dict[str, Sequence[float]]:
    shaped = (each for each in sample["modifiers"] if isinstance(each.get("data"), dict))
    return {each["name"]: each["data"].get("hi_data", []) for each in shaped}


def _histosys(name: str, yields: np.ndarray, shift: np.ndarray) -> dict[str, Any]:
    """pyhf adds up their differences from the nominal, and symmetric ones are exactly linear."""
    ends = {"hi_data": (yields * (1 + shift)).tolist(), "lo_data": (yields * (1 - shift)).tolist()}
    return {"name": name, "type": "histosys", "data": ends}
