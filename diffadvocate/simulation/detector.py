"""Smearing and track cuts. The defaults are RapidSim's LHCbGeneric, with the paper's cuts."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

from diffadvocate._util.random_numbers import Draws
from diffadvocate.physics import FourVector, eta, p, pt
from diffadvocate.simulation.particles import Scalar

# σ(p)/p in per cent, against p in GeV.
_RESOLUTION = {
    5: 0.50, 10: 0.48, 20: 0.52, 30: 0.58, 40: 0.60, 50: 0.66, 60: 0.70,
    70: 0.75, 80: 0.80, 100: 0.86, 120: 0.90, 150: 0.96, 235: 1.12,
}  # fmt: skip


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Detector:
    """A forward spectrometer. Every field can be traced and differentiated.

    Attributes:
        min_pt: In GeV. Like the range in η, it is asked of every visible track after smearing.
        momentum_scale: Multiplies every measured momentum.
        momentum_smearing: Multiplies the resolution in |p|, which is 0.5 to 1.1%.
        slope_resolution: Of px/pz and py/pz, at infinite momentum.
        scattering: In GeV; over p, it adds to `slope_resolution` in quadrature.
    """

    min_pt: Scalar = 0.3
    min_eta: Scalar = 2.0
    max_eta: Scalar = 5.0
    momentum_scale: Scalar = 1.0
    momentum_smearing: Scalar = 1.0
    slope_resolution: Scalar = 6.2e-5
    scattering: Scalar = 2.1e-3


def smear(detector: Detector, momenta: Array, draws: Draws) -> Array:
    """Momenta with axes (xyz, track, event), as measured."""
    track = _massless(momenta)
    along_x, along_y, along_track = draws.normal(momenta.size // momenta.shape[-1]).reshape(
        momenta.shape
    )
    momentum = p(track)
    variance = detector.slope_resolution**2 + (detector.scattering / momentum) ** 2
    kick = track.pz * jnp.sqrt(variance + 1e-30)
    deflected = FourVector(
        track.px + kick * along_x, track.py + kick * along_y, track.pz, track.mass
    )

    error = detector.momentum_smearing * _resolution(momentum) * along_track
    measured = detector.momentum_scale * (1 + error) * momentum
    # XLA computes a root once, where it would repeat a product for each component.
    factor = jnp.sqrt(measured**2 / (deflected.px**2 + deflected.py**2 + deflected.pz**2))
    return factor * jnp.stack([deflected.px, deflected.py, deflected.pz])


def _massless(momenta: Array) -> FourVector:
    return FourVector(momenta[0], momenta[1], momenta[2], jnp.zeros(()))


def _resolution(momentum: Array) -> Array:
    """The table, interpolated as a sum of ramps, which needs no search."""
    percent = jnp.full_like(momentum, next(iter(_RESOLUTION.values())))
    for (start, low), (end, high) in pairwise(_RESOLUTION.items()):
        percent += (high - low) / (end - start) * (jnp.clip(momentum, start, end) - start)
    return percent / 100


def passes(detector: Detector, momenta: Array) -> Array:
    track = _massless(momenta)
    transverse = pt(track)
    return (
        (transverse > detector.min_pt)
        & (track.pz > transverse * jnp.sinh(detector.min_eta))
        & (track.pz < transverse * jnp.sinh(detector.max_eta))
    )


def efficiency(detector: Detector, momenta: Array, softness: Scalar) -> Array:
    """`passes`, with each edge a sigmoid of scale `softness` in η, and half that in pT/GeV."""
    track = _massless(momenta)
    pseudorapidity = eta(track)
    return (
        jax.nn.sigmoid(2 * (pt(track) - detector.min_pt) / softness)
        * jax.nn.sigmoid((pseudorapidity - detector.min_eta) / softness)
        * jax.nn.sigmoid((detector.max_eta - pseudorapidity) / softness)
    )
