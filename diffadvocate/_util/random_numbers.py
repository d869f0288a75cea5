"""Random numbers for whole batches of events.

The generator is JAX's own, Threefry-2x32, at the 13 rounds from which its authors know of no
statistical flaw (the Random123 library). On a CPU `jax.random` runs 20 rounds as a loop over memory
and uses half of the bits, at a cost above all the physics. Written out, they are one fast pass.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.fusion import computed_once

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def key_words(key: Array) -> Array:
    """The 64 bits of a key, whichever generator it was made for."""
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def threefry(words: Array, left: Array, right: Array, rounds: int = 13) -> tuple[Array, Array]:
    """Two random 32-bit words for each counter (left, right)."""
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _PARITY)
    left, right = left + schedule[0], right + schedule[1]
    for step in range(rounds):
        rotation = np.uint32(_ROTATIONS[step % 8])
        left = left + right
        right = left ^ ((right << rotation) | (right >> (32 - rotation)))
        if step % 4 == 3:
            injection = step // 4 + 1
            left = left + schedule[injection % 3]
            right = right + (schedule[(injection + 1) % 3] + np.uint32(injection))
    return left, right


class Draws:
    """The random numbers of one batch of events, made at once and handed out row by row.

    Every `batch` has its own. The keywords say how many rows of each kind to make.
    """

    def __init__(
        self, key: Array, batch: Array, size: int, *, uniforms: int, azimuths: int, normals: int = 0
    ) -> None:
        self.batch = batch
        # Box–Muller makes two Gaussians of a uniform number and an azimuth.
        uniforms, azimuths = uniforms + _pairs(normals), azimuths + _pairs(normals)
        rows = _pairs(uniforms + azimuths)
        counter = key_words(key), batch.astype(jnp.uint32)

        # The real and imaginary parts of a complex array are two outputs of one kernel.
        def numbers() -> Array:
            position = jnp.arange(rows * size, dtype=jnp.uint32).reshape(rows, size)
            return lax.complex(*map(_unit_interval, threefry(*counter, position)))

        pairs = computed_once(numbers, batch)
        table = jnp.concatenate([pairs.real, pairs.imag]).astype(float)
        self._uniforms = _Rows(table, start=azimuths)
        self._azimuths = _Rows(
            computed_once(lambda: lax.complex(*azimuth(table[:azimuths])), batch)
        )

    def uniform(self, rows: int) -> Array:
        """Numbers strictly between 0 and 1."""
        return self._uniforms.take(rows)

    def azimuth(self, rows: int) -> tuple[Array, Array]:
        """The cosines and sines of uniform angles."""
        taken = self._azimuths.take(rows)
        return taken.real, taken.imag

    def normal(self, rows: int) -> Array:
        radius = jnp.sqrt(-2 * jnp.log(self.uniform(_pairs(rows))))
        return jnp.concatenate([radius * part for part in self.azimuth(_pairs(rows))])[:rows]


@dataclass
class _Rows:
    table: Array
    start: int = 0

    def take(self, count: int) -> Array:
        self.start += count
        # Unlike indexing, this fails if more rows are taken than were made.
        return lax.slice_in_dim(self.table, self.start - count, self.start)


def _pairs(count: int) -> int:
    return (count + 1) // 2


def _unit_interval(bits: Array) -> Array:
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def azimuth(uniform: Array) -> tuple[Array, Array]:
    """The cosine and sine of 2π(uniform − ½).

    XLA's sine does not vectorise. Six levels of Lambert's continued fraction for the tangent of
    the half angle give the angle to float32's precision, and a unit vector to any.
    """
    half = math.pi * (uniform - 0.5)
    square = half * half
    rise = half * (10395 - square * (1260 - 21 * square))
    run = 10395 - square * (4725 - square * (210 - square))
    norm = 1 / (run * run + rise * rise)
    return (run - rise) * (run + rise) * norm, 2 * run * rise * norm
