"""An exact dual simplex method for min c·x with Ax ≤ b, x ≥ 0.

The sign bounds count as rows, −x ≤ 0, and a vertex is named by its *basis*: the n rows that meet
in it. A pivot swaps the most violated row into the basis and keeps the multipliers non-negative.
It costs O(mn + n³), which suits many rows and few variables.

The basis rows B, their bounds h and the costs form one matrix, whose inverse holds the vertex x
and the multipliers y. So a single update and a single error bound serve for all of them:

    ⎡ B  −h  0 ⎤ ⁻¹    ⎡ B⁻¹    x    0 ⎤
    ⎢ 0   1  0 ⎥    =  ⎢  0     1    0 ⎥
    ⎣ c   0  1 ⎦       ⎣  y   −c·x   1 ⎦

All arithmetic is in float64: rows that differ by 1e-4 would leave float32 three digits. Every
comparison allows for the rounding error of that very number, not for a fixed amount, so the units
of rows and variables do not matter.
"""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util import precise

# A float64 sum is taken for zero below this share of its terms' sizes.
_ROUNDING = 2e-15
# A wrong pivot ruins the basis, so it has to exceed its rounding error by this factor.
_PIVOT_MARGIN = 50
# Costs rise by about this share, each differently, because ties let the method cycle.
_TIE_BREAK = 1e-12
# How far, relative to their terms, the optimality conditions may be missed.
_CERTIFIED = 1e-8
# A table, since exp2 is not exact, and a TPU cannot take the bits of a float64 apart.
_HALVINGS = np.ldexp(1.0, np.arange(1022, -1023, -1))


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
    inverse: Array  # of the matrix of basis rows
    basis: Array  # indices into the rows of `with_sign_bounds`
    status: Array


class _Walk(NamedTuple):
    """The state between pivots."""

    basis: Array
    matrix: Array
    inverse: Array
    error: Array  # of each entry of the inverse, once the walk has ended
    status: Array


def with_sign_bounds(A: Array, b: Array) -> tuple[Array, Array]:
    """Ax ≤ b followed by −x ≤ 0, as one system."""
    n = A.shape[1]
    return (
        jnp.concatenate([A, -np.eye(n, dtype=A.dtype)]),
        jnp.concatenate([b, np.zeros(n, b.dtype)]),
    )


def optimal_vertex(c: Array, A: Array, b: Array) -> Vertex:
    """Solve the program, and return the vertex in the precision of the input. Needs x64."""
    n, dtype = len(c), c.dtype
    c, A, b = (array.astype(np.float64) for array in (c, A, b))
    finite = jnp.isfinite(c).all() & (jnp.isfinite(A) & ~jnp.isnan(b)[:, None]).all()
    rows, row_scale, column_scale = _equilibrate(A, b)
    cost = c * column_scale
    walk = _solve(cost, rows, max(2 * float(jnp.finfo(dtype).eps), _TIE_BREAK), finite)

    x = jnp.where(walk.inverse > walk.error, walk.inverse, 0.0)[:n, n]
    basis_scale = row_scale[walk.basis]
    numbers = (
        x * column_scale,
        dot(cost, x),
        walk.inverse[-1, :n] * basis_scale,
        column_scale[:, None] * walk.inverse[:n, :n] * basis_scale,
    )
    optimal = walk.status == LPStatus.OPTIMAL
    x, value, multipliers, inverse = (
        jnp.where(optimal, array, np.nan).astype(dtype) for array in numbers
    )
    return Vertex(x, value, multipliers, inverse, walk.basis, walk.status)


def _equilibrate(A: Array, b: Array) -> tuple[Array, Array, Array]:
    """All rows as (a, −b, 0) with a near 1, and the factors applied to rows and to columns."""
    # A row with an infinite bound holds always or never, like 0 ≤ ±1.
    A = jnp.where(jnp.isinf(b)[:, None], 0.0, A)
    b = jnp.where(jnp.isinf(b), jnp.sign(b), b)
    column_scale = _unit_scale(A * _unit_scale(A, axis=1)[:, None], axis=0)
    A, b = with_sign_bounds(A, b)
    row_scale = _unit_scale(A * column_scale, axis=1)
    rows = jnp.column_stack([A * column_scale, -b, np.zeros(len(b))]) * row_scale[:, None]
    return rows, row_scale, column_scale


def _unit_scale(matrix: Array, axis: int) -> Array:
    """The powers of two, which round nothing, that bring the largest entries to about [1, 2)."""
    largest = jnp.max(abs(matrix), axis=axis, initial=0.0)
    exponent = jnp.floor(jnp.log2(jnp.where(largest > 0, largest, 1.0))).astype(np.int32)
    return jnp.take(_HALVINGS, exponent + len(_HALVINGS) // 2, mode="clip")


def _solve(cost: Array, rows: Array, input_rounding: float, finite: Array) -> _Walk:
    """Walk until the verdict is safe from the input's rounding.

    Rounding alone can make a single feasible point infeasible, turn the two rows of an equality
    into a wedge, or make a level ray descend. So after such a verdict the rows or the costs are
    eased by that much, and the walk is repeated. A ray that persists proves the program unbounded
    only if it is feasible, which a last walk with positive costs decides.
    """
    n, m = len(cost), len(rows) - len(cost)
    is_sign_bound = np.arange(m + n)[:, None] >= m
    smallest = jnp.min(jnp.where(cost == 0, np.inf, abs(cost)))
    size = jnp.maximum(abs(cost), jnp.where(smallest < np.inf, smallest, 1.0))
    uneven = 1 + np.sqrt(np.arange(n) + np.pi) % 1

    def attempt(state: tuple[_Walk, Array, Array]) -> tuple[_Walk, Array, Array]:
        _, eased, rays = state
        easy_rows = rows - jnp.where(eased & ~is_sign_bound, input_rounding, 0.0) * abs(rows)
        # Eased rows open up rays of their own, which the rise in cost has to outweigh.
        rise = jnp.where(rays > 0, 30 * input_rounding, 0.0)
        raised = cost + rise * abs(cost) + jnp.where(eased, 30, 1) * _TIE_BREAK * uneven * size
        # The factor allows for bounds that are small differences of the rows' terms.
        doubt = jnp.where(eased, 0.0, 1e3 * input_rounding)
        walk = _walk(jnp.where(rays > 1, uneven, raised), easy_rows, doubt)
        walk = _repriced(walk, jnp.where(rays > 1, uneven, cost))

        arrived, ray = walk.status == LPStatus.OPTIMAL, walk.status == LPStatus.UNBOUNDED
        certified = _is_optimal(walk, easy_rows, _CERTIFIED + rise)
        # The relative change of the basis's determinant that the input's rounding can cause.
        singular = input_rounding * abs(walk.matrix * walk.inverse.T).sum() > 1
        doubtful = jnp.where(arrived, ~certified | singular, walk.status > LPStatus.UNBOUNDED)
        # Eased rows that contradict each other still meet far away, where easing moves x bodily.
        point = abs(walk.inverse[:, n])
        easing = input_rounding * dot(point, abs(walk.matrix[:n].T)) * (walk.basis < m)
        far = eased & (4 * abs(dot(easing, walk.inverse[:n, :n].T)).max() > point[:n].max())
        status = jnp.where(arrived & (rays > 1), LPStatus.UNBOUNDED.value, walk.status)
        status = jnp.where(arrived & ~certified, LPStatus.ILL_CONDITIONED.value, status)
        status = jnp.where(arrived & far, LPStatus.INFEASIBLE.value, status)
        status = jnp.where((doubtful & ~eased) | (ray & (rays < 2)), _RUNNING, status)
        return walk._replace(status=status), eased | doubtful, rays + ray

    status = jnp.where(finite, np.int32(_RUNNING), np.int32(LPStatus.NOT_FINITE))
    blank = jnp.zeros((n + 2, n + 2))
    start = _Walk(jnp.zeros(n, np.int32), blank, blank, blank, status), jnp.bool(0), jnp.int32(0)
    return lax.while_loop(lambda state: state[0].status == _RUNNING, attempt, start)[0]


def _walk(cost: Array, rows: Array, doubt: Array) -> _Walk:
    """Pivot until no row is violated, or one contradicts the basis.

    With a negative cost the origin has a negative multiplier. The walk then starts on a *horizon*,
    the row Σx ≤ ∞. While that is in the basis, its column of the inverse takes the place of the
    vertex: a direction of descent. If no row cuts that direction off, the status is UNBOUNDED.

    A contradiction below the share `doubt` of the bounds involved is ILL_CONDITIONED.
    """
    n, horizon = len(cost), len(rows)
    places = np.arange(n + 2, dtype=np.int32)
    identity = jnp.eye(n + 2)
    most_pivots = 100 + 50 * n + len(rows)
    columns = rows.T

    def pivot(state: tuple[_Walk, Array]) -> tuple[_Walk, Array]:
        (basis, matrix, inverse, _, _), pivots = state
        # A Newton step keeps the updates' rounding errors from piling up. It leaves its own
        # rounding and the square of the residual.
        residual = identity - dot(matrix, inverse)
        noise = _ROUNDING * dot(abs(matrix), abs(inverse)) + 4 * dot(abs(residual), abs(residual))
        error = dot(abs(inverse), noise)
        inverse = inverse + dot(inverse, residual)

        place = jnp.min(jnp.where(basis == horizon, places[:n], n))
        violation = _excess(_at(inverse.T, place), _at(error.T, place), columns)
        entering = lax.argmax(violation, 0, np.int32)
        row = _at(rows, entering)

        shares = dot(row, inverse)
        usable = (shares > _PIVOT_MARGIN * dot(abs(shares), noise)) & (places < n)
        # Harris's ratio test: of the multipliers that reach zero first, within their rounding
        # errors, drop the horizon or else the one with the largest pivot.
        multipliers = jnp.maximum(inverse[-1], 0.0)
        reach = jnp.min(jnp.where(usable, (multipliers + error[-1]) / shares, np.inf))
        first = usable & (multipliers / shares <= reach)
        preference = jnp.where(places == place, np.inf, shares)
        leaving = lax.argmax(jnp.where(first, preference, 0.0), 0, np.int32)

        status = jnp.where(pivots < most_pivots, _RUNNING, LPStatus.ITERATION_LIMIT.value)
        clear = (shares[n] > doubt * dot(abs(shares[:n]), abs(matrix[:n]))[n]) & (place == n)
        stuck = jnp.where(clear, LPStatus.INFEASIBLE.value, LPStatus.ILL_CONDITIONED.value)
        status = jnp.where(reach < np.inf, status, stuck)
        descends = _at(multipliers - error[-1], place) > 0
        ray = jnp.where(descends, LPStatus.UNBOUNDED.value, LPStatus.ILL_CONDITIONED.value)
        arrived = jnp.where(place < n, ray, LPStatus.OPTIMAL.value)
        status = jnp.where(_at(violation, entering) > 0, status, arrived).astype(np.int32)

        moves = status == _RUNNING
        swapped = moves & (places == leaving)
        update = _at(inverse.T, leaving)[:, None] * ((shares - swapped) / _at(shares, leaving))
        walk = _Walk(
            jnp.where(swapped[:n], entering, basis),
            jnp.where(swapped[:, None], row, matrix),
            jnp.where(moves, inverse - update, inverse),
            error,
            status,
        )
        return walk, pivots + 1

    cheapest = (places[:n] == lax.argmin(cost, 0, np.int32)) & (cost < 0)
    corner = jnp.where(cheapest[:, None], 1.0, -np.eye(n))  # its own inverse

    def bordered(last_row: Array) -> Array:
        return jnp.column_stack([jnp.vstack([corner, np.zeros(n), last_row]), identity[:, n:]])

    basis = jnp.where(cheapest, np.int32(horizon), horizon - n + places[:n])
    matrix, inverse = bordered(cost), bordered(-dot(cost, corner))
    start = _Walk(basis, matrix, inverse, jnp.zeros_like(matrix), jnp.int32(_RUNNING))
    return lax.while_loop(lambda state: state[0].status == _RUNNING, pivot, (start, jnp.int32(0)))[
        0
    ]


def _repriced(walk: _Walk, cost: Array) -> _Walk:
    """The same vertex under slightly different costs, with no negative multiplier."""
    last = np.arange(len(cost) + 2)[:, None] == len(cost) + 1
    cost_row = jnp.concatenate([cost, np.array([0.0, 1.0])])
    multipliers = walk.inverse[-1] + dot(walk.matrix[-1] - cost_row, walk.inverse)
    return walk._replace(
        matrix=jnp.where(last, cost_row, walk.matrix),
        inverse=jnp.where(last, jnp.maximum(multipliers, 0.0), walk.inverse),
    )


def _is_optimal(walk: _Walk, rows: Array, cost_tolerance: Array) -> Array:
    """Check the optimality conditions directly, so that no wrong pivot can go unnoticed."""
    n = len(walk.basis)
    point, multipliers = walk.inverse[:, n], walk.inverse[-1]

    def slack(vector: Array, error: Array, tolerance: Array | float) -> Array:
        return tolerance * abs(vector) + jnp.minimum(error, _CERTIFIED * abs(vector).max())

    point_slack = slack(point, walk.error[:, n], _CERTIFIED)
    multiplier_slack = slack(multipliers, walk.error[-1], cost_tolerance)
    feasible = _excess(point, point_slack, rows.T) <= 0
    tight = _excess(-point, point_slack, walk.matrix.T) <= 0
    stationary = abs(dot(multipliers, walk.matrix)) <= dot(multiplier_slack, abs(walk.matrix))
    return feasible.all() & (tight & stationary)[:n].all()


def _excess(point: Array, error: Array, columns: Array) -> Array:
    """The least that point @ columns can be, given the point's error."""
    return dot(point, columns) - dot(error, abs(columns))


def dot(left: Array, right: Array) -> Array:
    """The matrix product at full precision."""
    if right.ndim == 2 and left.size * right.shape[1] <= 256:
        # A tiny product fuses with its neighbours, and so runs and compiles faster.
        return jnp.sum(left[..., None] * right, axis=-2)
    return precise.dot(left, right)


def _at(array: Array, index: Array) -> Array:
    """array[index], without the code that wraps a negative index."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
