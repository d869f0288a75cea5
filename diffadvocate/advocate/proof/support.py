"""A bound on a linear form over all allowed maps, from one pass over the events."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diffadvocate._util.arrays import added
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.proof.certificate import Support
from diffadvocate.advocate.proof.flows import Flow
from diffadvocate.advocate.proof.levels import Term, highest
from diffadvocate.advocate.proof.remainder import Anchors, Remainder
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.multiplicities import Pattern
from diffadvocate.events.reducer import Entry, single

Tally = Mapping[Any, np.ndarray]


class Expansion(Pytree):
    """A form, with each product of maps expanded about given levels. See `remainder`.

    A form has a coefficient for each sum, then for each of `view.factors`' levels, then for 1.
    Without products it is just Σ c·w for each map.
    """

    leaves = (
        "view",
        "anchors",
        "levels",
        "on_sums",
        "remainders",
        "box",
        "on_levels",
        "constant",
        "reaches",
        "spreads",
    )

    def __init__(
        self,
        view: View,
        anchors: Mapping[str, Anchors],
        box: np.ndarray,
        form: np.ndarray,
        levels: np.ndarray,
        reaches: Mapping[str, np.ndarray],
        spreads: Mapping[str, float],
    ) -> None:
        """
        Args:
            box: the lowest and the highest of each level.
            reaches: how far each factor can lie from its level, at each of its anchors.
            spreads: for each factor, a bound on the first order in the events that meet it alone.
        """
        self.reaches, self.spreads = reaches, spreads
        self.view, self.anchors, self.box, self.levels = view, anchors, box, levels
        count = len(view.sample.sum_channels)
        self.on_sums, self.on_levels, self.constant = form[:count], form[count:-1], form[-1]
        lowest = dict(zip(view.factors, box[:, 0], strict=True))
        scales = [{p: np.prod(levels ** self.powers(p)) for p in pool} for pool in view.pools]
        self.remainders = [
            Remainder(each, view.spaces, anchors, lowest, reaches) for each in scales
        ]
        self.patterns = view.patterns

    def powers(self, pattern: Pattern, without: str | None = None) -> np.ndarray:
        """Of the levels, in the pattern's product or in its derivative by one of its factors."""
        return np.array([pattern.count(n) - (n == without) for n in self.view.factors], int)

    def first_order(self, chunk: Chunk, weights: np.ndarray) -> Iterator[tuple[str, Any, Any]]:
        """Each map's points, with the weights that its flow has to carry."""
        pattern = self.view.pattern(chunk)
        for name, features in self.view.features(chunk):
            scale = (self.levels ** self.powers(pattern, name)).prod()
            for points, shares in self.view.spaces[name].spread(features):
                yield name, points, scale * shares * weights

    def drained(self, drains: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        for name, drain in zip(self.view.factors, drains, strict=True):
            yield name, self.anchors[name].tree.nodes, -drain * self.anchors[name].shares

    def tally(self, flows: Mapping[str, Flow], drains: np.ndarray) -> Tally:
        """It reads the flows' nodes alone, so the search can call it before it has their values."""
        view = self.view
        sizes: dict[Any, int] = {name: flow.tally_size for name, flow in flows.items()}
        for pattern in self.patterns:
            sizes[pattern] = 1
            for name in filter(view.factors.__contains__, pattern):
                sizes[pattern, name, "net"] = self.anchors[name].tree.size
                sizes[pattern, name, "rounding"] = 1
        for each in self.remainders:
            sizes |= each.tally_sizes

        layouts = {name: flow.layout for name, flow in flows.items()}
        tally = view.tally(
            sizes, _entries, self, layouts, channels=view.felt_channels(self.on_sums)
        )
        for name, places, values in self.carried(layouts, self.drained(drains)):
            tally[name] = added(np.require(tally[name], requirements="W"), places, values)
        return tally

    def carried(
        self, flows: Mapping[str, Flow], loads: Iterator[tuple[str, Any, Any]]
    ) -> Iterator[Entry]:
        for name, points, weights in loads:
            if name in flows:
                entries = flows[name].entries(self.view.spaces[name], points, weights)
                yield from ((name, *each) for each in entries)

    def _costs(self, support: Support, tally: Tally) -> dict[str | Pattern, float]:
        """Of each map's flow, and of each remainder under its leading pattern."""
        spaces = self.view.spaces.items()
        pairs = zip(self.remainders, support.ellipsoids, strict=True)
        flows = [(name, support.flows[name].cost(space, tally[name])) for name, space in spaces]
        return dict([*flows, *(each.priced(ellipsoid, tally) for each, ellipsoid in pairs)])

    def bound(self, support: Support, tally: Tally) -> float:
        """The form's largest value: that of a polynomial in the levels."""
        costs, drains = self._costs(support, tally), support.drains
        if not all(map(math.isfinite, costs.values())):
            return math.inf
        factors = self.view.factors
        alone = sum(costs[name] for name in self.view.spaces if name not in factors)
        terms: list[Term] = [(self.constant + alone, self.powers(()))]
        terms += [
            (tally[pattern][0] + costs.get(pattern, 0), self.powers(pattern))
            for pattern in self.patterns
            if set(pattern) <= set(factors)
        ]
        absolutes: list[list[Term]] = [
            [(size, self.powers(pattern)) for size, pattern in difference]
            for each in self.remainders
            for difference in each.differences(tally)
        ]
        for name, drain, own in zip(factors, drains, self.on_levels, strict=True):
            sizes = {
                p: np.abs(tally[p, name, "net"]) @ self.reaches[name]
                + tally[p, name, "rounding"][0]
                for p in self.patterns
                if name in p
            }
            if (name,) in sizes:
                sizes[name,] = min(sizes[name,], self.spreads[name])
            # As the levels move, the flow is scaled with the pattern that would pay most.
            patterns = sorted(sizes, key=lambda pattern: -sizes[pattern])
            slopes = [self.powers(pattern, name) for pattern in patterns]
            scales = [np.prod(self.levels**powers) for powers in slopes]
            carried = sum(
                s * p.count(name) * tally[p][0] for s, p in zip(scales, patterns, strict=True)
            )
            terms += [
                (own, self.powers((name,))),
                (costs[name] / scales[0], slopes[0]),
                ((drain - carried) / scales[0], self.powers(patterns[0])),
            ]
            # The other patterns scale in other ways, and pay for the difference.
            for pattern, powers, scale in list(zip(patterns, slopes, scales, strict=True))[1:]:
                size = sizes[pattern]
                absolutes.append([(size, powers), (-size * scale / scales[0], slopes[0])])
        return highest(terms, absolutes, self.box)


def _entries(chunk: Chunk, expansion: Expansion, flows: Mapping[str, Flow]) -> Iterator[Entry]:
    view, spaces = expansion.view, expansion.view.spaces
    pattern, weights = view.pattern(chunk), view.weights(chunk, expansion.on_sums)
    yield single(pattern, weights.sum())
    yield from expansion.carried(flows, expansion.first_order(chunk, weights))
    rounded = [
        expansion.anchors[name].tree.rounded(spaces[name].place(features), spaces[name].span)
        for name, features in view.features(chunk)
        if name in view.factors
    ]
    for name, (nodes, distances) in zip(pattern, rounded, strict=False):
        yield (pattern, name, "net"), nodes, weights
        yield single((pattern, name, "rounding"), abs(weights) @ distances)
    for remainder in expansion.remainders:
        if pattern in remainder.pool:
            yield from remainder.entries(pattern, rounded, weights)
