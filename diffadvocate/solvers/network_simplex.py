"""Exact optimal transport, by POT."""

import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np


@cache
def network_simplex() -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """A function from supplies, demands and costs to the cheapest plan.

    It is imported late, since POT loads PyTorch wherever that is installed.
    """
    with warnings.catch_warnings():
        # Python warns of POT's docstrings when it first compiles them.
        warnings.filterwarnings("ignore", ".*invalid escape sequence")
        import ot
    return partial(ot.emd, numItermax=10**9, center_dual=False, check_marginals=False)
