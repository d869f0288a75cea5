"""A binned maximum-likelihood fit, and its derivatives in the bins' contents. All in float64."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate.solvers.newton import Search, damped_newton

# The deviance that a further step would gain, for contents that sum to 1: where the search stops,
# and what still counts as converged if it runs out of steps.
SETTLED, CONVERGED = 1e-22, 1e-15
# Parameters whose correlation is nearer to 1 than this cannot be told apart.
DEGENERATE = 1e-12
MARQUARDT = Search(1e-3, DEGENERATE, 0.2, 8.0, rounding=2e-15, settled=SETTLED, most_steps=300)
# In units of what one event tells of a parameter, which for a peak's position is about its width.
SCAN, CLEARLY_BETTER = np.linspace(-12, 12, 48), 0.8
# In units of the negative bins' quadratic sum. It stands for the variance of what was subtracted.
PEDESTAL = 2.0

Model = Callable[[Array], Array]
"""From a vector of parameters to the contents expected in each bin."""


class _Place(NamedTuple):
    parameters: Array
    objective: Array
    """The deviance."""
    pulls: Array
    """(parameters, bins): how each bin's content pulls on each parameter."""
    slope: Array
    fisher: Array


def most_likely(model: Model, start: Array, contents: Array) -> tuple[Array, Array]:
    """The parameters that maximise the Poisson likelihood, and their (parameters, bins) slopes.

    The likelihood's gradient stays zero as the contents change, which gives the slopes. Both are
    NaN if the fit fails.
    """
    pedestal, by_contents = _pedestal(contents)
    contents = contents + pedestal

    def raised(parameters: Array) -> Array:
        return model(parameters) + pedestal

    best, distance = _search(raised, _nearer_start(raised, start, contents), contents)
    # In reverse mode, a NaN in the branch of a `where` that is not taken would spread.
    curvature = jax.jacfwd(jax.jacfwd(lambda at: _deviance(raised(at), contents)))(best.parameters)
    unit = lax.rsqrt(curvature.diagonal())
    inverse = _solve(unit[:, None] * curvature * unit, jnp.eye(len(unit)))
    by_pedestal = best.pulls @ (1 - _ratio(contents, raised(best.parameters)))
    slopes = (unit[:, None] * inverse * unit) @ (best.pulls + jnp.outer(by_pedestal, by_contents))
    is_sound = (distance < CONVERGED) & (jnp.trace(inverse) < 1 / DEGENERATE)
    return jnp.where(is_sound, best.parameters, jnp.nan), jnp.where(is_sound, slopes, jnp.nan)


def _pedestal(contents: Array) -> tuple[Array, Array]:
    """What is added to every bin and to its expectation, and its slopes. It is 0 unless a bin is
    negative, where Poisson's likelihood would grow without end as the expectation falls to zero.
    """
    deficits = jnp.minimum(contents, 0)
    size = jnp.sqrt(jnp.sum(deficits**2))
    return PEDESTAL * size, PEDESTAL * _ratio(deficits, size)


def _ratio(above: Array | float, below: Array) -> Array:
    """Zero where `below` has underflowed. A TPU's float64 has only the range of a float32."""
    return jnp.where(below > 0, above / jnp.where(below > 0, below, 1), 0)


def _solve(matrix: Array, right: Array) -> Array:
    """NaN unless the matrix is positive definite. A TPU has no LU factors in float64."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


def _deviance(expected: Array, contents: Array) -> Array:
    # An empty bin may expect nothing at all, where a peak's tail underflows.
    is_void = (contents == 0) & (expected >= 0)
    ratio = jnp.where(is_void, 1, expected / jnp.where(contents == 0, 1, contents))
    return jnp.sum(expected - contents - contents * jnp.log(ratio))


def _nearer_start(model: Model, start: Array, contents: Array) -> Array:
    """A peak that has moved by several widths has no pull, so each parameter is scanned first."""
    slopes = jax.jacfwd(model)(start)
    fisher = (slopes * _ratio(slopes, model(start)[:, None])).sum(axis=0)
    steps = jnp.diag(_ratio(1.0, jnp.sqrt(fisher)))
    places = jnp.vstack([start, start + (SCAN[:, None, None] * steps).reshape(-1, len(start))])
    deviances = jax.vmap(lambda at: _deviance(model(at), contents))(places)
    # A width enters squared, and must keep its sign.
    is_better = (places * start >= 0).all(axis=1) & (deviances < CLEARLY_BETTER * deviances[0])
    return places[jnp.argmin(jnp.where(is_better, deviances, jnp.inf))]


def _search(model: Model, start: Array, contents: Array) -> tuple[_Place, Array]:
    """Fisher's scoring, with Marquardt's damping."""

    def place(parameters: Array) -> _Place:
        slopes, expected = jax.jacfwd(lambda at: (model(at),) * 2, has_aux=True)(parameters)
        pulls = _ratio(slopes.T, expected)
        slope = slopes.sum(axis=0) - pulls @ contents
        return _Place(parameters, _deviance(expected, contents), pulls, slope, pulls @ slopes)

    def step(best: _Place, damping: Array) -> tuple[Array, Array]:
        # In units of each parameter's own error, since a mass and a yield differ vastly.
        unit = _ratio(1.0, jnp.sqrt(best.fisher.diagonal()))
        damped = unit[:, None] * best.fisher * unit + damping * jnp.eye(len(unit))
        move = unit * _solve(damped, unit * best.slope)
        # Damping shortens the step, and must not pass for convergence.
        return -move, (1 + damping) * move @ best.slope

    nowhere = _Place(start, start[0], jnp.outer(start, contents), start, jnp.eye(len(start)))
    return damped_newton(place, step, nowhere, MARQUARDT)
