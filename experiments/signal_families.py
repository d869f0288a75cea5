"""Toy signals that depend on a parameter, with their backgrounds. Features are (events, n)."""

import numpy as np


def _dijet(rng, mass, chi, boost_width):
    """Two smeared jets from their mass and χ = exp|y₁ − y₂|: ln pT₁, ln pT₂, |η₁|, η₂·sign η₁."""
    half_gap = np.log(chi) / 2
    pt = mass / (2 * np.cosh(half_gap)) * rng.lognormal(0, 0.1, (2, len(chi)))
    boost = rng.normal(0, boost_width * (1000 / mass) ** 0.3)
    eta = np.sort(abs(boost) + np.array([[1], [-1]]) * half_gap, axis=0)[::-1]
    return np.column_stack([*np.log(np.sort(pt, axis=0)[::-1]), *eta])


def resonance(rng, mass):
    """A scalar of this mass (GeV, one for each event) decays to two jets, which lose energy."""
    cos_theta = rng.uniform(0, 15 / 17, len(mass))
    return _dijet(rng, mass * rng.beta(20, 1, len(mass)), (1 + cos_theta) / (1 - cos_theta), 0.5)


def continuum(rng, count):
    """t-channel scattering: flat in χ up to 16, with a mass that falls from 400 GeV."""
    return _dijet(rng, 400 * (1 + rng.pareto(1.5, count)), rng.uniform(1, 16, count), 0.7)


def _vertex(rng, mass, pt, lifetime, pointing, isolation):
    """ln pT, ln flight distance, ln pointing angle, ln isolation. None measures the mass."""
    flight = abs(rng.exponential(lifetime * pt / mass) + rng.normal(0, 0.05, len(mass)))
    return np.log(np.column_stack([pt, flight, rng.rayleigh(pointing), rng.exponential(isolation)]))


def long_lived(rng, mass):
    """A neutral lepton of this mass (GeV), whose cτ falls as m⁻⁵ from 30 mm at 1 GeV."""
    pt = rng.gamma(4, 1.5 + mass)
    return _vertex(rng, mass, pt, 30 / mass**5, 0.1 * mass / pt, np.full(len(mass), 0.6))


def heavy_flavour(rng, mass):
    """Partly reconstructed b hadrons, at this reconstructed mass."""
    pt = rng.gamma(3, 4 + 0.5 * mass)
    return _vertex(rng, mass, pt, 0.1 * mass, 0.35 / pt, np.ones(len(mass)))


def _boson_and_jets(rng, mass, pt_scale, gap, modulation):
    """The boson's mass and ln pT, and the two jets' Δη and Δφ, with 1 + a·cos 2Δφ."""
    count = len(mass)
    grid = np.linspace(0, np.pi, 200)
    cumulative = (grid + modulation / 2 * np.sin(2 * grid)) / np.pi
    pt = rng.gamma(2.5, pt_scale, count)
    azimuth = np.interp(rng.uniform(size=count), cumulative, grid)
    # Harder bosons come with more central jets.
    separation = abs(rng.normal(gap - 0.3 * np.log(pt / 100), 1.3))
    return np.column_stack([mass, np.log(pt), separation, azimuth])


def fusion_higgs(rng, count, coupling):
    """H → ττ in vector-boson fusion. A CP-odd `coupling`, from 0 to 1, hardens and turns it."""
    mass = rng.normal(125, 18, count)
    return _boson_and_jets(rng, mass, 40 + 50 * coupling, 4.2 - 0.5 * coupling, -0.8 * coupling)


def z_and_jets(rng, count):
    return _boson_and_jets(rng, 95 * rng.lognormal(0, 0.2, count), 28, 2.8, 0.1)
