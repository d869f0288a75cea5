"""Minibatch training with early stopping, for every model of the package and for users' own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from diffadvocate._util.inputs import event_values, is_traced
from diffadvocate._util.keys import as_keys
from diffadvocate._util.progress import Progress
from diffadvocate._util.settings import COUNT, POSITIVE, SHARE
from diffadvocate._util.sizes import capacity, padded, standard_size
from diffadvocate.errors import InputError
from diffadvocate.ml.training.epoch import Adjust, Context, Epoch, Evaluation, Lane, Loss, Material
from diffadvocate.nn.training import train

__all__ = ["Context", "Evaluation", "FitSettings", "Fitted", "History", "fit"]


@dataclass(frozen=True)
class FitSettings:
    """The settings that every training takes.

    Attributes:
        epochs: the most passes over the training events.
        batch_size: by default about 1/32 of the training events, but from 128 to 4,096.
        learning_rate: Adam's first rate. It falls along a cosine to 2% at the last epoch.
        optimiser: an optax optimiser, used as it is in place of Adam and its schedule.
        validation: about this share is held out to choose the epoch. With 0 it is the last.
        validation_batch: about how many of those to evaluate at once. By default all.
        patience: stop after this many epochs without a better one. None never stops early.
        checkpoint: used where the training function is given none.
        progress: used where the training function is given none.
    """

    epochs: int = 100
    batch_size: int | None = None
    learning_rate: float = 3e-3
    optimiser: optax.GradientTransformation | None = None
    validation: float = 0.2
    validation_batch: int | None = None
    patience: int | None = 20
    checkpoint: Path | str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        COUNT.check_fields(self, "epochs", "batch_size", "validation_batch", "patience")
        POSITIVE.check_fields(self, "learning_rate")
        SHARE.check_fields(self, "validation")


def job_settings(
    settings: FitSettings | None, progress: Progress | None, checkpoint: Path | str | None
) -> FitSettings:
    """The settings, with `progress` and `checkpoint` in place of theirs where these are given."""
    settings = settings or FitSettings()
    progress = settings.progress if progress is None else progress
    return replace(settings, progress=progress, checkpoint=checkpoint or settings.checkpoint)


def register_record(kind: Any, index: str) -> None:
    """Make a named tuple's field of epoch numbers a float leaf, since `grad` refuses integers.

    As a static field it would compile a function again for every model that is passed to it.
    """

    def flatten(record: Any) -> tuple[Any, None]:
        epochs = getattr(record, index)
        if isinstance(epochs, np.ndarray | np.integer) and epochs.dtype.kind == "i":
            record = record._replace(**{index: epochs.astype(np.float32)})
        return list(zip(map(jax.tree_util.GetAttrKey, kind._fields), record, strict=True)), None

    def unflatten(_: None, fields: Any) -> Any:
        epochs = getattr(record := kind(*fields), index)
        if isinstance(epochs, np.ndarray | np.floating | Array) and not is_traced(epochs):
            epochs = np.asarray(epochs)
            if epochs.dtype.kind == "f" and np.isfinite(epochs).all():
                return record._replace(**{index: epochs.round().astype(np.int32)[()]})
        return record

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)


class History(NamedTuple):
    """The loss and the other metrics by name, each with one entry for every epoch."""

    training: dict[str, np.ndarray]
    validation: dict[str, np.ndarray]
    best_epoch: np.ndarray
    """The index of the epoch that was kept."""

    @property
    def best(self) -> dict[str, Any]:
        """The validation metrics of the epoch that was kept."""
        return {name: values[self.best_epoch] for name, values in self.validation.items()}


register_record(History, "best_epoch")


class Fitted(NamedTuple):
    """The best epoch. After a sweep all but `held_out` have a leading axis: see `lanes`."""

    parameters: Any
    state: Any
    history: History
    shortfall: np.ndarray
    held_out: np.ndarray
    """True for the validation events."""

    def lanes(self) -> list["Fitted"]:
        """One result for each lane of a sweep. Without a sweep, a list of this one."""
        if not self.shortfall.ndim:
            return [self]
        leaves, structure = jax.tree.flatten(self[:-1])
        lanes = zip(*leaves, strict=True)
        return [
            Fitted._make((*jax.tree.unflatten(structure, lane), self.held_out)) for lane in lanes
        ]


def fit(
    loss: Loss,
    parameters: Any,
    events: Any,
    *,
    key: Array | int | None = None,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
    state: Any = None,
    adjust: Adjust | None = None,
    hyper: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    held_out: Any = None,
    strata: Any = None,
    average: bool = False,
    momentum: float = 0.9,
    label: str = "training",
) -> Fitted:
    """Train any loss by descent over shuffled minibatches, with early stopping.

    `settings`, `progress` and `checkpoint` are those of `train_classifier`. A lane is one of
    several runs that train side by side in one `vmap`.

    Args:
        loss: `loss(parameters, batch, context)` gives a number or an `Evaluation`. It is pure
            and hashable, as a function or a frozen dataclass is; equal ones compile once.
        parameters: a pytree of arrays, or a function that makes one from a key.
        events: a pytree of arrays with the events along their first axes.
        key: a seed or a key, or an array of keys that makes one lane for each.
        state: a pytree that the loss updates without gradients, such as batch statistics.
        adjust: `adjust(state, training, validation, hyper)` gives the state for the next epoch
            from this one's metrics, as a multiplier needs. Pure and hashable too.
        hyper: numbers or pytrees by name, for `context.hyper`. Changing them compiles nothing.
        sweep: the same with a leading axis: one lane for each entry, all in one `vmap`. The
            lanes share their split and their batches, and each has its own best epoch.
        held_out: True for the validation events, in place of a random split.
        strata: a label for each event. The random split then takes the same share of each.
        average: validate and return the mean of the parameters over an epoch's steps, which is
            free of most of the batches' noise.
        momentum: Adam's β₁, unless the settings have their own optimiser.

    Returns:
        A `Fitted`, with the parameters and the state of the epoch that validated best.

    >>> x = np.linspace(0, 1, 500)
    >>> loss = lambda slope, batch, context: ((slope * batch["x"] - batch["y"]) ** 2).mean()
    >>> settings = FitSettings(learning_rate=0.1)
    >>> fitted = fit(loss, 0.0, {"x": x, "y": 2 * x}, key=jax.random.key(0), settings=settings)
    >>> round(float(fitted.parameters), 2)
    2.0
    """
    settings = job_settings(settings, progress, checkpoint)
    events = _checked(events)
    sweep = _arrays(dict(sweep or {}))
    key = as_keys(key)
    lanes = _lane_count(key, sweep)
    seed = _seed(key)
    count = len(jax.tree.leaves(events)[0])
    held_out = split_events(count, key, settings.validation, held_out, strata)
    rows = np.flatnonzero(~held_out).astype(np.int32)
    standard_rows = standard_size(count) - (count - len(rows))
    size = min(settings.batch_size or int(np.clip(standard_rows // 32, 128, 4096)), len(rows))
    steps, room = len(rows) // size, capacity(count)
    material = Material(
        jax.tree.map(lambda leaf: jax.device_put(padded(leaf, room)), events),
        None,
        np.int32(steps),
        jax.device_put(_validation_batches(events, held_out, settings.validation_batch)),
        *_arrays((dict(hyper or {}), sweep, settings.learning_rate, settings.epochs)),
    )

    def shuffled(_: Lane, done: int) -> Material:
        # On the host, where a permutation is many times faster than XLA's on a CPU.
        order = np.random.default_rng([done + 1, *seed]).permutation(rows)
        batches = order[: steps * size].reshape(steps, size)
        return material._replace(batches=padded(batches, room // size))

    epoch = Epoch(loss, adjust, settings.optimiser, momentum, average, lanes is not None)
    if callable(parameters) and jax.tree_util.all_leaves([parameters]):
        made = [parameters(each) for each in (key if key.ndim else [key])]
        parameters = jax.tree.map(lambda *leaves: np.stack(leaves), *made)
    else:
        parameters = jax.tree.map(lambda leaf: np.asarray(leaf)[None], parameters)
    training = train(
        epoch,
        _start(epoch, lanes, _arrays(parameters), _arrays(state), key),
        steps=settings.epochs,
        block=1,
        refresh=shuffled,
        validate=_staleness,
        patience=settings.patience,
        checkpoint=settings.checkpoint,
        progress=settings.progress,
        label=label,
    )
    best = jax.device_get(training.state.best)
    curves = training.history
    if lanes is not None:
        curves = jax.tree.map(lambda curve: curve.swapaxes(0, 1), curves)
    history = History(curves[0], curves[1], best.epoch - 1)
    return Fitted(best.parameters, best.state, history, best.shortfall, held_out)


@partial(jax.jit, static_argnums=(0, 1))
def _start(epoch: Epoch, lanes: int | None, parameters: Any, state: Any, key: Array) -> Lane:
    def start(lane: Any) -> Lane:
        own = jax.tree.map(lambda leaf: leaf[lane % len(leaf)], (parameters, key.reshape(-1)))
        return epoch.start(own[0], state, jax.random.fold_in(own[1], 1))

    return start(0) if lanes is None else jax.vmap(start)(np.arange(lanes))


def _staleness(lane: Lane) -> float:
    """A score that falls for as long as any lane improves or misses its requirement."""
    finite, epoch, shortfall, best = jax.device_get(
        (lane.finite, lane.epoch, lane.best.shortfall, lane.best.epoch)
    )
    if not finite.all():
        where = f" of lane {np.argmin(finite)}" if finite.ndim else ""
        raise InputError(
            f"Training diverged in epoch {epoch.max()}{where}: the loss or a parameter is not "
            "finite. Lower the learning rate or the penalty's strength, and look for extreme "
            "features or weights."
        )
    return -float(np.where(shortfall > 0, epoch, best).max())


def _arrays(tree: Any) -> Any:
    """As NumPy arrays: Python's numbers would change type in the first epoch, and recompile."""
    return jax.tree.map(np.asarray, tree, is_leaf=_is_list_of_numbers)


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(item, Real) for item in node)


def _checked(events: Any) -> Any:
    events = _arrays(events)
    leaves = jax.tree.leaves_with_path(events)
    lengths = {leaf.shape[:1] for _, leaf in leaves}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [leaf.shape for _, leaf in leaves[:8]]
        raise InputError(f"events must be arrays of one length, not empty; found shapes {shapes}.")
    for path, leaf in leaves:
        if leaf.dtype.kind not in "biuf" or not np.isfinite(leaf).all():
            raise InputError(
                f"events{jax.tree_util.keystr(path)} holds values that are not finite numbers. "
                "Drop those events, or fill the values in."
            )
    return events


def _lane_count(key: Array, sweep: Mapping[str, Any]) -> int | None:
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(sweep)} | ({key.shape} - {()})
    if len(lengths) > 1 or lengths & {(), (0,)}:
        raise InputError(
            f"A sweep's values and keys need one entry for each lane, not shapes {sorted(lengths)}."
        )
    return lengths.pop()[0] if lengths else None


def _seed(key: Array) -> list[int]:
    return np.asarray(jax.random.key_data(key)).reshape(key.size, -1)[0].tolist()


def split_events(
    count: int, key: Array, share: float, held_out: Any = None, strata: Any = None
) -> np.ndarray:
    """True for the events that `fit` validates on."""
    if held_out is None:
        order = np.random.default_rng([0, *_seed(key)]).permutation(count)
        if strata is not None:
            order = order[np.argsort(event_values(strata, count, "strata")[order], kind="stable")]
        # Of the standard size, so that samples of about one size validate on equally many.
        wanted = math.ceil(share * (standard_size(count) if share <= 0.5 else count))
        held_out = np.zeros(count, bool)
        held_out[order] = np.diff(-(-wanted * np.arange(count + 1) // count)) > 0
    held_out = np.asarray(held_out)
    if held_out.shape != (count,) or held_out.dtype != bool:
        raise InputError(f"held_out must be {count} booleans, one for each event.")
    if held_out.all():
        raise InputError(f"All {count} events are held out. Give more, or lower `validation`.")
    return held_out


def _validation_batches(events: Any, held_out: np.ndarray, size: int | None) -> Any:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(held_out))
    if not len(rows):
        return None
    size = len(rows) // math.ceil(len(rows) / (size or len(rows)))
    rows = rows[: len(rows) // size * size].reshape(-1, size)
    return jax.tree.map(lambda leaf: leaf[rows], events)
