"""The one training loop: a pure step, scanned in blocks, with host work between the blocks."""

import hashlib
import json
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import flax.serialization
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from diffadvocate._util.atomic import atomic_path
from diffadvocate._util.overwriting import destination
from diffadvocate._util.progress import Progress
from diffadvocate._util.settings import COUNT
from diffadvocate._util.stored_arrays import pack, unpack
from diffadvocate.errors import InputError

State = TypeVar("State")
Step = Callable[[State, Any], tuple[State, Any]]


class Training(NamedTuple, Generic[State]):
    """What `train` returns."""

    state: State
    """The last state or, with `validate`, the one with the lowest score."""
    history: Any
    """The step's metrics, with the steps along the first axis."""
    scores: list[float]
    """The validation score after each block."""
    recent: list[State]
    """The states after the last `keep` blocks, oldest first."""


def run_block(
    step: Step[State], state: State, data: Any, length: int, batched: bool = False
) -> tuple[State, Any]:
    """Scan `step(state, data) -> (state, metrics)`; with `batched`, over a leading axis of both.

    That axis is spread over this process's devices, unless `jax.default_device` names one.
    """
    devices = ()
    if batched and jax.config.jax_default_device is None:  # type: ignore[attr-defined]
        devices = tuple(jax.local_devices()[: len(jax.tree.leaves(state)[0])])
    if len(devices) > 1:
        return _run_on_devices(step, state, data, length, devices)
    return _scan(step, state, data, length, batched)


@partial(jax.jit, static_argnames=("step", "length", "batched"))
def _scan(step: Step[State], state: State, data: Any, length: int, batched: bool) -> Any:
    apply = jax.vmap(step) if batched else step
    return jax.lax.scan(lambda carry, _: apply(carry, data), state, length=length)


def _run_on_devices(
    step: Step[State], state: State, data: Any, length: int, devices: tuple[Any, ...]
) -> tuple[State, Any]:
    lanes = len(jax.tree.leaves(state)[0])
    # Copies of the first lanes fill the last device.
    padded = np.arange(lanes + -lanes % len(devices)) % lanes
    by_lane = NamedSharding(Mesh(devices, "lanes"), PartitionSpec("lanes"))
    placed = jax.tree.map(lambda leaf: jax.device_put(leaf[padded], by_lane), (state, data))
    state, metrics = jax.device_put(_scan_shards(step, *placed, length, by_lane), devices[0])
    return (
        jax.tree.map(lambda leaf: leaf[:lanes], state),
        jax.tree.map(lambda leaf: leaf[:, :lanes], metrics),
    )


@partial(jax.jit, static_argnames=("step", "length", "by_lane"))
def _scan_shards(
    step: Step[State], state: State, data: Any, length: int, by_lane: NamedSharding
) -> tuple[State, Any]:
    """Each device runs its lanes by itself, so none waits for another's inner loops."""
    return jax.shard_map(
        partial(_scan, step, length=length, batched=True),
        mesh=by_lane.mesh,
        in_specs=by_lane.spec,
        out_specs=(by_lane.spec, PartitionSpec(None, "lanes")),
        check_vma=False,
    )(state, data)


def train(
    step: Step[State],
    state: State,
    data: Any = None,
    *,
    steps: int,
    block: int = 100,
    batched: bool = False,
    refresh: Callable[[State, int], Any] | None = None,
    validate: Callable[[State], float] | None = None,
    patience: int | None = None,
    keep: int = 0,
    checkpoint: Path | str | None = None,
    progress: Progress | None = None,
    label: str = "training",
) -> Training[State]:
    """Run `steps` steps of `step(state, data) -> (state, metrics)`, `block` in each compiled loop.

    Args:
        step: pure and hashable, as a function or a frozen dataclass is. Equal steps share
            their compiled code.
        state: a pytree of arrays. To checkpoint a random key, hold it as `jax.random.key_data`.
        data: a pytree that every step is given.
        batched: `vmap` the step over the first axis of `state` and `data`, on all local devices.
        refresh: gives each block its `data`, from the state and the number of steps done.
        validate: scores the state after each block; lower is better.
        patience: stop after this many blocks without a better score.
        keep: how many of the last blocks' states to return, for averaging or mixing.
        checkpoint: a file, replaced after each block. The same call resumes from it.

    Returns:
        A `Training`, with the final or best state and every step's metrics.

    >>> descend = lambda x, _: (x - 0.2 * x, x**2)
    >>> train(descend, 1.0, steps=50, block=10).history.shape
    (50,)
    """
    COUNT.check(steps=steps, block=block)
    if refresh is not None:
        data = refresh(state, 0)
    done, best, recent = 0, state, [state] * min(keep, math.ceil(steps / block))
    history: list[Any] = []
    scores: list[float] = []
    if checkpoint is not None:
        checkpoint = Path(checkpoint)
        run = _fingerprint((state, data, steps, block, keep))
        if os.path.exists(destination(checkpoint)):
            metrics = jax.eval_shape(partial(_scan, step, length=1, batched=batched), state, data)
            template = (state, best, recent, metrics[1])
            done, scores, (state, best, recent, past) = _restore(checkpoint, run, template)
            history = [past]
    while done < steps and not _stalled(scores, patience):
        if refresh is not None and done:
            data = refresh(state, done)
        length = min(block, steps - done)
        state, metrics = jax.block_until_ready(run_block(step, state, data, length, batched))
        history.append(metrics)
        recent = [*recent, state][1:]
        done += length
        if validate is not None:
            scores.append(float(np.nan_to_num(validate(state), nan=np.inf)))
        if validate is None or np.argmin(scores) == len(scores) - 1:
            best = state
        if checkpoint is not None:
            _save(checkpoint, run, done, scores, (state, best, recent, _joined(history)))
        if progress is not None:
            progress(label, done, steps)
    return Training(best, _joined(history), scores, recent)


def _stalled(scores: list[float], patience: int | None) -> bool:
    if patience is None or not scores:
        return False
    return len(scores) - 1 - int(np.argmin(scores)) >= patience


def _joined(history: list[Any]) -> Any:
    return jax.tree.map(lambda *blocks: np.concatenate(blocks), *history)


def _fingerprint(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def _save(path: Path, run: str, done: int, scores: list[float], tree: Any) -> None:
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    content = {"run": run, "done": done, "scores": np.array(scores), "leaves": leaves}
    content["checksum"] = _fingerprint(content)
    # As one array: an entry of the archive for each leaf would slow short epochs.
    layout = json.dumps([(leaf.dtype.name, leaf.shape, leaf.nbytes) for leaf in leaves])
    content["leaves"] = np.frombuffer(b"".join(leaf.tobytes() for leaf in leaves), np.uint8), layout
    with atomic_path(path) as temporary:
        temporary.write_bytes(pack(content, compressed=False))


def _read(path: Path) -> dict[str, Any]:
    damaged = InputError(
        f"{path} is truncated or damaged, or is no checkpoint. Delete it to train from the start, "
        "or name another file."
    )
    try:
        raw = destination(path).read_bytes()
        if raw.startswith(b"PK"):
            stored = unpack(raw)
            joined, layout = stored["leaves"][0], json.loads(stored["leaves"][1])
            parts = zip(np.split(joined, np.cumsum([n for *_, n in layout])), layout, strict=False)
            stored["leaves"] = [part.view(kind).reshape(shape) for part, (kind, shape, _) in parts]
        else:  # Version 0.1.0 wrote msgpack, with no checksum.
            stored = flax.serialization.msgpack_restore(raw)
        content = {key: stored.pop(key) for key in ("run", "done", "scores", "leaves")}
        is_whole = stored in ({}, {"checksum": _fingerprint(content)})
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except Exception as error:  # Damaged bytes make zipfile and NumPy raise errors of every type.
        raise damaged from error
    if not is_whole:
        raise damaged
    return content


def _restore(path: Path, run: str, template: Any) -> tuple[int, list[float], Any]:
    content = _read(path)
    if content["run"] != run or len(content["leaves"]) != len(jax.tree.leaves(template)):
        raise InputError(
            f"The checkpoint {path} is from a run with other events, settings or seed. "
            "Delete it, or name another file."
        )
    tree = jax.tree.unflatten(jax.tree.structure(template), content["leaves"])
    return content["done"], list(map(float, content["scores"])), tree
