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
    """Bins in one quantity. A measurement takes a list of them for several axes.

    A bin holds its lower edge, and the last bin its upper edge too. Events outside the edges are in
    no bin.

    Args:
        of: a column's name, or a function of the columns.
        edges: two or more rising edges, of which the outer ones may be infinite.
        count: in place of edges, the number of equally filled bins.
        channels: in a ratio of efficiencies, the only channels that are binned. The others enter
            every bin whole.
    """

    of: Quantity
    edges: Sequence[float] | None = None
    count: int | None = None
    channels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.channels is not None:
            names = [self.channels] if isinstance(self.channels, str) else self.channels
            object.__setattr__(self, "channels", tuple(names))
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
    """A weighted sum over a channel, from which a `Measurement` is built.

    Its value is Σ u·w·f / Σ u, where u is an event's simulation weight and w is the mismodelling at
    that event.

    Args:
        channel: the channel's name.
        of: f, as a column's name or a function of the columns. By default f is 1.
        bins: makes the value a flat array, in which the last axis runs fastest. The denominator is
            still the whole channel's.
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
    """A function of weighted sums, to use as a target, a check or a spectator.

    Its shift is the difference from the value that it has when nothing is mismodelled.

    Args:
        name: its name in reports.
        sums: the `Sum`s that it depends on.
        function: takes one argument for each sum, and returns a number or an array. JAX must be
            able to differentiate it. Only a linear function or a `Curved` gets a proved limit.
        relative: divides the function by its simulated value, so that shifts are fractions.

    Example:
        >>> sums = [Sum("plus"), Sum("minus")]
        >>> asymmetry = Measurement("asymmetry", sums, lambda a, b: (a - b) / (a + b))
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
