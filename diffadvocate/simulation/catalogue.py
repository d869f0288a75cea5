"""Ready-made decays. Their tracks are `K`, `pi`, `mup` and `mum`."""

from collections.abc import Callable, Mapping, Sized
from inspect import signature

import jax
from jax import Array

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.physics import Angles, AngularModel, FourVector, decay_angles
from diffadvocate.physics.angles import angle_cosines
from diffadvocate.physics.angular_model import Trigonometry, relative_density
from diffadvocate.simulation.events import Events
from diffadvocate.simulation.particles import Density, Particle, Scalar, continuum, particle
from diffadvocate.simulation.validation import Bound, require


def b_to_k_v(mass: Scalar) -> Particle:
    """Return the decay B+ → K+ V(μ+ μ−), for a narrow V of this mass in GeV."""
    return particle("B+", particle("K+", label="K"), particle("V", "mu+", "mu-", mass=mass))


def b_to_jpsi_k() -> Particle:
    """Return the decay B+ → J/ψ(μ+ μ−) K+."""
    return b_to_k_v(particle("J/psi(1S)").mass)


def b_to_psi2s_k() -> Particle:
    """Return the decay B+ → ψ(2S)(μ+ μ−) K+."""
    return b_to_k_v(particle("psi(2S)").mass)


def b_to_kstar_mumu(
    q2: tuple[Scalar, Scalar] | None = None, model: AngularModel | None = None
) -> Particle:
    """Return the decay B0 → K*0(K+ π−) μ+ μ−, in which q² is the dimuon's squared mass.

    Args:
        q2: a bin in GeV², before radiation; by default all q². Inside it q² follows phase space.
        model: the angular coefficients, the same throughout the bin; by default isotropic.
    """
    muons: tuple[Particle | str, ...] = ("mu+", "mu-")
    if q2 is not None:
        if not isinstance(q2, Sized) or len(q2) != 2:
            raise InputError(f"q2 must be a bin (lowest, highest) in GeV², not {q2!r}.")
        low, high = q2
        require(Bound("The lowest q²", low, 0.0, strict=False), Bound("The highest q²", high, low))
        muons = (continuum(*muons, masses=(low**0.5, high**0.5)),)
    return particle("B0", _kstar(), *muons, density=_angular_density(model))


def b_to_jpsi_kstar(model: AngularModel | None = None) -> Particle:
    """Return the decay B0 → J/ψ(μ+ μ−) K*0(K+ π−), with this angular model or else isotropic."""
    jpsi = particle("J/psi(1S)", "mu+", "mu-")
    return particle("B0", _kstar(), jpsi, density=_angular_density(model))


def angles_of(tracks: Events | Mapping[str, FourVector]) -> Angles:
    """Return the decay `Angles` of events from `b_to_kstar_mumu` or `b_to_jpsi_kstar`."""
    return decay_angles(tracks["K"], tracks["pi"], tracks["mup"], tracks["mum"])


def _angular_density(model: AngularModel | None) -> Density | None:
    if model is None:
        return None
    if not isinstance(model, AngularModel):
        raise InputError(f"{model!r} is no AngularModel. Make one with AngularModel(FL=..., ...).")
    return jax.tree_util.Partial(_weights_of_model, model)


def _weights_of_model(model: AngularModel, tracks: Mapping[str, FourVector]) -> Array:
    cosines = angle_cosines(tracks["K"], tracks["pi"], tracks["mup"], tracks["mum"])
    return relative_density(model, Trigonometry.of_cosines(*cosines))


def _kstar() -> Particle:
    return particle("K*(892)0", particle("K+", label="K"), particle("pi-", label="pi"))


DECAYS: dict[str, Callable[..., Particle]] = {
    "Bu2KV": b_to_k_v,
    "Bu2KJpsi": b_to_jpsi_k,
    "Bu2Kpsi2S": b_to_psi2s_k,
    "Bd2Kstmumu": b_to_kstar_mumu,
    "Bd2JpsiKst": b_to_jpsi_kstar,
}
"""The function that builds each decay that `named_decay` knows, by its name."""


def named_decay(
    name: str,
    mass: Scalar | None = None,
    q2: tuple[Scalar, Scalar] | None = None,
    model: AngularModel | None = None,
) -> Particle:
    """Return the decay of this name in `DECAYS`, such as "Bu2KV", built from these arguments."""
    if name not in DECAYS:
        raise unknown_name("decay", name, DECAYS)
    if DECAYS[name] is b_to_k_v and mass is None:
        raise InputError(f"{name} needs the mass of V, in GeV.")
    options = {"mass": mass, "q2": q2, "model": model}
    given = {key: value for key, value in options.items() if value is not None}
    for key in given:
        takers = [n for n, builder in DECAYS.items() if key in signature(builder).parameters]
        if name not in takers:
            raise InputError(
                f"{name} has no free {key}. Leave the {key} out, or take {' or '.join(takers)}."
            )
    return DECAYS[name](**given)
