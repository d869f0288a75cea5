"""Distance correlation against its definitions, and the test of independence."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import diffadvocate as da
from diffadvocate.ml import disco_loss, independence_test

# Enough to be sorted and cut into slabs. Sharing the shape shares the compiled code.
EVENTS = 300
FEW = 40

biased = jax.jit(jax.value_and_grad(disco_loss, (0, 1, 2)))
unbiased = jax.jit(jax.value_and_grad(partial(disco_loss, unbiased=True), (0, 1, 2)))


def distances(values):
    rows = np.reshape(values, (len(values), -1)).astype(float)
    return cdist(rows, rows)


def by_double_centring(x, y, weights=None):
    p = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    p = p / p.sum()
    a, b = (d - d @ p - (d @ p)[:, None] + p @ d @ p for d in map(distances, (x, y)))
    return p @ (a * b) @ p / np.sqrt(p @ (a * a) @ p * (p @ (b * b) @ p))


def by_u_centring(x, y):
    """Székely and Rizzo's unbiased form."""
    n = len(x)
    a, b = (
        (d - (d.sum(0) + d.sum(0)[:, None]) / (n - 2) + d.sum() / (n - 1) / (n - 2))
        * (1 - np.eye(n))
        for d in map(distances, (x, y))
    )
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def over_sets_of_four(x, y, w):
    i, j, k, m = np.array(list(itertools.permutations(range(len(x)), 4))).T
    a, b = distances(x), distances(y)
    ab, aa, bb = (
        (w[i] * w[j] * w[k] * w[m] * c[i, j] * (d[i, j] + d[k, m] - 2 * d[i, k])).sum()
        for c, d in ((a, b), (a, a), (b, b))
    )
    return ab / np.sqrt(aa * bb)


def assert_slopes_match(slopes, function, arguments):
    """Against central differences, which give |0| a slope of zero too."""
    rng = np.random.default_rng(1)
    for index, slope in enumerate(slopes):
        move = rng.normal(size=slope.shape)
        ends = [[np.asarray(each, float) for each in arguments] for _ in range(2)]
        for end, step in zip(ends, (1e-7, -1e-7), strict=True):
            end[index] = end[index] + step * move
        expected = (function(*ends[0]) - function(*ends[1])) / 2e-7
        found = (np.asarray(slope) * move).sum()
        assert found == pytest.approx(expected, abs=1e-4 * float(np.linalg.norm(slope)) + 1e-8)


def sample(kind, events=EVENTS):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, events))
    y, w = x**2 + noise, rng.uniform(0.5, 2, events)
    if kind == "ties":
        x, y = x.round(), y.round()
    elif kind == "negative":
        x, w = x.round(1), rng.normal(1, 1, events)
    elif kind == "masked":
        w[::3] = 0
    elif kind == "independent":
        y = noise
    elif kind == "offset":
        x, y = 1e5 + x, y - 1e4
    elif kind == "sentinel":
        x[7] = y[7] = -999
    return tuple(each.astype(np.float32) for each in (x, y, w))


@pytest.mark.parametrize(
    "kind", ["plain", "ties", "negative", "masked", "independent", "offset", "sentinel"]
)
def test_value_and_slopes_match_the_definition(kind):
    x, y, w = sample(kind)
    value, slopes = biased(x, y, w)
    assert value == pytest.approx(by_double_centring(x, y, w), rel=1e-6)
    assert_slopes_match(slopes, by_double_centring, (x - x.mean(dtype=float), y, w))


@pytest.mark.parametrize("kind", ["plain", "ties"])
def test_the_unbiased_form_sums_over_distinct_events(kind):
    x, y, w = sample(kind)
    assert unbiased(x, y, np.full_like(w, 7))[0] == pytest.approx(by_u_centring(x, y), rel=1e-6)
    w[9:], w[0] = 0, -0.2
    value, slopes = unbiased(x, y, w)
    few = [each[:10].astype(float) for each in (x, y, w)]
    assert value == pytest.approx(over_sets_of_four(*few), rel=1e-6)
    assert_slopes_match([slope[:10] for slope in slopes], over_sets_of_four, few)


def test_the_unbiased_form_is_blind_to_how_far_a_lone_event_lies():
    x, y, w = sample("negative")
    x[3], y[5] = 20, -20
    near = unbiased(x, y, w)
    x[3], y[5] = 1e30, -1e12
    for found, expected in zip(*map(jax.tree.leaves, (unbiased(x, y, w), near)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


def test_the_unbiased_form_centres_on_zero_with_weights():
    rng = np.random.default_rng(1)
    x, _, w = sample("plain")
    w = w**3 * (np.arange(EVENTS) < 30)
    draws = rng.normal(size=(400, EVENTS)).astype(np.float32)
    fair, plain = (np.array([form(x, y, w)[0] for y in draws]) for form in (unbiased, biased))
    error = fair.std() / np.sqrt(len(draws))
    assert abs(fair.mean()) < 3 * error < 0.2 * plain.mean()


def test_it_agrees_with_dcor():
    """The figures are dcor 0.7's; importing it would take longer than these tests do."""
    steps = np.arange(EVENTS, dtype=np.float32)
    events = steps % 37, (steps % 37 - 15) ** 2 + 40 * (steps % 11), np.ones_like(steps)
    assert biased(*events)[0] == pytest.approx(0.178404721, rel=1e-6)
    assert unbiased(*events)[0] == pytest.approx(0.170666946, rel=1e-6)


def test_weights_count_copies_and_zero_drops_anything():
    x, y, _ = sample("ties")
    counts = np.float32([2, 0, 1] * (EVENTS // 3))
    copies = np.repeat(np.arange(EVENTS), counts.astype(int))
    expected, (of_copies, _, _) = biased(x[copies], y[copies], np.ones_like(x))
    x[1::6], y[4::6], x[4::6] = np.nan, np.inf, 1e30
    for scale in (1, 1e-20, -1e20):
        value, (of_x, of_y, _) = biased(x, y, scale * counts)
        assert value == pytest.approx(float(expected), rel=1e-6)
        np.testing.assert_allclose(of_x, np.bincount(copies, of_copies, EVENTS), atol=1e-9)
        assert not of_y[1::3].any()


@pytest.mark.parametrize("form", [biased, unbiased])
def test_nothing_to_measure_gives_zeros_and_nan_stays(form):
    x, y, w = sample("masked")
    lone = np.float32(np.arange(EVENTS) == 1)
    for constant in (0, 0.1, 1e9):
        flat = np.where(w == 0, x, np.float32(constant))
        for case in (flat, y, w), (y, flat, w), (x, y, 0 * w), (x, y, lone):
            assert not any(np.any(each) for each in jax.tree.leaves(form(*case)))
    for index in range(3):
        spoilt = [each.copy() for each in (x, y, w)]
        spoilt[index][1] = np.nan
        assert np.isnan(form(*spoilt)[0])


def test_vectors_block_by_block():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(401, 3)).round().astype(np.float32)
    # Wide enough for distances by a matrix product, and with equal rows.
    y = (x[:, :1] ** 2 + rng.normal(size=(len(x), 13))).astype(np.float32)
    y[:50] = y[50:100]
    w = rng.normal(1, 1, len(x)).astype(np.float32)
    value, slopes = biased(x, y, w)
    assert value == pytest.approx(by_double_centring(x, y, w), rel=1e-6)
    assert_slopes_match(slopes, by_double_centring, (x, y, w))


def test_many_events_lose_no_digits():
    x, y, _ = sample("plain", 400)
    shuffle = np.random.default_rng(0).permutation(len(x) ** 2)
    copies = (np.repeat(each, len(x))[shuffle] for each in (x, y))
    assert disco_loss(*copies) == pytest.approx(by_double_centring(x, y), rel=1e-6)
    # Every x with every y: exactly independent, so that all but rounding cancels.
    assert disco_loss(np.repeat(x, len(x))[shuffle], np.tile(y, len(x))[shuffle]) < 1e-11


def test_offsets_units_and_containers_do_not_matter():
    steps = np.arange(FEW)
    expected = np.sqrt(by_double_centring(steps, steps % 7))
    for x in (
        steps.tolist(),
        10**9 + steps,
        2**62 + steps,
        np.uint8(steps),
        1e12 + steps,
        1e-60 * steps,
        jnp.asarray(10**9 + steps)[:, None],
    ):
        assert da.distance_correlation(x, steps % 7) == pytest.approx(expected, rel=1e-6)
    assert da.distance_correlation(1e9 + steps, 2 * (1e9 + steps) + 1) == 1
    assert da.distance_correlation(steps, np.ones(FEW)) == 0
    tails = 1e-5**steps
    assert disco_loss(tails, steps) == pytest.approx(by_double_centring(tails, steps), rel=1e-6)


def test_under_jit_vmap_and_grad_in_y_alone():
    ys = np.stack([sample(kind, FEW)[1] for kind in ("plain", "ties")] + [np.ones(FEW, "f4")])
    steps = np.arange(FEW) % 13
    root = jax.value_and_grad(partial(da.distance_correlation, unbiased=True), 1)
    values, slopes = jax.jit(jax.vmap(root, (None, 0)))(10**9 + steps, ys + steps * (ys != 1))
    for value, slope, y in zip(values[:2], slopes, ys + steps * (ys != 1), strict=False):
        assert value == pytest.approx(by_u_centring(steps, y) ** 0.5, rel=1e-5)
        assert_slopes_match([slope], lambda y: by_u_centring(steps, y) ** 0.5, [y])
    assert values[2] == 0
    assert not slopes[2].any()


def test_float64_keeps_its_digits():
    x, y = np.random.default_rng(0).normal(size=(2, 150))
    with jax.enable_x64():
        assert float(disco_loss(x, y)) == pytest.approx(by_double_centring(x, y), rel=1e-11)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "not empty"),
        (([1, 2, 3], [1, 2]), "same events"),
        ((np.ones((2, 2, 2)), [1, 2]), "features"),
        (([1, np.nan], [1, 2]), "x holds NaN"),
        (([1, 2], ["a", "b"]), "y must be a regular array"),
        (([[1], [2, 3]], [1, 2]), "x must be a regular array"),
        (([1, 2], [1, 2], [1]), "one for each of 2"),
        (([1, 2], [1, 2], [1, np.inf]), "in weights are NaN or infinite"),
        (([1, 2], [1, 2], [0, 0]), "with a weight"),
        (([1, 2], [1, 2], [1, -1]), "sum to zero"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(da.InputError, match=message):
        da.distance_correlation(*arguments)


def p_values(x, y, w):
    def test(each):
        return independence_test(*each[1:], key=each[0], draws=19).p_value

    keys = jax.random.split(jax.random.key(0), len(x))
    return np.asarray(jax.lax.map(test, (keys, x, y, w)))


def assert_size_and_power(p_values):
    """All but the last 50 are from independent variables."""
    null, dependent = p_values[:-50], p_values[-50:]
    for level in (0.05, 0.5):
        error = np.sqrt(level * (1 - level) / len(null))
        assert np.mean(null < level + 0.01) == pytest.approx(level, abs=3 * error)
    assert np.mean(dependent < 0.06) > 0.7


def test_permutations_have_the_right_size():
    x, y = np.random.default_rng(0).normal(size=(2, 550, 20))
    y[-50:] += 2 * x[-50:]
    assert_size_and_power(p_values(x, y, None))


def test_sign_flips_have_the_right_size_when_the_weights_make_the_independence():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 550, 100))
    y[-50:] += 3 * x[-50:]
    # A correlated background, and a sideband that takes it away.
    kind = rng.random(x.shape)
    shift = 1.5 * (kind > 0.6)
    assert_size_and_power(p_values(x + shift, y + shift, np.where(kind > 0.8, -1.0, 1.0)))


def test_masked_events_stay_out_of_the_permutations():
    x, y = np.float32([[0, np.nan, 1, 3, 50], [0, 9, 2, 3, -7]])
    w = np.float32([1, 0, 2, 3, 0])
    test = partial(independence_test, key=jax.random.key(0), draws=599, method="permutation")
    result, live = jax.jit(test)(x, y, w), w > 0
    every = np.array(
        [by_double_centring(x[live], z, w[live]) for z in itertools.permutations(y[live])]
    )
    assert result.statistic == pytest.approx(every[0])
    assert np.abs(np.asarray(result.null)[:, None] - every).min(axis=1).max() < 1e-6
    assert result.p_value == pytest.approx(np.mean(every >= every[0]), abs=0.06)
    with pytest.raises(da.InputError, match="Did you mean 'permutation'"):
        test(x, y, w, method="permutations")
