"""The whole chain: production, radiation, smearing and cuts."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from diffadvocate._util.random_numbers import Draws
from diffadvocate.errors import InputError
from diffadvocate.physics import eta, invariant_mass, opening_angle, p, pt
from diffadvocate.simulation import (
    Detector,
    Status,
    b_production,
    b_to_jpsi_k,
    b_to_k_v,
    named_decay,
    particle,
    simulate,
    simulate_weighted,
)
from diffadvocate.simulation.detector import smear
from diffadvocate.simulation.production import produce

KEY = jax.random.key(0)
N = 300_000
NO_CUTS = {"min_pt": 0.0, "min_eta": -15.0, "max_eta": 15.0}
PERFECT = {"momentum_smearing": 0.0, "slope_resolution": 0.0, "scattering": 0.0}

# From RapidSim with PHOTOS at 13 TeV: 100,000 events a sample, 50,000 for the B0. Quantiles at
# LEVELS; half the central 68% interval of the B mass; and the share below 5.2 GeV.
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
RAPIDSIM = {
    "Bu2KV_030": {
        "mup pT": [0.4274, 0.8993, 1.626, 2.877, 6.374],
        "mum p": [3.982, 11.22, 23.49, 48.99, 140.6],
        "K pT": [0.8775, 1.786, 2.918, 4.606, 9.251],
        "K eta": [2.164, 2.709, 3.303, 3.949, 4.7],
        "opening angle": [0.01476, 0.03731, 0.06996, 0.1236, 0.236],
        "width": 0.0257,
        "tail": 0.0595,
    },
    "Bu2KJpsi": {
        "mup pT": [0.618, 1.262, 2.079, 3.394, 6.943],
        "mum p": [5.41, 14.53, 29.79, 60.34, 162.2],
        "K pT": [0.6401, 1.307, 2.134, 3.353, 6.675],
        "K eta": [2.202, 2.766, 3.335, 3.94, 4.67],
        "opening angle": [0.02705, 0.0633, 0.1111, 0.1813, 0.3017],
        "width": 0.0247,
        "tail": 0.0672,
    },
    "Bd2Kstmumu": {
        "mup pT": [0.5067, 1.089, 1.882, 3.185, 6.92],
        "mum p": [4.632, 12.83, 26.75, 55.42, 153.8],
        "K pT": [0.4469, 0.8998, 1.541, 2.624, 5.674],
        "K eta": [2.284, 2.854, 3.391, 3.956, 4.633],
        "opening angle": [0.01593, 0.04738, 0.09023, 0.157, 0.2816],
        "width": 0.0220,
        "tail": 0.0530,
    },
}


@jax.jit
def quantities(events):
    return {
        "mup pT": pt(events["mup"]),
        "mum p": p(events["mum"]),
        "K pT": pt(events["K"]),
        "K eta": eta(events["K"]),
        "opening angle": opening_angle(events["mup"], events["mum"]),
        "dimuon mass": invariant_mass(events["mup"], events["mum"]),
        "mass": invariant_mass(*events.tracks.values()),
    }


@pytest.mark.slow
@pytest.mark.parametrize("sample", RAPIDSIM)
def test_events_agree_with_rapidsim(sample):
    decay = b_to_k_v(0.3 * 5.2794) if sample == "Bu2KV_030" else named_decay(sample)
    found, expected = jax.device_get(quantities(simulate(KEY, decay, N))), RAPIDSIM[sample]
    for name in found.keys() & expected.keys():
        levels = [np.mean(found[name] < quantile) for quantile in expected[name]]
        np.testing.assert_allclose(levels, LEVELS, atol=0.01, err_msg=name)
    low, high = np.quantile(found["mass"], [0.16, 0.84])
    assert (high - low) / 2 == pytest.approx(expected["width"], rel=0.05)
    assert np.mean(found["mass"] < 5.2) == pytest.approx(expected["tail"], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [{}, {"min_pt": 1.0, "min_eta": 2.5, "max_eta": 4.0}, NO_CUTS])
def test_exactly_n_distinct_events_pass_the_cuts(cuts):
    detector = Detector(**cuts)
    events = simulate(KEY, b_to_jpsi_k(), N, detector=detector)
    columns = jax.device_get(events.columns)
    assert set(columns) == {f"{t}_P{axis}" for t in ("K", "mup", "mum") for axis in "XYZ"}
    for label in events.tracks:
        px, py, pz = (columns[f"{label}_P{axis}"] for axis in "XYZ")
        assert len(np.unique(px + 1j * pz)) == len(px) == N
        assert np.hypot(px, py).min() > detector.min_pt - 1e-6
        pseudorapidity = np.arcsinh(pz / np.hypot(px, py))
        assert detector.min_eta - 1e-5 < pseudorapidity.min()
        assert pseudorapidity.max() < detector.max_eta + 1e-5
    np.testing.assert_array_equal(events.weights, 1)


def test_a_key_fixes_the_events():
    first, again, other = (simulate(jax.random.key(seed), b_to_jpsi_k(), N) for seed in (0, 0, 1))
    chex.assert_trees_all_equal(first, again)
    assert abs(np.corrcoef(first["K"].px, other["K"].px)[0, 1]) < 0.01


@pytest.mark.parametrize("energy", [7, 8, 13, 14])
def test_production_has_its_spectra(energy):
    spectra = b_production(energy)
    px, py, pz = np.asarray(parents(spectra), float)

    def pt_cdf(x):
        return stats.burr12.cdf(x, spectra.pt_rise, spectra.pt_tail, scale=spectra.pt_scale)

    ends = (np.array([1, 6]) - spectra.eta_mean) / spectra.eta_width
    eta_cdf = stats.truncnorm(*ends, spectra.eta_mean, spectra.eta_width).cdf
    assert stats.kstest(np.hypot(px, py), lambda x: pt_cdf(x) / pt_cdf(100)).pvalue > 1e-3
    assert stats.kstest(np.arcsinh(pz / np.hypot(px, py)), eta_cdf).pvalue > 1e-3


@jax.jit
def parents(production):
    return produce(production, Draws(KEY, jnp.array(0), N, uniforms=2, azimuths=1))


def test_smearing_has_the_tabulated_resolutions():
    momentum = np.array([[2.0], [45.0], [1000.0]])
    true = np.array([0.1, -0.2, 1])[:, None, None] / np.sqrt(1.05) * momentum * np.ones(50_000)

    @jax.jit
    def measure(batch):
        draws = Draws(KEY, batch, 50_000, uniforms=0, azimuths=0, normals=9)
        return smear(Detector(momentum_scale=1.1), jnp.asarray(true), draws)

    px, py, pz = measured = np.asarray(measure(0), float)
    ratio = np.linalg.norm(measured, axis=0) / momentum / 1.1
    np.testing.assert_allclose(ratio.mean(1), 1, atol=2e-4)
    np.testing.assert_allclose(ratio.std(1), [0.0050, 0.0063, 0.0112], rtol=0.015)
    for slope in (px / pz, py / pz):
        np.testing.assert_allclose(slope.std(1), np.hypot(6.2e-5, 2.1e-3 / momentum[:, 0]), 0.015)
    assert np.abs(np.corrcoef([*ratio, *(px / pz), *(py / pz)]) - np.eye(9)).max() < 0.02


def test_a_sweep_compiles_once_and_reports_each_failure_as_a_status():
    @jax.jit
    @chex.assert_max_traces(1)
    def sweep(masses, min_pts):
        def one(mass, min_pt):
            detector = Detector(min_pt=min_pt, **PERFECT)
            return simulate(KEY, b_to_k_v(mass), 50_000, detector=detector, radiation=False)

        return jax.vmap(one)(masses, min_pts)

    masses = np.array([0.25, 1.0, 3.0, 4.7])
    events = sweep(masses, np.full(4, 0.3)).check()
    found = jax.device_get(quantities(events))
    # Float32 throughout, and the fastest muons are above 1 TeV.
    assert found["mum p"].max() > 1000
    assert np.abs(found["dimuon mass"] - masses[:, None]).max() < 1e-4
    assert np.abs(found["mass"] - particle("B+").mass).max() < 1e-4

    failed = sweep(np.array([1.0, 0.1, np.nan, 1.0]), np.array([0.3, 0.3, 0.3, 500.0]))
    bad, few = Status.BAD_PARAMETERS, Status.TOO_FEW_SELECTED
    assert failed.status.tolist() == [Status.OK, bad, bad, few]
    for values in failed.columns.values():
        assert np.isnan(np.asarray(values)[1:]).all()
    np.testing.assert_array_equal(np.asarray(failed["K"].px)[0], np.asarray(events["K"].px)[1])
    with pytest.raises(InputError, match="Sample 1 of 4: A mass is below its threshold"):
        failed.check()


@pytest.mark.slow
def test_a_neutrino_is_neither_cut_nor_smeared_and_weights_match_unweighting():
    decay = particle("B0", "pi-", "mu+", "nu(mu)")
    selected = simulate(KEY, decay, 100_000, radiation=False)
    weighted = simulate_weighted(jax.random.key(1), decay, 500_001, radiation=False, softness=1e-4)
    assert weighted.weights.shape == (500_001,)
    assert selected.acceptance == pytest.approx(float(weighted.acceptance), rel=0.015)
    assert np.min(selected["nu_mu"].pz) < 0 < np.min(selected["mup"].pz)

    q2 = jax.jit(lambda events: invariant_mass(events["mup"], events["nu_mu"]) ** 2)
    unweighted, _ = np.histogram(q2(selected), 5, (0, 27))
    expected, _ = np.histogram(
        q2(weighted), 5, (0, 27), weights=np.asarray(weighted.weights, float)
    )
    np.testing.assert_allclose(unweighted / 100_000, expected / expected.sum(), atol=0.007)


@pytest.mark.slow
def test_gradients_match_finite_differences_of_hard_cuts():
    def summary(parameters, softness):
        mass, min_pt, min_eta, *response = parameters
        detector = Detector(min_pt, min_eta, 5.0, *response)
        events = simulate_weighted(KEY, b_to_k_v(mass), 2**20, detector=detector, softness=softness)
        in_peak = jnp.exp(-(((invariant_mass(events["mup"], events["mum"]) - mass) / 0.02) ** 2))
        means = [jnp.average(x, weights=events.weights) for x in (pt(events["mup"]), in_peak)]
        return jnp.stack([events.acceptance, *means])

    point = np.array([2.5, 0.3, 2.0, 1.0, 1.0, 6.2e-5, 2.1e-3], np.float32)
    steps = np.diag([0.2, 0.03, 0.05, 0.05, 0.2, 1e-5, 4e-4]).astype(np.float32)
    hard = jax.jit(lambda parameters: summary(parameters, 1e-6))
    differences = np.array([(hard(point + s) - hard(point - s)) / (2 * s.sum()) for s in steps]).T

    gradient = jax.jit(jax.grad(lambda parameters, which: summary(parameters, 0.03)[which]))
    # The derivatives left out are next to zero, or lost in the noise of the differences.
    for which, parameters in enumerate([[0, 1, 2, 3], [0, 2, 3], [0, 4, 5, 6]]):
        found = np.asarray(gradient(point, which))
        np.testing.assert_allclose(found[parameters], differences[which, parameters], rtol=0.05)


def test_hard_cuts_refuse_a_gradient():
    with pytest.raises(InputError, match="simulate_weighted"):
        jax.grad(lambda mass: simulate(KEY, b_to_k_v(mass), N).acceptance)(3.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detector": Detector(min_pt=300.0)}, "cuts keep fewer than 1 in 10,000"),
        ({"detector": Detector(min_eta=5.0, max_eta=2.0)}, "max_eta is 2, .* above min_eta, 5"),
        ({"detector": Detector(scattering=float("nan"))}, "Detector.scattering is nan"),
        ({"detector": None}, "no Detector"),
        ({"production": 13}, "b_production"),
        ({"n": 0}, "number of events"),
        ({"n": 1e5}, "number of events"),
        ({"key": 0}, "jax.random.key"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"key": KEY, "decay": b_to_jpsi_k(), "n": N} | arguments)


def test_the_energy_of_run_3_lies_between_its_neighbours():
    spectra = b_production(13.6)
    assert (spectra.pt_scale, spectra.pt_tail) == pytest.approx((6.0128, 1.7108))
    assert (spectra.eta_mean, spectra.eta_width) == pytest.approx((1.9914, 2.2086))


def test_unknown_energies_and_tracks_are_refused():
    with pytest.raises(InputError, match=r"13000 TeV\. Choose one of 7, 8, 13, 14"):
        b_production(13000)
    with pytest.raises(InputError, match="Unknown track 'Kp'"):
        simulate(KEY, b_to_jpsi_k(), N)["Kp"]
