"""What the processes of a job must share out: a node's GPUs, and the compilation cache."""

import glob
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax

_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_GPU_SETTINGS = ("jax_cuda_visible_devices", "jax_rocm_visible_devices")
_CACHE_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"


def take_gpu_of_slurm_task() -> None:
    """Deal a node's GPUs to its tasks in turn. JAX heeds this only before its first computation."""
    if os.environ["SLURM_NTASKS"] in ("1", os.environ.get("SLURM_STEP_NUM_NODES")):
        return
    # There may be more tasks than GPUs, and the first would reserve three quarters of the memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    task, gpus = int(os.environ["SLURM_LOCALID"]), _visible_gpus()
    for setting in _GPU_SETTINGS:
        if jax.config.values[setting] == "all":
            jax.config.update(setting, str(task % gpus if gpus else task))


def _visible_gpus() -> int:
    """SLURM lists a task's GPUs, unless it does not manage them."""
    for variable in _VISIBLE_GPUS:
        if listed := os.environ.get(variable):
            return len(listed.split(","))
    return len(glob.glob("/dev/nvidia[0-9]*"))


@contextmanager
def cache_written_by_leader(rank: int) -> Iterator[None]:
    """All processes compile the same programs at the same time, and JAX's writes take no lock."""
    threshold = jax.config.values[_CACHE_THRESHOLD]
    jax.config.update(_CACHE_THRESHOLD, math.inf if rank else threshold)
    try:
        yield
    finally:
        jax.config.update(_CACHE_THRESHOLD, threshold)
