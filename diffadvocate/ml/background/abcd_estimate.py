"""The ABCD estimate: for independent x and y, the background above both cuts is B·C/D."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from diffadvocate._util.inputs import is_traced, traced_namespace
from diffadvocate._util.settings import FRACTION
from diffadvocate.errors import InputError
from diffadvocate.ml.background.poisson_product import product_interval
from diffadvocate.ml.background.regions import Regions, region_sums

# The powers of B, C and D in the estimate.
_POWERS = np.array([1.0, 1.0, -1.0])


class Simulated(NamedTuple):
    """Simulated events, weighted to the data's luminosity."""

    x: Any
    y: Any
    weights: Any = None
    scale_error: Any = 0.0
    """The relative error of their normalisation, common to all regions."""


class ABCDStatus(enum.IntEnum):
    """Why there is no estimate. The regions meant are B, C and D: A may be empty."""

    OK = 0
    EMPTY_REGION = 1
    YIELD_NOT_POSITIVE = 2
    NOT_FINITE = 3


class ABCDEstimate(NamedTuple):
    """The background that the ABCD method predicts in region A, and how well it closes.

    Errors are one standard deviation. All yields but `subtracted` are after the subtraction.
    """

    estimate: Any
    """B·C/D, times `correction` if there is one."""
    error: Any
    observed: Any
    """The yield of region A."""
    non_closure: Any
    """observed / estimate − 1."""
    non_closure_error: Any
    yields: Regions
    yield_errors: Regions
    """The statistical ones, of data and simulation together."""
    subtracted: Regions
    scale_error: Any
    """The part of `error` that the simulations' normalisations cause."""
    signal: Regions | None
    """The signal's yields, if it was given."""
    contamination: Any
    """With a signal: the share of its yield in A that a small signal would add to the estimate."""
    status: Any
    """An `ABCDStatus`. Unless it is OK, the estimate and what follows from it are NaN."""
    correction: Any = None
    """From a trained model's `abcd`: A·D/(B·C) of the background that its training held out."""
    correction_error: Any = None
    """The error of that factor. It is part of `error`, `non_closure_error` and `interval`."""

    def interval(self, confidence: float = 0.6827) -> tuple[Any, Any]:
        """Return (low, high), a central interval for A's mean that covers at low counts too.

        It is computed on the host, so call it outside `jit`.
        """
        FRACTION.check(confidence=confidence)
        estimate, scale_error = np.asarray([self.estimate, self.scale_error], float)
        yields, errors = np.asarray([self.yields[1:], self.yield_errors[1:]], float)
        counts = (yields / np.where(errors > 0, errors, np.nan)) ** 2
        log_error = scale_error / estimate
        if self.correction is not None:
            log_error = np.hypot(log_error, self.correction_error / self.correction)
        low, high = product_interval(counts, _POWERS, log_error, confidence)
        return estimate * low, estimate * high


def abcd(
    x: Any,
    y: Any,
    cuts: Any,
    weights: Any = None,
    *,
    subtract: Simulated | Sequence[Simulated] = (),
    signal: Simulated | None = None,
) -> ABCDEstimate:
    """Estimate the background in region A, where x > cuts[0] and y > cuts[1].

    B lies above the cut in x alone, C above that in y alone, and D above neither. Where one of them
    has no positive yield it raises an error or, under `jit`, `vmap` or `grad`, gives NaN and a
    status. It has derivatives by the weights, and refuses those by the cuts, x and y.

    Args:
        weights: of any sign. Events of weight zero count for nothing.
        subtract: backgrounds that are known from simulation, and taken off every region.
        signal: gives the result its `contamination`. It is not subtracted.

    Returns:
        An `ABCDEstimate`, with the estimate B·C/D, its error and the observed yield of A.

    >>> x, y = [1] * 10 + [0] * 40, [1, 0, 0, 0, 0] * 10
    >>> result = abcd(x, y, cuts=(0.5, 0.5))
    >>> print(f"{result.estimate} ± {result.error:.2f}, observed {result.observed}")
    2.0 ± 1.06, observed 2.0
    """
    scan = closure_scan(x, y, cuts, weights, subtract=subtract, signal=signal)
    if scan.estimate.size > 1:
        raise InputError("abcd takes one cut in x and one in y. For grids, call closure_scan.")
    result = jax.tree.map(lambda values: values[0, 0], scan)
    if not is_traced(result) and result.status != ABCDStatus.OK:
        raise _no_estimate(result, cuts)
    return result


def closure_scan(
    x: Any,
    y: Any,
    cuts: Any,
    weights: Any = None,
    *,
    subtract: Simulated | Sequence[Simulated] = (),
    signal: Simulated | None = None,
) -> ABCDEstimate:
    """Run `abcd` at each cut of `cuts[0]` in x with each of `cuts[1]` in y, in one pass.

    Returns:
        An `ABCDEstimate` whose fields have the shape (cuts in x, cuts in y). A pair of cuts without
        an estimate has NaN and a status, and raises no error.
    """
    try:
        x_cuts, y_cuts = cuts
    except (TypeError, ValueError) as error:
        raise InputError("cuts must be a pair: (the cut in x, the cut in y).") from error
    cuts = x_cuts, y_cuts
    samples = [subtract] if isinstance(subtract, Simulated) else list(subtract)
    if not all(isinstance(each, Simulated) for each in samples + [signal] * (signal is not None)):
        raise InputError("Give subtract and signal as Simulated(x, y, weights).")

    def sums_of(sample: Simulated) -> Any:
        return region_sums(sample.x, sample.y, cuts, sample.weights, " of a simulation")

    data = region_sums(x, y, cuts, weights)
    known = [(*sums_of(sample), sample.scale_error) for sample in samples]
    return _estimated(data, known, None if signal is None else sums_of(signal)[0])


def _estimated(data: Any, known: list[tuple[Any, Any, Any]], signal: Any) -> ABCDEstimate:
    """From the data's (Σw, Σw²), each known background's (Σw, Σw², scale error), and the signal."""
    xp = traced_namespace(data, known, signal)
    subtracted = sum((sums for sums, _, _ in known), xp.zeros_like(data[0]))
    yields, variances = data[0] - subtracted, sum((squares for _, squares, _ in known), data[1])
    moves = [scale_error * sums for sums, _, scale_error in known]
    faults = {
        ABCDStatus.NOT_FINITE: ~xp.isfinite(sum(moves, yields + variances)).all(0),
        ABCDStatus.EMPTY_REGION: (data[1, 1:] == 0).any(0),
        ABCDStatus.YIELD_NOT_POSITIVE: (yields[1:] <= 0).any(0),
    }
    status = xp.select(list(faults.values()), [int(fault) for fault in faults], 0)

    def if_ok(values: Any, otherwise: float = np.nan) -> Any:
        return xp.where(status == 0, values, otherwise)

    def root(variance: Any) -> Any:
        return xp.where(variance == 0, 0, xp.sqrt(xp.where(variance == 0, 1, variance)))

    b, c, d = controls = if_ok(yields[1:], 1)
    estimate = b * (c / d)
    ratio = yields[0] / estimate

    def relative_change(move: Any) -> Any:
        return (_POWERS[:, None, None] * move[1:] / controls).sum(0)

    statistical = (variances[1:] / controls / controls).sum(0)
    scale = sum(relative_change(move) ** 2 for move in moves)
    # An empty A is not known to be zero: it gets the error of one event like those of B and C.
    one_event = (variances[1] + variances[2]) / (b + c)
    in_a = xp.where(data[1, 0] == 0, variances[0] + one_event**2, variances[0])
    ratio_variance = in_a / estimate / estimate + ratio**2 * statistical
    ratio_variance += sum((m[0] / estimate - ratio * relative_change(m)) ** 2 for m in moves)
    contamination = None
    if signal is not None:
        signal_in_a = xp.where(signal[0] == 0, np.nan, signal[0])
        contamination = if_ok(estimate * relative_change(signal) / signal_in_a)
    return ABCDEstimate(
        estimate=if_ok(estimate),
        error=if_ok(estimate * root(statistical + scale)),
        observed=yields[0],
        non_closure=if_ok(ratio - 1),
        non_closure_error=if_ok(root(ratio_variance)),
        yields=Regions(*yields),
        yield_errors=Regions(*root(variances)),
        subtracted=Regions(*subtracted),
        scale_error=if_ok(estimate * root(scale)),
        signal=None if signal is None else Regions(*signal),
        contamination=contamination,
        status=status,
    )


def _no_estimate(result: ABCDEstimate, cuts: Any) -> InputError:
    if result.status == ABCDStatus.NOT_FINITE:
        return InputError("A scale_error or a sum of weights is not finite. Check their values.")
    region = 1 + int(np.argmin(result.yields[1:]))
    x_cut, y_cut = (float(np.ravel(cut)[0]) for cut in cuts)
    x_side, y_side = ">" if region == 1 else "≤", ">" if region == 2 else "≤"
    where = f"Region {'ABCD'[region]} (x {x_side} {x_cut:g}, y {y_side} {y_cut:g})"
    left, taken = result.yields[region], result.subtracted[region]
    if result.yield_errors[region] == 0:
        fault = "is empty"
    elif taken:
        fault = f"has a yield of {left + taken:g}, less {taken:g} of simulated background"
    else:
        fault = f"has weights that sum to {left:g}"
    return InputError(
        f"{where} {fault}. B·C/D needs a positive yield in each: move the cuts, or add events."
    )
