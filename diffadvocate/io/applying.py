"""A saved worst case, applied to the events of any file."""

import os
from collections.abc import Mapping
from typing import Any

import awkward
import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.io.analysis import read_map_inputs
from diffadvocate.io.analysis.schema import parse_analysis
from diffadvocate.io.results import load_with_record
from diffadvocate.problem.channel import CHUNK_EVENTS
from diffadvocate.problem.weighting import Weighting


def worst_case_weights(
    result: str | os.PathLike[str],
    events: str | os.PathLike[str],
    channel: str | None = None,
    *,
    tree: str | None = None,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """`w_down` and `w_up` for every row, in order; NaN where a feature is missing or not finite.

    Args:
        channel: whose definitions and maps the events take. It is needed where channels differ.
    """
    loaded, record = load_with_record(result)
    sides, text = loaded.sides, record.get("provenance", {}).get("analysis")
    if text is None:
        raise InputError(
            f"{result} was not made from an analysis file, so it does not say how to work out the "
            "features. Load it in Python, and call its w on them."
        )
    uses = next(iter(sides.values())).w.applications
    if channel is None:
        sections = parse_analysis(text).channels
        if len({(uses[name], repr(each.define)) for name, each in sections.items()}) > 1:
            raise InputError(
                "The channels differ in their definitions or maps. Say with --channel which "
                f"these events are like: {', '.join(sections)}."
            )
        channel = next(iter(sections))
    inputs = read_map_inputs(text, channel, events, tree=tree, progress=progress)
    if not inputs:
        raise InputError(f"Channel {channel!r} applies no map, so its w is 1. Name another.")
    usable = _usable(inputs, next(iter(sides.values())).w, channel)
    weights = {f"w_{direction}": np.full(len(usable), np.nan) for direction in sides}
    for start in range(0, len(usable), CHUNK_EVENTS):
        rows = start + np.flatnonzero(usable[start : start + CHUNK_EVENTS])
        part = {name: column[rows] for name, column in inputs.items()}
        for direction, side in sides.items():
            weights[f"w_{direction}"][rows] = side.w(part, like=channel)
    return weights


def _usable(inputs: Mapping[str, Any], w: Weighting, channel: str) -> np.ndarray:
    """Whether each row has finite features, in its selected entries too."""
    usable = np.ones(len(next(iter(inputs.values()))), bool)
    for use in w.applications[channel]:
        for feature in w.features[use.map]:
            is_finite = np.isfinite(inputs[use.column(feature)])
            if is_finite.ndim > 1 and isinstance(use.each, str):
                if not awkward.all(awkward.num(is_finite) == awkward.num(inputs[use.each])):
                    raise InputError(
                        f"{use.each!r} and {feature!r} are lists of different lengths."
                    )
                is_finite = is_finite[inputs[use.each]]
            usable &= np.asarray(
                awkward.all(is_finite, axis=1) if is_finite.ndim > 1 else is_finite
            )
    return usable
