"""The angular distribution of B0 → K*0 μμ, for a P-wave Kπ system and massless muons."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffadvocate.physics.angles import Angles


class AngularModel(NamedTuple):
    """The CP-averaged angular coefficients of B0 → K*0 μμ, in LHCb's convention.

    FL is the K*'s longitudinal polarisation, and AFB the muons' forward–backward asymmetry.
    """

    FL: Any
    S3: Any = 0.0
    S4: Any = 0.0
    S5: Any = 0.0
    AFB: Any = 0.0
    S7: Any = 0.0
    S8: Any = 0.0
    S9: Any = 0.0


SM_4_TO_6 = AngularModel(0.712, -0.0247, -0.2239, -0.3372, 0.1219, -0.0135, -0.0051, -0.0007)
"""The Standard Model in 4 < q² < 6 GeV², from flavio 2.7.1."""

JPSI_KSTAR = AngularModel(FL=0.572, S3=-0.013, S4=-0.250)
"""B0 → J/ψ K*0, from the amplitudes of arXiv:1307.2782, without their phases' S8 and S9."""


class Trigonometry:
    """The sines and cosines of some events, each worked out on demand, in NumPy or in JAX."""

    def __init__(self, angles: Angles) -> None:
        self.cos_k, self.cos_l, self._phi = angles
        self._xp: Any = jnp if any(isinstance(each, Array) for each in angles) else np

    @classmethod
    def of_cosines(cls, cos_k: Any, cos_l: Any, cos_phi: Any, sin_phi: Any) -> "Trigonometry":
        """Without φ itself, since on a CPU its arctangent costs more than all the rest."""
        known = cls(Angles(cos_k, cos_l, None))
        vars(known).update(cos_phi=cos_phi, sin_phi=sin_phi)
        return known

    def _sine(self, cosine: Any) -> Any:
        # The floor keeps the gradient finite at the poles.
        return self._xp.sqrt(self._xp.maximum((1 - cosine) * (1 + cosine), 1e-30))

    sin_k = cached_property(lambda self: self._sine(self.cos_k))
    sin_l = cached_property(lambda self: self._sine(self.cos_l))
    cos_phi = cached_property(lambda self: self._xp.cos(self._phi))
    sin_phi = cached_property(lambda self: self._xp.sin(self._phi))


# The function that each coefficient multiplies in the distribution, and that function's mean for
# a coefficient of 1. They are orthogonal to each other and to the terms in FL.
_TERMS: dict[str, tuple[Callable[[Trigonometry], Any], float]] = {
    "S3": (lambda t: (t.sin_k * t.sin_l) ** 2 * (2 * t.cos_phi**2 - 1), 8 / 25),
    "S4": (lambda t: 4 * t.sin_k * t.cos_k * t.sin_l * t.cos_l * t.cos_phi, 8 / 25),
    "S5": (lambda t: 2 * t.sin_k * t.cos_k * t.sin_l * t.cos_phi, 2 / 5),
    "AFB": (lambda t: 4 / 3 * (1 - t.cos_k**2) * t.cos_l, 32 / 45),
    "S7": (lambda t: 2 * t.sin_k * t.cos_k * t.sin_l * t.sin_phi, 2 / 5),
    "S8": (lambda t: 4 * t.sin_k * t.cos_k * t.sin_l * t.cos_l * t.sin_phi, 8 / 25),
    "S9": (lambda t: 2 * (t.sin_k * t.sin_l) ** 2 * t.sin_phi * t.cos_phi, 8 / 25),
}


def estimator(coefficient: str, trigonometry: Trigonometry) -> Any:
    """For each event, a number whose mean is that coefficient."""
    if coefficient == "FL":
        return 2 - 2.5 * (1 - trigonometry.cos_k**2)
    term, mean = _TERMS[coefficient]
    return term(trigonometry) / mean


def model_weights(model: AngularModel, angles: Angles | Mapping[str, ArrayLike]) -> Array:
    """Compute the weights that turn an isotropic sample into one that follows the model.

    Args:
        angles: an `Angles`, or a table with its three columns.

    Returns:
        For each event, the model's density at its angles over the isotropic density.

    >>> along_the_axis = Angles(jnp.ones(1), jnp.zeros(1), jnp.zeros(1))
    >>> float(model_weights(AngularModel(FL=1.0), along_the_axis)[0])
    4.5
    """
    return _model_weights(model, Angles.of(angles))


@jax.jit
def _model_weights(model: AngularModel, angles: Angles) -> Array:
    return relative_density(model, Trigonometry(angles))


def relative_density(model: AngularModel, t: Trigonometry) -> Array:
    density = 2 * model.FL * t.cos_k**2 * (1 - t.cos_l**2)
    density += (1 - model.FL) / 2 * (1 - t.cos_k**2) * (1 + t.cos_l**2)
    return 9 / 4 * sum((getattr(model, n) * term(t) for n, (term, _) in _TERMS.items()), density)
