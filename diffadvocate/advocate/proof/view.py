"""A sample as a proof sees it: which maps meet each event, and sums over the events."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from diffadvocate._util.arrays import Array, gathered, namespace
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.proof.space import Space, joint_space, space_of
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.multiplicities import Pattern
from diffadvocate.events.reducer import Entry
from diffadvocate.events.sample import Sample


class View(Pytree):
    """Of some channels, whose maps only reweight.

    With `joint`, each product of maps counts as one map of all its features. That allows more
    than the problem does, but is linear.
    """

    leaves = ("spaces", "total_weights")

    def __init__(self, sample: Sample, channels: Sequence[str], joint: bool = False) -> None:
        self.sample, self.joint = sample, joint
        self.total_weights = sample.total_weights["all"]
        self.spaces: dict[str, Space] = {}
        self.channels = list(channels)
        self.counts: Counter[Pattern] = Counter()
        """How many events have each pattern."""
        maps, varying = sample.problem.allowed, set()
        used = {name for c in channels for pattern in sample.patterns[c] for name in pattern}
        plain = {name: space_of(maps[name], sample.features[name]) for name in used}
        for channel in channels:
            for own, count in sample.patterns[channel].items():
                names = self.as_seen(own)
                spaces = [plain[name] for name in own]
                spaces = [joint_space(spaces)] if joint and own else spaces
                self.counts[names] += count
                self.spaces |= zip(names, spaces, strict=True)
                varying |= {names} if len(sample.patterns[channel]) > 1 else set()
        self.patterns = list(self.counts)
        self.is_varied = bool(varying)
        """Whether the events of one channel differ in their patterns."""
        self.products = [each for each in self.patterns if len(each) > 1]
        self.factors = list(dict.fromkeys(name for each in self.products for name in each))
        """The maps that are multiplied by another, or by themselves."""
        pooled = tuple(each for each in self.products if each in varying)
        self.pools = [(p,) for p in self.products if p not in pooled] + [pooled] * bool(pooled)
        """The products that share a remainder: those of varying length, which can be many."""

    def point_count(self, name: str) -> int:
        """How often that map meets an event."""
        return sum(count * pattern.count(name) for pattern, count in self.counts.items())

    def sums_of(self, pattern: Pattern) -> np.ndarray:
        """Whether each sum is over a channel all of whose events have this pattern."""
        patterns = self.sample.patterns
        own = [c for c in self.channels if list(map(self.as_seen, patterns[c])) == [pattern]]
        return np.isin(self.sample.sum_channels, own)

    def felt_channels(self, coefficients: np.ndarray) -> list[str]:
        """Those in whose sums a form has a coefficient."""
        pairs = zip(self.sample.sum_channels, coefficients, strict=True)
        return [c for c in dict.fromkeys(c for c, k in pairs if k) if c in self.channels]

    def attributes(self) -> dict[str, Any]:
        """What a pass over one chunk needs."""
        return {name: vars(self)[name] for name in (*self.leaves, "joint", "factors")}

    def features(self, chunk: Chunk) -> list[tuple[str, Array]]:
        """Each factor's map and (events, features), in the order of the chunk's pattern."""
        inputs = [chunk.features[use] for use in np.argsort(chunk.maps, kind="stable")]
        if self.joint and inputs:
            inputs = [namespace(inputs).concatenate(inputs, axis=1)]
        return list(zip(self.pattern(chunk), inputs, strict=True))

    def pattern(self, chunk: Chunk) -> Pattern:
        return self.as_seen(tuple(sorted(chunk.maps)))

    def as_seen(self, names: Pattern) -> Pattern:
        return (repr(names),) if self.joint and names else names

    def weights(self, chunk: Chunk, coefficients: Array) -> Array:
        """The c for which Σ c·w over the events is `coefficients` times the sample's sums."""
        per_weight = gathered(coefficients / self.total_weights, chunk.positions)
        return chunk.weights * sum(
            a * b for a, b in zip(per_weight.T, chunk.amounts.T, strict=True)
        )

    def tally(
        self,
        sizes: Mapping[Any, int],
        entries: Callable[..., Iterable[Entry]],
        *arguments: Any,
        channels: Iterable[str] | None = None,
    ) -> dict[Any, np.ndarray]:
        """Arrays of these sizes, filled by a pure `entries(chunk, *arguments)` in one pass."""
        chunks = self.sample.chunks("all", self.channels if channels is None else channels)
        return self.sample.reducer.tally(sizes, chunks, entries, *arguments)
