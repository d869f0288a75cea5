"""Which of a discrete feature's values are only the float32 images of others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diffadvocate.events.survey import Distribution
from diffadvocate.problem.spellings import respelt


def float32_images(by_channel: Sequence[tuple[str, Distribution]]) -> np.ndarray:
    """One feature's `Spellings`. Where there is any doubt, two values stay apart."""
    held: dict[str, set[float]] = {}
    for channel, part in by_channel:
        if part.categories is None:
            return np.empty((2, 0))
        held.setdefault(channel, set()).update(part.categories.tolist())
    present = set().union(*held.values())
    originals: dict[float, list[float]] = {}
    for value in sorted(present):
        with np.errstate(over="ignore"):
            image = float(np.float32(value))
        if image != value and image in present:
            originals.setdefault(image, []).append(value)
    pairs = [
        (image, value)
        for image, (value, *rivals) in originals.items()
        # Whole numbers, such as those of runs, are distinct however close they lie.
        if not (rivals or value.is_integer())
        and not any({image, value} <= each for each in held.values())
    ]
    return np.reshape(pairs, (-1, 2)).T


def respelt_distribution(part: Distribution, pairs: np.ndarray) -> Distribution:
    if part.categories is None or not pairs.size:
        return part
    categories = np.unique(respelt(part.categories, pairs))
    low, high = categories[[0, -1]].tolist()
    return replace(
        part, low=low, high=high, categories=categories, values=respelt(part.values, pairs)
    )
