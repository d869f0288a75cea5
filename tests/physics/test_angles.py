"""The angles, moments and acceptance of B0 → K*0 μμ, against constructions and quadrature."""

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.spatial.transform import Rotation

import diffadvocate as da
from diffadvocate import physics
from diffadvocate.cli.files import run_simulate
from diffadvocate.physics import AngularModel, FourVector, angular_moments, fit_acceptance
from diffadvocate.simulation import angles_of, continuum, decay_at_rest, particle

B, KSTAR, DIMUON, KAON, PION, MUON = 5.28, 0.896, 2.2, 0.4937, 0.1396, 0.1057
MODEL = AngularModel(0.55, -0.04, -0.12, -0.2, 0.1, 0.06, -0.05, 0.03)


def breakup(mass, first, second):
    return np.sqrt((mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2)) / 2 / mass


def boosted(momentum, mass, frame, frame_mass):
    energy, frame_energy = (
        np.sqrt((p**2).sum(-1) + m**2) for p, m in ((momentum, mass), (frame, frame_mass))
    )
    along = ((momentum * frame).sum(-1) / (frame_energy + frame_mass) + energy) / frame_mass
    return momentum + along[:, None] * frame


def constructed(cos_k, cos_l, phi, forward):
    """K, π, μ+ and μ− of a B0 with these angles, in float64, turned at random and boosted."""
    z = np.tile([0.0, 0.0, 1.0], (len(phi), 1))
    sin_k, sin_l = np.sqrt(1 - cos_k**2), np.sqrt(1 - cos_l**2)
    # The Kπ flies along z. Then n_K = (0, −1, 0), and n_l = (−sin φ, −cos φ, 0).
    kaon = breakup(KSTAR, KAON, PION) * np.c_[sin_k, 0 * phi, cos_k]
    muon = breakup(DIMUON, MUON, MUON) * np.c_[-sin_l * np.cos(phi), sin_l * np.sin(phi), -cos_l]
    recoil = breakup(B, KSTAR, DIMUON) * z
    turn, flight = Rotation.random(len(phi), rng=0), forward * (z + np.array([0.03, -0.02, 0]))
    parts = [(kaon, KAON, 1, KSTAR), (-kaon, PION, 1, KSTAR)]
    parts += [(muon, MUON, -1, DIMUON), (-muon, MUON, -1, DIMUON)]
    return [
        (boosted(turn.apply(boosted(p, mass, side * recoil, mother)), mass, flight, B), mass)
        for p, mass, side, mother in parts
    ]


def vectors(tracks, parity=1):
    return [FourVector(*np.float32(parity * p.T), np.float32(m + 0 * p[:, 0])) for p, m in tracks]


def isotropic(size, seed=0, edge=1.0):
    uniform = np.random.default_rng(seed).uniform(-1, 1, (3, size))
    return physics.Angles(edge * uniform[0], edge * uniform[1], np.pi * uniform[2])


def test_the_construction_follows_the_stated_convention():
    angles = isotropic(50)
    kaon, pion, plus, minus = (p for p, _ in constructed(*angles, forward=0))
    normals = np.cross(plus, minus), np.cross(kaon, pion), kaon + pion
    n_l, n_k, axis = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in normals)
    np.testing.assert_allclose((n_l * n_k).sum(1), np.cos(angles.phi), atol=1e-9)
    np.testing.assert_allclose((np.cross(n_l, n_k) * axis).sum(1), np.sin(angles.phi), atol=1e-9)


@pytest.mark.parametrize("forward", [0.0, 80.0, 3000.0])
def test_angles_come_back_for_both_flavours_at_any_boost(forward):
    angles = isotropic(2000, edge=0.98)
    tracks = constructed(*angles, forward)
    kaon, pion, plus, minus = vectors(tracks, parity=-1)
    mirrored = physics.decay_angles(kaon, pion, minus, plus, kaon_charge=-1)
    for found in (physics.decay_angles(*vectors(tracks)), mirrored):
        np.testing.assert_allclose(found[:2], angles[:2], atol=3e-4)
        assert np.abs(np.sin((found.phi - angles.phi) / 2)).max() < 1e-3


def test_momenta_in_mev_need_masses_in_mev():
    angles = isotropic(2000, edge=0.98)
    tracks = constructed(*angles, forward=80)
    columns = [
        {f"a_P{axis}": np.int64(np.rint(1e3 * p[:, i])) for i, axis in enumerate("XYZ")}
        for p, _ in tracks
    ]

    def found(unit):
        pairs = zip(columns, tracks, strict=True)
        return physics.decay_angles(
            *(FourVector.from_columns(ak.Array(c), "a", unit * m) for c, (_, m) in pairs)
        )

    np.testing.assert_allclose(found(1e3)[:2], angles[:2], atol=0.03)
    with pytest.raises(da.InputError, match="MeV"):
        found(1)


def quadrature():
    nodes, weights = np.polynomial.legendre.leggauss(24)
    theta = np.pi / 2 * (nodes + 1)
    polar = weights * np.sin(theta)
    grid = np.meshgrid(np.cos(theta), np.cos(theta), np.pi * np.arange(-6, 6) / 6, indexing="ij")
    volume = np.repeat(np.outer(polar, polar).ravel(), 12)
    return physics.Angles(*(each.ravel() for each in grid)), volume / volume.sum()


def test_the_density_is_the_published_one_and_its_moments_are_its_coefficients():
    angles, volume = quadrature()
    k, m, phi, (fl, s3, s4, s5, afb, s7, s8, s9) = *np.arccos(angles[:2]), angles.phi, MODEL
    sin, cos = np.sin, np.cos
    published = (
        (1 - fl) * sin(k) ** 2 * (3 + cos(2 * m)) / 4
        + fl * cos(k) ** 2 * (1 - cos(2 * m))
        + (sin(k) * sin(m)) ** 2 * (s3 * cos(2 * phi) + s9 * sin(2 * phi))
        + sin(2 * k) * sin(2 * m) * (s4 * cos(phi) + s8 * sin(phi))
        + sin(2 * k) * sin(m) * (s5 * cos(phi) + s7 * sin(phi))
        + 4 / 3 * afb * sin(k) ** 2 * cos(m)
    ) * (9 / 32 / np.pi)
    density = physics.model_weights(MODEL, angles)
    np.testing.assert_allclose(density, 8 * np.pi * published, atol=2e-4)
    moments, root = angular_moments(angles, volume * density), np.sqrt(fl * (1 - fl))
    expected = MODEL._asdict() | {"S6": 4 / 3 * afb, "P1": 2 * s3 / (1 - fl)}
    expected |= {"P2": 2 / 3 * afb / (1 - fl), "P3": -s9 / (1 - fl)}
    expected |= {"P4p": s4 / root, "P5p": s5 / root, "P6p": s7 / root, "P8p": s8 / root}
    found = {name: moments.value(name) for name in physics.OBSERVABLES}
    assert found == pytest.approx(expected, abs=2e-5)


@pytest.fixture(scope="module")
def selected():
    """Isotropic events and the model's, both after the cuts."""
    decays = da.b_to_kstar_mumu((4, 6)), da.b_to_kstar_mumu((4, 6), MODEL)
    return [da.simulate(jax.random.key(seed), each, 200_000) for seed, each in enumerate(decays)]


@pytest.mark.slow
def test_planted_values_come_back_with_unit_pulls_after_the_cuts(selected):
    flat, modelled = map(angles_of, selected)
    assert angular_moments(flat).value("FL") == pytest.approx(0.24, abs=0.01)
    weights = fit_acceptance(flat).weights(modelled)
    toys = jax.vmap(angular_moments)(
        *jax.tree.map(lambda a: a.reshape(400, -1), (modelled, weights))
    )
    names = list(physics.OBSERVABLES)
    misses = np.array([toys.value(name) - physics.observable_of(MODEL, name) for name in names])
    covariance = np.asarray(jax.jit(lambda each: each.covariance(*names))(toys))
    pulls = misses / np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)).T
    assert np.abs(pulls.mean(axis=1)).max() < 0.25
    np.testing.assert_allclose(pulls.std(axis=1), 1, atol=0.12)
    scale = np.outer(misses.std(axis=1), misses.std(axis=1))
    np.testing.assert_allclose(np.median(covariance, 0) / scale, np.corrcoef(misses), atol=0.22)


@pytest.mark.slow
def test_a_reweighted_isotropic_sample_is_the_simulated_model(selected):
    flat, modelled = selected
    weights = np.asarray(physics.model_weights(MODEL, angles_of(flat)))
    for track in ("K", "mum"):
        mean = np.average(np.log(physics.pt(flat[track])), weights=weights)
        assert mean == pytest.approx(float(np.log(physics.pt(modelled[track])).mean()), abs=0.01)
        assert abs(mean - np.log(physics.pt(flat[track])).mean()) > 0.02
    assert modelled.acceptance == pytest.approx(float(flat.acceptance * weights.mean()), rel=0.02)
    q2 = np.asarray(physics.invariant_mass(modelled["mup"], modelled["mum"])) ** 2
    assert np.mean((q2 > 4) & (q2 < 6)) > 0.93


def test_a_window_of_masses_is_a_cut_on_three_body_phase_space():
    def masses(*muons):
        events = decay_at_rest(jax.random.key(0), particle("B+", "K0", "pi+", *muons), 50_000)
        return physics.invariant_mass(events["mup"], events["mum"]), events.weights

    (window, weights), (every, all_weights) = (
        masses(continuum("mu+", "mu-", masses=(1, 9))),
        masses("mu+", "mu-"),
    )
    edges = np.linspace(1, 4.7, 9)
    inside = np.histogram(window, edges, weights=weights, density=True)[0]
    cut = np.histogram(every, edges, weights=all_weights, density=True)[0]
    np.testing.assert_allclose(inside, cut, atol=0.015)
    assert window.min() > 0.999


@pytest.mark.slow
def test_acceptance_weights_take_negative_weights_and_have_gradients():
    angles, volume = quadrature()
    efficiency = np.exp(0.5 * angles.cos_theta_k - angles.cos_theta_l**2)
    weights = fit_acceptance(angles, volume * efficiency).weights(angles)
    np.testing.assert_allclose(weights * efficiency, volume @ efficiency, rtol=2e-3)

    def weight_at_an_edge(tilt):
        tilted = volume * efficiency * jnp.exp(tilt * angles.cos_theta_k)
        both = jax.tree.map(lambda each: np.r_[each, each], angles), jnp.r_[3 * tilted, -tilted]
        return jnp.log(fit_acceptance(*both).weights(angles)[3000])

    slope = np.average(angles.cos_theta_k, weights=volume * efficiency) - angles.cos_theta_k[3000]
    assert jax.jacfwd(weight_at_an_edge)(0.0) == pytest.approx(slope, abs=2e-3)


def test_moments_ignore_the_scale_of_the_weights_and_have_their_gradient():
    angles, weights = isotropic(500), scipy.stats.norm.rvs(1, 0.7, 500, random_state=0)

    def p5p(weights):
        return angular_moments(angles, weights).value("P5p")

    huge, plain = angular_moments(angles, 1e30 * weights), angular_moments(angles, weights)
    assert huge.error("P5p") == pytest.approx(float(plain.error("P5p")), rel=1e-4)
    nudge = 0.01 * angles.cos_theta_k * np.cos(angles.phi)
    difference = (p5p(weights + nudge) - p5p(weights - nudge)) / 2
    assert jax.grad(p5p)(jnp.asarray(weights)) @ nudge == pytest.approx(float(difference), rel=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: angular_moments(a._replace(phi=np.degrees(a.phi))), "radians"),
        (lambda a: angular_moments(a._replace(cos_theta_k=np.arccos(a[0]))), "a cosine"),
        (lambda a: angular_moments(a._replace(cos_theta_l=a[1] * np.nan)), "nan"),
        (lambda a: angular_moments({"cos_theta_K": a[0]}), "Did you mean 'cos_theta_K'"),
        (lambda a: angular_moments(a, np.ones(3)), "shape"),
        (lambda a: angular_moments(a, -np.ones(len(a.phi))), "above 0"),
        (lambda a: angular_moments(a).value("P5'"), "Did you mean 'P5p'"),
        (lambda a: fit_acceptance(a, a.cos_theta_k < 0), "range is empty"),
        (lambda a: da.b_to_kstar_mumu((6, 4)), "highest q²"),
        (lambda a: da.simulate(jax.random.key(0), da.b_to_kstar_mumu((25, 26)), 9), "threshold"),
        (lambda a: da.b_to_jpsi_kstar({"FL": 0.5}), "no AngularModel"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(da.InputError, match=message):
        call(quadrature()[0])


@pytest.mark.slow
def test_the_command_writes_the_angles_of_the_model_asked_for(selected, tmp_path):
    out = tmp_path / "b.npz"
    run_simulate("Bd2Kstmumu", out, 200_000, None, (1, 2), "FL=0.5, AFB=-0.3", 13, True, 0, False)
    with np.load(out) as columns:
        assert np.median(columns["q2"]) == pytest.approx(1.5, abs=0.1)
        assert angular_moments(columns).model.AFB < -0.25


@pytest.mark.slow
def test_coefficients_outside_the_physical_region_are_refused(selected):
    with pytest.raises(da.InputError, match="physical region"):
        da.simulate(jax.random.key(0), da.b_to_kstar_mumu((4, 6), MODEL._replace(S5=0.9)), 200_000)
