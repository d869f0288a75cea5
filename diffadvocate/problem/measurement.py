"""Measurements, which are smooth functions of weighted sums."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Quantity, quantity_name

MAX_BINS = 2000


@dataclass(frozen=True)
class Bins:
    """Bins in one quantity: either `edges`, or a `count` of equally filled ones.

    A bin holds its lower edge, and the last bin its upper edge too. Events outside the edges are
    in no bin.
    """

    of: Quantity
    edges: Sequence[float] | None = None
    count: int | None = None

    def __post_init__(self) -> None:
        where = f"The bins of {quantity_name(self.of)!r}"
        if (self.edges is None) == (self.count is None):
            raise InputError(f"{where} need either edges or a count, and not both.")
        if self.edges is not None:
            edges = tuple(float(edge) for edge in self.edges)
            object.__setattr__(self, "edges", edges)
            if len(edges) < 2 or not all(a < b for a, b in itertools.pairwise(edges)):
                raise InputError(f"{where} need two or more rising edges, not {list(edges)}.")
        if not 1 <= self.size <= MAX_BINS:
            raise InputError(f"{where} number {self.size}; use 1 to {MAX_BINS}.")

    @property
    def size(self) -> int:
        return len(self.edges) - 1 if self.edges is not None else int(self.count or 0)

    def closed_edges(self) -> np.ndarray:
        """The lowest value that each bin holds, and the highest that the last does."""
        assert self.edges is not None, "a count becomes edges when the events are surveyed"
        return np.array(self.edges)

    def labels(self) -> list[str]:
        assert self.edges is not None
        name = quantity_name(self.of)
        return [
            f"{low:.6g} ≤ " * (low > -math.inf) + name + f" < {high:.6g}" * (high < math.inf)
            for low, high in itertools.pairwise(self.edges)
        ]


Binning = Bins | Sequence[Bins] | None


def axes_of(bins: Binning) -> tuple[Bins, ...]:
    return () if bins is None else (bins,) if isinstance(bins, Bins) else tuple(bins)


@dataclass(frozen=True, init=False)
class Sum:
    """Σ u·w·f / Σ u over a channel, where f is the quantity `of`, or 1.

    With bins it is a flat array, the last axis running fastest; Σ u is still the whole channel's.
    """

    channel: str
    of: Quantity | None
    bins: tuple[Bins, ...]

    def __init__(self, channel: str, of: Quantity | None = None, bins: Binning = None) -> None:
        object.__setattr__(self, "channel", channel)
        object.__setattr__(self, "of", of)
        object.__setattr__(self, "bins", axes_of(bins))
        if self.size > MAX_BINS:
            raise InputError(f"Channel {channel!r} has {self.size} bins; the most is {MAX_BINS}.")

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.bins)

    def labels(self) -> list[str]:
        return [", ".join(cell) for cell in itertools.product(*(a.labels() for a in self.bins))]


@dataclass(frozen=True)
class Measurement:
    """`function(*sums)`: any JAX-differentiable function that gives a number or an array.

    Its shift is the difference from its value at w = 1. With `relative` the function is first
    divided by that value, as an efficiency is.

    >>> asymmetry = Measurement(
    ...     "asymmetry", [Sum("plus"), Sum("minus")], lambda a, b: (a - b) / (a + b)
    ... )
    """

    name: str
    sums: Sequence[Sum]
    function: Callable[..., Any]
    relative: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "sums", tuple(self.sums))
        if not self.sums:
            raise InputError(f"The measurement {self.name!r} needs at least one Sum.")

    @property
    def advice(self) -> str:
        """What to do if it fails; empty unless it comes from a solver, which can."""
        return getattr(self.function, "advice", "")


def in_bins(axes: tuple[Bins, ...]) -> str:
    return f" in bins of {' and '.join(quantity_name(a.of) for a in axes)}" if axes else ""


def every_event(events: Any) -> np.ndarray:
    """As the quantity of a `Sum`, it lets bins be empty."""
    return np.ones(events.size)
