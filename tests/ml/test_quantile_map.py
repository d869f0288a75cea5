"""The conditional quantile map, and the tagger that it keeps from sculpting a mass."""

import chex
import jax
import numpy as np
import pytest

import diffadvocate as da
from diffadvocate import ml
from diffadvocate.ml.background.quantile_map import fit_quantile_map
from diffadvocate.ml.classifiers.variable_input import find_variable

SHARES = (0.5, 0.1, 0.03, 0.01)


def unevenness(score, groups, share, trained_on):
    """The groups' efficiencies, as pulls in the statistical error of the training events."""
    sizes = np.bincount(groups)
    efficiencies = np.bincount(groups, score > np.quantile(score, 1 - share)) / sizes
    return (efficiencies - share) / np.sqrt(share * (1 - share) / (trained_on * sizes / len(score)))


def dependent(rng, count, discrete):
    """A score whose mean has a peak, and whose width and skewness change with the variable."""
    level, noise = rng.random(count), rng.normal(size=count)
    level = np.floor(10 * level) / 10 if discrete else level
    skewed = np.expm1((0.05 + 0.5 * level) * noise) / (0.05 + 0.5 * level)
    score = 2 * np.exp(-(((level - 0.3) / 0.07) ** 2)) + 3 * level + (1.5 - level) * skewed
    return score, 1e9 + np.exp(5 * level), (10 * level + 1e-9).astype(int)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_mapped_score_is_flat_into_the_tail(discrete):
    rng = np.random.default_rng(0)
    mapping = fit_quantile_map(*dependent(rng, 50_000, discrete)[:2], np.ones(50_000))
    score, variable, groups = dependent(rng, 400_000, discrete)
    mapped = mapping(score, variable)
    for share in SHARES:
        assert np.std(unevenness(score, groups, share, 50_000)) > 5
        assert np.std(unevenness(mapped, groups, share, 50_000)) < 1.5
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(mapped, levels), np.quantile(score, levels), atol=0.05)
    assert (np.diff(mapping(np.linspace(-20, 40, 999), np.full(999, variable[0]))) > 0).all()


def test_negative_weights_take_events_out_of_the_map():
    rng = np.random.default_rng(1)
    score, variable, _ = dependent(rng, 50_000, False)
    spoilers = rng.normal(4, 1, 3000), 1e9 + rng.uniform(1, 5, 3000)
    events = (np.r_[own, each, each] for own, each in zip((score, variable), spoilers, strict=True))
    mapping = fit_quantile_map(*events, np.repeat([3.0, 3, -3], [50_000, 3000, 3000]))
    score, variable, groups = dependent(rng, 400_000, False)
    for share in SHARES:
        assert np.std(unevenness(mapping(score, variable), groups, share, 50_000)) < 2


def test_the_variable_is_found_among_the_inputs_by_its_order():
    inputs = np.random.default_rng(2).normal(size=(5000, 3))
    rounded = inputs.astype(np.float32)
    assert find_variable(rounded, np.exp(inputs[:, 1])).tolist() == [0, 1, 0]
    assert find_variable(rounded, -inputs[:, 2]).tolist() == [0, 0, -1]
    assert find_variable(rounded, inputs[:, 0] + 0.01 * inputs[:, 1]) is None
    assert find_variable(np.sign(rounded), inputs[:, 0]) is None


def jets(seed, background, signal=0):
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], [background, signal])
    count = len(labels)
    mass = np.where(labels, rng.normal(100, 8, count), 40 + rng.gamma(1.5, 50, count))
    shape = np.where(labels, 0.2, 0.75 - 0.08 * np.log(mass)) + rng.normal(0, 0.1, count)
    return {"mass": mass, "shape": shape, "noise": rng.normal(size=count)}, labels


def trained(seed):
    events, labels = jets(seed, 50_000, 5000)
    return ml.train_single_disco(events, labels, events["mass"], key=seed)


@pytest.fixture(scope="module")
def tagger():
    return trained(0)


@pytest.mark.slow
def test_the_default_tagger_has_the_power_of_the_shape_alone(tagger):
    events, labels = jets(100, 50_000, 5000)
    best = 0.75 - 0.08 * np.log(events["mass"]) - events["shape"]
    assert ml.rejection(tagger(events), labels) == pytest.approx(
        ml.rejection(best, labels), rel=0.2
    )
    assert tagger.reached


@pytest.mark.slow
def test_no_bump_is_left_at_the_signals_mass_over_ten_seeds():
    events, _ = jets(100, 500_000)
    window = (abs(events["mass"] - 100) < 12).astype(int)
    scores = [np.asarray(trained(seed)(events)) for seed in range(10)]
    pulls = np.array([[unevenness(s, window, e, 50_000)[1] for e in SHARES] for s in scores])
    assert np.sqrt(np.mean(pulls**2)) < 1
    assert np.abs(pulls.mean(0)).max() < 0.7


@pytest.mark.slow
def test_the_mapped_tagger_is_saved_and_transformed(tagger, tmp_path):
    events = jax.tree.map(np.float32, jets(100, 6)[0])
    expected = tagger(events)
    assert np.abs(expected - tagger.models[0](events)).max() > 1e-3
    da.save_model(tagger, tmp_path / "tagger.npz")
    loaded = da.load_model(tmp_path / "tagger.npz")
    np.testing.assert_array_equal(loaded(events), expected)
    scores = jax.jit(lambda model: jax.vmap(model)(events))(loaded)
    chex.assert_trees_all_close(scores, expected, atol=1e-4)
    assert tagger({name: each[0] for name, each in events.items()}) == pytest.approx(expected[0])


@pytest.mark.slow
def test_abcd_reads_the_variable_from_the_inputs(tagger):
    events, _ = jets(100, 50_000)
    result = tagger.abcd(events)
    assert abs(result.non_closure) < 3 * result.non_closure_error
    assert tagger.abcd(events, variable="mass").estimate == result.estimate
    with pytest.raises(da.InputError, match="not the one"):
        tagger.abcd(events, variable=events["noise"])


@pytest.mark.slow
def test_a_heavier_tail_under_the_signals_peak_is_not_smoothed_away():
    def events(rng, count):
        mass, score = rng.random(count), rng.normal(size=count)
        stretch = 0.25 * np.exp(-(((mass - 0.4) / 0.03) ** 2) / 2)
        return score + stretch * np.maximum(score - 1.5, 0), mass

    rng, passing = np.random.default_rng(3), []
    score, mass = events(rng, 500_000)
    for _ in range(25):
        training = *events(rng, 50_000), np.ones(50_000)
        maps = fit_quantile_map(*training), fit_quantile_map(*training, rng.normal(0.4, 0.03, 5000))
        mapped = np.array([each(score, mass) for each in maps])
        passed = mapped > np.quantile(mapped, 0.99, axis=1, keepdims=True)
        passing.append(100 * passed[:, abs(mass - 0.4) < 0.04].mean(axis=1))
    smoothed, with_peak = np.mean(passing, axis=0)
    assert smoothed > 1.2
    assert with_peak == pytest.approx(1, abs=0.1)
