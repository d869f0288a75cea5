"""A sample as a proof sees it: which maps meet each event, and sums over the events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from diffadvocate.advocate.proof.space import Space, joint_space, space_of
from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.stream import total

Pattern = tuple[str, ...]
"""The maps whose product is a channel's w, each as often as it is applied, in a fixed order."""
Entry = tuple[Any, np.ndarray, np.ndarray]
"""The key of an array, places in it, and what to add there."""


class View:
    """Of some channels, whose maps only reweight.

    With `joint`, each product of maps counts as one map of all its features. That allows more
    than the problem does, but is linear.
    """

    def __init__(self, sample: Sample, channels: Sequence[str], joint: bool = False) -> None:
        self.sample, self.joint = sample, joint
        self.spaces: dict[str, Space] = {}
        self.patterns: dict[str, Pattern] = {}
        maps = sample.problem.allowed
        for channel in channels:
            names = tuple(sorted(use.map for use in sample.problem.applications(channel)))
            spaces = [space_of(maps[name], sample.features[name]) for name in names]
            if joint and names:
                names, spaces = (repr(names),), [joint_space(spaces)]
            self.patterns[channel] = names
            self.spaces |= zip(names, spaces, strict=True)
        self.products = [each for each in dict.fromkeys(self.patterns.values()) if len(each) > 1]
        self.factors = list(dict.fromkeys(name for each in self.products for name in each))
        """The maps that are multiplied by another, or by themselves."""

    def point_count(self, name: str) -> int:
        """How often that map meets an event."""
        return sum(self.sample.surveys[c].size * p.count(name) for c, p in self.patterns.items())

    def features(self, chunk: Chunk) -> list[tuple[str, np.ndarray]]:
        """Each factor's map and (events, features), in the order of the channel's pattern."""
        inputs = [chunk.features[use] for use in np.argsort(chunk.maps, kind="stable")]
        if self.joint and inputs:
            inputs = [np.concatenate(inputs, axis=1)]
        return list(zip(self.patterns[chunk.channel], inputs, strict=True))

    def weights(self, chunk: Chunk, coefficients: np.ndarray) -> np.ndarray:
        """The c for which Σ c·w over the events is `coefficients` times the sample's sums."""
        per_weight = coefficients / self.sample.total_weights["all"]
        return chunk.weights * np.einsum("es,es->e", per_weight[chunk.positions], chunk.amounts)

    def tally(
        self, sizes: Mapping[Any, int], entries: Callable[[Chunk], Iterable[Entry]]
    ) -> dict[Any, np.ndarray]:
        """Arrays of these sizes, filled in one pass over all processes' events."""

        def own() -> list[np.ndarray]:
            arrays = {key: np.zeros(size) for key, size in sizes.items()}
            for channel in self.patterns:
                for added in self.sample.map_chunks(
                    "all", lambda chunk: list(entries(chunk)), channel, keyed=False
                ):
                    for key, places, values in added:
                        np.add.at(arrays[key], places, values)
            return list(arrays.values())

        what = f"a tally of {list(sizes.values())} numbers"
        return dict(zip(sizes, self.sample.cluster.combined(what, own, total), strict=True))


def single(key: Any, value: Any) -> Entry:
    """An entry for an array of one number."""
    return key, np.zeros(1, int), np.reshape(value, 1)
