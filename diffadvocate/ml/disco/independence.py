"""A test of independence by distance correlation, against redrawn samples."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.float64 import with_float64
from diffadvocate._util.inputs import event_weights, is_traced
from diffadvocate._util.keys import as_key
from diffadvocate._util.refused_gradients import refused_gradient
from diffadvocate._util.settings import COUNT, one_of
from diffadvocate.ml.disco.concordance import stable_order
from diffadvocate.ml.disco.correlation import arranged, inverse_roots, squared_correlation
from diffadvocate.ml.disco.distance_sums import Wanted, distance_sums
from diffadvocate.ml.disco.paired_events import filled_up, paired_events

Method = Literal["permutation", "sign_flip"]

# Draws are worked off together until they hold about this many events.
_BATCH_EVENTS = 2**13


class IndependenceTest(NamedTuple):
    """The outcome of `independence_test`."""

    p_value: Array
    """The share of the draws, the events themselves included, that are at least as dependent."""
    statistic: Array
    """dCor², the biased estimate."""
    null: Array
    """The statistic of each draw."""


def independence_test(
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    draws: int = 999,
    method: Method | None = None,
) -> IndependenceTest:
    """Test whether x and y, as weighted, are independent. They are given as to `disco_loss`.

    Args:
        draws: the smallest p-value is 1 / (draws + 1).
        method: "permutation" shuffles y against x and the weights. Its size is exact, but only
            if the weights do not depend on y. "sign_flip" gives each event's term of the
            statistic a random sign. It holds for any weights, in the limit of many events.
            By default, weights that are unequal or traced get "sign_flip".

    Returns:
        An `IndependenceTest`. A small `p_value` shows a dependence.

    >>> x = np.linspace(-1, 1, 50)
    >>> print(f"{independence_test(x, x**2, key=jax.random.key(0), draws=99).p_value:.2f}")
    0.01
    """
    COUNT.check(draws=draws)
    x, y, scaled = paired_events(x, y, weights, fewest=2)
    if weights is not None and not is_traced(weights):
        given = event_weights(weights, len(x))
        live = np.flatnonzero(given)
        if scaled is not None and len(live):
            x, y = x[live], y[live]
            scaled = None if np.all(given[live] == given[live[0]]) else scaled[live]
    if method is None:
        method = "permutation" if scaled is None else "sign_flip"
    one_of("method", method, _METHODS)
    arrays = [each for each in filled_up(x, y, scaled) if each is not None]
    seed = jax.random.bits(as_key(key), (2,), jnp.uint32)
    results = with_float64(_Test(method, draws), seed, *lax.stop_gradient(arrays))
    if is_traced(arrays):
        zero = refused_gradient(arrays, "independence_test has no gradient. Use disco_loss.")
        results = [each + zero for each in results]
    return IndependenceTest(*results)


@dataclass(frozen=True)
class _Test:
    method: Method
    draws: int

    def __call__(
        self, seed: Array, x: Array, y: Array, weights: Array | None = None
    ) -> list[Array]:
        batches = math.ceil((self.draws + 1) / np.clip(_BATCH_EVENTS // len(x), 1, 50))
        numbers = jnp.arange(batches * math.ceil((self.draws + 1) / batches)).reshape(batches, -1)
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        redrawn = _METHODS[self.method](x, y, weights)

        def batch(numbers: Array) -> Array:
            """Draw 0 is the events themselves."""
            bits = jax.random.bits(
                jax.random.fold_in(key, numbers[0]), (len(numbers), len(x)), "u4"
            )
            return redrawn(jnp.where(numbers[:, None] == 0, 0, (bits >> 2).astype(jnp.int32)))

        values = lax.map(batch, numbers).ravel()[: self.draws + 1]
        # Discrete variables tie with the observed value, up to rounding, and those draws count.
        p_value = jnp.where(jnp.isnan(values[0]), jnp.nan, (values >= values[0] - 1e-12).mean())
        return [each.astype(jnp.result_type(x, y)) for each in (p_value, values[0], values[1:])]


def _permuted(x: Array, y: Array, weights: Array | None) -> Any:
    """A function from rows of random integers to dCor²; a row of zeros changes nothing."""
    void = jnp.zeros(len(x), bool) if weights is None else weights == 0
    if weights is not None:
        live_first = stable_order(void.astype(jnp.int32))
        x, y, weights, void = (each[live_first] for each in (x, y, weights, void))

    def statistic(bits: Array) -> Array:
        shuffle = stable_order(jnp.where(void, np.int32(2**30), bits))
        z, p, ranks = arranged(x, y[shuffle], weights, Wanted())
        return squared_correlation(z, x.shape[1], p, ranks, Wanted(), unbiased=False, equal=False)

    return jax.vmap(statistic)


def _sign_flipped(x: Array, y: Array, weights: Array | None) -> Any:
    """Like `_permuted`, for Σ v_i v_j A_ij B_ij with v = ±p: the wild bootstrap.

    The doubly centred distances are A_ij = a_ij − α_i − α_j, and likewise B with β.
    """
    z, p, ranks = arranged(x, y, weights, Wanted())
    split = x.shape[1]
    rows, _, squares = distance_sums(z, split, p[None], ranks, Wanted())
    rows = rows[:, 0]
    alpha, beta = rows - (rows @ p)[:, None] / 2
    variances = squares.ravel() - 2 * rows**2 @ p + (rows @ p) ** 2
    scale = inverse_roots(variances, z, split, p).prod()
    # Centring shrinks a heavy event's own term. This restores the draws' mean under independence.
    restored = p * lax.rsqrt(jnp.maximum(1 - 2 * p + p @ p, 1e-12))

    def statistics(bits: Array) -> Array:
        v = jnp.where(bits.any(1, keepdims=True), jnp.where(bits & 1, -restored, restored), p)
        (a, b), cross, _ = distance_sums(z, split, v, ranks, Wanted())
        outer = (v @ (alpha * beta)) * v.sum(1) + (v @ alpha) * (v @ beta)
        return (jnp.diagonal(cross) - 2 * (v * (alpha * b + beta * a)).sum(1) + 2 * outer) * scale

    return statistics


_METHODS = {"permutation": _permuted, "sign_flip": _sign_flipped}
