"""The tracker, against closed forms, a dense fit in float64, and planted truths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import diffadvocate as da
from diffadvocate.advocate.parametric.misalignment import misalignment, track_means
from diffadvocate.physics import FourVector, invariant_mass
from diffadvocate.simulation import TrackCuts, Tracker, fit_events, fit_tracks, track_noise

EVENTS, MUON, JPSI, KICK = 3000, 0.10566, 3.0969, 0.299792458e-3
CHARGES, CHARGE = {"mup": 1, "mum": -1}, np.array([[1], [-1]])
NOMINAL, CUT = Tracker(), Tracker(cuts=TrackCuts(hit_efficiency=0.9, max_chi2=2.0))
Z = np.array(NOMINAL.planes)
BEND = KICK * 4000 * np.maximum(Z - 5000, 0)
# Every call names the same parameters, and so shares its compiled code.
NONE = {"field": 0.0, "curvature": 0.0} | dict.fromkeys(
    ("x", "y", "z", "material", "resolution"), np.zeros(8)
)


def jpsi_muons(seed, events=EVENTS):
    """With axes (muon, event), in float64. The J/ψ flies along z, and decays across it."""
    rng = np.random.default_rng(seed)
    cosine, azimuth = rng.uniform(-0.7, 0.7, events), rng.uniform(0, 2 * np.pi, events)
    rapidity, momentum = rng.uniform(2.6, 3.8, events), np.sqrt(JPSI**2 / 4 - MUON**2)
    px, py = (CHARGE * momentum * np.sqrt(1 - cosine**2) * f(azimuth) for f in (np.cos, np.sin))
    pz = JPSI / 2 * np.sinh(rapidity) + CHARGE * momentum * cosine * np.cosh(rapidity)
    return FourVector(px, py, pz, np.full_like(px, MUON))


def labelled(muons):
    parts = zip(muons.px, muons.py, muons.pz, muons.mass, strict=True)
    return {label: FourVector(*part) for label, part in zip(CHARGES, parts, strict=True)}


MUONS = jpsi_muons(0)
NOISE = np.random.default_rng(1).normal(size=(40, 2, EVENTS))
SILENT = np.zeros((32, 2, EVENTS))


def measure(noise=NOISE[:32], tracks=MUONS, tracker=NOMINAL, **deviation):
    deviation = NONE | {name: value + NONE.get(name, 0) for name, value in deviation.items()}
    return jax.device_get(fit_tracks(noise, deviation, tracks, CHARGE, tracker=tracker))


def mass_of(muons):
    px, py, pz = (np.asarray(part, float) for part in (muons.px, muons.py, muons.pz))
    energy = np.sqrt(px**2 + py**2 + pz**2 + MUON**2)
    return np.sqrt(energy.sum(0) ** 2 - px.sum(0) ** 2 - py.sum(0) ** 2 - pz.sum(0) ** 2)


def highland(thickness, momentum, secant):
    beta = momentum / np.hypot(momentum, MUON)
    return (
        0.0136 / (beta * momentum) * np.sqrt(thickness * secant) * (1 + 0.038 * np.log(thickness))
    )


def dense_fit(index, deviation, cuts=None):
    """One track, from its hits' true positions, by the textbook's matrices."""
    d, noise = NONE | deviation, NOISE[:, *index].reshape(5, 8)
    px, py, pz = MUONS.px[index], MUONS.py[index], MUONS.pz[index]
    momentum, sigma = np.linalg.norm([px, py, pz]), np.array(NOMINAL.resolution)
    secant, thickness = momentum / pz, 0.06 * (1 + d["material"])
    energy = np.hypot(momentum, MUON) - 0.036 * secant * thickness[:5].sum()
    curvature = (1 + d["field"]) * CHARGE[index[0], 0] * secant / np.sqrt(energy**2 - MUON**2)
    levers, z = np.maximum(Z[:, None] - Z, 0), Z + d["z"]
    x, y = noise[:2] * highland(thickness, momentum, secant) @ levers.T + np.outer([px, py], z) / pz
    x = x + curvature * KICK * 4000 * np.maximum(z - 5000, 0) + d["curvature"] * BEND - d["x"]
    y, hit = y - d["y"], np.ones(8, bool)
    if cuts:
        hit = scipy.stats.norm.cdf(noise[4]) < cuts.hit_efficiency
        hit &= (np.hypot(x, y) >= cuts.hole * Z) & (np.maximum(abs(x), abs(y)) <= cuts.aperture * Z)
        if hit.sum() < cuts.fewest_hits:
            return None
    hits = np.ravel((np.array([x, y]) + sigma * (1 + d["resolution"]) * noise[2:4])[:, hit])
    line = np.column_stack([np.ones(8), Z])[hit]
    design = np.column_stack([np.kron(np.eye(2), line), np.append(BEND[hit], 0 * Z[hit])])
    angle = 0.0
    for _ in range(2):
        covariance = np.diag(sigma**2) + angle**2 * levers @ levers.T
        weight = np.kron(np.eye(2), np.linalg.inv(covariance[hit][:, hit]))
        errors = np.linalg.inv(design.T @ weight @ design)
        _, slope_x, _, slope_y, curvature = best = errors @ design.T @ weight @ hits
        angle = highland(0.06, secant / abs(curvature), secant)
    left, residuals = hits - design @ best, np.zeros((2, 8))
    residuals[:, hit] = sigma[hit] ** 2 * (weight @ left).reshape(2, -1)
    secant = np.linalg.norm([1, slope_x, slope_y])
    energy = np.hypot(secant / curvature, MUON) + 0.036 * secant * 0.3
    momenta = np.sqrt(energy**2 - MUON**2) / secant * np.array([slope_x, slope_y, 1])
    return momenta, left @ weight @ left, errors[4, 4] ** 0.5, residuals, hit.sum()


def random_deviation(seed):
    rng = np.random.default_rng(seed)
    sizes = [1e-3, 3e-5, 0.02, 0.02, 0.3, 0.1, 0.1]
    return {
        name: size * rng.normal(size=np.shape(zero))
        for (name, zero), size in zip(NONE.items(), sizes, strict=True)
    }


@pytest.mark.slow
@pytest.mark.parametrize("tracker", [NOMINAL, CUT], ids=["all hits", "lost hits"])
def test_each_track_agrees_with_a_dense_fit_in_float64(tracker):
    deviation, cuts = random_deviation(2), tracker.cuts
    if cuts:
        fitted = measure(NOISE, tracker=tracker, **deviation, inefficiency3=0.0)
    else:
        fitted = measure(**deviation)
    seen = set()
    for index in np.ndindex(2, 150):
        if (reference := dense_fit(index, deviation, cuts)) is None:
            seen.add("too few")
            assert not fitted.passed[index]
            assert np.isnan([fitted.pz[index], fitted.chi2[index]]).all()
            continue
        momenta, chi2, error, residuals, hits = reference
        assert fitted.hits[index] == hits
        assert fitted.chi2[index] == pytest.approx(chi2, rel=1e-3)
        assert fitted.curvature_error[index] == pytest.approx(error, rel=1e-4)
        found = [fitted.residual_x[:, *index], fitted.residual_y[:, *index]]
        np.testing.assert_allclose(found, residuals, atol=1e-4)
        assert fitted.passed[index] == (not cuts or chi2 <= cuts.max_chi2 * (2 * hits - 5))
        seen.add(int(hits) if fitted.passed[index] else "χ²")
        if fitted.passed[index]:
            found = [fitted.px[index], fitted.py[index], fitted.pz[index]]
            np.testing.assert_allclose(found, momenta, rtol=1e-6, atol=1e-6)
    assert seen == ({6, 7, 8, "too few", "χ²"} if cuts else {8})


def test_pulls_have_unit_width_and_chi2_its_distribution():
    fitted = measure()
    pulls = np.ravel((fitted.charge / fitted.pz - CHARGE / MUONS.pz) / fitted.curvature_error)
    assert scipy.stats.kstest(pulls, "norm").pvalue > 0.01
    assert scipy.stats.kstest(fitted.chi2.ravel(), "chi2", args=(11,)).pvalue > 0.01
    assert (fitted.ndf == 11).all()


def test_without_noise_the_fit_returns_the_truth_and_mass_follows_the_field():
    fitted = measure(SILENT)
    for part in ("px", "py", "pz"):
        np.testing.assert_allclose(getattr(fitted, part), getattr(MUONS, part), rtol=1e-6)
    # A stronger field than the fit assumes makes every momentum read low. The muons' own mass, and
    # the energy given back, do not scale.
    ratio = mass_of(measure(SILENT, field=1e-4)) / mass_of(fitted)
    assert np.mean(ratio - 1) == pytest.approx(-1e-4 * (1 - 4 * MUON**2 / JPSI**2), rel=0.003)
    assert np.std(ratio) < 1e-6


def test_more_material_takes_more_energy():
    lost = np.mean(MUONS.pz - measure(SILENT, material=0.5).pz)
    assert lost == pytest.approx(0.5 * 0.036 * 5 * 0.06, rel=0.003)


def test_planes_displaced_along_a_bent_track_bias_the_curvature_and_nothing_else():
    bias, nominal = 2e-5, measure(SILENT)
    for fitted in (measure(SILENT, curvature=bias), measure(SILENT, x=-bias * BEND)):
        # The bias is on the momentum in the magnet, after the loss in five planes.
        bent = [CHARGE / (each.pz - 0.036 * 5 * 0.06) for each in (fitted, nominal)]
        np.testing.assert_allclose(bent[0] - bent[1], bias, rtol=0.005)
        assert abs(fitted.residual_x).max() < 1e-5
    shifts = mass_of(fitted) / mass_of(nominal) - 1
    expected = -bias * (MUONS.pz[0] - MUONS.pz[1]) / 2
    np.testing.assert_allclose(shifts, expected, rtol=0.02, atol=3e-6)
    assert abs(shifts.mean()) < 0.02 * bias * MUONS.pz.mean()


def test_three_planes_measure_a_sagitta_and_a_micron_changes_it():
    """With scattering in the middle plane alone, which is a kink of Highland's angle."""
    length, field = 2000, 2.0
    tracker = Tracker((0, 1000, length), 1e-6, (0, 0.01, 0), field, (0, length), energy_loss=0)
    sagitta = KICK * field * length**2 / 8
    tracks, charge = FourVector(0, 0, np.full(6000, 20), MUON), 1
    noise = NOISE[:12].reshape(12, -1)
    straight = fit_tracks(0 * noise, {"x1": 1e-3}, tracks, charge, tracker=tracker)
    np.testing.assert_allclose(1 / np.asarray(straight.pz) - 1 / 20, 1e-3 / sagitta, rtol=0.005)
    kinked = fit_tracks(noise, {"x1": 0}, tracks, charge, tracker=tracker)
    angle = np.std(1 / np.asarray(kinked.pz)) * sagitta / (length / 4)
    assert angle == pytest.approx(0.0136 / 20 * 0.1 * (1 + 0.038 * np.log(0.01)), rel=0.03)


def test_the_resolution_is_glucksterns_in_float64_with_noise_from_a_key():
    n, length, sigma, tracks = 5, 1500, 0.1, FourVector(0, 0, np.full(4099, 30.0), MUON)
    tracker = Tracker(np.linspace(0, length, n), sigma, 0, 1.5, (0, length))
    expected = sigma / length**2 * np.sqrt(720 * (n - 1) ** 3 / ((n - 2) * n * (n + 1) * (n + 2)))
    with jax.enable_x64():
        fitted = jax.device_get(fit_tracks(3, {}, tracks, -1, tracker=tracker))
        noise = np.asarray(track_noise(3, 4099, tracker))
    assert fitted.pz.dtype == np.float64
    np.testing.assert_allclose(fitted.curvature_error * KICK * 1.5, expected, rtol=1e-12)
    assert np.std(1 / fitted.pz) * KICK * 1.5 == pytest.approx(expected, rel=0.04)
    # The key stands for this very noise, in every block of tracks.
    slopes = np.polyfit(tracker.planes, sigma * noise[3 * n :], 1)[0]
    np.testing.assert_allclose(fitted.py / fitted.pz, slopes, atol=1e-15)
    assert abs(np.corrcoef(noise) - np.eye(4 * n)).max() < 0.07


def test_gradients_agree_with_finite_differences():
    def summary(fitted):
        return (fitted.pz / MUONS.pz - 1 + 1e-3 * fitted.chi2 + 0.1 * fitted.residual_x[5]).mean()

    def of_deviation(deviation):
        return summary(fit_tracks(NOISE[:32], deviation, MUONS, CHARGE))

    start, direction = random_deviation(4), random_deviation(5)
    gradient = jax.jit(jax.grad(of_deviation))(start)
    for name, step in direction.items():
        up, down = (measure(**start | {name: start[name] + sign * step / 5}) for sign in (1, -1))
        difference = (summary(up) - summary(down)) * 5 / 2
        assert np.sum(gradient[name] * step) == pytest.approx(difference, rel=0.01), name


def test_an_inefficient_plane_loses_hits_and_cuts_refuse_gradients():
    hits = [measure(NOISE, tracker=CUT, inefficiency3=x).hits.mean() for x in (0.0, 0.3)]
    assert hits[0] - hits[1] == pytest.approx(0.3, abs=0.02)
    with pytest.raises(da.InputError, match="train_agent"):
        jax.grad(lambda s: fit_tracks(0, {"field": s}, MUONS, CHARGE, tracker=CUT).pz.sum())(0.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: measure(feild=0.1), "Did you mean 'field'"),
        (lambda: measure(x8=0.1), "Unknown tracker parameter"),
        (lambda: measure(field=np.nan), "finite"),
        (lambda: measure(material=-1), "above -1"),
        (lambda: measure(x3=np.ones(2)), "one number"),
        (lambda: measure(inefficiency=0.1), "TrackCuts"),
        (lambda: measure(NOISE), "shape"),
        (lambda: measure(SILENT + np.nan), "noise holds NaN"),
        (lambda: measure(tracks=FourVector(MUONS.px, MUONS.py, -MUONS.pz, MUONS.mass)), "pz above"),
        (lambda: fit_tracks(0, np.zeros(3), MUONS, 1), "dict"),
        (lambda: fit_tracks(0, {}, MUONS, np.ones(7)), "shapes"),
        (lambda: fit_tracks(0, {}, FourVector(0, 0, np.ones(0), 0), 1), "no tracks"),
        (lambda: fit_events(0, {}, labelled(MUONS), {"mu": 1}), "Unknown track"),
        (lambda: Tracker(planes=(1, 2, 3)), "resolution needs 3"),
        (lambda: Tracker(planes=Z[::-1]), "must rise"),
        (lambda: Tracker(magnet=(10_000, 11_000)), "field between"),
        (lambda: Tracker(cuts=TrackCuts(fewest_hits=9)), "only 8 planes"),
        (lambda: TrackCuts(hit_efficiency=97), "hit_efficiency"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(da.InputError, match=message):
        call()


def test_means_and_their_errors_under_weights_selections_and_cuts():
    fitted = measure(NOISE, tracker=CUT, inefficiency3=0.0)
    muons = {
        label: jax.tree.map(lambda field, row=row: field[..., row, :], fitted)
        for row, label in enumerate(CHARGES)
    }
    weights, high = np.random.default_rng(6).normal(1e30, 1e30, EVENTS), MUONS.pz[0] > 20
    means = track_means(lambda m: {"all": m["mup"].pz, "high": (m["mup"].pz, high)}, muons, weights)
    passed = fitted.passed.all(axis=0)
    for chosen, mean, error in zip(
        (passed, passed & high), *(means.values, means.errors), strict=True
    ):
        pz, w = fitted.pz[0, chosen], weights[chosen]
        assert mean == pytest.approx(np.average(pz, weights=w))
        resampled = w * np.random.default_rng(7).poisson(1, (500, len(w)))
        assert error == pytest.approx(np.std(resampled @ pz / resampled.sum(1)), rel=0.1)
    with pytest.raises(da.InputError, match="one value for each"):
        track_means(lambda m: {"mean": m["mup"].pz.mean()}, muons)
    with pytest.raises(da.InputError, match="no events"):
        track_means(lambda m: {"none": (m["mup"].pz, np.zeros(EVENTS))}, muons)


BOUNDS = {"field": (-2e-3, 2e-3), "curvature": (-2e-4, 2e-4), "x6": (-0.1, 0.1)}
PLANTED = np.array([1e-3, 1e-4, 0.05])
# About three standard deviations, for these samples.
TOLERANCE = np.array([3.5e-4, 3.5e-5, 0.016])


def observe(muons):
    plus, minus = muons["mup"], muons["mum"]
    mass = invariant_mass(plus, minus) - JPSI
    return {
        "mass": mass,
        "residual": plus.residual_x[6] + minus.residual_x[6],
        "splitting": mass * (plus.pz - minus.pz),
        "target": plus.pz / plus.true.pz - 1,
    }


def pseudo_data(parameters, tracker, seed, observe=observe):
    deviation, events = dict(zip(BOUNDS, parameters, strict=True)), labelled(jpsi_muons(seed))
    noise = np.random.default_rng(seed + 100).normal(size=(40 if tracker.cuts else 32, 2, EVENTS))
    return track_means(observe, fit_events(noise, deviation, events, CHARGES, tracker=tracker))


def claim_about(data, tracker, observe=observe):
    options = {"covariance": data.covariance, "bounds": BOUNDS, "tracker": tracker}
    return misalignment(observe, labelled(MUONS), CHARGES, data.values, **options)


@pytest.mark.slow
@pytest.mark.parametrize("tracker", [NOMINAL, Tracker(cuts=TrackCuts())], ids=["gradients", "RL"])
def test_an_advocate_recovers_a_planted_detector_and_finds_the_hidden_mode(tracker):
    data = pseudo_data(PLANTED, tracker, seed=8)
    whole = claim_about(data, tracker)
    # The simulation is as large as the data, and adds as much noise.
    np.testing.assert_allclose(np.linalg.inv(whole.whitener)[0, 0], 2**0.5 * data.errors[0], 0.1)

    def search(measured, without, steps):
        errors = np.where(np.equal(data.names, without), 1e3, 2**0.5 * data.errors)
        claim = da.Hypothesis(whole.predict, measured, error=errors, bounds=list(BOUNDS.values()))
        if tracker.cuts:
            return da.train_agent(claim, steps=steps).best
        return da.minimise_chi2(claim, starts=2)

    best = search(data.values, "target", 4000)
    assert np.all(abs(best.parameters - PLANTED) < TOLERANCE)

    perfect = pseudo_data(0 * PLANTED, tracker, seed=9)
    best = search(perfect.values + np.array([0, 0, 0, 2e-3]), "splitting", 4000)
    assert best.chi2 < 3
    assert best.parameters[1] == pytest.approx(-2e-3 / MUONS.pz.mean(), rel=0.25)
    moved, nominal = (pseudo_data(size * best.parameters, tracker, seed=10) for size in (1, 0))
    mass, _, splitting, target = (moved.values - nominal.values) / (2**0.5 * nominal.errors)
    assert abs(mass) < 2.5
    assert target > 15
    assert splitting > 5


@pytest.mark.slow
def test_residuals_that_the_fit_ties_together_are_refused():
    def behind_the_magnet(muons):
        return {f"plane {index}": muons["mup"].residual_x[index] for index in (5, 6, 7)}

    data = pseudo_data(PLANTED, NOMINAL, 8, behind_the_magnet)
    with pytest.raises(da.InputError, match=r"Leave one out|Leave out any"):
        claim_about(data, NOMINAL, behind_the_magnet)


@pytest.mark.slow
def test_detectors_can_be_mapped_over():
    fields = jnp.array([-1e-3, 2e-3])
    mapped = jax.vmap(lambda field: fit_tracks(NOISE[:32], {"field": field}, MUONS, CHARGE).pz)
    np.testing.assert_allclose(mapped(fields), [measure(field=x).pz for x in fields], rtol=1e-6)


def test_momenta_in_mev_are_refused():
    in_mev = FourVector(1e3 * MUONS.px, 1e3 * MUONS.py, 1e3 * MUONS.pz, 1e3 * MUONS.mass)
    with pytest.raises(da.InputError, match="convert from MeV"):
        fit_tracks(NOISE[:32], NONE, in_mev, CHARGE)
