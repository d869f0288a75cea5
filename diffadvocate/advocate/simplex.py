"""An exact dual simplex method for min c·x with Ax ≤ b, x ≥ 0, in loops that `jit` and `vmap`.

The sign bounds count as rows, −x ≤ 0, and a vertex is named by its *basis*: the n rows that meet
in it. A pivot swaps the most violated row into the basis and keeps the multipliers non-negative.
It costs O(mn + n³), which suits many rows and few variables.

All arithmetic is in float64, whatever the input: rows that differ by 1e-4 would leave float32
three digits. Every comparison allows for the rounding error of that very number, not for a fixed
amount, so the units of rows and variables do not matter.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A float64 sum is taken for zero below this share of its terms' sizes.
_ROUNDING = 2e-15
# A wrong pivot ruins the basis, so pivots have to stand further above their rounding error.
_SMALLEST_PIVOT = 1e-13
# Costs rise by about this share, each differently, because ties let the method cycle.
_TIE_BREAK = 1e-12
# How far, relative to their terms, the optimality conditions may be missed.
_CERTIFIED = 1e-9


class LPStatus(enum.IntEnum):
    """How a linear program ended."""

    OPTIMAL = 0
    INFEASIBLE = 1
    UNBOUNDED = 2
    NOT_FINITE = 3
    ITERATION_LIMIT = 4
    ILL_CONDITIONED = 5


_RUNNING = -1


class Vertex(NamedTuple):
    """The last vertex visited. Its numbers are NaN unless the status is OPTIMAL."""

    x: Array
    value: Array
    multipliers: Array  # of the basis rows
    basis: Array  # indices into the rows of `with_sign_bounds`
    inverse: Array  # of the matrix of basis rows
    status: Array


class _Program(NamedTuple):
    """min cost·x with x @ normals ≤ bounds. Rows lie along the last axis, where they vectorise."""

    cost: Array
    normals: Array
    bounds: Array


class _Walk(NamedTuple):
    """The state between pivots."""

    basis: Array
    matrix: Array
    inverse: Array
    pivots: Array
    status: Array


def with_sign_bounds(A: Array, b: Array) -> tuple[Array, Array]:
    """Ax ≤ b followed by −x ≤ 0, as one system."""
    n = A.shape[1]
    return (
        jnp.concatenate([A, -np.eye(n, dtype=A.dtype)]),
        jnp.concatenate([b, np.zeros(n, b.dtype)]),
    )


def optimal_vertex(c: Array, A: Array, b: Array) -> Vertex:
    """Solve the program, and return the vertex in the precision of the input."""
    dtype = c.dtype
    with jax.enable_x64():
        c, A, b = (array.astype(np.float64) for array in (c, A, b))
        finite = jnp.isfinite(c).all() & jnp.isfinite(A).all() & ~jnp.isnan(b).any()
        program, row_scale, column_scale = _equilibrate(c, A, b)
        input_rounding = max(2 * float(jnp.finfo(dtype).eps), 10 * _TIE_BREAK)
        solved, walk = _solve(program, input_rounding, finite)

        x, x_size = _solve_refined(walk.matrix.T, walk.inverse.T, solved.bounds[walk.basis])
        certified = _is_optimal(solved, walk, x, x_size)
        x = jnp.where(x > _ROUNDING * x_size, x, 0.0)
        multipliers, _ = _solve_refined(walk.matrix, walk.inverse, -program.cost)
        basis_scale = row_scale[walk.basis]
        numbers = (
            x * column_scale,
            jnp.sum(program.cost * x),
            jnp.maximum(multipliers, 0.0) * basis_scale,
            column_scale[:, None] * walk.inverse * basis_scale,
        )
        failed = (walk.status == LPStatus.OPTIMAL) & ~certified
        status = jnp.where(failed, LPStatus.ILL_CONDITIONED.value, walk.status).astype(np.int32)
        x, value, multipliers, inverse = (
            jnp.where(status == LPStatus.OPTIMAL, array, np.nan).astype(dtype) for array in numbers
        )
    return Vertex(x, value, multipliers, walk.basis, inverse, status)


def _equilibrate(c: Array, A: Array, b: Array) -> tuple[_Program, Array, Array]:
    """The program with entries near 1, and the factors applied to its rows and its columns."""
    # A row with an infinite bound holds always or never, like 0 ≤ ±1.
    A = jnp.where(jnp.isinf(b)[:, None], 0.0, A)
    b = jnp.where(jnp.isinf(b), jnp.sign(b), b)
    column_scale = _unit_scale(A * _unit_scale(A, axis=1)[:, None], axis=0)
    rows, bounds = with_sign_bounds(A * column_scale, b)
    row_scale = _unit_scale(rows, axis=1)
    program = _Program(c * column_scale, rows.T * row_scale, bounds * row_scale)
    return program, row_scale * jnp.concatenate([np.ones(len(b)), 1 / column_scale]), column_scale


def _unit_scale(matrix: Array, axis: int) -> Array:
    """The powers of two, which round nothing, that bring the largest entries into [1, 2)."""
    largest = jnp.max(jnp.abs(matrix), axis=axis, initial=0.0)
    exponent_bits = lax.bitcast_convert_type(largest, np.int64) & np.int64(0x7FF << 52)
    power = lax.bitcast_convert_type(exponent_bits, np.float64)
    return 1 / jnp.where(power > 0, power, 1.0)


def _solve(program: _Program, input_rounding: float, finite: Array) -> tuple[_Program, _Walk]:
    """Walk until the verdict is safe from the input's rounding. Also returns what was solved.

    Rounding alone can make a single feasible point infeasible, or a level ray descend. So after
    either verdict the rows or the costs are eased by that much, and the walk is repeated. A ray
    that persists proves the program unbounded only if it is feasible, which a last walk decides.
    """
    n = len(program.cost)
    size = jnp.abs(program.cost)
    smallest = jnp.min(jnp.where(size > 0, size, np.inf))
    size = jnp.where(size > 0, size, jnp.where(smallest < np.inf, smallest, 1.0))
    uneven = 1 + np.sqrt(np.arange(n) + np.pi) % 1

    def eased(contradictions: Array, rays: Array) -> _Program:
        slack = jnp.where(contradictions > 0, input_rounding, 0.0)
        raised = program.cost + jnp.where(rays > 0, input_rounding, _TIE_BREAK) * uneven * size
        return _Program(
            jnp.where(rays > 1, uneven, raised),
            program.normals - slack * jnp.abs(program.normals),
            program.bounds + slack * jnp.abs(program.bounds),
        )

    def attempt(state: tuple[_Walk, Array, Array]) -> tuple[_Walk, Array, Array]:
        _, contradictions, rays = state
        walk = _walk(eased(contradictions, rays))
        infeasible, ray = walk.status == LPStatus.INFEASIBLE, walk.status == LPStatus.UNBOUNDED
        again = (infeasible & (contradictions == 0)) | (ray & (rays < 2))
        unbounded = (walk.status == LPStatus.OPTIMAL) & (rays == 2)
        status = jnp.where(unbounded, LPStatus.UNBOUNDED.value, walk.status)
        walk = walk._replace(status=jnp.where(again, _RUNNING, status))
        return walk, contradictions + infeasible, rays + ray

    zero = np.int32(0)
    status = jnp.where(finite, np.int32(_RUNNING), np.int32(LPStatus.NOT_FINITE))
    start = _Walk(np.zeros(n, np.int32), np.eye(n), np.eye(n), zero, status)
    walk, contradictions, rays = lax.while_loop(
        lambda state: state[0].status == _RUNNING, attempt, (start, zero, zero)
    )
    return eased(contradictions, rays), walk


def _walk(program: _Program) -> _Walk:
    """Pivot until no row is violated, or one contradicts the basis.

    With a negative cost the origin has a negative multiplier. The walk then starts on a *horizon*,
    the row Σx ≤ ∞. While that is in the basis the vertex is a direction of descent, and bounds are
    negligible beside it. If no row cuts that direction off, the status is UNBOUNDED.
    """
    n, horizon = program.normals.shape
    places = np.arange(n, dtype=np.int32)
    most_pivots = 100 + 50 * n + horizon

    def pivot(walk: _Walk) -> _Walk:
        # One Newton step keeps the updates' rounding errors from piling up.
        inverse = walk.inverse + _dot(walk.inverse, np.eye(n) - _dot(walk.matrix, walk.inverse))
        on_horizon = walk.basis == horizon
        at_infinity = on_horizon.any()
        basis_bounds = jnp.where(
            at_infinity, on_horizon, program.bounds.at[walk.basis].get(mode="clip")
        )
        x, x_size = _solve_refined(walk.matrix.T, inverse.T, basis_bounds)
        violation = _violation(program, x, _ROUNDING * x_size, jnp.where(at_infinity, 0.0, 1.0))
        entering = _argmax(violation)
        row = program.normals[:, entering]

        shares, share_size = _solve_refined(walk.matrix, inverse, row)
        multipliers, multiplier_size = _solve_refined(walk.matrix, inverse, -program.cost)
        usable = shares > _SMALLEST_PIVOT * share_size
        # Harris's ratio test: of the multipliers that reach zero first, within their rounding
        # errors, drop the one with the largest pivot.
        reach = (jnp.maximum(multipliers, 0.0) + _ROUNDING * multiplier_size) / shares
        first = usable & (multipliers / shares <= jnp.min(jnp.where(usable, reach, np.inf)))
        leaving = _argmax(jnp.where(first, shares, 0.0))

        status = jnp.where(walk.pivots < most_pivots, _RUNNING, LPStatus.ITERATION_LIMIT.value)
        status = jnp.where(usable.any(), status, LPStatus.INFEASIBLE.value)
        arrived = jnp.where(at_infinity, LPStatus.UNBOUNDED.value, LPStatus.OPTIMAL.value)
        status = jnp.where(violation[entering] > 0, status, arrived).astype(np.int32)

        moves = status == _RUNNING
        swapped = moves & (places == leaving)
        update = inverse[:, leaving, None] * ((shares - swapped) / shares[leaving])
        return _Walk(
            jnp.where(swapped, entering, walk.basis),
            jnp.where(swapped[:, None], row, walk.matrix),
            jnp.where(moves, inverse - update, inverse),
            walk.pivots + 1,
            status,
        )

    cheapest = (places == _argmax(-program.cost)) & (program.cost < 0)
    matrix = jnp.where(cheapest[:, None], 1.0, -np.eye(n))
    basis = jnp.where(cheapest, np.int32(horizon), horizon - n + places)
    # This matrix is its own inverse.
    start = _Walk(basis, matrix, matrix, np.int32(0), np.int32(_RUNNING))
    return lax.while_loop(lambda walk: walk.status == _RUNNING, pivot, start)


def _violation(program: _Program, x: Array, x_error: Array, bound_weight: Array | float) -> Array:
    """By how much each row is violated, beyond what the error of x explains."""
    least = program.normals * x[:, None] - jnp.abs(program.normals) * x_error[:, None]
    return jnp.sum(least, axis=0) - bound_weight * program.bounds


def _is_optimal(program: _Program, walk: _Walk, x: Array, x_size: Array) -> Array:
    """Check the optimality conditions on the program's own rows, trusting no pivot."""
    rows, bounds = program.normals.T[walk.basis], program.bounds[walk.basis]
    multipliers, multiplier_size = _solve_refined(walk.matrix, walk.inverse, -program.cost)
    multipliers = jnp.maximum(multipliers, 0.0)

    def allowance(vector: Array, size: Array) -> Array:
        return _CERTIFIED * jnp.abs(vector) + _ROUNDING * jnp.minimum(
            size, 1e6 * jnp.abs(vector).max()
        )

    x_error = allowance(x, x_size)
    feasible = _violation(program, x, x_error, 1.0) <= 0
    tight = bounds - _dot(x, rows.T) <= _dot(x_error, jnp.abs(rows.T))
    stationary = jnp.abs(program.cost + _dot(multipliers, rows)) <= _dot(
        allowance(multipliers, multiplier_size), jnp.abs(rows)
    )
    return feasible.all() & (tight & stationary).all()


def _solve_refined(matrix: Array, inverse: Array, target: Array) -> tuple[Array, Array]:
    """z with z @ matrix = target, and the sizes to which its rounding errors are proportional."""
    z = _dot(target, inverse)
    z = z + _dot(target - _dot(z, matrix), inverse)
    size = _dot(_dot(jnp.abs(z), jnp.abs(matrix)), jnp.abs(inverse))
    return z, size + 1e-12 * size.max()


def _argmax(values: Array) -> Array:
    """JAX's own argmax of float64 fails to compile once `enable_x64` has been left."""
    return jnp.max(jnp.where(values == values.max(), np.arange(len(values), dtype=np.int32), 0))


def _dot(left: Array, right: Array) -> Array:
    return jnp.sum(left[..., None] * right, axis=-2)
