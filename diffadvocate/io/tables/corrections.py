"""Tables in correctionlib's JSON. The library gives the values, and the nodes give the edges."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import correctionlib.highlevel
import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.context import located
from diffadvocate.io.events.opening import blaming
from diffadvocate.io.tables.binning import grid_edges
from diffadvocate.io.tables.grid import Grid, same_edges
from diffadvocate.io.tables.variation import Variation

_TYPES: dict[str, tuple[Any, str]] = {
    "string": (str, "text in quotes"),
    "int": (int, "a whole number"),
    "real": (int | float, "a number"),
}


def read_correction(
    path: Path,
    name: str,
    axes: Sequence[str] | None,
    fixed: Mapping[str, Any],
    variations: Sequence[Variation],
) -> Grid:
    """The grid along the inputs `axes`; by default, along the real ones that are not `fixed`."""
    with blaming(path, "correctionlib JSON"):
        text = correctionlib.highlevel.open_auto(str(path))
        corrections = correctionlib.CorrectionSet.from_string(text)
        nodes = {each["name"]: each["data"] for each in json.loads(text)["corrections"]}
    if name not in nodes:
        raise unknown_name("correction", name, nodes, str(path))
    correction = corrections[name]
    types = {each.name: each.type for each in correction.inputs}
    along = axes or [each for each in types if types[each] == "real" and each not in fixed]

    def tabulated(changes: Mapping[str, Any]) -> Grid:
        given = _checked({**fixed, **changes}, along, types)
        edges = grid_edges(nodes[name], along, given)
        points = np.meshgrid(*map(_inner_points, edges), indexing="ij")
        given |= dict(zip(along, points, strict=True))
        return Grid(edges, np.asarray(correction.evaluate(*(given[each] for each in types))), None)

    with located(f"The correction {name!r} of {path}"):
        nominal = tabulated({})
        if len(shifts := {each.label: each for each in variations}) < len(variations):
            raise InputError("A variation is named twice.")
        sizes = {label: _shift(each, nominal, tabulated) for label, each in shifts.items()}
    independent = [sizes[label] for label, each in shifts.items() if not each.correlated]
    return nominal._replace(
        errors=np.hypot.reduce([0 * nominal.values, *independent]) if shifts else None,
        correlated={label: sizes[label] for label, each in shifts.items() if each.correlated},
    )


def _checked(
    fixed: Mapping[str, Any], axes: Sequence[str], types: Mapping[str, str]
) -> dict[str, Any]:
    for name in (*fixed, *axes):
        if name not in types:
            raise unknown_name("input", name, types)
    if not axes:
        raise InputError("None of its real inputs is left to be an axis.")
    for name, kind in types.items():
        python_type, words = _TYPES[kind]
        if name in axes and (name in fixed or kind != "real"):
            raise InputError(f"Its input {name!r} is fixed or not real, so it cannot be an axis.")
        if name not in axes and not isinstance(fixed.get(name), python_type):
            raise InputError(f"Its input {name!r} needs a value under `inputs`: {words}.")
    return {name: float(x) if types[name] == "real" else x for name, x in fixed.items()}


def _inner_points(edges: np.ndarray) -> np.ndarray:
    finite = edges[np.isfinite(edges)]
    edges = edges.clip(finite.min(initial=0) - 1, finite.max(initial=0) + 1)
    return (edges[:-1] + edges[1:]) / 2


def _shift(
    variation: Variation, nominal: Grid, tabulated: Callable[[Mapping[str, Any]], Grid]
) -> np.ndarray:
    """In each bin, the larger of the two sides, with the sign of the way up."""

    def values(choice: str | int, are_errors: bool) -> np.ndarray:
        varied = tabulated({variation.input: choice})
        if not same_edges(varied.edges, nominal.edges):
            raise InputError(f"Its variation {choice!r} has other edges than its nominal values.")
        is_filled = nominal.values > 0
        if (np.mean(varied.values[is_filled] < nominal.values[is_filled] / 2) > 0.5) != are_errors:
            holds, key = ("varied values", "up") if are_errors else ("errors", "error")
            raise InputError(f"Its variation {choice!r} seems to hold {holds}. Name it as `{key}`.")
        if np.array_equal(varied.values, nominal.values):
            raise InputError(f"Its variation {choice!r} equals its nominal values. Is it misspelt?")
        return varied.values

    if variation.error is not None:
        return values(variation.error, are_errors=True)
    up, down = (
        0.0 if choice is None else values(choice, are_errors=False) - nominal.values
        for choice in (variation.up, variation.down)
    )
    return np.copysign(np.maximum(np.abs(up), np.abs(down)), np.subtract(up, down))
