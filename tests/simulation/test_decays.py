"""Bare decays against closed forms and numerical integrals."""

import tomllib

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from diffadvocate.errors import InputError
from diffadvocate.simulation import (
    DECAYS,
    b_to_jpsi_kstar,
    b_to_k_v,
    decay_at_rest,
    decay_from_dict,
    named_decay,
    particle,
)

KEY = jax.random.key(0)
N = 400_000


def four_momenta(events, *labels):
    """The sum over some tracks, as (E, px, py, pz) in float64."""
    total = 0.0
    for label in labels or events.tracks:
        track = events[label]
        momentum = np.array([track.px, track.py, track.pz], float)
        energy = np.sqrt((momentum**2).sum(0) + np.asarray(track.mass, float) ** 2)
        total = total + np.vstack([energy, momentum])
    return total


def mass_of(events, *labels):
    energy, *momentum = four_momenta(events, *labels)
    return np.sqrt(np.maximum(energy**2 - np.square(momentum).sum(0), 0))


def distance(values, weights, cdf):
    order = np.argsort(values)
    weights = np.asarray(weights, float)[order]
    return np.abs(np.cumsum(weights) / weights.sum() - cdf(values[order])).max()


def breakup(mass, a, b):
    return np.sqrt(np.maximum((mass**2 - (a + b) ** 2) * (mass**2 - (a - b) ** 2), 0)) / (2 * mass)


def test_five_massless_bodies_fill_phase_space():
    photons = [particle("gamma", label=label) for label in "abcde"]
    events = decay_at_rest(KEY, particle("X", *photons, mass=2.0), N)
    np.testing.assert_allclose(four_momenta(events).T, np.tile([2, 0, 0, 0], (N, 1)), atol=1e-4)
    assert np.mean(events.weights) == pytest.approx(1, rel=1e-4)
    for label in "abcde":
        # For n massless bodies, 2E/M has the density x(1 − x)^(n − 3).
        energy, px, py, pz = four_momenta(events, label)
        assert distance(energy, events.weights, stats.beta(2, 3).cdf) < 0.005
        for component in (px, py, pz):
            assert distance(component / energy, events.weights, stats.uniform(-1, 2).cdf) < 0.005


def test_the_kstar_is_a_p_wave_breit_wigner_times_phase_space():
    decay = b_to_jpsi_kstar()
    kstar, jpsi = decay.daughters
    pole, width = kstar.mass, kstar.width
    mass = np.linspace(0.493677 + 0.13957, pole + 15 * width, 5000)
    q, q_pole = breakup(mass, 0.493677, 0.13957), breakup(pole, 0.493677, 0.13957)
    running = width * (q / q_pole) ** 3 * pole / mass * (1 + 9 * q_pole**2) / (1 + 9 * q**2)
    line = mass * running / ((mass**2 - pole**2) ** 2 + (pole * running) ** 2)
    cdf = integrate.cumulative_trapezoid(line * breakup(decay.mass, mass, jpsi.mass), initial=0)

    events = decay_at_rest(KEY, decay, N)
    found = mass_of(events, "K", "pi")
    assert distance(found, events.weights, lambda m: np.interp(m, mass, cdf / cdf[-1])) < 0.003
    np.testing.assert_allclose(mass_of(events, "mup", "mum"), 3.0969, atol=1e-4)
    np.testing.assert_allclose(mass_of(events), decay.mass, atol=1e-4)


@pytest.mark.parametrize(
    ("mass", "charges", "masses"),
    [
        (3.097, (1, -1), (0.000511, 0.000511)),
        (3.097, (1, -1), (0.1057, 0.1057)),
        (0.896, (1, -1), (0.4937, 0.1396)),
        (5.279, (1, 0), (0.4937, 0.0)),
    ],
)
def test_soft_photons_follow_the_eikonal_current(mass, charges, masses):
    daughters = [
        particle(n, mass=m, charge=c) for n, m, c in zip("ab", masses, charges, strict=True)
    ]
    events = decay_at_rest(KEY, particle("X", *daughters, mass=mass), N, radiation=True)
    visible = four_momenta(events)
    photon = mass - visible[0]
    np.testing.assert_allclose(photon, np.linalg.norm(visible[1:], axis=0), atol=1e-4)

    # dN/d ln ω = α/2π ∫ d cos θ |transverse current|², integrated in cos θ = tanh y.
    momentum = breakup(mass, *masses)
    a, b = momentum / np.hypot(momentum, masses)
    y = np.linspace(-16, 16, 4001)
    cos = np.tanh(y)
    current = charges[0] * a / (1 - a * cos) - charges[1] * b / (1 + b * cos)
    exponent = integrate.trapezoid(current**2 / np.cosh(y) ** 4, y) / (2 * np.pi * 137.036)

    highest = (mass**2 - sum(masses) ** 2) / (2 * mass)
    above_low, above_high = np.mean(photon > 1e-4 * highest), np.mean(photon > 1e-2 * highest)
    found = np.log((1 - above_high) / (1 - above_low)) / np.log(100)
    assert found == pytest.approx(exponent, rel=4 / np.sqrt(N * (above_low - above_high)) + 0.003)

    # The photon follows a charge, and takes its energy from that daughter.
    follows_first = (visible[1:] * four_momenta(events, "a")[1:]).sum(0)[photon > 1e-3] < 0
    if masses[0] == masses[1] or charges[1] == 0:
        assert follows_first.mean() == pytest.approx(0.5 if charges[1] else 1.0, abs=0.01)


def test_a_chain_from_toml():
    decay = decay_from_dict(
        tomllib.loads("""
        name = "B0"

        [[daughters]]
        name = "K*0"
        daughters = [{ name = "K+", label = "K" }, { name = "pi-", label = "pi" }]

        [[daughters]]
        name = "J/psi"
        daughters = ["mu+", "mu-"]
        """)
    )
    assert decay.final_state == b_to_jpsi_kstar().final_state
    assert jax.tree.leaves(decay) == jax.tree.leaves(b_to_jpsi_kstar())
    assert decay.daughters[0].width == pytest.approx(0.047, abs=0.001)
    assert decay.daughters[1].width is None
    assert particle("K*0", "K+", "pi-", width=0).width is None


def test_the_dimuon_channels_have_one_structure():
    decays = [named_decay("Bu2KV", 1.0), DECAYS["Bu2KJpsi"](), named_decay("Bu2Kpsi2S")]
    assert len({jax.tree.structure(decay) for decay in decays}) == 1
    assert [d.daughters[1].mass for d in decays] == pytest.approx([1, 3.0969, 3.6861], abs=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: particle("muon+"), "Unknown particle 'muon\\+'. Did you mean 'mu\\+'"),
        (lambda: named_decay("Bu2KJPsi"), "Did you mean 'Bu2KJpsi'"),
        (lambda: named_decay("Bu2KV"), "needs the mass"),
        (lambda: named_decay("Bu2KJpsi", 3.0), "no free mass"),
        (lambda: decay_from_dict({"name": "B+", "daughter": []}), "Did you mean 'daughters'"),
        (lambda: decay_from_dict({"name": "V", "mass": "3"}), "mass must be a number"),
        (lambda: decay_from_dict({"mass": 3}), "needs a name"),
        (lambda: decay_from_dict({"name": "B+", "daughters": [1, 2]}), "a name or a table"),
        (lambda: b_to_k_v(0.2), "mass of V is 0.2, .* threshold of mup mum, 0.2113"),
        (lambda: b_to_k_v(5.0), "mass of Bp is 5.279.* threshold of K V, 5.49"),
        (lambda: b_to_k_v(float("nan")), "mass of V is nan"),
        (lambda: b_to_k_v(np.array([1.0, 2.0])), "use vmap"),
        (lambda: particle("V", "mu+", "mu-", mass=1.0, width=-0.1), "width of V"),
        (lambda: particle("V", particle("e+", mass=0), "e-", mass=1), "mass of ep is 0"),
        (lambda: particle("B+", "K+"), "two daughters"),
        (lambda: particle("B+", "K+", "pi-"), "charge 1, but its daughters sum to 0"),
        (lambda: particle("D+", "K-", "pi+", "pi+"), "2 final particles are called pip"),
        (lambda: "Bu2KJpsi", "named_decay"),
    ],
)
def test_a_bad_decay_is_refused_with_its_cause(build, message):
    with pytest.raises(InputError, match=message):
        decay_at_rest(KEY, build(), 10)
