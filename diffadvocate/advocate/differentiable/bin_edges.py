"""The edges of bins, and the derivatives that come from events crossing them.

Single events cross in jumps. Those near an edge stand for the steady stream of a large sample.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array, Locator, change, gathered, histogram
from diffadvocate.events.terms import Ingredients


@jax.jit(static_argnums=3)
def equally_filled(values: Array, weights: Array, passed: Array, count: int) -> Array:
    """The edges that `Bins` gives for a count. They move so that the bins stay equally filled."""
    weights, shares = abs(weights * passed), np.arange(1, count) / count
    ordered, own = jax.lax.sort_key_val(
        *jax.lax.stop_gradient((jnp.where(passed, values, np.inf), weights))
    )
    filled = jnp.cumsum(own / own.max())
    lower = ordered[jnp.searchsorted(filled, filled[-1] * (shares - 1e-7))]
    inner = (lower + ordered[jnp.searchsorted(ordered, lower, side="right")]) / 2
    if count > 1:
        nearest, kernel = _near(values, inner)
        below = jnp.cumsum(histogram(Locator(inner)(values), weights, count))
        density = histogram(nearest, weights * kernel, count - 1)
        rises = histogram(nearest, weights * kernel * change(values), count - 1)
        surplus = change(below[:-1] - shares * below[-1]) - rises
        inner -= surplus / jnp.where(density > 0, density, np.inf)
    return jnp.r_[-np.inf, inner, np.inf]


def crossings(read: Ingredients) -> Iterator[Ingredients]:
    """Amounts of zero, whose derivatives carry weight to the other side of the nearest edge."""
    for axis, (values, edges) in enumerate(read.axes):
        nearest, kernel = _near(values, edges)
        beyond = jnp.where(kernel > 0, values - gathered(edges, nearest), 0)
        amounts = -kernel * change(abs(beyond)) * (1 if read.amounts is None else read.amounts)
        mirrored = [*read.axes[:axis], (values - 2 * beyond, edges), *read.axes[axis + 1 :]]
        yield read._replace(amounts=-amounts)
        yield read._replace(amounts=amounts, axes=mirrored)


def _near(values: Array, edges: Array) -> tuple[Array, Array]:
    """Each event's nearest edge, and its part in the density there.

    A window of N^(2/3) events balances their noise against the kink that w has at an edge.
    """
    values, edges = jax.lax.stop_gradient((values, jnp.asarray(edges)))
    ordered, reach = jnp.sort(values), int(len(values) ** (2 / 3) / 2)
    places = jnp.searchsorted(ordered, edges)
    lower, upper = (ordered.take(places + n, mode="clip") for n in (-reach - 1, reach))
    gaps = jnp.diff(edges, prepend=-np.inf, append=np.inf)
    widths = jnp.minimum(upper - lower, jnp.minimum(gaps[1:], gaps[:-1]))
    nearest = jnp.searchsorted((edges[1:] + edges[:-1]) / 2, values)
    is_near = (2 * abs(values - edges[nearest]) < widths[nearest]) & (values != edges[nearest])
    return nearest, jnp.where(is_near, 1 / widths[nearest], 0)
