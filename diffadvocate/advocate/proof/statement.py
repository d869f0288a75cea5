"""The target and the checks as linear forms.

A form has a coefficient for each of the sample's sums, then for each map's level, then for 1.
A check counts as passed only with its yields and its denominator above zero. The target's have to
be proved to stay there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.events.layout import addends
from diffadvocate.events.sample import Sample
from diffadvocate.problem.fractions import Curved
from diffadvocate.problem.lines import Lines


class Ratio(NamedTuple):
    numerator: np.ndarray
    denominator: np.ndarray


def is_bounded_by_lines(sample: Sample, index: int) -> bool:
    """Whether a proof can hold that measurement."""
    problem, measurement = sample.problem, sample.measurements[index]
    uses = (use for term in measurement.sums for use in problem.applications(term.channel))
    if any(use.map in problem.nonlinear for use in uses):
        return False
    return sample.readout.is_fractional(index) or isinstance(measurement.function, Curved)


def held_measurements(sample: Sample) -> list[int]:
    """The target and the checks that enter a proof. Leaving a check out only widens a limit."""
    return [i for i in range(1 + len(sample.problem.checks)) if is_bounded_by_lines(sample, i)]


def held_channels(sample: Sample) -> list[str]:
    terms = (term for i in held_measurements(sample) for term in sample.measurements[i].sums)
    backgrounds = sample.problem.backgrounds
    return list(dict.fromkeys(a.channel for term in terms for a in addends(term, backgrounds)))


class Statement:
    def __init__(self, sample: Sample, levels: int) -> None:
        self.sample, self.held = sample, held_measurements(sample)
        nominal_sums = sample.nominal_sums["all"]
        self.nominal = np.r_[nominal_sums, np.ones(levels + 1)]
        """The values that a form multiplies, at w = 1."""
        self.one = self._unit(-1)
        self.ratios = [Ratio(self._unit(len(nominal_sums) + n), self.one) for n in range(levels)]
        """The levels, and then the ratios on whose ranges the measurements' lines depend."""
        self.ratios_of: dict[int, np.ndarray] = {}
        """For each curved measurement, the (its ratios, its bins) places among them."""
        self._numbers: dict[bytes, int] = {}
        for index in self.held:
            if not sample.readout.is_fractional(index):
                pairs = self._curved(index).ratios(self._arguments(index), self.one)
                self.ratios_of[index] = np.array([list(map(self._number, *p)) for p in pairs])
        if 0 in self.ratios_of:
            positives = self._curved(0).positives(self._arguments(0))
        else:
            positives = self.lines(0, np.empty(0))[0].under
        self.positives = list(range(len(self.ratios), len(self.ratios) + len(positives)))
        """The last of the ratios: what must not fall below zero for the target's lines to hold."""
        self.ratios += [Ratio(each[0], self.one) for each in positives]

    def lines(self, index: int, ranges: np.ndarray) -> tuple[Lines, np.ndarray]:
        """A measurement's lines, given the ratios' ranges, and their values at w = 1."""
        sample, nominal = self.sample, self.sample.nominal[index]
        if index not in self.ratios_of:
            rows, reading = (
                sample.rows[index],
                sample.read_shifts("all", sample.nominal_sums["all"]),
            )
            numerator = self._tangent(reading.numerator[rows], reading.numerator_slope[rows])
            below = self._tangent(reading.denominator[rows], reading.denominator_slope[rows])
            return Lines(numerator, [below], [below]), 0 * nominal
        function, arguments = self._curved(index), self._arguments(index)
        with np.errstate(invalid="ignore", divide="ignore"):
            lines = function.lines(arguments, self.one, ranges[self.ratios_of[index]], self.nominal)
        if sample.measurements[index].relative:
            unscaled = np.asarray(function(*(each @ self.nominal for each in arguments)))
            lines = lines._replace(numerator=lines.numerator / unscaled[:, None])
        return lines, nominal

    def rows(self, ranges: np.ndarray) -> scipy.sparse.csr_array:
        """Forms that are zero or less wherever the checks pass.

        Check after check, they are those for the low ends of the bins and then for the high ends.
        """
        blocks = [np.empty((0, len(self.one)))]
        for index in self.held[1:]:
            lines, nominal = self.lines(index, ranges)
            own = self.sample.rows[index]
            intervals = self.sample.intervals[:, own.start - 1 : own.stop - 1]
            for sign, shifts in zip((-1, 1), intervals, strict=True):
                ends = (sign * (nominal + shifts))[:, None]
                for under, over in lines.pairs():
                    with np.errstate(invalid="ignore"):
                        blocks.append(
                            sign * lines.numerator - ends * np.where(ends < 0, under, over)
                        )
        return as_rows(np.concatenate(blocks))

    def pinned(self) -> np.ndarray:
        """The (2, sums) ends that follow from checks on one sum alone, such as a table's bins."""
        sample, count = self.sample, len(self.sample.sum_channels)
        ends = np.tile([[-np.inf], [np.inf]], count)
        for index in (each for each in self.held[1:] if each not in self.ratios_of):
            (above, (below,), _), _ = self.lines(index, np.empty(0))
            is_alone = (np.count_nonzero(above[:, :-1], axis=1) == 1) & ~below[:, :-1].any(axis=1)
            rows, places = np.nonzero(above[:, :count] * is_alone[:, None])
            shifts = sample.intervals[:, sample.rows[index].start - 1 + rows]
            low, high = np.sort(
                (shifts * below[rows, -1] - above[rows, -1]) / above[rows, places], 0
            )
            np.maximum.at(ends[0], places, low)
            np.minimum.at(ends[1], places, high)
        return ends

    def within(self, ratio: int, ends: Sequence[float]) -> scipy.sparse.csr_array:
        """The rows that keep a ratio between two ends."""
        above, below = self.ratios[ratio]
        with np.errstate(invalid="ignore"):
            return as_rows(np.stack([ends[0] * below - above, above - ends[1] * below]))

    def _curved(self, index: int) -> Curved:
        function = self.sample.measurements[index].function
        assert isinstance(function, Curved)
        return function

    def _arguments(self, index: int) -> list[np.ndarray]:
        """The (bins, form) of each of a measurement's sums, with any background in it."""
        sample, forms = self.sample, []
        for term in sample.measurements[index].sums:
            starts = (sample.starts[each] for each in addends(term, sample.problem.backgrounds))
            forms.append(np.sum([np.eye(term.size, len(self.one), k) for k in starts], axis=0))
        return list(np.broadcast_arrays(*forms))

    def _number(self, numerator: np.ndarray, denominator: np.ndarray) -> int:
        key = np.flatnonzero(np.r_[numerator, denominator]).tobytes()
        if key not in self._numbers:
            self._numbers[key] = len(self.ratios)
            self.ratios.append(Ratio(numerator, denominator))
        return self._numbers[key]

    def _unit(self, place: int) -> np.ndarray:
        form = np.zeros(len(self.nominal))
        form[place] = 1
        return form

    def _tangent(self, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        forms = np.zeros((len(values), len(self.one)))
        forms[:, : slopes.shape[1]] = slopes
        forms[:, -1] = values - forms @ self.nominal
        return forms


def as_rows(forms: np.ndarray) -> scipy.sparse.csr_array:
    """An open end, or a line that needs a range not yet known, says nothing."""
    return scipy.sparse.csr_array(np.where(np.isfinite(forms).all(axis=1)[:, None], forms, 0))
