"""χ² minimised on the host, for predictions that JAX cannot differentiate."""

import numpy as np
import scipy.optimize

from diffadvocate.advocate.parametric.hypothesis import Hypothesis

# Half the secants' spans, as shares of the ranges. A wide one sees through the steps that single
# events make as they cross a cut, and a narrow one then finds the floor of a smooth valley.
STRIDES = (0.05, 1e-3)


def descend_by_secants(hypothesis: Hypothesis, shares: np.ndarray) -> tuple[float, np.ndarray]:
    """The χ² and the parameters of the minimum below a start, given as shares of the ranges."""

    def parameters(shares: np.ndarray) -> np.ndarray:
        return (1 - shares) * hypothesis.low + shares * hypothesis.high

    def pulls(shares: np.ndarray) -> np.ndarray:
        return hypothesis.pulls(hypothesis.simulate(parameters(shares)))

    def slopes(shares: np.ndarray) -> np.ndarray:
        ends = ((shares + sign * stride * np.eye(len(shares))).clip(0, 1) for sign in (-1, 1))
        secants = [(pulls(b) - pulls(a)) / np.sum(b - a) for a, b in zip(*ends, strict=True)]
        return np.nan_to_num(np.transpose(secants), posinf=0, neginf=0)

    if not np.isfinite(pulls(shares)).all():
        return np.inf, parameters(shares)
    for stride in STRIDES:
        fit = scipy.optimize.least_squares(pulls, shares, slopes, (0, 1), xtol=stride / 1000)
        shares = fit.x
    return 2 * fit.cost, parameters(shares)
