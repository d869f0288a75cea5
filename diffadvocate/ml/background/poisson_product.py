"""A confidence interval for a product and quotient of Poisson means."""

import numpy as np
from scipy import special


def product_interval(
    counts: np.ndarray, powers: np.ndarray, log_error: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a central interval for Π mean^power, over Π count^power. Powers are ±1.

    Garwood's exact interval for one mean runs from a quantile of Gamma(count) to one of
    Gamma(count + 1). Here each end is that quantile of the product of such variables, each with
    the count that moves it outwards, times a log-normal one of width `log_error`.
    """
    powers = powers.reshape(-1, *[1] * (counts.ndim - 1))
    sigmas = special.ndtri((1 + confidence) / 2)
    counts = np.where(counts > 0, counts, np.nan)
    observed = (powers * np.log(counts)).sum(0)
    low = -_log_quantile(counts + (powers < 0), -powers, log_error**2, sigmas)
    high = _log_quantile(counts + (powers > 0), powers, log_error**2, sigmas)
    with np.errstate(over="ignore"):
        return np.exp(low - observed), np.exp(high - observed)


def _log_quantile(
    shapes: np.ndarray, powers: np.ndarray, variance: np.ndarray, sigmas: float
) -> np.ndarray:
    """Of Σ power·log Gamma(shape) + Normal(0, variance), by the saddle-point approximation r*."""
    nodes, node_weights = np.polynomial.legendre.leggauss(16)
    fractions = ((nodes + 1) / 2).reshape(-1, *[1] * shapes.ndim)

    def curvature(tilted: np.ndarray) -> np.ndarray:
        return special.polygamma(1, tilted).sum(-shapes.ndim) + variance

    # The cumulant generating function has poles where a tilted shape reaches zero.
    low = -np.where(powers > 0, shapes, np.inf).min(0)
    high = np.where(powers < 0, shapes, np.inf).min(0)
    for _ in range(40):
        tilt = 0.501 * low + 0.499 * high
        # 2(t·K′ − K)/t² as an integral of K″, since the difference cancels at large counts.
        inner = fractions[:, 0] * curvature(shapes + powers * tilt * fractions)
        mean_curvature = np.tensordot(node_weights, inner, 1)
        root = tilt * np.sqrt(mean_curvature)
        corrected = root + np.log(curvature(shapes + powers * tilt) / mean_curvature) / (2 * root)
        low, high = np.where(corrected < sigmas, [tilt, high], [low, tilt])
    return (powers * special.digamma(shapes + powers * tilt)).sum(0) + variance * tilt
