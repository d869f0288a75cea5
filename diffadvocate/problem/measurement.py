"""Measurements, which are smooth functions of weighted sums, and checks on them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.inputs import is_traced
from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Quantity, quantity_name
from diffadvocate.problem.lines import Lines, product_lines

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


def _axes(bins: Binning) -> tuple[Bins, ...]:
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
        object.__setattr__(self, "bins", _axes(bins))
        if self.size > MAX_BINS:
            raise InputError(f"Channel {channel!r} has {self.size} bins; the most is {MAX_BINS}.")

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.bins)

    def labels(self) -> list[str]:
        return [", ".join(cell) for cell in itertools.product(*(a.labels() for a in self.bins))]


class Fraction(ABC):
    """A function of sums that names its numerator and denominator. Equal ones share their code."""

    def is_linear(self, sums: int) -> bool:
        """Whether both are linear, given this many sums."""
        return False

    def as_of_now(self) -> "Fraction":
        """One that equals an earlier one only if their code is the same."""
        return self

    @abstractmethod
    def split(self, *sums: Any) -> tuple[Any, Any]: ...

    def __call__(self, *sums: Any) -> Any:
        numerator, denominator = self.split(*sums)
        return numerator / denominator


class Solved(Fraction):
    """One number from a solver, which is too costly to compile into every formula that uses it."""

    advice = ""
    """What to do if it is not finite."""

    @abstractmethod
    def with_slope(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its (1,) value and (1, sums) derivative, while x64 is on."""


class Curved(Fraction):
    """A fraction whose denominator can be bounded by lines, so that it can enter a proof.

    Each sum is given as a linear form for each bin, and `one` is the form of the number 1.
    """

    cure = "check that channel's efficiency, or start the range above 0"
    """What to do if the denominator can vanish."""

    @abstractmethod
    def ratios(self, sums: Sequence[np.ndarray], one: np.ndarray) -> list[tuple[Any, Any]]:
        """The numerators and denominators of the ratios whose ranges the lines need."""

    @abstractmethod
    def positives(self, sums: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """The sums that the lines take to be above zero."""

    @abstractmethod
    def lines(
        self, sums: Sequence[np.ndarray], one: np.ndarray, ranges: np.ndarray, nominal: np.ndarray
    ) -> Lines:
        """Given the (ratios, bins, 2) ranges. A form times `nominal` is its value at w = 1."""


@dataclass(frozen=True)
class Quotient(Curved):
    """The product of the first `above` arguments over the product of the rest."""

    above: int

    def is_linear(self, sums: int) -> bool:
        return self.above == 1 and sums <= 2

    def split(self, *sums: Any) -> tuple[Any, Any]:
        return math.prod(sums[: self.above]), math.prod(sums[self.above :])

    def ratios(self, sums: Sequence[np.ndarray], one: np.ndarray) -> list[tuple[Any, Any]]:
        above, below = self._paired(sums, one)
        pairs = zip(above[1:], below[1:], strict=True)
        return [(each, top) for top, bottom in pairs for each in (bottom, below[0])]

    def lines(
        self, sums: Sequence[np.ndarray], one: np.ndarray, ranges: np.ndarray, nominal: np.ndarray
    ) -> Lines:
        return product_lines(*self._paired(sums, one), ranges)

    def positives(self, sums: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return sums[1:]

    def _paired(self, sums: Sequence[np.ndarray], one: np.ndarray) -> tuple[Any, Any]:
        ones = np.broadcast_to(one, sums[0].shape)
        pairs = itertools.zip_longest(sums[: self.above], sums[self.above :], fillvalue=ones)
        above, below = zip(*pairs, strict=True)
        return above, below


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


def efficiency(
    channel: str | Sequence[str],
    relative_to: str | Sequence[str] = (),
    *,
    bins: Binning = None,
    per_bin: bool = False,
    name: str | None = None,
) -> Measurement:
    """Σuw/Σu of a channel, or a ratio of such efficiencies; those in a list multiply.

    With `bins`, each bin of `channel` is set against the whole of `relative_to` or, with
    `per_bin`, against the same bin of it.

    >>> efficiency(["Kmumu", "Jpsi_ee"], relative_to=["Kee", "Jpsi_mumu"], name="R_K").name
    'R_K'
    """
    above = [channel] if isinstance(channel, str) else list(channel)
    below = [relative_to] if isinstance(relative_to, str) else list(relative_to or ())
    axes = _axes(bins)
    if not above:
        raise InputError("An efficiency needs a channel.")
    if per_bin and not (axes and below):
        raise InputError("per_bin compares bin with bin, so it needs both bins and relative_to.")
    sums = [Sum(each, bins=axes) for each in above]
    sums += [Sum(each, bins=axes if per_bin else None) for each in below]
    if name is None:
        name = " × ".join(above) + "".join(f" / {each}" for each in below)
        name += f" efficiency{in_bins(axes)}"
    return Measurement(name, sums, Quotient(len(above)), relative=True)


def mean(
    channel: str, of: Quantity, *, bins: Binning = None, name: str | None = None
) -> Measurement:
    """Σuwf/Σuw of a quantity f. Its shifts and tolerances are in the units of f."""
    name = name or f"mean {quantity_name(of)} of {channel}{in_bins(_axes(bins))}"
    return Measurement(name, [Sum(channel, of, bins), Sum(channel, None, bins)], Quotient(1))


def every_event(events: Any) -> np.ndarray:
    """As the quantity of a `Sum`, it lets bins be empty."""
    return np.ones(events.size)


def share(channel: str, *, bins: Binning = None, name: str | None = None) -> Measurement:
    """Σuw/Σu in each bin. Unlike an efficiency's, its shifts are shares of the whole channel.

    It suits bins that the simulation leaves empty, such as a sideband.
    """
    name = name or f"share of {channel}{in_bins(_axes(bins))}"
    return Measurement(name, [Sum(channel, every_event, bins)], Quotient(1))


@dataclass(frozen=True, eq=False)
class Check(Pytree):
    """A cross-check that passed: a measurement, and the interval that its shift must keep to.

    Give one of the following, each as one number or as one for each bin:

    - `tolerance`: the shift lies within ± this. It is a hard bound, not a standard deviation.
    - `interval`: the lowest and the highest shift.
    - `observed`, `error` and `n_sigma`: the measurement itself lies within `n_sigma` errors of
      `observed`. For an efficiency, 1 means that data and simulation agree.
    """

    measurement: Measurement
    tolerance: ArrayLike | None = None
    _: KW_ONLY
    interval: Sequence[ArrayLike] | None = None
    observed: ArrayLike | None = None
    error: ArrayLike | None = None
    n_sigma: float | None = None

    leaves = ("tolerance", "interval", "observed", "error", "n_sigma")

    def __post_init__(self) -> None:
        given = [form is not None for form in (self.tolerance, self.interval, self.observed)]
        if sum(given) != 1:
            raise self._refusal("needs exactly one of tolerance, interval and observed")
        if len({part is None for part in (self.observed, self.error, self.n_sigma)}) > 1:
            raise self._refusal("needs observed, error and n_sigma together")
        if self.interval is not None and len(self.interval) != 2:
            raise self._refusal("needs its interval as [low, high]")
        low, high = self._ends()
        if is_traced(low, high):
            return
        if not np.all(low < high):
            what = "a rising interval" if self.interval is not None else "a width above zero"
            raise self._refusal(f"needs {what}")
        if self.measurement.relative:
            # These two mix-ups can be feasible, and would then give a wrong answer in silence.
            if self.interval is not None and np.all((low > 0.5) & (low < 1) & (high > 1)):
                raise self._refusal("takes an interval of shifts: for 3% it is [-0.03, 0.03]")
            if self.observed is not None and np.all(low + high < 0.5):
                raise self._refusal("takes observed as data over simulation: 1 means agreement")

    @property
    def name(self) -> str:
        return self.measurement.name

    def allowed_shifts(self, nominal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest shift of each bin, given the values at w = 1."""
        low, high = self._ends()
        if low.size not in (1, nominal.size):
            raise self._refusal(f"has {nominal.size} bins but {low.size} intervals")
        origin = nominal if self.observed is not None else 0 * nominal
        return low - origin, high - origin

    def widened(self, factor: float) -> "Check":
        """The check with its interval scaled about its centre or, if one-sided, about zero."""
        if self.n_sigma is not None:
            return replace(self, n_sigma=factor * self.n_sigma)
        low, high = self._ends()
        with np.errstate(invalid="ignore"):
            half_width = np.where(
                np.isfinite(high - low), (high - low) / 2, np.minimum(abs(low), abs(high))
            )
        growth = np.where(np.isfinite(half_width), (factor - 1) * half_width, 0)
        return Check(self.measurement, interval=(low - growth, high + growth))

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        xp: Any = jnp if is_traced(self) else np
        try:
            if self.interval is not None:
                low, high = (xp.asarray(end, float) for end in self.interval)
            elif self.tolerance is not None:
                high = xp.asarray(self.tolerance, float)
                low = -high
            else:
                width = xp.asarray(self.error, float) * xp.asarray(self.n_sigma, float)
                centre = xp.asarray(self.observed, float)
                low, high = centre - width, centre + width
            low, high = xp.broadcast_arrays(low.ravel(), high.ravel())
        except ValueError as error:
            raise self._refusal(f"needs one number, or one for each bin ({error})") from error
        return low, high

    def _refusal(self, complaint: str) -> InputError:
        return InputError(f"The check {self.name!r} {complaint}.")


class Condition(Check):
    """A check that is part of a mismodelling's definition. No scan of the tolerances widens it."""

    def widened(self, factor: float) -> "Condition":
        return self
