"""Variations as histograms and datacard lines for Combine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffadvocate._util.atomic import atomic_path
from diffadvocate._util.overwriting import require_no_input, require_replaceable
from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.export.histograms import (
    Histogram,
    histogram_names,
    read_histograms,
    write_histograms,
)
from diffadvocate.io.export.nuisances import (
    DEFAULT_NAME,
    Nuisances,
    require_no_repeat,
    sample_list,
)


def export_combine(
    result: Result,
    shapes: str | os.PathLike[str],
    samples: str | Sequence[str],
    out: str | os.PathLike[str],
    *,
    name: str = DEFAULT_NAME,
    overwrite: bool = False,
) -> list[str]:
    """Write processes with all the bias that can hide as shape variations, for Combine.

    The new file holds each process's corrected nominal histogram, its own variations with the same
    correction, and a new pair of `Up` and `Down` histograms for each variation of the result.

    Args:
        result: that of a relative target with the histograms' bins, such as an efficiency.
        shapes: a ROOT file with the histograms CHANNEL/PROCESS, CHANNEL_PROCESS or PROCESS.
        samples: one or several, as "CHANNEL/PROCESS". They share the nuisance parameters.
        out: the ROOT file to write.
        name: the nuisance parameters are `name_1`, `name_2`, …
        overwrite: replaces an existing `out`, unless it is `shapes`.

    Returns:
        The lines for the datacard.
    """
    nuisances, shapes, out = Nuisances.of(result, name), Path(shapes), Path(out)
    require_no_input(out, [shapes])
    if out.suffix != ".root":
        raise InputError(f"Combine reads shapes only from a .root file, which {out} is not.")
    present, lines = histogram_names(shapes), []
    histograms: dict[str, Histogram] = {}
    nuisances.require_unused(
        match[1] for each in present if (match := re.search(rf"_({name}_\d+)Up$", each))
    )
    for label in sample_list(samples):
        *_, channel, process = label.split("/")
        nominal = _find(label, [label, f"{channel}_{process}", process], present, shapes)
        suffixes = ["", *_own_suffixes(nominal, present)]
        own = read_histograms(shapes, [nominal + suffix for suffix in suffixes])
        varied = _varied(label, dict(zip(suffixes, own, strict=True)), nuisances)
        histograms |= {label + suffix: each for suffix, each in varied.items()}
        lines.append(f"shapes {process} {channel} {out} {label} {label}_$SYSTEMATIC")
    with atomic_path(out) as temporary:
        write_histograms(temporary, histograms)
        require_replaceable(out, overwrite)
    return lines + [f"{each} shape 1" for each in nuisances.names]


def _find(label: str, spellings: Sequence[str], present: Sequence[str], path: Path) -> str:
    if not re.fullmatch(r"[^\s/]+(/[^\s/]+)+", label):
        raise InputError(f"A datacard cannot hold {label!r}: a name is empty or has a space.")
    for each in spellings:
        if each in present:
            return each
    raise unknown_name("one-dimensional histogram", label, present, str(path))


def _own_suffixes(nominal: str, present: Sequence[str]) -> list[str]:
    """Those of the process's variations. tt_lep_JESUp is not tt's if there is a tt_lep."""
    longer = [each for each in present if each.startswith(f"{nominal}_")]
    varied = [each for each in longer if each.endswith(("Up", "Down"))]
    others = tuple(f"{each}_" for each in longer if each not in varied)
    return [each.removeprefix(nominal) for each in varied if not each.startswith(others)]


def _varied(label: str, own: dict[str, Histogram], nuisances: Nuisances) -> dict[str, Histogram]:
    """By suffix. Left as they were, the old variations would each undo the correction."""
    nominal, correction = own[""], nuisances.correction
    for suffix, histogram in own.items():
        nuisances.require_fitting(label + suffix, histogram.yields)
    _require_same_edges(label, nominal.edges, nuisances.edges)
    # An earlier export would have corrected the nominal too.
    repeats = [nominal.yields * (1 + shape / (1 + correction)) for shape in nuisances.shapes]
    require_no_repeat(label, repeats, {label + s: each.yields for s, each in own.items() if s})
    varied = {suffix: each.shifted(correction) for suffix, each in own.items()}
    for name, shape in zip(nuisances.names, nuisances.shapes, strict=True):
        varied[f"_{name}Up"] = nominal.shifted(correction + shape)
        varied[f"_{name}Down"] = nominal.shifted(correction - shape)
    return varied


def _require_same_edges(label: str, edges: np.ndarray, axes: Sequence[np.ndarray]) -> None:
    """Bins in several axes are unrolled, and the histogram's edges then mean nothing."""
    if len(axes) != 1:
        return
    is_finite, rounding = np.isfinite(axes[0]), 1e-4 * np.diff(edges).min()
    if not np.allclose(edges[is_finite], axes[0][is_finite], rtol=1e-6, atol=rounding):
        raise InputError(
            f"{label!r} has the edges {edges.tolist()}, but the result has {axes[0].tolist()}. "
            "Give the target the histogram's bins, in its unit, and bound it again."
        )
