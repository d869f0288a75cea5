"""Newton's method with a damping that grows after a bad step and shrinks after a good one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Search(NamedTuple):
    damping: float
    """Its first value."""
    least_damping: float
    relief: float
    """Its factor after a step that is taken, as `growth` is after one that is not."""
    growth: float
    rounding: float
    """A step is taken unless the objective rises by more than this, or is NaN."""
    settled: float
    most_steps: int


def damped_newton(
    survey: Callable[[Array], Any],
    step: Callable[[Any, Array], tuple[Array, Array]],
    start: Any,
    search: Search,
) -> tuple[Any, Array]:
    """The best place, and the gain that a further step promises: `settled` or less, or it failed.

    Args:
        survey: from parameters to a place, a named tuple with `parameters` and `objective`.
        step: from a place and a damping to the change of the parameters, and the promised gain.
        start: a place of which only the parameters and the shapes count.
    """

    def advance(state: tuple) -> tuple:
        best, proposal, damping, _, count = state
        trial = survey(proposal)
        is_better = trial.objective <= best.objective + search.rounding
        best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, best)
        damping *= jnp.where(is_better, search.relief, search.growth)
        damping = jnp.maximum(damping, search.least_damping)
        change, promise = step(best, damping)
        promise = jnp.where(jnp.isfinite(best.objective), promise, jnp.inf)
        return best, best.parameters + change, damping, promise, count + 1

    far = jnp.full((), jnp.inf, float)
    best, _, _, promise, _ = lax.while_loop(
        lambda state: (state[3] > search.settled) & (state[4] < search.most_steps),
        advance,
        (start._replace(objective=far), start.parameters, jnp.array(search.damping, float), far, 0),
    )
    return best, promise
