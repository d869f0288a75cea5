"""The limit as a JAX scalar."""

import math

import jax

from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.bound import checked_directions, require_problem
from diffadvocate.advocate.differentiable.assumptions import by_assumptions
from diffadvocate.advocate.differentiable.callback import saddle_by_callback
from diffadvocate.advocate.differentiable.envelope import enveloped
from diffadvocate.advocate.differentiable.on_device import is_compiled, saddle_on_device
from diffadvocate.advocate.differentiable.traced import TracedProblem
from diffadvocate.advocate.result import SIGNS, Direction
from diffadvocate.errors import InputError
from diffadvocate.events.layout import lay_out_sums
from diffadvocate.events.readout import Readout
from diffadvocate.events.reducer import Reducer
from diffadvocate.problem.fractions import Curved
from diffadvocate.problem.measurement import Measurement
from diffadvocate.problem.problem import Problem


def limit(problem: Problem, direction: Direction) -> jax.Array:
    """How far the target can move in one direction, as a loss for `jit`, `vmap` and `grad`.

    Use it to design an analysis, and `bound` on fresh events for the figure to quote: this one
    comes with no saved proof and no error. One map of one feature, or of two with many events, is
    solved in compiled code. For other problems, the compiled program calls back to the host.

    It has first derivatives by the weights, the features, the summed quantities, the checks'
    numbers, the slopes and the range. They do not see events cross a cut, so write a selection
    that is to be learnt as a smooth weight.

    Args:
        problem: its channels must be arrays in memory. Any of its numbers may be traced.
        direction: "up" for the highest shift of the target, or "down" for the lowest.

    Returns:
        A scalar that stands for `bound(problem).up.limit`, or for `.down.limit`, which is usually
        negative. Traced numbers that allow no limit, such as conflicting checks, give NaN.

    Raises:
        InputError: if the problem has no limit, and that is known without its traced numbers.

    >>> import jax, numpy as np, diffadvocate as da
    >>> x = np.random.default_rng(0).normal(size=(2, 5000))
    >>> def hidden(offset):
    ...     channels = {"signal": {"x": x[0] + offset}, "control": {"x": x[1]}}
    ...     checks = [da.Check(da.efficiency("control"), tolerance=0.03)]
    ...     assumed = da.Map(["x"], range=(0, 2), max_slope={"x": 0.2})
    ...     return da.limit(da.Problem(channels, da.efficiency("signal"), checks, assumed), "up")
    >>> value, slope = jax.value_and_grad(hidden)(0.5)
    >>> print(f"{value:.2f} {slope:.2f}")
    0.13 0.20
    """
    require_problem(problem)
    if not isinstance(direction, str):
        raise InputError(f"The direction must be 'up' or 'down', not {direction!r}.")
    sign = SIGNS[checked_directions(direction)[0]]
    problem = _provable_part(problem)
    traced = TracedProblem(problem)
    if is_compiled(traced):
        saddle = saddle_on_device(traced, sign)
        if not is_traced(saddle) and math.isnan(saddle.limit):
            saddle = saddle_by_callback(traced, sign)  # The host names the cause.
    else:
        saddle = saddle_by_callback(traced, sign)
    numbers = list(traced.channels.values()), traced.nominal_sums, traced.intervals
    return enveloped(traced.readout, sign, saddle, *numbers) + by_assumptions(traced, sign, saddle)


def _provable_part(problem: Problem) -> Problem:
    """Without what `bound` leaves out of its proof."""

    def is_held(measurement: Measurement) -> bool:
        readout = Readout.of([measurement], lay_out_sums([measurement])[0])
        return isinstance(measurement.function, Curved) or readout.is_fractional(0)

    if problem.nonlinear:
        raise InputError(
            f"There is no limit, since {problem.nonlinear[0]!r} does more than reweight the "
            "events. For a linearised figure, use bound."
        )
    for name in problem.channels:
        if problem.for_each(name) or problem.tables_in_weights(name):
            what = "`each`" if problem.for_each(name) else "a table with `in_weights`"
            raise InputError(f"limit cannot work with {what}, as in channel {name!r}. Use bound.")
    if not is_held(problem.target):
        raise InputError(
            f"There is no limit, since the target {problem.target.name!r} is a curved function of "
            "the sums that gives no lines to bound it. For a linearised figure, use bound."
        )
    if Reducer(problem).processes > 1:
        raise InputError("limit needs all the events in one process. For a cluster, use bound.")
    for check in problem.checks:
        if check.is_statistical or check.data is not None:
            raise InputError(
                f"limit takes hard checks with stated numbers, and {check.name!r} is not one. Give "
                "it a tolerance, or observed, error and n_sigma; or use bound."
            )
    checks = [check for check in problem.checks if is_held(check.measurement)]
    part = problem.with_checks(checks)
    vars(part).update(spectators=(), candidates=())
    return part
