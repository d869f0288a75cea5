"""Float32 kinematics against the textbook formulas in extended precision."""

import jax
import numpy as np
import pytest

from diffadvocate import physics
from diffadvocate.errors import InputError
from diffadvocate.physics import FourVector

MUON = 0.1056584


def vector(momentum, mass):
    momentum = np.asarray(momentum, np.float32)
    return FourVector(*momentum, np.full_like(momentum[0], mass))


def exact(track):
    momentum = np.array([track.px, track.py, track.pz], np.longdouble)
    return momentum, np.sqrt((momentum**2).sum(0) + np.asarray(track.mass, np.longdouble) ** 2)


@pytest.mark.parametrize("mass", [0.000511, MUON])
@pytest.mark.parametrize("forward", [0.0, 50.0, 7000.0])
def test_mass_and_angle_hold_at_any_boost(forward, mass):
    rng = np.random.default_rng(0)
    direction = np.array([[0.01], [0.01], [1.0]])
    a, b = (
        vector(rng.normal(size=(3, 1000)) + forward * rng.uniform(0.2, 1, 1000) * direction, mass)
        for _ in range(2)
    )
    (p_a, e_a), (p_b, e_b) = exact(a), exact(b)
    true_mass = np.sqrt((e_a + e_b) ** 2 - ((p_a + p_b) ** 2).sum(0))
    true_angle = np.arctan2(np.linalg.norm(np.cross(p_a, p_b, axis=0), axis=0), (p_a * p_b).sum(0))

    np.testing.assert_allclose(jax.jit(physics.invariant_mass)(a, b), true_mass, atol=2e-5)
    np.testing.assert_allclose(jax.jit(physics.opening_angle)(a, b), true_angle, rtol=3e-4)


def test_a_known_track():
    track = FourVector.from_columns({"K_PX": 3.0, "K_PY": -4.0, "K_PZ": 12.0}, "K", 84.0)
    functions = physics.pt, physics.p, physics.eta, physics.phi
    values = jax.jit(lambda: [track.energy, *(function(track) for function in functions)])()
    np.testing.assert_allclose(values, [85, 5, 13, np.log(5), -np.arctan(4 / 3)], rtol=1e-6)
    np.testing.assert_array_equal(track.momentum, [3, -4, 12])
    with pytest.raises(InputError, match=r"'Kp_PX'.*'K_PX'"):
        FourVector.from_columns({"K_PX": 3.0}, "Kp", 0.5)


def test_a_sum_with_a_particle_at_rest():
    total = jax.jit(physics.invariant_mass)(vector([0, 0, 0], 2.0), vector([0, 3, 0], 4.0))
    assert total == pytest.approx(np.sqrt(7**2 - 3**2))


def test_boost_is_the_lorentz_matrix():
    rng = np.random.default_rng(1)
    track, frame = vector(rng.normal(size=(3, 100)), MUON), vector([30, -40, 120], 5.0)
    (momentum, energy), (frame_momentum, frame_energy) = exact(track), exact(frame)
    beta, gamma = frame_momentum / frame_energy, frame_energy / 5
    spatial = np.eye(3) + (gamma - 1) * np.outer(beta, beta) / (beta @ beta)
    expected = spatial @ momentum + gamma * np.outer(beta, energy)
    boosted, _ = exact(jax.jit(physics.boost)(track, frame))
    np.testing.assert_allclose(boosted, expected, atol=5e-5)


def test_breakup_momentum_conserves_energy_and_is_smooth_at_threshold():
    momentum = float(physics.breakup_momentum(5.0, 0.5, 3.0))
    assert np.hypot(momentum, 0.5) + np.hypot(momentum, 3.0) == pytest.approx(5.0)
    value, slope = jax.jit(jax.value_and_grad(physics.breakup_momentum))(3.5, 0.5, 3.0)
    assert value < 1e-9
    assert np.isfinite(slope)
