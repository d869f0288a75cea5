"""Classes whose numbers can enter `jit`, `vmap` and `grad`."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import numpy as np


@dataclass(frozen=True, eq=False)
class _Static:
    leaves: tuple[str, ...]
    others: dict[str, Any]

    def __hash__(self) -> int:
        return hash((self.leaves, *sorted(self.others)))

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, _Static) or hash(self) != hash(other):
            return False
        return all(_is_same(each, other.others[name]) for name, each in self.others.items())


def _is_same(first: Any, second: Any) -> bool:
    """A user's attributes may be or hold arrays, whose `==` gives no single answer."""
    if first is not second and isinstance(first, np.ndarray | jax.Array):
        return np.array_equal(first, second)
    try:
        return first is second or bool(first == second)
    except ValueError:
        return False


class Pytree:
    """Every subclass is a pytree: the attributes named in `leaves` are traced, the others static.

    It is put together again without its constructor, whose checks need concrete numbers.
    """

    leaves: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_with_keys_class(cls)

    def attributes(self) -> dict[str, Any]:
        """All that it holds, without what it has merely worked out from that."""
        pairs = vars(self).items()
        return {
            n: v for n, v in pairs if not isinstance(getattr(type(self), n, 0), cached_property)
        }

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Static]:
        others = self.attributes()
        names = tuple(n for n in self.leaves if not isinstance(others.get(n, ""), str))
        # JAX would sort a plain dict, and the order of maps and channels has a meaning.
        values = (OrderedDict(v) if type(v) is dict else v for v in map(others.pop, names))
        keys = map(jax.tree_util.GetAttrKey, names)
        return list(zip(keys, values, strict=True)), _Static(names, others)

    @classmethod
    def tree_unflatten(cls, static: _Static, children: Iterable[Any]) -> Self:
        self = object.__new__(cls)
        values = (dict(each) if type(each) is OrderedDict else each for each in children)
        vars(self).update(static.others, **dict(zip(static.leaves, values, strict=True)))
        return self
