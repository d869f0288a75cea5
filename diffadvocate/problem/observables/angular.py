"""Angular observables as measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffadvocate.physics.angles import Angles
from diffadvocate.physics.angular_model import Trigonometry, estimator
from diffadvocate.physics.moments import definition
from diffadvocate.problem.fractions import Curved, Quotient
from diffadvocate.problem.lines import Lines, root_line
from diffadvocate.problem.measurement import Binning, Measurement, Sum, in_bins


@dataclass(frozen=True)
class Estimator:
    """For each event, a number whose mean is `offset` plus `factor` times a coefficient."""

    coefficient: str
    factor: float = 1.0
    offset: float = 0.0
    columns = Angles._fields

    def __call__(self, events: Mapping[str, np.ndarray]) -> np.ndarray:
        derived = getattr(events, "derived", {})
        if Trigonometry not in derived:
            derived[Trigonometry] = Trigonometry(Angles.of(events))
        return self.offset + self.factor * estimator(self.coefficient, derived[Trigonometry])

    @property
    def __name__(self) -> str:
        return f"the moment for {self.coefficient}"


@dataclass(frozen=True)
class OverRoot(Curved):
    """S/√(FL(1 − FL)), from the sums for S, for FL and for 1."""

    cure = "that is, they may let FL reach 0 or 1, so check FL too"

    def split(self, *sums: Any) -> tuple[Any, Any]:
        moment, longitudinal, total = sums
        return moment, jnp.sqrt(longitudinal * (total - longitudinal))

    def ratios(self, sums: Sequence[np.ndarray], one: np.ndarray) -> list[tuple[Any, Any]]:
        return [(sums[1], sums[2])]

    def positives(self, sums: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return sums[2:]

    def lines(
        self, sums: Sequence[np.ndarray], one: np.ndarray, ranges: np.ndarray, nominal: np.ndarray
    ) -> Lines:
        moment, longitudinal, total = sums
        low, high = ranges[0].clip(0, 1).T
        usual = np.clip((longitudinal @ nominal) / (total @ nominal), low, high)
        touching = usual, low, (low + high) / 2, high
        tangents = [root_line(at, at, longitudinal, total) for at in touching]
        return Lines(moment, [root_line(low, high, longitudinal, total)], tangents)


def observable(
    channel: str, which: str, *, bins: Binning = None, name: str | None = None
) -> Measurement:
    """Measure an angular observable of B⁰ → K*⁰μμ by the method of moments.

    Args:
        channel: one with the columns `cos_theta_k`, `cos_theta_l` and `phi`. Its weights must
            already hold the physics model and 1/acceptance.
        which: "FL", "S3" to "S9", "AFB", "P1" to "P3", "P4p", "P5p", "P6p" or "P8p".
        bins: gives one value for each bin.
        name: its name in reports.

    Returns:
        A measurement whose shifts and tolerances are absolute.

    Example:
        >>> observable("signal", "P5p").name
        'P5p of signal'
    """
    coefficient, factor, over = definition(which)
    moment, total = Sum(channel, Estimator(coefficient, factor), bins), Sum(channel, None, bins)
    name = name or f"{which} of {channel}{in_bins(total.bins)}"
    if over == "1":
        return Measurement(name, [moment, total], Quotient(1))
    if over == "1 - FL":
        transverse = Sum(channel, Estimator("FL", factor=-1.0, offset=1.0), bins)
        return Measurement(name, [moment, transverse], Quotient(1))
    return Measurement(name, [moment, Sum(channel, Estimator("FL"), bins), total], OverRoot())
