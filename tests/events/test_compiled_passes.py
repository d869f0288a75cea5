"""A large channel's passes are compiled. They must give what NumPy gives on a small one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys

import diffadvocate as da
from diffadvocate._util.arrays import Locator, histogram
from diffadvocate.events.sample import Sample
from diffadvocate.events.stream import Stream
from diffadvocate.events.sums import weighted_sums


@pytest.fixture
def as_if_large(monkeypatch):
    def start():
        monkeypatch.setattr("diffadvocate.problem.channel.IN_MEMORY_EVENTS", 100)
        monkeypatch.setattr("diffadvocate.problem.channel.CHUNK_EVENTS", 1024)

    return start


@pytest.mark.parametrize("count", [0, 1, 2, 7, 300])
@pytest.mark.parametrize("xp", [np, jnp])
def test_the_locator_is_searchsorted(count, xp):
    rng = np.random.default_rng(count)
    edges = np.sort(rng.standard_cauchy(count) ** 3)
    values = np.r_[edges, np.nextafter(edges, -np.inf), rng.standard_cauchy(500), -1e300, 1e300]
    with jax.enable_x64():
        found = Locator(edges)(xp.asarray(values))
    np.testing.assert_array_equal(found, np.searchsorted(edges, values, side="right"))


def test_a_histogram_in_float32_keeps_its_digits():
    count = 3_000_000
    filled = histogram(jnp.arange(count) % 2, jnp.full(count, 0.1), 2)
    np.testing.assert_allclose(filled, 0.05 * count, rtol=1e-4)


@pytest.mark.parametrize(
    "table", [None, da.Table({"x": [-9, 0, 9]}, [0.9, 1.2], 0.1, in_weights=True)]
)
def test_a_pass_that_needs_no_halves_meets_each_event_once(as_if_large, monkeypatch, table):
    x, u = np.random.default_rng(0).normal(1, 0.7, (2, 2500))
    channel = da.Channel({"x": x}, u, cut=lambda e: e["x"] < 2)
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.5}, table=table)
    as_if_large()
    monkeypatch.setattr("diffadvocate.events.stream.MOST_KEPT_BYTES", 0)
    chunks = list(
        Stream(da.Problem({"s": channel}, da.efficiency("s"), [], assumed)).chunks("all", ["s"])
    )
    assert len(chunks) == 3
    total = sum(
        np.dot(c.features[0][:, 0], c.by_event().toarray()[0]) for c in map(jax.device_get, chunks)
    )
    correction = 1 if table is None else np.where(x < 0, 0.9, 1.2)
    assert total == pytest.approx(np.sum(x * u * (x < 2) / correction), rel=1e-12)


@pytest.mark.slow
def test_compiled_sums_and_proofs_are_those_of_the_host(as_if_large, monkeypatch):
    rng = np.random.default_rng(0)
    uses = [da.Apply("w", x="a", q="charge"), da.Apply("w", x="b", q="charge")]

    def channel(centre):
        a, b = rng.normal(centre, size=(2, 2500))
        columns = {"a": a, "b": b, "charge": rng.choice([-1.0, 1.0], 2500)}
        return da.Channel(columns, rng.normal(1, 0.7, 2500), uses, lambda e: e["b"] > -1.5)

    shape = da.efficiency("c", bins=da.Bins("a", [-1, 0, 0.5, 2]))
    problem = da.Problem(
        {"s": channel(0.5), "c": channel(0)},
        da.mean("s", "a"),
        [da.Check(shape, 0.03)],
        {"w": da.Map(["x", "q"], (0.8, 1.2), {"x": 0.05}, {"x": 0.25})},
    )
    up = da.bound(problem, directions="up", settings=da.ExactSettings(2, 1 / 16)).up
    small = Sample(problem)
    as_if_large()
    large = Sample(problem)
    assert all(chunk.is_on_device for chunk in large.chunks("all", ["s"]))
    for part in ("training", "held_out"):
        sums = (weighted_sums(each, part, up.w.shapes) for each in (large, small))
        np.testing.assert_allclose(*sums, rtol=1e-12)
    assert up.proof.verify() == pytest.approx(up.limit, rel=1e-9)
    monkeypatch.setattr("diffadvocate.events.stream.MOST_KEPT_BYTES", 0)
    assert up.proof.verify() == pytest.approx(up.limit, rel=1e-9)


@pytest.mark.slow
def test_a_proof_in_many_features_is_added_up_alike(as_if_large):
    problem = toys.problem(toys.gaussians(dimensions=4, events=1500))
    settings = da.ExactSettings(effort=1 / 64)
    up = da.bound(problem, directions="up", settings=settings).up
    sums = weighted_sums(Sample(problem), "held_out", up.w.shapes)
    as_if_large()
    assert up.proof.verify() == pytest.approx(up.limit, rel=1e-9)
    again = weighted_sums(Sample(problem), "held_out", up.w.shapes)
    np.testing.assert_allclose(again, sums, rtol=1e-6)
