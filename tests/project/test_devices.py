"""What the code assumes of JAX's backends and threads."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from threadpoolctl import threadpool_info, threadpool_limits

import diffadvocate as da
from diffadvocate._util.parallel import single_threaded_blas, threaded_map

FIT = da.Fit(
    "s",
    da.Bins("m", np.linspace(-3, 3, 11)),
    {"peak": lambda x, p: jnp.exp(-p["a"] * x**2)},
    {"a": 1},
)
IN_FLOAT64 = {
    "solve_lp": lambda x: da.solve_lp(x[:2], x[2:8].reshape(3, 2), x[7:]).value,
    "Fit": lambda x: FIT(x).yields["peak"],
    "distance_correlation": lambda x: da.distance_correlation(x, x**2),
}


@pytest.mark.parametrize("name", IN_FLOAT64)
def test_programs_lowered_for_a_tpu_use_only_what_its_float64_can_do(name):
    function = jax.jit(jax.value_and_grad(IN_FLOAT64[name]))
    lowered = function.trace(jnp.ones(10)).lower(lowering_platforms=("tpu",))
    lines = [line for line in lowered.as_text().splitlines() if "f64" in line]
    assert lines
    assert not [line for line in lines if "bitcast_convert" in line or "custom_call" in line]
    # It is a pair of float32, so a floor beyond their range would be zero.
    scalars = re.findall(r"dense<(-?\d[\d.]*[eE][-+]\d+)> : tensor<f64>", "\n".join(lines))
    assert all(value == 0 or 1e-37 < abs(value) < 1e38 for value in map(float, scalars))


def test_workers_have_the_callers_jax_settings():
    def seen(_):
        config = jax.config
        return jnp.ones(1).dtype, config.jax_default_device, config.jax_default_matmul_precision

    with jax.enable_x64(), jax.default_device(jax.devices()[-1]):
        with jax.default_matmul_precision("highest"):
            assert set(threaded_map(seen, range(9))) == {seen(0)}
        assert seen(0)[:2] == (np.float64, jax.devices()[-1])
    assert set(threaded_map(seen, range(9))) == {seen(0)}


@pytest.mark.parametrize("x64", [False, True])
def test_a_users_function_sees_one_precision_on_every_thread(x64):
    types = set()

    def doubled(events):
        types.add(jnp.asarray(events["x0"]).dtype)
        return 2 * events["x0"]

    channels = toys.gaussians(dimensions=1, events=500)
    with jax.enable_x64(x64):
        da.sweep([toys.problem(channels, target=da.mean("signal", doubled))] * 2, directions="up")
    assert types == {np.dtype(np.float64 if x64 else np.float32)}


def test_blas_is_limited_and_restored_whichever_thread_asks():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    def set_from_a_passing_thread(count):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    set_from_a_passing_thread(2)
    try:
        # A callback of `limit` runs on a thread of JAX's, which outlives it.
        with ThreadPoolExecutor(1) as other:
            first, second, third = (single_threaded_blas() for _ in range(3))
            other.submit(first.__enter__).result()
            with second:
                other.submit(first.__exit__, None, None, None).result()
                assert threads() == {1}
            assert threads() == {2}
            other.submit(third.__enter__).result()
            assert threads() == {1}
            other.submit(third.__exit__, None, None, None).result()
            with single_threaded_blas():
                assert threads() == {1}
            assert threads() == {2}
    finally:
        set_from_a_passing_thread(1)
