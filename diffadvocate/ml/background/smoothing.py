"""A smooth curve through binned means, with as much detail as their errors support."""

import numpy as np
from scipy.special import softmax

# The priors that are averaged over: how far the curve is correlated, in units of the bins'
# positions, and its variance over that of one event.
_LENGTHS = np.array([0.15, 0.5, 1.5, 5.0])
_VARIANCES = np.geomspace(1e-7, 10, 25)


class Smoother:
    """The posterior mean of Matérn Gaussian processes, each weighted by its evidence.

    It is made from the bins' positions, Σw and Σw², and then serves any quantity of those events.
    """

    def __init__(self, positions: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> None:
        self._errors = np.sqrt(np.where(squares > 0, squares, np.inf))
        roots = np.maximum(totals, 0) / self._errors
        distances = np.sqrt(3) * np.abs(positions[:, None] - positions) / _LENGTHS[:, None, None]
        covariances = (1 + distances) * np.exp(-distances) * roots
        eigenvalues, self._modes = np.linalg.eigh(roots[:, None] * covariances)
        self._curves = covariances @ self._modes
        # As (lengths, variances, modes): the variance of each mode's pull.
        self._spreads = 1 + _VARIANCES[:, None] * np.maximum(eigenvalues, 0)[:, None]

    def __call__(self, sums: np.ndarray, noise: float, largest_pull: float = np.inf) -> np.ndarray:
        """The mean of f in each bin, from its Σw·f and the standard deviation of one event's f."""
        pulls = np.clip(sums / self._errors / (noise or 1.0), -largest_pull, largest_pull)
        amplitudes = (pulls @ self._modes)[:, None]
        evidence = softmax(-0.5 * (amplitudes**2 / self._spreads + np.log(self._spreads)).sum(-1))
        kept = ((evidence * _VARIANCES)[..., None] * amplitudes / self._spreads).sum(1)
        return noise * np.einsum("lbm,lm->b", self._curves, kept)
