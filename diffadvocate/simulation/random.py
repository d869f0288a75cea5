"""Random numbers for whole batches of events.

The generator is JAX's own, Threefry-2x32 with 20 rounds (Salmon et al., SC11), bit for bit.
On a CPU `jax.random` runs the rounds as a loop over memory and discards half of the bits, which
would cost more than all the physics. Written out, they compile to one vectorised pass.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def key_words(key: Array) -> Array:
    """The 64 bits of a key, whichever generator it was made for."""
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def threefry(words: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Two random 32-bit words for each counter (left, right)."""
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _PARITY)
    left, right = left + schedule[0], right + schedule[1]
    for step in range(20):
        rotation = np.uint32(_ROTATIONS[step % 8])
        left = left + right
        right = left ^ ((right << rotation) | (right >> (32 - rotation)))
        if step % 4 == 3:
            injection = step // 4 + 1
            left = left + schedule[injection % 3]
            right = right + (schedule[(injection + 1) % 3] + np.uint32(injection))
    return left, right


def uniforms(words: Array, batch: Array, rows: int, size: int) -> Array:
    """`rows` × `size` numbers strictly between 0 and 1, other ones for every `batch`."""
    pairs = (rows + 1) // 2
    position = jnp.arange(pairs * size, dtype=jnp.uint32).reshape(pairs, size)
    halves = threefry(words, batch.astype(jnp.uint32), position)
    # XLA gives a CPU kernel one output, so as two arrays the words would each be computed apart.
    both = lax.optimization_barrier(lax.complex(*map(_unit_interval, halves)))
    return jnp.concatenate([both.real, both.imag])[:rows].astype(float)


def _unit_interval(bits: Array) -> Array:
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(uniform: Array) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def azimuth(uniform: Array) -> tuple[Array, Array]:
    """The cosine and sine of 2π(uniform − ½).

    Taylor series of the half angle reach float32's precision, and unlike XLA's sine they vectorise.
    """
    half = math.pi * (uniform - 0.5)
    square = half * half
    cos = sin = 1.0
    for order in range(12, 0, -2):
        cos = 1 - cos * square * (1 / (order * (order - 1)))
        sin = 1 - sin * square * (1 / (order * (order + 1)))
    sin_half, norm = sin * half, 1 / (cos * cos + sin * sin * square)
    return (cos * cos - sin_half * sin_half) * norm, 2 * cos * sin_half * norm
