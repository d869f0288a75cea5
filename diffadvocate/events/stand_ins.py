"""The hard checks that stand in for the statistical ones, at some confidence.

A bin's shift is a ratio N/D of linear forms in the sums, so its residual N − y·D from the observed
y is linear too. A weighted sum of residuals, over a weighted mean of the D, is then one more ratio
that a proof can hold. Its noise is that of the same weights on the observed values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from diffadvocate.events.observations import Observations
from diffadvocate.problem.fractions import Combination

NAME = "the statistical checks, combined"


@dataclass(frozen=True, eq=False)
class StandIns:
    """A wide bound on each observed bin, and tight ones on a few weighted sums of residuals."""

    cl: float
    weights: np.ndarray
    """(sums, bins). The last sum estimates the target, if the data bear on it at all."""
    denominators: np.ndarray
    """Each bin's D under the best fit, by which its residual is divided."""
    shares: np.ndarray
    """(sums, bins): the weights of the mean of the D."""
    ends: np.ndarray
    """(2, bins and then sums): how far below and above the observation the true value may lie."""
    is_refuted: bool = False

    def centres(self, observed: Observations) -> np.ndarray:
        """The shift of each sum at which its residuals add up to zero."""
        return self._scaled(self.weights) @ observed.shifts

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        """So that the mean of the D is 1 in the simulation as it is."""
        shares = self.shares / self.shares.sum(axis=1, keepdims=True)
        return rows / self.denominators / (shares / self.denominators).sum(axis=1, keepdims=True)

    def combination(self, observed: Observations, rows: int) -> tuple[Combination, np.ndarray]:
        """The sums as shifts that follow so many rows, and the intervals of bins and sums."""
        above, centres = self._scaled(self.weights), self.centres(observed)
        below = self._scaled(self.shares / self.shares.sum(axis=1, keepdims=True))
        placed = np.zeros((4, len(above), rows))
        on_denominators = centres[:, None] * below - above * observed.shifts
        placed[:, :, observed.rows] = self.weights, above, on_denominators, below
        return Combination(*placed), np.r_[observed.shifts, centres] + self.ends

    def are_wide_enough(self, observed: Observations) -> bool:
        """Whether each end lies at least as far out as a one-sided bound at `cl` would."""
        variances = np.sum(self.weights @ observed.covariance * self.weights, axis=1)
        errors = np.r_[observed.errors, np.sqrt(variances.clip(min=0))]
        tolerances = np.r_[observed.tolerances, abs(self.weights) @ observed.tolerances]
        least = (1 - 1e-6) * (ndtri(self.cl) * errors + tolerances)
        return bool(np.all(self.ends * [[-1], [1]] >= least))
