"""Cross-checks that an analyst could do next: the shapes of the control channels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffadvocate.events.sample import Sample
from diffadvocate.problem.channel import quantity_name
from diffadvocate.problem.check import Check
from diffadvocate.problem.measurement import Bins
from diffadvocate.problem.observables.ratios import efficiency

_COMBINERS: dict[str, Any] = {"sum": np.sum, "min": np.min, "max": np.max}


@dataclass(frozen=True)
class Combination:
    """The sum, minimum or maximum of some columns, each times a factor."""

    how: str
    terms: tuple[tuple[str, float], ...]

    def __call__(self, events: Mapping[str, np.ndarray]) -> np.ndarray:
        return _COMBINERS[self.how]([factor * events[name] for name, factor in self.terms], axis=0)

    @property
    def __name__(self) -> str:
        terms = [name if factor == 1 else f"{factor:g}*{name}" for name, factor in self.terms]
        return " + ".join(terms) if self.how == "sum" else f"{self.how}({', '.join(terms)})"


def proposals(sample: Sample, bins: int, tolerance: float) -> list[Check]:
    """Return checks of each control's shape in each feature, and in their sums and extremes."""
    problem = sample.problem
    checked = {term.channel for check in problem.checks for term in check.measurement.sums}
    # The target's other channels, such as a normalisation, are controls only if already checked.
    measured = {term.channel for term in problem.target.sums}
    return [
        Check(
            efficiency(name, name, bins=axis, name=f"{name} shape in {quantity_name(axis.of)}"),
            tolerance,
        )
        for name in problem.channels
        if (name in checked or name not in measured) and not problem.is_companion(name)
        for axis in {quantity_name(each.of): each for each in _axes(sample, name, bins)}.values()
    ]


def _axes(sample: Sample, channel: str, count: int) -> Iterator[Bins]:
    problem, spreads = sample.problem, sample.surveys[channel].distributions
    factors: dict[str, float] = {}
    # Worth combining: one feature over several tracks or, with one use of a map, its features.
    families: dict[object, dict[str, None]] = defaultdict(dict)
    uses = problem.applications(channel)
    # A list gives no one number by which to bin an event.
    for use in (use for use in uses if use.each is None):
        assumed, moved = problem.allowed[use.map], problem.maps[use.map].moved_columns
        yield from (Bins(use.column(column), count=count) for column in moved)
        for feature, slope in zip(assumed.features, assumed.slopes, strict=True):
            column = use.column(feature)
            values, width = spreads[column].categories, spreads[column].width
            if values is None:
                yield Bins(column, count=count)
                # Times its slope, a feature is in units of w, so unlike ones can be combined.
                factors[column] = slope if 0 < slope < math.inf else float(f"{1 / width:.0e}")
                families[use.map, feature][column] = None
                if len(uses) == 1:
                    families[use.map][column] = None
            elif len(values) > 1:
                yield Bins(column, [-np.inf, *(values[1:] + values[:-1]) / 2, np.inf])
    for family in families.values():
        groups = list(itertools.combinations(family, 2)) if len(family) <= 3 else []
        for group in groups + [tuple(family)] * (len(family) > 2):
            alike = len({factors[column] for column in group}) == 1
            terms = tuple((column, 1.0 if alike else factors[column]) for column in group)
            for how in _COMBINERS:
                yield Bins(Combination(how, terms), count=count)
