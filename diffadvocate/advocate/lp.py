"""A linear program as a differentiable JAX function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate._util.float64 import with_float64
from diffadvocate.errors import InputError
from diffadvocate.solvers.quiet_jaxopt import jaxopt
from diffadvocate.solvers.simplex import LPStatus, Vertex, dot, optimal_vertex, with_sign_bounds

__all__ = ["LPSolution", "LPStatus", "solve_lp"]

_Numbers = ArrayLike | Sequence[Any]
_Pair = tuple[Array, Array]


class LPSolution(NamedTuple):
    """The optimum of a linear program. All but `status` is NaN unless that is OPTIMAL.

    Attributes:
        x: an optimal vertex, of shape (n,).
        value: the minimum, c·x.
        duals: the multipliers of the rows, of shape (m,). They are ≥ 0, and ∂value/∂b = −duals.
        status: an integer array, to compare with `LPStatus`.
    """

    x: Array
    value: Array
    duals: Array
    status: Array


def solve_lp(c: _Numbers, A: _Numbers, b: _Numbers) -> LPSolution:
    """Minimise c·x subject to Ax ≤ b and x ≥ 0, exactly.

    Works under `jit`, `vmap` and `scan`, and is differentiable in c, A and b, in forward and
    reverse mode. At a degenerate optimum the derivatives are those of one optimal basis. Where
    there is no optimum they are NaN.

    Args:
        c: the costs, of shape (n,).
        A: the rows, of shape (m, n). m may be 0.
        b: their bounds, of shape (m,). +inf switches a row off.

    Raises:
        InputError: if the shapes do not fit, or the entries are not real numbers.

    Example:
        >>> solution = solve_lp([-1, -2], [[1, 1], [0, 1]], [3, 2])
        >>> solution.x.tolist(), float(solution.value), solution.duals.tolist()
        ([1.0, 2.0], -5.0, [1.0, 1.0])
    """
    return _solve(*_checked(c, A, b))


def _checked(c: _Numbers, A: _Numbers, b: _Numbers) -> tuple[Array, Array, Array]:
    """The arguments as arrays of one floating type and of fitting shapes."""
    c, A, b = _real_array("c", c), _real_array("A", A), _real_array("b", b)
    if c.ndim != 1 or c.size == 0:
        raise InputError(
            f"c must be a vector with one cost per variable, but has shape {c.shape}. "
            "To solve a batch of programs, use jax.vmap."
        )
    if b.ndim != 1:
        raise InputError(f"b must be a vector with one bound per row, but has shape {b.shape}.")
    shape = (b.size, c.size)
    if A.shape == b.shape == (0,):
        A = A.reshape(shape)
    if A.shape != shape:
        hint = " Is it transposed?" if A.shape == shape[::-1] else ""
        raise InputError(
            f"A must have shape {shape}, a row per bound in b and a column per cost in c, "
            f"but has shape {A.shape}.{hint}"
        )
    dtype = jnp.promote_types(jnp.result_type(c, A, b), jnp.float32)
    return c.astype(dtype), A.astype(dtype), b.astype(dtype)


def _real_array(name: str, numbers: _Numbers) -> Array:
    try:
        array = jnp.asarray(numbers)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if jnp.iscomplexobj(array):
        raise InputError(f"{name} must be real, but has type {array.dtype}.")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


@jax.jit
def _solve(c: Array, A: Array, b: Array) -> LPSolution:
    vertex = _differentiable_vertex(c, A, b)
    duals = _on_all_rows(vertex.multipliers, vertex, len(b))
    return LPSolution(vertex.x, vertex.value, duals, vertex.status)


def _on_all_rows(per_basis_row: Array, vertex: Vertex, m: int) -> Array:
    """Spread over the rows of A. Unlike a scatter, this takes a NaN to every row."""
    selection = vertex.basis[:, None] == jnp.arange(m, dtype=vertex.basis.dtype)
    return jnp.where(selection, per_basis_row[:, None], 0 * per_basis_row[:, None]).sum(axis=0)


@jax.custom_jvp
def _differentiable_vertex(c: Array, A: Array, b: Array) -> Vertex:
    return Vertex(*with_float64(optimal_vertex, c, A, b))


@_differentiable_vertex.defjvp
def _vertex_jvp(program: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Vertex, Vertex]:
    """Differentiate the optimality conditions, with the basis held fixed."""
    vertex = _differentiable_vertex(*program)
    inverse = lax.stop_gradient(vertex.inverse)
    # Rows outside the basis would otherwise get a derivative of zero from a failed solve.
    validity = jnp.where(vertex.status == LPStatus.OPTIMAL, 1.0, jnp.nan)
    tangents = tuple(validity * tangent for tangent in tangents)

    def optimality(point: _Pair, c: Array, A: Array, b: Array) -> _Pair:
        x, multipliers = point
        rows, bounds = (array[vertex.basis] for array in with_sign_bounds(A, b))
        return dot(rows, x) - bounds, c + dot(multipliers, rows)

    def solve(matvec: Callable[[_Pair], _Pair], target: _Pair) -> _Pair:
        # The walk has left the inverse. `matvec` still supplies the higher derivatives.
        return lax.custom_linear_solve(
            matvec,
            target,
            solve=lambda _, pair: (dot(inverse, pair[0]), dot(pair[1], inverse)),
            transpose_solve=lambda _, pair: (dot(pair[0], inverse), dot(inverse, pair[1])),
        )

    point = (vertex.x, vertex.multipliers)
    x_dot, multipliers_dot = jaxopt().implicit_diff.root_jvp(
        optimality, point, program, tangents, solve
    )
    # The envelope theorem gives c·x_dot without the cancellations of nearly parallel rows.
    c_dot, A_dot, b_dot = tangents
    duals = _on_all_rows(vertex.multipliers, vertex, len(b_dot))
    value_dot = dot(c_dot, vertex.x) + dot(duals, dot(A_dot, vertex.x) - b_dot)
    constant = jax.tree.map(jax.custom_derivatives.zero_from_primal, vertex)
    return vertex, constant._replace(x=x_dot, value=value_dot, multipliers=multipliers_dot)
