"""The edges of a correctionlib correction, read off its nodes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffadvocate.errors import InputError, unknown_name

_Box = dict[str, tuple[float, float]]


def grid_edges(node: Any, axes: Sequence[str], fixed: Mapping[str, Any]) -> list[np.ndarray]:
    """Along each of the inputs `axes`, where the others have their `fixed` values."""
    boxes = list(_boxes(node, dict.fromkeys(axes, (-math.inf, math.inf)), fixed))
    edges = [np.unique([box[axis] for box in boxes]) for axis in axes]
    if len(boxes) != math.prod(len(each) - 1 for each in edges):
        raise InputError(
            f"Its binning in {' and '.join(axes)} is ragged: the edges along one input change with "
            "another. On a common grid, one measurement would count several times. Fix an input "
            "under `inputs`, and give each such part a map of its own."
        )
    return edges


def _boxes(node: Any, box: _Box, fixed: Mapping[str, Any]) -> Iterator[_Box]:
    """The regions within `box` that each have one number."""
    if not isinstance(node, dict):
        yield box
    elif node["nodetype"] == "category":
        yield from _boxes(_chosen(node, fixed), box, fixed)
    elif node["nodetype"] in ("binning", "multibinning"):
        names = node.get("inputs") or [node["input"]]
        axes = zip(names, node["edges"] if "inputs" in node else [node["edges"]], strict=True)
        spans = [[(name, each) for each in _spans(name, edges, fixed)] for name, edges in axes]
        for cell, content in zip(itertools.product(*spans), node["content"], strict=True):
            if (inner := _narrowed(box, cell, fixed)) is not None:
                yield from _boxes(content, inner, fixed)
    else:
        raise InputError(
            f"It holds a {node['nodetype']} node. A table needs one measured number in each bin, "
            "so only binnings and categories are read."
        )


def _chosen(category: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
    name = category["input"]
    choices = {item["key"]: item["value"] for item in category["content"]}
    if (chosen := choices.get(fixed[name], category.get("default"))) is None:
        raise unknown_name("value", str(fixed[name]), map(str, choices), f"its input {name!r}")
    return chosen


def _spans(name: str, edges: Any, fixed: Mapping[str, Any]) -> list[tuple[float, float]]:
    if isinstance(edges, dict):
        edges = np.linspace(edges["low"], edges["high"], edges["n"] + 1)
    edges = list(map(float, edges))
    if name in fixed and not edges[0] <= fixed[name] < edges[-1]:
        raise InputError(
            f"Its bins in {name!r} run from {edges[0]:g} to {edges[-1]:g}, without {fixed[name]}."
        )
    return list(itertools.pairwise(edges))


def _narrowed(
    box: _Box, cell: Sequence[tuple[str, tuple[float, float]]], fixed: Mapping[str, Any]
) -> _Box | None:
    """None if the cell lies outside the box, or misses a fixed value."""
    box = dict(box)
    for name, (low, high) in cell:
        if name in fixed:
            is_met = low <= fixed[name] < high
        else:
            box[name] = max(low, box[name][0]), min(high, box[name][1])
            is_met = box[name][0] < box[name][1]
        if not is_met:
            return None
    return box
