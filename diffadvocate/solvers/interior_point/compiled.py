"""The linear program over a lattice, wholly in JAX.

Cut into blocks as wide as the longest edge, Newton's band matrix is block-tridiagonal, and one scan
factorises it. The rows are a dense border.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from diffadvocate._util.arrays import added, gathered
from diffadvocate._util.lapack import unbatched_on_cpu
from diffadvocate.solvers.interior_point.lattice import Lattice
from diffadvocate.solvers.interior_point.normal_equations import GUARD
from diffadvocate.solvers.interior_point.steps import GAP, MOST_ITERATIONS, Solution, System


@unbatched_on_cpu
def _inverse_factor(matrix: Array) -> Array:
    """L⁻¹, where L·Lᵀ has the matrix's lower triangle."""
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix)), lower=True)


def solve_compiled(
    lattice: Lattice, cost: Array, rows: Array, bounds: Array, block: int, gap: float = GAP
) -> Solution:
    """As `solve_on_lattice`, under `jit` and `vmap`. It needs float64.

    Every step must be finite and above zero, and each head must follow its tail by 1 to `block`.
    """
    lattice = replace(lattice)  # What it caches must not outlive this trace.
    heads, tails = lattice.heads, lattice.tails
    cost_scale, row_scales = (abs(each) @ lattice.usual_span for each in (cost, rows))
    cost_scale, row_scales = (jnp.where(each > 0, each, 1) for each in (cost_scale, row_scales))
    rows = rows / row_scales[:, None]
    system = System(
        lattice,
        cost / cost_scale,
        rows,
        bounds / row_scales,
        lambda w: gathered(w, heads) - gathered(w, tails),
        lambda flows: added(added(jnp.zeros_like(cost), heads, flows), tails, -flows),
        partial(_BlockEquations, lattice, rows, block),
    )

    def iterated(state: tuple) -> tuple:
        point, best, least, steps, _ = state
        errors = system.errors(point, gap)
        best = jax.tree.map(partial(jnp.where, errors.distance < least), point, best)
        # A factorisation that rounding has spoilt gives NaN, which ends the loop.
        goes_on = ~errors.is_final & jnp.isfinite(errors.distance) & (steps < MOST_ITERATIONS)
        onward = system.advanced(point, errors)
        return onward, best, jnp.fmin(least, errors.distance), steps + 1, goes_on

    start = system.start()
    best = jax.lax.while_loop(lambda state: state[-1], iterated, (start, start, jnp.inf, 0, True))[
        1
    ]
    w, multipliers, flows = system.solution(best)
    return Solution(w, multipliers * cost_scale / row_scales, flows * cost_scale)


class _BlockEquations:
    """As `NormalEquations`, by a block-tridiagonal Cholesky factor L."""

    def __init__(
        self, lattice: Lattice, rows: Array, block: int, edges: Array, knots: Array, give: Array
    ) -> None:
        heads, tails, self.block = lattice.heads, lattice.tails, block
        diagonal = added(added(jnp.zeros_like(knots), heads, edges), tails, edges)
        diagonal = self._blocks((1 + GUARD) * diagonal + knots, 1.0)
        # Each row of blocks holds the one left of the diagonal, and then the one on it.
        places = 2 * block * heads + tails - (heads // block - 1) * block
        lower = added(jnp.zeros(2 * block * diagonal.size), places, -edges)

        def factorised(inverse: Array, own: tuple[Array, Array]) -> tuple[Array, tuple]:
            entries, diagonal = own
            link = entries[:, :block] @ inverse.T
            inverse = _inverse_factor(entries[:, block:] + jnp.diag(diagonal) - link @ link.T)
            return inverse, (inverse, link)

        by_block = lower.reshape(-1, block, 2 * block), diagonal
        _, (self.inverses, self.links) = jax.lax.scan(factorised, jnp.eye(block), by_block)
        self.border = self._forward(rows.T)
        coupling = self.border.T @ self.border
        self.corner = _inverse_factor(coupling + jnp.diag(GUARD * jnp.diag(coupling) + give))

    def solve(self, force: Array, offset: Array) -> tuple[Array, Array]:
        whitened = self._forward(force)
        d_multipliers = (self.corner @ (whitened @ self.border + offset)) @ self.corner

        def backward(carried: Array, own: tuple) -> tuple[Array, Array]:
            inverse, link, right = own
            solved = (right - carried) @ inverse
            return solved @ link, solved

        right = self._blocks(whitened - self.border @ d_multipliers)
        own = self.inverses, self.links, right
        _, d_w = jax.lax.scan(backward, 0 * right[0], own, reverse=True)
        return d_w.ravel()[: len(force)], d_multipliers

    def _forward(self, right: Array) -> Array:
        """L⁻¹·right."""

        def forward(previous: Array, own: tuple) -> tuple[Array, Array]:
            inverse, link, right = own
            return (inverse @ (right - link @ previous),) * 2

        blocks = self._blocks(right)
        _, solved = jax.lax.scan(forward, 0 * blocks[0], (self.inverses, self.links, blocks))
        return jax.lax.collapse(solved, 0, 2)[: len(right)]

    def _blocks(self, values: Array, filler: float = 0.0) -> Array:
        count, others = -(-len(values) // self.block), values.shape[1:]
        widths = [(0, count * self.block - len(values))] + [(0, 0)] * len(others)
        return jnp.pad(values, widths, constant_values=filler).reshape(count, self.block, *others)
