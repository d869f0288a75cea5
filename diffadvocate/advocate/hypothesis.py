"""The claim that a mismodelling with a few parameters explains what was measured."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.errors import InputError

_Numbers = ArrayLike | Sequence[Any]


class BestFit(NamedTuple):
    """The parameters with the lowest χ² that an advocate met. Others may lie lower still."""

    parameters: Array
    predictions: Array
    chi2: Array

    @property
    def chi2_per_measurement(self) -> Array:
        return self.chi2 / self.predictions.shape[-1]


@jax.tree_util.register_pytree_node_class
class Hypothesis:
    """A function from parameters to measurements, and the values that were measured.

    Args:
        predict: takes a vector of parameters and gives a vector of measurements. Bind large
            arrays with `jax.tree_util.Partial`, so that they are not compiled in as constants.
        measured: the experiment's values.
        error: their standard deviations; or give `covariance`.
        bounds: a pair (lowest, highest) for each parameter. Searches start and stay inside.

    >>> line = Hypothesis(lambda k: k[0] + k[1] * jnp.arange(3), [1, 3, 5], error=0.1,
    ...                   bounds=[(-5, 5), (-5, 5)])
    >>> float(line.chi2(jnp.array([1.0, 2.0])))
    0.0
    """

    def __init__(
        self,
        predict: Callable[[Array], Any],
        measured: _Numbers,
        *,
        error: _Numbers | None = None,
        covariance: _Numbers | None = None,
        bounds: _Numbers,
    ) -> None:
        is_bound = isinstance(predict, jax.tree_util.Partial)
        self.predict = predict if is_bound else jax.tree_util.Partial(predict)
        self.measured = np.ravel(_finite(measured, "measured"))
        self.whitener = _whitener(error, covariance, self.measured.size)
        ends = _finite(bounds, "bounds")
        if ends.ndim != 2 or ends.shape[1] != 2 or not np.all(ends[:, 0] < ends[:, 1]):
            raise InputError("bounds needs one rising pair (lowest, highest) for each parameter.")
        self.low, self.high = ends.T

    def predictions(self, parameters: ArrayLike) -> Array:
        values = jnp.ravel(jnp.asarray(self.predict(jnp.asarray(parameters, float)), float))
        if values.shape != self.measured.shape:
            raise InputError(
                f"predict gives {values.size} numbers, but {self.measured.size} were measured."
            )
        return values

    def pulls(self, predictions: Array) -> Array:
        """The residuals, made independent and of unit variance."""
        return jnp.sum(self.whitener * (predictions - self.measured), axis=-1)

    def at(self, parameters: ArrayLike) -> BestFit:
        """The predictions and χ² of any parameters."""
        predictions = self.predictions(parameters)
        chi2 = jnp.sum(self.pulls(predictions) ** 2)
        return BestFit(jnp.asarray(parameters, float), predictions, chi2)

    def chi2(self, parameters: ArrayLike) -> Array:
        return self.at(parameters).chi2

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self.predict, self.measured, self.whitener, self.low, self.high), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Any, ...]) -> "Hypothesis":
        self = object.__new__(cls)
        self.predict, self.measured, self.whitener, self.low, self.high = leaves
        return self


def _finite(numbers: _Numbers, name: str) -> np.ndarray:
    try:
        values = np.asarray(numbers, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if not values.size or not np.all(np.isfinite(values)):
        raise InputError(f"{name} must hold finite numbers, not {values}.")
    return values


def _whitener(error: _Numbers | None, covariance: _Numbers | None, size: int) -> np.ndarray:
    if (error is None) == (covariance is None):
        raise InputError("Give either error or covariance, and not both.")
    if error is not None:
        errors = np.ravel(_finite(error, "error"))
        if errors.size not in (1, size) or errors.min() <= 0:
            raise InputError(f"error needs one number above zero, or {size}; it is {errors}.")
        return np.eye(size) / errors
    assert covariance is not None
    matrix = np.atleast_2d(_finite(covariance, "covariance"))
    if matrix.shape != (size, size):
        raise InputError(f"covariance must be {size} by {size}, not {matrix.shape}.")
    scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    if np.any(np.abs(matrix - matrix.T) > 1e-4 * scale):
        raise InputError("covariance must be symmetric.")
    try:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise InputError(
            "covariance must be positive definite. Leave out any measurement that the others "
            "determine."
        ) from None
