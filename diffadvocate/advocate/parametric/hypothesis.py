"""The claim that a mismodelling with a few parameters explains what was measured."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.pytrees import Pytree
from diffadvocate.errors import InputError

_Numbers = ArrayLike | Sequence[Any]
_Values = TypeVar("_Values", Array, np.ndarray)
_PLAIN_PYTHON = "If it is plain Python or NumPy, give Hypothesis traceable=False."


class BestFit(NamedTuple):
    """The parameters with the lowest χ² that an advocate met. Others may lie lower still.

    Attributes:
        parameters: a vector, in the order of the bounds.
        predictions: the value that they give for each measurement.
        chi2: χ², the sum of the squared pulls of the predictions from the measured values.
        named: for a `Problem`, the parameters by name.
        shift: for a `Problem`, the shift of its target at these parameters. It is no bound.
    """

    parameters: Array
    predictions: Array
    chi2: Array
    named: dict[str, Array] | None = None
    shift: Array | None = None

    @property
    def chi2_per_measurement(self) -> Array:
        """χ²/N, for N measurements."""
        return self.chi2 / self.predictions.shape[-1]

    def __repr__(self) -> str:
        fields = (self.named or {"parameters": self.parameters}) | {"chi2": self.chi2}
        fields |= {"predictions": self.predictions} if self.shift is None else {"shift": self.shift}
        return f"BestFit({', '.join(f'{name}={value!s}' for name, value in fields.items())})"


class Hypothesis(Pytree):
    """A function from parameters to measurements, and the values that were measured.

    Args:
        predict: takes a vector of parameters and gives a vector of measurements. Bind large
            arrays with `jax.tree_util.Partial`, so that they are not compiled in as constants.
        measured: the experiment's values.
        error: their standard deviations; or give `covariance`.
        bounds: a pair (lowest, highest) for each parameter. Searches start and stay inside.
        traceable: False for plain Python that JAX cannot trace, or that has a state or random
            numbers of its own. It is then given a NumPy array.

    >>> line = Hypothesis(lambda k: k[0] + k[1] * jnp.arange(3), [1, 3, 5], error=0.1,
    ...                   bounds=[(-5, 5), (-5, 5)])
    >>> float(line.chi2(jnp.array([1.0, 2.0])))
    0.0
    """

    names: tuple[str, ...] = ()
    """Of the parameters, if it was made from a problem."""
    shifts: Callable[[Any], Any] | None = None
    """If it was made from a problem, the shifts of the target and the checks at any parameters."""

    leaves = ("predict", "measured", "whitener", "low", "high", "shifts")

    def __init__(
        self,
        predict: Callable[[Any], Any],
        measured: _Numbers,
        *,
        error: _Numbers | None = None,
        covariance: _Numbers | None = None,
        bounds: _Numbers,
        traceable: bool = True,
    ) -> None:
        if not callable(predict):
            raise InputError(f"predict must be a function of the parameters, not {predict!r}.")
        self.traceable = traceable
        # What plain Python has bound need not be arrays, so it stays out of the leaves.
        is_bound = traceable and isinstance(predict, jax.tree_util.Partial)
        # A function may read variables that have changed, so its old compiled code must not serve.
        self.predict = predict if is_bound else jax.tree_util.Partial(partial(predict))
        self.measured = np.ravel(_finite(measured, "measured"))
        self.whitener = _whitener(error, covariance, self.measured.size)
        ends = _finite(bounds, "bounds")
        if ends.ndim != 2 or ends.shape[1] != 2 or not np.all(ends[:, 0] < ends[:, 1]):
            raise InputError("bounds needs one rising pair (lowest, highest) for each parameter.")
        self.low, self.high = ends.T
        if traceable:
            self._require_enough_bounds()

    def _require_enough_bounds(self) -> None:
        """Past the end of an array JAX gives its last entry, where NumPy raises an error."""
        try:
            jax.eval_shape(lambda predict: predict((self.low + self.high) / 2), self.predict)
        except IndexError as error:
            if "out of bounds" in str(error):
                raise InputError(
                    f"bounds has {self.low.size} pairs, but more parameters are read ({error})."
                ) from error
        except (AttributeError, TypeError, ValueError):
            pass  # It needs a JAX array, or has a fault that its first use will report.

    def predictions(self, parameters: ArrayLike) -> Any:
        """Return the vector of measurements that a vector of parameters predicts."""
        point = jnp.asarray(parameters, float)
        is_traced = isinstance(point, jax.core.Tracer)
        if not self.traceable:
            if is_traced:
                raise InputError(
                    "A hypothesis with traceable=False has no gradients and cannot be compiled. "
                    "Search it with train_agent or minimise_chi2, outside jit."
                )
            return self.simulate(parameters)
        try:
            values = self.predict(point)
        except (TypeError, ValueError, IndexError) as error:
            if not is_traced or isinstance(error, InputError):
                raise
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"JAX could not trace predict ({type(error).__name__}: {cause}). {_PLAIN_PYTHON}"
            ) from error
        return self._one_for_each_measurement(jnp.asarray(values, float))

    def simulate(self, parameters: ArrayLike) -> np.ndarray:
        """Return the predictions by one plain call, from NumPy to NumPy."""
        values = self.predict(np.array(parameters, float))
        if values is None:
            raise InputError("predict returns nothing. It must return the measurements.")
        return self._one_for_each_measurement(np.asarray(values, float))

    def require_repeatable(self) -> None:
        """Refuse a function with its own state or random numbers, which tracing would freeze."""
        # Off the centre, where parameters of zero might hide the noise.
        point = self.low + 0.618 * (self.high - self.low)
        if self.traceable:
            # Tracing names any other fault. To compile twice would cost a simulation seconds.
            jax.eval_shape(self.predictions, point)
        first, second = (self.pulls(self.predictions(point)) for _ in range(2))
        if not np.allclose(first, second, rtol=1e-4, atol=1e-3, equal_nan=True):
            cure = _PLAIN_PYTHON if self.traceable else "Fix its seed, or use train_agent."
            raise InputError(f"predict gives two answers for the same parameters. {cure}")

    def _one_for_each_measurement(self, values: _Values) -> _Values:
        if values.size != self.measured.size:
            raise InputError(
                f"predict gives {values.size} numbers, but {self.measured.size} were measured."
            )
        return values.ravel()

    def pulls(self, predictions: _Values) -> _Values:
        """Return the predictions less the measured values, made independent and of variance 1."""
        return (self.whitener * (predictions - self.measured)).sum(axis=-1)

    def at(self, parameters: ArrayLike) -> BestFit:
        """Return the `BestFit` record, with predictions and χ², of any vector of parameters."""
        predictions = self.predictions(parameters)
        chi2 = jnp.sum(self.pulls(predictions) ** 2)
        point: Any = (jnp if self.traceable else np).asarray(parameters, float)
        return self.described(BestFit(point, predictions, chi2))

    def chi2(self, parameters: ArrayLike) -> Array:
        """Return χ², the sum of the squared pulls, at a vector of parameters."""
        return jnp.sum(self.pulls(self.predictions(parameters)) ** 2)

    def described(self, fit: BestFit) -> BestFit:
        """Return the fit with the parameters' names and the target's shift, where they exist."""
        if self.shifts is None:
            return fit
        point = fit.parameters if self.traceable else np.asarray(fit.parameters, float)
        named = dict(zip(self.names, fit.parameters, strict=True))
        return fit._replace(named=named, shift=self.shifts(point)[0])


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
