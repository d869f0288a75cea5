from contextlib import suppress

import chex
import jax.numpy as jnp
import numpy as np
import pytest

from diffadvocate.errors import InputError
from diffadvocate.nn.training import train


def decay(x, rate):
    return x * (1 - rate), {"x": x}


def test_blocks_give_the_closed_form_whatever_their_length():
    for block in (1, 7, 100):
        run = train(decay, jnp.float32(1), 0.1, steps=20, block=block)
        np.testing.assert_allclose(run.state, 0.9**20, rtol=1e-5)
        np.testing.assert_allclose(run.history["x"], 0.9 ** np.arange(20), rtol=1e-5)


def test_batched_runs_are_independent_and_traced_once():
    chex.clear_trace_counter()
    step = chex.assert_max_traces(decay, n=1)
    rates = jnp.array([0.1, 0.2])
    run = train(step, jnp.ones(2), rates, steps=10, block=5, batched=True)
    np.testing.assert_allclose(run.state, (1 - rates) ** 10, rtol=1e-5)


def test_validation_keeps_the_best_state_and_stops_early():
    run = train(
        decay, jnp.float32(1), 0.5, steps=50, block=1, validate=lambda x: abs(x - 0.25), patience=3
    )
    assert run.state == 0.25
    assert len(run.scores) == 5


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    def refresh(_, done):
        return jnp.float32(0.01 * (1 + done))

    def interrupt(_, done, __):
        if done == 10:
            raise KeyboardInterrupt

    settings = {"steps": 20, "block": 5, "refresh": refresh, "keep": 3}
    whole = train(decay, jnp.float32(1), **settings)
    file = tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        train(decay, jnp.float32(1), **settings, checkpoint=file, progress=interrupt)
    seen = []
    resumed = train(
        decay, jnp.float32(1), **settings, checkpoint=file, progress=lambda *a: seen.append(a[1])
    )
    assert seen == [15, 20]
    chex.assert_trees_all_equal(resumed, whole)
    with pytest.raises(InputError, match="other events, settings or seed"):
        train(decay, jnp.float32(2), **settings, checkpoint=file)


@pytest.mark.slow
def test_a_damaged_checkpoint_is_refused_and_never_resumed(tmp_path):
    file = tmp_path / "checkpoint"

    def run(path=file):
        return train(decay, jnp.float32(1), 0.1, steps=2, block=2, checkpoint=path)

    whole, content = run(), file.read_bytes()
    for place in range(len(content)):
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        file.write_bytes(content[:place])
        with pytest.raises(InputError, match="truncated or damaged"):
            run()
        file.write_bytes(flipped)
        with suppress(InputError):
            chex.assert_trees_all_equal(run(), whole)
    with pytest.raises(InputError, match="Cannot read the checkpoint"):
        run(tmp_path)


def test_a_checkpoint_keeps_a_type_that_numpy_lacks(tmp_path):
    def run():
        start = jnp.ones(2, jnp.bfloat16)
        return train(decay, start, 0.5, steps=2, block=2, checkpoint=tmp_path / "checkpoint")

    assert run().state.tolist() == run().state.tolist() == [0.25, 0.25]
