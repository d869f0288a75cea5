"""One block of tracks: their hits in the true tracker, and the momenta that the fit gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from diffadvocate._util.fusion import computed_once
from diffadvocate._util.precise import dot
from diffadvocate.simulation.tracker.geometry import Tracker
from diffadvocate.simulation.tracker.track_fit import can_be_fitted, fit, total


class Truth(NamedTuple):
    px: Array
    py: Array
    pz: Array
    mass: Array
    charge: Array


def respond(
    tracker: Tracker, kinds: Mapping[str, Array], truth: Truth, noise: Array
) -> tuple[dict[str, Any], Array]:
    """The fields of a `FittedTrack`, and whether each true track can cross the tracker at all.

    The residuals come plane by plane, so that under `jit` only those in use are kept in memory.
    """
    px, py, pz, mass, charge = truth
    noise = noise.reshape(-1, len(tracker.planes), len(px))
    material = kinds.get("material", 0.0)
    momentum = jnp.sqrt(px**2 + py**2 + pz**2)
    slope_x, slope_y, secant = px / pz, py / pz, momentum / pz
    loss = secant * jnp.sum(tracker.loss_before_bend * (1 + material))
    energy = jnp.sqrt(momentum**2 + mass**2)
    sound = (pz > 0) & (mass >= 0) & (abs(charge) == 1) & (energy - loss > mass) & (energy < np.inf)
    field = 1 + kinds.get("field", 0.0)
    curvature = field * charge * secant * lax.rsqrt(momentum**2 - loss * (2 * energy - loss))

    # How far the track lies from its ideal path, as the displaced planes see it.
    kinks = tracker.levers * tracker.scattering(material, jnp)
    angle, zero = jnp.sqrt(_strength(momentum**2, mass, secant)), jnp.zeros(len(tracker.planes))
    twist = kinds.get("curvature", 0.0) * tracker.displacement
    x = angle * dot(kinks, noise[0]) + (twist - kinds.get("x", zero))[:, None]
    y = angle * dot(kinks, noise[1]) - kinds.get("y", zero)[:, None]
    if "z" in kinds:
        x += kinds["z"][:, None] * (slope_x + tracker.deflection[:, None] * curvature)
        y += kinds["z"][:, None] * slope_y

    hit = None
    if tracker.cuts:
        z = np.array(tracker.planes)[:, None]
        at_x, at_y = x + slope_x * z + tracker.displacement[:, None] * curvature, y + slope_y * z
        efficiency = jnp.clip(tracker.cuts.hit_efficiency - kinds.get("inefficiency", zero), 0, 1)
        hit = (
            (noise[4] < jax.scipy.special.ndtri(efficiency)[:, None])
            & (at_x**2 + at_y**2 >= (tracker.cuts.hole * z) ** 2)
            & (jnp.maximum(abs(at_x), abs(at_y)) <= tracker.cuts.aperture * z)
        )
    resolution = (np.array(tracker.resolution) * (1 + kinds.get("resolution", zero)))[:, None]
    offsets = x + resolution * noise[2], y + resolution * noise[3]

    def strength(correction: Array) -> Array:
        return _strength((secant / (curvature + correction)) ** 2, mass, secant)

    # Without the 1, XLA sees that the number cannot be negative, and takes the fence down.
    found = computed_once(lambda: fit(tracker, offsets, hit, strength), 1 + abs(noise[0, 0, 0]))
    curvature += found.curvature
    slope_x, slope_y = slope_x + found.slopes[0], slope_y + found.slopes[1]
    secant = jnp.sqrt(1 + slope_x**2 + slope_y**2)
    # The fit gives back the energy that the nominal material would have taken.
    squared, loss = (secant / curvature) ** 2, secant * tracker.loss_before_bend.sum()
    pz = jnp.sqrt(squared + loss * (2 * jnp.sqrt(squared + mass**2) + loss)) / secant
    hits = jnp.full(pz.shape, len(tracker.planes)) if hit is None else total(hit.astype(int))
    fitted = passed = sound & jnp.isfinite(pz)
    if hit is not None and tracker.cuts:
        fitted &= can_be_fitted(tracker, hit)
        passed = fitted & (found.chi2 <= tracker.cuts.max_chi2 * (2 * hits - 5))
    pz = jnp.where(passed, pz, jnp.nan)
    return {
        "px": slope_x * pz,
        "py": slope_y * pz,
        "pz": pz,
        "charge": jnp.sign(curvature),
        "passed": passed,
        "hits": hits,
        "chi2": jnp.where(fitted, found.chi2, jnp.nan),
        "curvature_error": found.curvature_error,
        "residual_x": jnp.unstack(found.residuals[0]),
        "residual_y": jnp.unstack(found.residuals[1]),
    }, sound


def _strength(squared_momentum: Array, mass: Array, secant: Array) -> Array:
    """The variance of a kink, over that of a track along z with βp = 1 GeV."""
    return secant * (squared_momentum + mass**2) / squared_momentum**2
