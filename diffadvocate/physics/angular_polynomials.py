"""Polynomials of the three decay angles, in a form whose sums over events are cheap.

A polynomial of degree d is a tensor of coefficients. Its first axis runs over the products
P_i(cos θ_K) P_j(cos θ_l) with i, j ≤ d, and its second over 1, cos φ, sin φ, … sin dφ, where the
odd orders carry a factor sin θ_K sin θ_l. The *moments* of some events are their weighted sums of
these functions. They come from one thin matrix product, and give the sum of any such polynomial.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.arrays import namespace
from diffadvocate._util.fusion import computed_once, stored
from diffadvocate._util.precise import dot
from diffadvocate.physics.angles import Angles
from diffadvocate.physics.angular_model import Trigonometry


def factors_of(angles: Angles) -> tuple[Any, ...]:
    """cos θ_K, cos θ_l, cos φ, sin φ and sin θ_K sin θ_l."""
    t = Trigonometry(angles)
    return t.cos_k, t.cos_l, t.cos_phi, t.sin_phi, t.sin_k * t.sin_l


def legendre(x: Any, degree: int) -> Any:
    xp = namespace(x)
    polynomials = [xp.ones_like(x), x]
    for n in range(1, degree):
        polynomials.append(((2 * n + 1) * x * polynomials[n] - n * polynomials[n - 1]) / (n + 1))
    return xp.stack(polynomials)


class Functions(NamedTuple):
    """The three families of functions on some events, each as (functions, events)."""

    kaon: Any
    muon: Any
    azimuthal: Any

    @classmethod
    def of(cls, factors: Any, degree: int) -> "Functions":
        cos_k, cos_l, cos_phi, sin_phi, sines = factors
        xp, cosine, sine = namespace(factors), cos_phi, sin_phi
        waves = [xp.ones_like(cosine)]
        for order in range(1, degree + 1):
            waves += [sines * cosine, sines * sine] if order % 2 else [cosine, sine]
            cosine, sine = cosine * cos_phi - sine * sin_phi, cosine * sin_phi + sine * cos_phi
        return cls(legendre(cos_k, degree), legendre(cos_l, degree), xp.stack(waves))

    @classmethod
    def of_chunk(cls, factors: Array, degree: int, index: Array) -> "Functions":
        """In memory, or each of their products would work them out again."""
        return computed_once(lambda: cls.of(factors, degree), index)

    @property
    def polar(self) -> Any:
        return (self.kaon[:, None] * self.muon).reshape(len(self.kaon) ** 2, -1)

    def up_to(self, degree: int) -> "Functions":
        count = degree + 1
        return Functions(self.kaon[:count], self.muon[:count], self.azimuthal[: count + degree])

    # The factors of each product are stored first. Fused into it, they would need megabytes of
    # scratch memory, which is allocated anew for every chunk.
    def moments(self, weights: Array) -> Array:
        return dot(stored(self.polar), stored(self.azimuthal * stored(weights)).T)

    def values(self, polynomial: Array) -> Array:
        by_wave = dot(stored(polynomial.T), stored(self.polar))
        return functools.reduce(jnp.add, jnp.unstack(by_wave * self.azimuthal))


class Nodes(NamedTuple):
    """As many points as a polynomial has coefficients, whose values there determine it."""

    factors: tuple[np.ndarray, ...]
    polar_inverse: np.ndarray
    azimuthal_inverse: np.ndarray

    def polynomial(self, values: Any) -> Any:
        """The one with these values at the nodes."""
        by_wave = (
            _like(self.azimuthal_inverse, values) * values.reshape(len(self.polar_inverse), -1, 1)
        ).sum(1)
        return _product(self.polar_inverse.T, by_wave)

    def weights(self, moments: Array) -> Array:
        """With these, the nodes have those moments. They then stand in for the events."""
        azimuthal = _like(self.azimuthal_inverse, moments)
        return (azimuthal * _product(self.polar_inverse, moments)[:, None]).sum(2).ravel()


@functools.cache
def nodes(degree: int) -> Nodes:
    """Gauss's in both cosines and even in φ, so that no digits are lost."""
    cosines, waves = np.polynomial.legendre.leggauss(degree + 1)[0], 2 * degree + 1
    axes = np.meshgrid(cosines, cosines, 2 * np.pi * np.arange(waves) / waves, indexing="ij")
    factors = factors_of(Angles(*map(np.ravel, axes)))
    functions = Functions.of(factors, degree)
    azimuthal = functions.azimuthal.reshape(waves, -1, waves).swapaxes(0, 1)
    return Nodes(factors, np.linalg.inv(functions.polar[:, ::waves]), np.linalg.inv(azimuthal))


def _product(left: np.ndarray, right: Any) -> Any:
    return left @ right if isinstance(right, np.ndarray) else dot(_like(left, right), right)


def _like(constant: np.ndarray, other: Any) -> np.ndarray:
    """A copy, since JAX may remember an array in the precision in which it first met it."""
    return np.array(constant, None if isinstance(other, np.ndarray) else other.dtype)
