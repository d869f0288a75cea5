"""The momentum with which the parent is produced."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from diffadvocate._util.random_numbers import Draws
from diffadvocate.errors import InputError
from diffadvocate.simulation.particles import Scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Production:
    """Independent spectra in pT and η.

    pT, up to `max_pt`, has the distribution function 1 − (1 + (pT / pt_scale)^pt_rise)^−pt_tail.
    η is a Gaussian, cut to its range.
    """

    pt_scale: Scalar
    pt_rise: Scalar
    pt_tail: Scalar
    eta_mean: Scalar
    eta_width: Scalar
    max_pt: Scalar = 100.0
    min_eta: Scalar = 1.0
    max_eta: Scalar = 6.0


# Fits to the FONLL spectra of b hadrons that RapidSim uses, by collision energy in TeV.
_FONLL: dict[float, Production] = {
    7: Production(5.880, 1.945, 1.825, 1.894, 1.991),
    8: Production(5.907, 1.945, 1.801, 1.915, 2.031),
    13: Production(6.005, 1.944, 1.718, 1.986, 2.193),
    14: Production(6.018, 1.944, 1.706, 1.995, 2.219),
}
# There is no fit at the energy of the LHC's Run 3, so each parameter is interpolated linearly.
INTERPOLATED_ENERGY = 13.6
_FONLL[INTERPOLATED_ENERGY] = jax.tree.map(
    lambda at_13, at_14: at_13 + (INTERPOLATED_ENERGY - 13) * (at_14 - at_13),
    _FONLL[13],
    _FONLL[14],
)


def b_production(energy: float) -> Production:
    """Return the spectra of b hadrons in pp collisions at 7, 8, 13, 13.6 or 14 TeV.

    Those at 13.6 TeV are interpolated.
    """
    for known, production in _FONLL.items():
        if energy == known:
            return production
    raise InputError(
        f"There is no production spectrum for {energy!r} TeV. "
        f"Choose one of {', '.join(map(str, _FONLL))}."
    )


def produce(production: Production, draws: Draws) -> Array:
    """Momenta with axes (xyz, event), by inverting each distribution function."""
    (for_pt, for_eta), ((cos,), (sin,)) = draws.uniform(2), draws.azimuth(1)
    scale, rise, tail = production.pt_scale, production.pt_rise, production.pt_tail
    below_max = 1 - (1 + (production.max_pt / scale) ** rise) ** -tail
    # A power of an array is several times slower than its exp and log.
    reduced = jnp.maximum(jnp.exp(jnp.log(1 - below_max * for_pt) / -tail) - 1, 1e-8)
    pt = scale * jnp.exp(jnp.log(reduced) / rise)

    spread = math.sqrt(2) * production.eta_width
    low = lax.erf((production.min_eta - production.eta_mean) / spread)
    high = lax.erf((production.max_eta - production.eta_mean) / spread)
    exp_eta = jnp.exp(production.eta_mean + spread * lax.erf_inv(low + (high - low) * for_eta))
    return pt * jnp.stack([cos, sin, (exp_eta - 1) * (exp_eta + 1) / (2 * exp_eta)])
