"""Adding up over chunks and processes. No other code of the advocates knows of a cluster."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array, added, run_compiled
from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.progress import heed
from diffadvocate.distributed.cluster import ALONE, Cluster
from diffadvocate.events.chunk import Chunk
from diffadvocate.problem.problem import Problem

Answer = TypeVar("Answer")
Entry = tuple[Any, Array, Array]
"""The key of an array, places in it, and what to add there."""


def add(first: Any, second: Any) -> Any:
    """The sum of two pytrees of arrays, where None stands for zero."""
    if first is None or second is None:
        return second if first is None else first
    return jax.tree.map(np.add, first, second)


def total(addends: Iterable[Any]) -> Any:
    return functools.reduce(add, addends, None)


def single(key: Any, value: Array) -> Entry:
    """An entry for an array of one number."""
    return key, np.zeros(1, int), value.reshape(1)


class Reducer:
    """Joins what the processes that hold a problem's events work out. All get the same answer.

    Each method takes `what`, the name of its step: processes at different steps end the job. Parts
    are given as generators, so that an error in one process reaches all.
    """

    def __init__(self, problem: Problem | None = None) -> None:
        self._cluster: Cluster = problem.cluster if problem else ALONE
        self.processes = self._cluster.processes

    def total(self, what: str, parts: Iterable[Any]) -> Any:
        """The sum of pytrees of arrays."""
        return self._cluster.combined(what, lambda: total(parts), total)

    def tally(
        self,
        sizes: Mapping[Any, int],
        chunks: Iterable[Chunk],
        entries: Callable[..., Iterable[Entry]],
        *arguments: Any,
    ) -> dict[Any, np.ndarray]:
        """Arrays of these sizes, filled with the pure `entries(chunk, *arguments)` of each."""
        fill = _Filling(tuple(sizes), entries)

        def own() -> Iterator[list[np.ndarray]]:
            arrays: list[Any] = [np.zeros(size) for size in sizes.values()]
            for chunk in chunks:
                heed()
                if chunk.is_on_device:
                    with jax.enable_x64():
                        arrays = [a if isinstance(a, jax.Array) else jnp.array(a) for a in arrays]
                    # Waiting keeps the chunks that are still to be added from piling up.
                    arrays = jax.block_until_ready(
                        run_compiled(fill, chunk, *arguments, into=arrays)
                    )
                else:
                    arrays = fill(
                        [np.require(a, requirements="W") for a in arrays], chunk, *arguments
                    )
            yield list(map(np.asarray, arrays))

        what = f"a tally of {list(sizes.values())} numbers"
        return dict(zip(sizes, self.total(what, own()), strict=True))

    def merged(self, what: str, parts: Iterable[Any], merge: Callable[[list], Answer]) -> Answer:
        """`merge` of the list of all processes' parts, worked out once."""
        return self._cluster.combined(
            what, lambda: list(parts), lambda shares: merge([p for each in shares for p in each])
        )

    def once(self, what: str, work: Callable[[], Answer]) -> Answer:
        """The answer of `work`, which one process does for all. It must not use the reducer."""
        return self._cluster.combined(what, lambda: None, lambda _: work())

    def agreed(self, what: str, value: Answer) -> Answer:
        """One process's `value`, which other machines may have rounded differently."""
        return self.once(what, lambda: value)

    def require_same(self, what: str) -> None:
        """End the job unless all processes say the same."""
        self._cluster.meet(what)

    def side_by_side(self, work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
        """Jobs that use the reducer share the cores only in a lone process: order matters."""
        return threaded_map(work, jobs) if self.processes == 1 else map(work, jobs)


@dataclass(frozen=True)
class _Filling:
    """Equal for equal keys and entries, so that passes share their compiled code."""

    keys: tuple[Any, ...]
    entries: Callable[..., Iterable[Entry]]

    def __call__(self, arrays: list[Array], *arguments: Any) -> list[Array]:
        by_key = dict(zip(self.keys, arrays, strict=True))
        for key, places, values in self.entries(*arguments):
            by_key[key] = added(by_key[key], places, values)
        return list(by_key.values())
