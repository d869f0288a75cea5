"""`solve_lp` against HiGHS, finite differences and closed forms."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

from diffadvocate.advocate.lp import LPStatus, solve_lp
from diffadvocate.errors import InputError
from diffadvocate.solvers import simplex


def generic(rng, n, m):
    """Feasible, though not at the origin. Unbounded if there are few rows."""
    A = rng.normal(size=(m, n))
    return rng.normal(size=n), A, A @ rng.uniform(0, 2, n) + rng.uniform(0.1, 1, m)


def any_status(rng, n, m):
    m = min(m, rng.integers(1, 3 * n + 1))
    return rng.normal(size=n), rng.normal(size=(m, n)), rng.normal(size=m)


def small_integers(rng, n, m):
    """Sparse, with zero rows and columns, tied costs and many rows through one vertex."""
    A = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < rng.uniform(0.1, 1))
    slack = rng.integers(0, 2, m) - (rng.random(m) < 0.3 / m)
    return rng.integers(-1, 2, n), A, A @ rng.integers(0, 3, n) + slack


def one_vertex(rng, n, m):
    """Every row passes through one point, to within rounding. Often nothing else is feasible."""
    A = rng.normal(size=(m, n))
    return rng.normal(size=n), A, A @ (rng.uniform(0, 2, n) * (rng.random(n) < 0.7))


def repeated_rows(rng, n, m):
    """Copies of a few rows, in other units. Opposite copies make equalities."""
    rows = rng.normal(size=(2 * n, n))
    slack = rng.uniform(0.1, 1, 2 * n) * (np.arange(2 * n) >= n // 2)
    bounds = rows @ rng.uniform(0, 2, n) + slack
    chosen = rng.integers(0, 2 * n, m)
    factor = rng.choice([1, 1, 0.1, 3], m) * np.where(slack[chosen], 1, rng.choice([-1, 1], m))
    A, b = factor[:, None] * rows[chosen], factor * bounds[chosen]
    return rng.normal(size=n), np.vstack([np.ones(n), A[1:]]), np.append(3 * n, b[1:])


def level_face(rng, n, m):
    """The cost is parallel to a row, or zero, so a whole face is optimal."""
    _, A, b = generic(rng, n, m)
    return -A[0] * rng.choice([0, 1, 1, 0.3]), A, b


def thin_slabs(rng, n, m):
    """The advocate's program: nearly equal rows of H held near 1, and a range for w."""
    spread = 10 ** rng.uniform(-4, -2)
    checks = min(rng.integers(1, n + 1), m // 2)
    H = rng.dirichlet(np.full(n, 5)) * (1 + spread * rng.normal(size=(checks + 1, n)))
    H /= H.sum(axis=1, keepdims=True)
    tolerance = spread * 10 ** rng.uniform(-2, 0, checks)
    shares = rng.dirichlet(np.full(n, 0.3), m - 2 * checks)
    A = np.vstack([H[1:], -H[1:], shares])
    b = np.concatenate([1 + tolerance, tolerance - 1, np.full(len(shares), 2)])
    return rng.choice([-1, 1]) * H[0], A, b


def contradiction(rng, n, m):
    """A sum of rows is reversed and pushed past its bound. Rounded, such rows meet far away."""
    c, A, b = generic(rng, n, min(m, rng.integers(2, n + 3)))
    weights = rng.uniform(0.1, 1, len(b) - 1)
    A[0], b[0] = -weights @ A[1:], -weights @ b[1:] - 10 ** rng.uniform(-2, 1)
    return c, A, b


FAMILIES = [
    generic,
    any_status,
    small_integers,
    one_vertex,
    repeated_rows,
    level_face,
    thin_slabs,
    contradiction,
]


def draw(family, rng, count, n, m):
    """Programs of many sizes, padded to one shape so that they share a compilation."""
    c, A, b = np.ones((count, n)), np.zeros((count, m, n)), np.full((count, m), np.inf)
    for i in range(count):
        size = (n, m) if i % 2 == 0 else (rng.integers(1, n + 1), rng.integers(2, m + 1))
        cost, rows, bounds = family(rng, *size)
        c[i, : len(cost)], b[i, : len(bounds)] = cost, bounds
        A[i, : len(bounds), : len(cost)] = rows
    return c, A, b


def highs(c, A, b):
    """The status and the value."""
    A, b = A[b < np.inf], b[b < np.inf]
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(c, A, b, options=tight)
    if result.success:
        return LPStatus.OPTIMAL, result.fun
    # HiGHS does not always tell the two apart.
    feasible = linprog(np.zeros_like(c), A, b).success
    return (LPStatus.UNBOUNDED if feasible else LPStatus.INFEASIBLE), np.nan


def assert_matches(solution, references, tolerance):
    statuses, values = np.transpose(references)
    np.testing.assert_array_equal(solution.status, statuses)
    np.testing.assert_allclose(solution.value, values, rtol=tolerance, atol=tolerance)


@jax.jit
@jax.vmap
def differentiate(c, A, b, direction):
    """The solution, and the gradients of its value and of direction·x."""

    def outputs(*program):
        solution = solve_lp(*program)
        return jnp.stack([solution.value, direction @ solution.x]), solution

    jacobian, solution = jax.jacrev(outputs, (0, 1, 2), has_aux=True)(c, A, b)
    return solution, jacobian


# Few shapes, because each is compiled anew.
SMALL, LARGE = (24, 6, 40), (4, 30, 500)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("shape", "x64"), [(SMALL, True), (SMALL, False), (LARGE, False)])
def test_agrees_with_highs_and_proves_it(family, shape, x64):
    c, A, b = draw(family, np.random.default_rng(1), *shape)
    references = [highs(*program) for program in zip(c, A, b, strict=True)]
    with jax.enable_x64(x64):
        solution, jacobian = jax.tree.map(np.asarray, differentiate(c, A, b, c))
    tolerance = 1e-9 if x64 else 1e-4
    assert_matches(solution, references, tolerance)
    assert solution.x.dtype == (np.float64 if x64 else np.float32)

    optimal = solution.status == LPStatus.OPTIMAL
    for numbers in (solution.x, solution.duals, *jacobian):
        assert np.isfinite(numbers[optimal]).all()
        assert np.isnan(numbers[~optimal]).all()
    for i in np.flatnonzero(optimal):
        x, duals, used = solution.x[i], solution.duals[i], solution.duals[i] > 0
        assert min(x.min(), duals.min()) >= 0
        assert (A[i] @ x - b[i]).max() <= tolerance * (1 + x.max())
        assert (c[i] + duals @ A[i]).min() >= -tolerance * (1 + duals.max())
        assert abs(c[i] @ x + duals[used] @ b[i, used]) <= tolerance * (1 + duals.max() * x.sum())


@pytest.mark.parametrize("family", [generic, any_status, repeated_rows, thin_slabs])
@pytest.mark.parametrize("x64", [True, False])
def test_units_do_not_matter(family, x64):
    rng = np.random.default_rng(2)
    c, A, b = draw(family, rng, *SMALL)
    references = [highs(*program) for program in zip(c, A, b, strict=True)]
    rows, columns = 10 ** rng.uniform(-6, 6, b.shape), 10 ** rng.uniform(-6, 6, c.shape)
    with jax.enable_x64(x64):
        scaled = c * columns, A * rows[:, :, None] * columns[:, None], b * rows
        assert_matches(differentiate(*scaled, c)[0], references, 1e-9 if x64 else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "step"), [(generic, 1e-6), (thin_slabs, 1e-10)])
@pytest.mark.parametrize(("shape", "x64"), [(SMALL, True), (SMALL, False), (LARGE, False)])
def test_gradients_match_finite_differences(family, step, shape, x64):
    rng = np.random.default_rng(3)
    program = [a.astype(np.float32).astype(float) for a in draw(family, rng, *shape)]
    direction = rng.normal(size=program[0].shape)
    with jax.enable_x64(x64):
        solution, jacobian = jax.tree.map(np.asarray, differentiate(*program, direction))
    optimal = solution.status == LPStatus.OPTIMAL
    assert optimal.mean() > 0.5

    for argument, gradient in enumerate(jacobian):
        change = rng.normal(size=program[argument].shape) * (program[argument] != 0)
        sides = []
        for sign in (1, -1):
            moved = [
                a + sign * step * change if i == argument else a for i, a in enumerate(program)
            ]
            with jax.enable_x64():
                side = jax.tree.map(np.asarray, differentiate(*moved, direction)[0])
            sides.append(np.stack([side.value, (direction * side.x).sum(axis=1)], axis=1))
        expected = (sides[0] - sides[1]) / (2 * step)
        found = (gradient * change[:, None]).reshape(len(change), 2, -1).sum(axis=2)
        np.testing.assert_allclose(found[optimal], expected[optimal], rtol=5e-3, atol=1e-4)


C, A, B = [-1, -2], [[1, 1], [0, 1]], [3, 2]


def test_worked_example_from_lists_of_integers():
    solution = solve_lp(C, A, B)
    assert solution.status == LPStatus.OPTIMAL
    assert (solution.x.tolist(), solution.value, solution.duals.tolist()) == ([1, 2], -5, [1, 1])


@pytest.mark.parametrize(
    ("c", "A", "b", "status", "value"),
    [
        ([1, 2], [[-1, -1], [1, 0]], [-3, 1], LPStatus.OPTIMAL, 5),
        ([0, 0], [[0, 0], [0, 0]], [0, 0], LPStatus.OPTIMAL, 0),
        ([-1, 1], [[1, -1], [-1, 1]], [1, -1], LPStatus.OPTIMAL, -1),  # along a level ray
        (C, A, [3, np.inf], LPStatus.OPTIMAL, -6),
        (C, [[1e-9, 1], [0, 1]], [1, 1], LPStatus.OPTIMAL, -1e9),
        (C, A, [np.inf, 2], LPStatus.UNBOUNDED, np.nan),
        ([1, -1e-20], [[1, 0], [0, -1]], [1, -1], LPStatus.UNBOUNDED, np.nan),
        (C, A, [3, -np.inf], LPStatus.INFEASIBLE, np.nan),
        (C, [[1, 1], [0, 0]], [3, -1e-20], LPStatus.INFEASIBLE, np.nan),
        (C, [[1, 1], [-1, -1]], [1, -1.00001], LPStatus.INFEASIBLE, np.nan),
        ([-1, -1], [[1, -1], [-1, 1]], [-1, -1], LPStatus.INFEASIBLE, np.nan),  # so is its dual
        ([1, 1], [[1, -1], [-1, 1]], [1, -1.0001], LPStatus.INFEASIBLE, np.nan),
        ([np.nan, 1], A, B, LPStatus.NOT_FINITE, np.nan),
        (C, [[np.inf, 1], [0, 1]], B, LPStatus.NOT_FINITE, np.nan),
        (C, A, [3, np.nan], LPStatus.NOT_FINITE, np.nan),
    ],
)
def test_edge_cases(c, A, b, status, value):
    assert_matches(solve_lp(c, A, b), [(status, value)], 1e-6)


def test_no_rows():
    assert_matches(solve_lp([1, 0], [], []), [(LPStatus.OPTIMAL, 0)], 0)
    assert solve_lp([1, -1], np.zeros((0, 2)), []).status == LPStatus.UNBOUNDED


def test_second_derivatives_in_both_modes_inside_scan_and_nested_vmap():
    # With the first row times s, x = (3/s − 2, 2) and the value is −3/s − 2.
    def outputs(s):
        solution = solve_lp(C, jnp.array([[s, s], [0, 1]]), B)
        return jnp.stack([solution.value, solution.x[0], solution.duals[0]])

    def scanned(scales):
        return jax.lax.map(jax.jacfwd(jax.jacrev(outputs)), scales)

    scales = jnp.linspace(0.5, 1.4, 8).reshape(2, 2, 2)
    curvature = jax.jit(jax.vmap(jax.vmap(scanned)))(scales)
    np.testing.assert_allclose(curvature, np.array([-6, 6, 2]) / scales[..., None] ** 3, rtol=1e-5)


def test_certificate_rejects_a_wrong_vertex():
    with jax.enable_x64():
        rows = np.array([[1, 1, -3, 0], [0, 1, -2, 0], [-1, 0, 0, 0], [0, -1, 0, 0]], float)
        is_optimal = jax.jit(lambda walk: simplex._is_optimal(walk, rows, 1e-8))

        def accepts(basis):
            matrix = np.vstack([rows[basis], [0, 0, 1, 0], [*C, 0, 1]])
            inverse = np.linalg.inv(matrix)
            inverse[-1] = np.maximum(inverse[-1], 0)
            return is_optimal(simplex._Walk(np.array(basis), matrix, inverse, 0 * matrix, 0))

        assert accepts([0, 1])
        assert not accepts([0, 2])  # infeasible
        assert not accepts([0, 3])  # feasible, but not the best


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (([[1, 2]], A, B), "c must be a vector.*vmap"),
        (([], [], []), "c must be a vector"),
        ((C, A, 3), "b must be a vector"),
        ((C, np.ones((2, 3)), [1, 2, 3]), r"A must have shape \(3, 2\).*transposed"),
        ((C, [[1, 1], [1]], B), "A must be a rectangular array"),
        ((C, A, None), "b must be a rectangular array"),
        (([1j, 1], A, B), "c must be real"),
    ],
)
def test_bad_input_names_the_cause(program, message):
    with pytest.raises(InputError, match=message):
        solve_lp(*program)


@pytest.mark.slow
def test_jaxopt_is_imported_silently_and_only_for_derivatives():
    script = """
import sys, jax
from diffadvocate.advocate.lp import solve_lp
value = lambda s: solve_lp([s], [[1]], [1]).value
assert "callback" not in jax.jit(value).lower(1.0).as_text()
assert "jaxopt" not in sys.modules
jax.eval_shape(jax.grad(value), 1.0)
assert "jaxopt" in sys.modules and not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
