"""A result's limits, checked against the events."""

import math

from diffadvocate.advocate.binned import bin_problems
from diffadvocate.advocate.proof.proof import Proof, verified
from diffadvocate.advocate.result import ESTIMATED_LIMIT, SIGNS, Direction, Result
from diffadvocate.errors import InputError
from diffadvocate.events.sample import Sample
from diffadvocate.problem.problem import Problem

# Sums that are added in another order, or on another machine, differ by less than this share.
ROUNDING = 1e-7


def verify(result: Result, problem: Problem) -> dict[Direction, float]:
    """Check a result's limits, by adding up the cost of its certificates on the problem's events.

    Returns:
        The proved limit for each direction that has one. For a binned target they are those of all
        the bins together, and each bin's are checked too.

    Raises:
        InputError: unless those are the limits that the result states, and its interval holds them.
    """
    if result.has_estimated_limit:
        raise InputError(ESTIMATED_LIMIT)
    sides = {name: side for name, side in result.sides.items() if side.limit is not None}
    if not sides:
        raise InputError("The result states no limit, so there is nothing to verify.")
    sample, limits = Sample(problem), {}
    for direction, side in sides.items():
        if not (isinstance(side.proof, Proof) and side.proof.certificate.sign == SIGNS[direction]):
            raise InputError(
                f"The result states a limit {direction}wards, but holds no proof of it."
            )
        proved = limits[direction] = verified(sample, side.proof)
        floor = 1e-6 * ROUNDING * abs(result.target.nominal)
        is_number = isinstance(side.limit, float | int)
        if not (
            is_number and math.isclose(proved, side.limit or 0, rel_tol=ROUNDING, abs_tol=floor)
        ):
            raise InputError(
                f"The result states a limit of {side.limit!r} {direction}wards, but on these "
                f"events its proof gives {proved!r}. The events, the analysis or the result have "
                "changed since it was made."
            )
    if (interval := result.interval) and not all(
        interval.low - 1e-12 <= each <= interval.high + 1e-12 for each in limits.values()
    ):
        raise InputError(f"The interval of {result.target.name!r} does not hold its own limits.")
    parts = bin_problems(problem)
    if len(parts) != len(result.bins):
        raise InputError(
            f"The result has {len(result.bins)} bins, but the target has {len(parts)}."
        )
    for each, part in zip(result.bins, parts, strict=True):
        if any(side.limit is not None for side in each.sides.values()):
            verify(each, part)
    return limits
