"""The objects that one use of a map meets: one in each event or, with `each`, any number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffadvocate.problem.channel import Apply, Events


class Objects(NamedTuple):
    owners: np.ndarray
    """The event of each object, rising."""
    columns: list[np.ndarray]
    """The objects' value of each feature."""

    def counts(self, events: int) -> np.ndarray:
        return np.bincount(self.owners, minlength=events)

    def product(self, factors: np.ndarray, events: int) -> np.ndarray:
        """For each event, over its objects. It is 1 where there are none."""
        total = np.ones(events)
        np.multiply.at(total, self.owners, factors)
        return total


def objects_of(events: Events, use: Apply, features: Sequence[str]) -> Objects:
    columns = list(map(use.column, features))
    if use.each is None:
        return Objects(np.arange(events.size), [events[column] for column in columns])
    from diffadvocate.problem.lists import selected_entries

    return Objects(*selected_entries(events, use, columns))
