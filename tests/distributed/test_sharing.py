"""GPUs and the compilation cache among processes. SLURM and the other processes are mocks."""

import os
import zlib
from unittest import mock

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import diffadvocate as da
from diffadvocate.cli.compilation import keep_compiled_programs

GPUS = ("jax_cuda_visible_devices", "jax_rocm_visible_devices")
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.fixture(autouse=True)
def without_others(monkeypatch):
    monkeypatch.setattr("diffadvocate.distributed.coordination.Mailbox", mock.Mock())
    monkeypatch.setattr(da.Cluster, "_end", mock.Mock())
    before = dict(jax.config.values)
    with mock.patch.dict(os.environ):
        yield
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)
    reset_cache()


@pytest.mark.parametrize(
    ("task", "nodes", "listed", "expected"),
    [
        (0, 1, "0,1,2,3", "0"),
        (3, 1, "0,1,2,3", "3"),
        (5, 1, "0,1,2,3", "1"),
        (5, 1, "2", "0"),
        (0, 8, "0,1,2,3", "all"),
    ],
)
def test_the_tasks_of_a_node_take_its_gpus_in_turn(task, nodes, listed, expected):
    step = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 8, "STEP_NUM_NODES": nodes}
    step |= {"PROCID": task, "LOCALID": task}
    os.environ.update({f"SLURM_{name}": str(value) for name, value in step.items()})
    os.environ["CUDA_VISIBLE_DEVICES"] = listed
    os.environ.pop(PREALLOCATE, None)
    with da.join_cluster(slurm=True):
        assert [jax.config.values[name] for name in GPUS] == [expected] * 2
        assert os.environ.get(PREALLOCATE) == (None if expected == "all" else "false")


@pytest.fixture
def cache(tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    reset_cache()
    return tmp_path


def compile_afresh():
    assert jax.jit(lambda x: 3 * x + 1)(2.0).item() == 7


def test_only_the_leader_writes_compiled_programs(cache):
    for rank in (1, 0):
        with da.join_cluster("127.0.0.1:4711", 2, rank):
            compile_afresh()
        assert len(list(cache.glob("*-cache"))) == (rank == 0)


@pytest.mark.parametrize("damage", [b"", b"x\x9c\x01", zlib.compress(b"no program")])
def test_a_damaged_entry_is_replaced_without_a_warning(cache, damage):
    keep_compiled_programs()
    for _ in range(2):
        compile_afresh()
        (entry,) = cache.glob("*-cache")
        assert len(entry.read_bytes()) > 100
        entry.write_bytes(damage)
