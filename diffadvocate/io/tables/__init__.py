"""Loading a measured table of an efficiency."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.events.paths import find_file
from diffadvocate.io.explaining import validated
from diffadvocate.io.tables.grid import Grid
from diffadvocate.io.tables.section import TableSection
from diffadvocate.problem.mismodellings.table import Table


def load_table(
    file: str | os.PathLike[str] | None = None,
    name: str | None = None,
    axes: Sequence[str] | Mapping[str, str] = (),
    *,
    data: str | Mapping[str, Any] | None = None,
    simulation: str | Mapping[str, Any] | None = None,
    inputs: Mapping[str, str | float] | None = None,
    variations: Sequence[Mapping[str, Any]] = (),
    error: float | None = None,
    scale: Mapping[str, float] | None = None,
    calibration: str | None = None,
    in_weights: bool = False,
    outside: Literal["nearest", "one"] | None = None,
) -> Table:
    """Read a table of data over simulation, from a ROOT histogram or from correctionlib's JSON.

    Args:
        file: a `.root`, `.json` or `.json.gz` file.
        name: the histogram, or the correction.
        axes: the map's features, in the order of the histogram's axes or of the correction's real
            inputs that are not fixed. For a correction it may also give each input's feature.
        data: in place of `name`, the histogram of the efficiency in data, as a name or as
            `{"file": ..., "name": ...}`.
        simulation: likewise, the histogram to divide it by.
        inputs: the value of each input of the correction that is no axis.
        variations: the correction's errors. Each names an `input`, and the values of it that give
            either the varied tables `up` and `down`, or a table of each bin's `error`. With
            `"correlated": True` it moves all bins together.
        error: an independent error of every bin, added in quadrature to those in the file.
        scale: for each feature, the factor that brings the table's edges to the events' unit.
        calibration: as for `Table`.
        in_weights: as for `Table`.
        outside: as for `Table`.

    Returns:
        The table, for `Map(table=...)`.
    """
    given = {key: _as_in_toml(value) for key, value in locals().items() if value is not None}
    return read_table(validated(TableSection, given), Path())


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_in_toml(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def read_table(section: TableSection, folder: Path) -> Table:
    """The section's paths start from `folder`."""
    grid = _grid(section, folder)
    features = list(section.axes.values() if isinstance(section.axes, dict) else section.axes)
    if not len(grid.edges) == len(features) == len(set(features)):
        spans = " and ".join(f"from {each[0]:g} to {each[-1]:g}" for each in grid.edges)
        raise InputError(
            f"The table has {len(grid.edges)} axes, {spans}. `axes` must name a different feature "
            f"for each, in that order, and not {features}."
        )
    for feature in section.scale:
        if feature not in features:
            raise unknown_name("axis", feature, features, "`scale`")
    edges = {
        feature: each * section.scale.get(feature, 1.0)
        for feature, each in zip(features, grid.edges, strict=True)
    }
    return Table(
        edges,
        grid.values,
        np.hypot(0.0 if grid.errors is None else grid.errors, section.error or 0.0),
        correlated=grid.correlated,
        calibration=section.calibration,
        in_weights=section.in_weights,
        outside=section.outside,
    )


def _grid(section: TableSection, folder: Path) -> Grid:
    grids = [_read(find_file(file, folder), name, section) for file, name in section.places]
    for grid, (_, name) in zip(grids, section.places, strict=True):
        if grid.errors is None and section.error is None:
            raise InputError(
                f"{name!r} comes without errors: a histogram needs Sumw2, and a correction needs "
                "`variations`. Or state one for all bins, as in error = 0.01."
            )
    if len(grids) == 1:
        return grids[0]
    from diffadvocate.io.tables.histograms import ratio

    return ratio(*grids)


def _read(path: Path, name: str, section: TableSection) -> Grid:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    inputs = list(section.axes) if isinstance(section.axes, dict) else None
    if suffixes & {".pkl", ".pickle"}:
        raise InputError(
            f"{path} is a pickle, which could run any code, so it is not read. Write its histogram "
            "to a ROOT file, as PIDCalib2's pklhisto2root does."
        )
    # Each reader's library is slow to import.
    if ".json" in suffixes and section.name is not None:
        from diffadvocate.io.tables.corrections import read_correction

        return read_correction(path, name, inputs, section.inputs, section.variations)
    if ".root" not in suffixes:
        raise InputError(f"{path} must be a .root file or, with a `name`, a .json or .json.gz one.")
    if inputs or section.inputs or section.variations:
        raise InputError("A histogram takes its `axes` as a list, and no `inputs` or `variations`.")
    from diffadvocate.io.tables.histograms import read_histogram

    return read_histogram(path, name)
