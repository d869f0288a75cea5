"""Some of the cells of a grid, as the bins of one measurement."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffadvocate._util.arrays import namespace
from diffadvocate.problem.measurement import Bins


def cell_numbers(edges: Sequence[Sequence[float]], columns: Sequence[Any]) -> Any:
    """Each point's cell, with the last axis fastest; −1 outside. A cell holds its lower edges."""
    cells, is_inside, xp = 0, True, namespace(columns)
    for own, values in zip(edges, columns, strict=True):
        cells = cells * (len(own) - 1) + xp.searchsorted(xp.asarray(own[1:-1]), values, "right")
        is_inside = is_inside & (values >= own[0]) & (values <= own[-1])
    return xp.where(is_inside, cells, -1)


@dataclass(frozen=True)
class CellRank:
    """A quantity: the place of each event's cell among the `cells`, or −1."""

    columns: tuple[str, ...]
    edges: tuple[tuple[float, ...], ...]
    cells: tuple[int, ...]

    @property
    def __name__(self) -> str:
        return " and ".join(self.columns)

    def __call__(self, events: Mapping[str, np.ndarray]) -> np.ndarray:
        ranks = np.full(np.prod([len(each) - 1 for each in self.edges]) + 1, -1)
        ranks[list(self.cells)] = np.arange(len(self.cells))
        return ranks[cell_numbers(self.edges, [events[name] for name in self.columns])]


@dataclass(frozen=True)
class Cells(Bins):
    """One bin for each of the cells of a `CellRank`."""

    of: CellRank

    @classmethod
    def ranked(cls, rank: CellRank) -> "Cells":
        return cls(rank, [place - 0.5 for place in range(len(rank.cells) + 1)])

    def only(self, is_kept: np.ndarray) -> "Cells":
        return self.ranked(
            replace(self.of, cells=tuple(itertools.compress(self.of.cells, is_kept)))
        )

    def labels(self) -> list[str]:
        axes = (Bins(*axis).labels() for axis in zip(self.of.columns, self.of.edges, strict=True))
        every = list(itertools.product(*axes))
        return [", ".join(every[cell]) for cell in self.of.cells]
