"""What all trained objects share, and ensembles of them."""

import functools
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, TypeVar, cast

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.inputs import Names
from diffadvocate._util.keys import as_keys
from diffadvocate.ml.training.fitting import job_settings

Function = TypeVar("Function", bound=Callable[..., Any])


class Trained:
    """A pytree of floats that is called on events, and has `logits`, `history` and `models`.

    Subclasses are dataclasses with `eq=False`, because `jax.jit(model)` hashes the model.
    """

    def _summary(self) -> Iterator[str]:
        """The lines that it prints, after one for each network."""
        yield from ()

    def __repr__(self: Any) -> str:
        lines = [model.description for model in self.models]
        if self.history is not None:
            epochs = np.size(self.history.training["loss"])
            lines.append(f"{epochs} epochs, with the best at index {self.history.best_epoch}")
        return "\n  ".join([type(self).__name__, *lines, *self._summary()])

    def _as_batch(self: Any, features: Any) -> Any:
        """A batch of one if `features` is a single event, and else None."""
        return batch_of_one(features, self.models[0].names, self.models[0].centre.shape)


def batch_of_one(features: Any, names: Names, shape: tuple[int, ...]) -> Any:
    """For one event with these columns, or else of this shape, a batch of it. Otherwise None."""
    if names is None:
        # A flat array given to a model of one feature is a batch, even if its length is 1.
        is_one = getattr(features, "shape", None) == (() if shape == (1,) else shape)
        return features[None] if is_one and hasattr(features, "dtype") else None
    values = [features.get(name) for name in names] if isinstance(features, Mapping) else [None]
    if all(isinstance(each, Real) or getattr(each, "shape", None) == () for each in values):
        return {name: np.reshape(features[name], 1) for name in names}
    return None


def takes_one_event(method: Function) -> Function:
    """Lets a method for batches take one event too, as `vmap` over events gives it."""

    @functools.wraps(method)
    def wrapper(self: Trained, features: Any, *args: Any, **options: Any) -> Any:
        batch = self._as_batch(features)
        if batch is None:
            return method(self, features, *args, **options)
        return method(self, batch, *args, **options)[0]

    return cast(Function, wrapper)


@flax.struct.dataclass(eq=False, repr=False)
class Ensemble:
    """One training repeated with several keys. It is a sequence of its members.

    Attributes:
        members: the trained objects, in the order of the keys.
    """

    members: tuple[Any, ...]

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Return the members' scores, stacked along a new first axis."""
        return _stacked([member(*args, **options) for member in self.members])

    def logits(self, *args: Any, **options: Any) -> Any:
        """Return the members' logits, stacked along a new first axis."""
        return _stacked([member.logits(*args, **options) for member in self.members])

    @property
    def models(self) -> tuple[Any, ...]:
        """Every `Model` of every member."""
        return tuple(model for member in self.members for model in member.models)

    @property
    def history(self) -> tuple[Any, ...]:
        """Each member's `History`. They may have stopped after different numbers of epochs."""
        return tuple(member.history for member in self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Any:
        return self.members[index]

    def __repr__(self) -> str:
        return f"Ensemble of {len(self)}, of which the first is {self.members[0]!r}"


def _stacked(outputs: list[Any]) -> Any:
    return jax.tree.map(lambda *each: jnp.stack(each), *outputs)


def trains_ensembles(train: Function) -> Function:
    """Lets a training function take an array of keys. A sweep then gives a list of ensembles.

    The members take turns and share their compiled code. As lanes of one `vmap` they would also
    share their split and their batches, and so differ from single trainings.
    """

    @functools.wraps(train)
    def wrapper(*args: Any, key: Any = None, **options: Any) -> Any:
        keys = as_keys(key)
        if not keys.ndim:
            return train(*args, key=keys, **options)
        job = job_settings(*map(options.get, ("settings", "progress", "checkpoint")))
        members = []
        for index, own in enumerate(keys):
            which = f", member {index + 1} of {len(keys)}"
            options["progress"] = job.progress and functools.partial(_told, job.progress, which)
            options["checkpoint"] = job.checkpoint and f"{job.checkpoint}.{index}"
            members.append(train(*args, key=own, **options))
        if isinstance(members[0], list):
            return [Ensemble(each) for each in zip(*members, strict=True)]
        return Ensemble(tuple(members))

    return cast(Function, wrapper)


def _told(progress: Any, which: str, label: str, done: int, total: int) -> None:
    progress(label + which, done, total)
