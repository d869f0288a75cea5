"""Functions of sums that name their numerator and denominator, and say how to bound them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
