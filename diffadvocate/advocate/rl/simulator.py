"""Calls from compiled code to a simulator in plain Python."""

import functools

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback

from diffadvocate.advocate.parametric.hypothesis import Hypothesis


class Simulator:
    """Gives a hypothesis's predictions through a callback, which is never repeated or dropped.

    An exception cannot pass through compiled code as itself. So it is kept, no further call is
    made, and `raise_failure` raises it once the compiled code has returned.
    """

    def __init__(self, hypothesis: Hypothesis) -> None:
        self._hypothesis = hypothesis
        self._failure: BaseException | None = None

    def __call__(self, parameters: Array, wanted: Array) -> Array:
        """The predictions stacked on their pulls; NaN, without a call, where not `wanted`."""
        result = jax.ShapeDtypeStruct((2, self._hypothesis.measured.size), parameters.dtype)
        return io_callback(self._on_host, result, parameters, wanted)

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _on_host(self, parameters: Array, wanted: Array) -> np.ndarray:
        point, hypothesis = np.asarray(parameters), self._hypothesis
        if wanted and self._failure is None:
            try:
                predictions = hypothesis.simulate(point)
                # In float64, so that a measured value may be far larger than its error.
                with np.errstate(all="ignore"):
                    return np.array([predictions, hypothesis.pulls(predictions)], point.dtype)
            except BaseException as failure:  # Ctrl-C too
                failure.add_note(f"predict was called with the parameters {point.tolist()}.")
                self._failure = failure
        return np.full((2, hypothesis.measured.size), np.nan, point.dtype)


@functools.lru_cache(maxsize=16)
def simulator_of(hypothesis: Hypothesis) -> Simulator:
    """The same one each time, so that compiled code is used again."""
    return Simulator(hypothesis)
