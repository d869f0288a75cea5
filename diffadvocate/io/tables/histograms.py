"""Tables in ROOT histograms."""

import re
from pathlib import Path

import numpy as np
import uproot

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.events.opening import blaming
from diffadvocate.io.tables.grid import Grid, same_edges


def read_histogram(path: Path, name: str) -> Grid:
    """Its bins, without the underflow and the overflow."""
    with blaming(path), path.open("rb") as stream, uproot.open(stream) as directory:
        if name not in directory:
            raise unknown_name("histogram", name, directory.keys(cycle=False), str(path))
        if not re.fullmatch(r"TH[123][A-Z]", kind := directory.classname_of(name)):
            raise InputError(f"{name!r} in {path} is a {kind}, and not a TH1, TH2 or TH3.")
        histogram = directory[name]
        values = histogram.values().astype(float)
        # Without Sumw2, or if it was switched on afterwards, ROOT takes a content for a count.
        has_errors = histogram.weighted and not np.allclose(
            histogram.variances(), np.abs(values), rtol=1e-6, atol=0, equal_nan=True
        )
        errors = histogram.errors().astype(float) if has_errors else None
        return Grid([axis.edges() for axis in histogram.axes], values, errors)


def ratio(data: Grid, simulation: Grid) -> Grid:
    """Of two efficiencies, whose errors are taken to be independent."""
    if not same_edges(data.edges, simulation.edges):
        raise InputError("The histograms of data and simulation have different edges.")
    with np.errstate(all="ignore"):
        values = np.where(simulation.values > 0, data.values / simulation.values, np.nan)
        parts = [
            each.errors / each.values for each in (data, simulation) if each.errors is not None
        ]
        errors = np.abs(values) * np.hypot.reduce([0 * values, *parts]) if parts else None
    return Grid(data.edges, values, errors)
