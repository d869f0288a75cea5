"""One-dimensional ROOT histograms, as Combine's shape files hold them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

from diffadvocate.io.events.opening import blaming


class Histogram(NamedTuple):
    """The contents and variances begin with the underflow and end with the overflow."""

    edges: np.ndarray
    contents: np.ndarray
    variances: np.ndarray
    entries: float

    @property
    def yields(self) -> np.ndarray:
        return self.contents[1:-1]

    def shifted(self, shifts: np.ndarray) -> "Histogram":
        """As if the weights of each bin's events were times 1 + its shift."""
        factors = 1 + np.pad(shifts, 1)
        return self._replace(
            contents=self.contents * factors, variances=self.variances * factors**2
        )


def histogram_names(path: Path) -> list[str]:
    with blaming(path, "ROOT"), path.open("rb") as stream, uproot.open(stream) as file:
        kinds = file.classnames(cycle=False)
    return [name for name, kind in kinds.items() if re.fullmatch("TH1[CSILFD]", kind)]


def read_histograms(path: Path, names: list[str]) -> list[Histogram]:
    with blaming(path, "ROOT"), path.open("rb") as stream, uproot.open(stream) as file:
        return [
            Histogram(
                each.axis().edges(),
                np.array(each.values(flow=True), float),
                np.array(each.variances(flow=True), float),
                each.member("fEntries"),
            )
            for each in map(file.__getitem__, names)
        ]


def write_histograms(path: Path, histograms: Mapping[str, Histogram]) -> None:
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        for name, histogram in histograms.items():
            file[name] = _th1(histogram)


def _th1(histogram: Histogram) -> Any:
    edges, contents, variances, entries = histogram
    yields, centres = histogram.yields, (edges[1:] + edges[:-1]) / 2
    moments = yields.sum(), variances[1:-1].sum(), yields @ centres, yields @ centres**2
    axis = to_TAxis("xaxis", "", len(yields), edges[0], edges[-1], edges)
    return to_TH1x(None, "", contents, entries, *moments, variances, axis)
