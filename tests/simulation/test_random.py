import jax
import numpy as np
from jax.extend.random import threefry_2x32
from scipy import stats

from diffadvocate._util.random_numbers import Draws, azimuth, threefry

SIZE = 2**16


def test_threefry_matches_jax_and_the_published_answer():
    words = np.array([0x13198A2E, 0x03707344], np.uint32)
    counters = np.random.default_rng(0).integers(2**32, size=(2, 50), dtype=np.uint32)
    expected = threefry_2x32(words, counters.ravel())
    np.testing.assert_array_equal(np.ravel(threefry(words[:, None], *counters, 20)), expected)
    # Random123's kat_vectors, for 13 rounds.
    counter = np.array([[0x243F6A88], [0x85A308D3]], np.uint32)
    assert np.ravel(threefry(words[:, None], *counter)).tolist() == [0xBA3E4725, 0xF27D669E]


def test_azimuth_is_the_cosine_and_sine():
    uniform = np.linspace(0, 1, 1001)
    angle = 2 * np.pi * (uniform - 0.5)
    np.testing.assert_allclose(azimuth(uniform), [np.cos(angle), np.sin(angle)], atol=1e-6)


def test_draws_are_uniform_and_independent_across_rows_events_batches_and_seeds():
    @jax.jit
    def draw(key, batch):
        draws = Draws(key, batch, SIZE, uniforms=4, azimuths=2, normals=3)
        return draws.uniform(1), draws.normal(3), draws.azimuth(2), draws.uniform(3)

    rows = []
    for seed, batch in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        first, normal, (cos, sin), last = jax.device_get(draw(jax.random.key(seed), batch))
        rows += [*first, *stats.norm.cdf(normal), *(np.arctan2(sin, cos) / (2 * np.pi) % 1), *last]
    rows = np.array(rows)
    assert min(stats.kstest(row, "uniform").pvalue for row in rows) > 1e-4

    # Each pair of rows, and each row with itself one event later, on a 16 × 16 grid.
    cells = np.minimum(16 * rows, 15).astype(int)
    pairs = [(a, b) for index, a in enumerate(cells) for b in [*cells[:index], np.roll(a, 1)]]
    tables = [np.bincount(16 * a + b, minlength=256).reshape(16, 16) for a, b in pairs]
    p_values = np.array([stats.chi2_contingency(table).pvalue for table in tables])
    assert p_values.min() > 1e-6
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3
