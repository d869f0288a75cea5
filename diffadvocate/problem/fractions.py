"""Functions of sums that name their numerator and denominator, and say how to bound them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffadvocate.problem.bases import product
from diffadvocate.problem.lines import Lines, product_lines


class Fraction(ABC):
    """A function of sums that names its numerator and denominator. Equal ones share their code."""

    def is_linear(self, sums: int) -> bool:
        """Whether both are linear, given this many sums."""
        return False

    def as_of_now(self) -> "Fraction":
        """One that equals an earlier one only if their code is the same."""
        return self

    @abstractmethod
    def split(self, *sums: Any) -> tuple[Any, Any]:
        """Return the numerator and the denominator, given the values of the sums."""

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
    """A function N/D of sums that gets a proved limit although D is not linear in them.

    Subclass it as a frozen dataclass, and pass an instance as a `Measurement`'s function. N must be
    linear. `split` gives the values, and the other methods bound D by linear functions. They get
    each sum as a *linear form*: an array with a row of coefficients for each bin, which may be
    added to other forms and scaled. `one` is the single row that stands for the number 1.

    The proof trusts these lines, so a wrong line gives a wrong limit.
    """

    cure = "check that channel's efficiency, or start the range above 0"
    """The advice that a user is given if the denominator can vanish."""

    @abstractmethod
    def ratios(self, sums: Sequence[np.ndarray], one: np.ndarray) -> list[tuple[Any, Any]]:
        """Return the forms (numerator, denominator) of each ratio whose range `lines` needs."""

    @abstractmethod
    def positives(self, sums: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Return those sums that must stay above zero for the lines to hold."""

    @abstractmethod
    def lines(
        self, sums: Sequence[np.ndarray], one: np.ndarray, ranges: np.ndarray, nominal: np.ndarray
    ) -> Lines:
        """Return the numerator, and the linear forms that lie under and over the denominator.

        Args:
            sums: the form of each sum.
            one: the form of the number 1.
            ranges: the proved lowest and highest value of each of `ratios`, as (ratios, bins, 2).
            nominal: a vector such that `form @ nominal` is the form's simulated value.
        """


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


@dataclass(frozen=True, eq=False)
class Combination(Fraction):
    """Ratios that are linear in the numerators and denominators of the measurements before it.

    Each array has a row for each ratio, and a column for each bin of those measurements.
    """

    weights: np.ndarray
    """By which a ratio follows those bins' shifts, to first order."""
    on_numerators: np.ndarray
    on_denominators: np.ndarray
    below: np.ndarray

    def is_linear(self, sums: int) -> bool:
        return True

    def split(self, *earlier: Any) -> tuple[Any, Any]:
        """Given the earlier numerators and denominators, or their derivatives."""
        numerators, denominators = earlier
        above = product(self.on_numerators, numerators) + product(
            self.on_denominators, denominators
        )
        return above, product(self.below, denominators)
