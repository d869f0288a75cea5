"""Ready-made decays, isotropic at every step. Their tracks are `K`, `pi`, `mup` and `mum`."""

from collections.abc import Callable

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.simulation.particles import Particle, Scalar, particle


def b_to_k_v(mass: Scalar) -> Particle:
    """B+ → K+ V(μ+ μ−), for a narrow V of this mass in GeV."""
    return particle("B+", particle("K+", label="K"), particle("V", "mu+", "mu-", mass=mass))


def b_to_jpsi_k() -> Particle:
    """B+ → J/ψ(μ+ μ−) K+."""
    return b_to_k_v(particle("J/psi(1S)").mass)


def b_to_psi2s_k() -> Particle:
    """B+ → ψ(2S)(μ+ μ−) K+."""
    return b_to_k_v(particle("psi(2S)").mass)


def b_to_kstar_mumu() -> Particle:
    """B0 → K*0(K+ π−) μ+ μ−, by phase space over all q²."""
    return particle("B0", _kstar(), "mu+", "mu-")


def b_to_jpsi_kstar() -> Particle:
    """B0 → J/ψ(μ+ μ−) K*0(K+ π−)."""
    return particle("B0", _kstar(), particle("J/psi(1S)", "mu+", "mu-"))


def _kstar() -> Particle:
    return particle("K*(892)0", particle("K+", label="K"), particle("pi-", label="pi"))


DECAYS: dict[str, Callable[..., Particle]] = {
    "Bu2KV": b_to_k_v,
    "Bu2KJpsi": b_to_jpsi_k,
    "Bu2Kpsi2S": b_to_psi2s_k,
    "Bd2Kstmumu": b_to_kstar_mumu,
    "Bd2JpsiKst": b_to_jpsi_kstar,
}


def named_decay(name: str, mass: Scalar | None = None) -> Particle:
    """One of `DECAYS`. `Bu2KV`, and no other, takes the mass of V in GeV."""
    if name not in DECAYS:
        raise unknown_name("decay", name, DECAYS)
    if DECAYS[name] is b_to_k_v:
        if mass is None:
            raise InputError(f"{name} needs the mass of V, in GeV.")
        return b_to_k_v(mass)
    if mass is not None:
        raise InputError(f"{name} has no free mass. Leave the mass out, or take Bu2KV.")
    return DECAYS[name]()
