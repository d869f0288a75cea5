"""How features are brought to a common scale, even beside a sentinel or a long tail."""

from typing import Any, NamedTuple

import jax
import numpy as np

# A feature is squashed if its standard deviation is this many times the width of its bulk.
WILD = 4.0
_SAMPLE = 50_000


class Squash(NamedTuple):
    """For each feature: whether it passes through arcsinh, and that result's mean and spread."""

    is_on: Any
    mean: Any
    spread: Any

    def __call__(self, values: Any) -> Any:
        xp = values.__array_namespace__()
        return xp.where(self.is_on, (xp.asinh(values) - self.mean) / self.spread, values)


# Which features are squashed is structure, and has no gradient.
jax.tree_util.register_pytree_node(
    Squash,
    lambda squash: (squash[1:], tuple(squash.is_on.tolist())),
    lambda is_on, moments: Squash(np.array(is_on), *moments),
)


def scaling(columns: np.ndarray, always: bool) -> tuple[np.ndarray, np.ndarray, Squash | None]:
    """The centre, scale and squash of (events, features). `always` squashes the mild ones too."""
    count = columns.shape[1]
    centre = columns.mean(axis=0)
    # NumPy is slow over short rows, so a narrow table is laid out by columns.
    columns = np.asfortranarray(columns) if count < 16 else columns
    scale = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)
    squash = Squash(np.full(count, always), np.zeros(count), np.ones(count))
    rows = np.random.default_rng(0).choice(len(columns), min(len(columns), _SAMPLE), replace=False)
    for index, values in enumerate(columns[rows].T):
        # Among the distinct values a sentinel counts once, however many events hold it.
        distinct = np.unique(values)
        middle = _median(distinct)
        width = 1.48 * _median(np.sort(np.abs(distinct - middle)))
        if not scale[index] > WILD * width > 0:
            continue
        positive = distinct[distinct > 0]
        if len(distinct) - len(positive) <= 2 <= len(positive):
            smallest = np.quantile(positive, 0.02, method="lower")
            # Over decades, small values differ as much as large ones: take about the logarithm.
            if 10 * smallest < middle:
                middle, width = 0.0, smallest
        squashed = np.arcsinh((values - middle) / width)
        centre[index], scale[index], squash.is_on[index] = middle, width, True
        squash.mean[index], squash.spread[index] = squashed.mean(), squashed.std()
    return centre, scale, squash if squash.is_on.any() else None


def _median(ordered: np.ndarray) -> float:
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
