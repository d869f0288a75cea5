"""Small linear programs that stand in for the problem while multipliers are looked for."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.advocate.proof.remainder import Anchors
from diffadvocate.advocate.proof.search.neighbours import distinct_arcs, nearest_arcs
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.reducer import Entry, single
from diffadvocate.events.sums import sum_slopes
from diffadvocate.solvers.interior_point.mehrotra import Lattice, Solution, solve_on_lattice

# Arcs are added until the slopes that are still broken could be worth only this share of the
# optimum, or for this many rounds: with a node for each event, and with fewer.
BROKEN_SHARE, MOST_ROUNDS, MOST_ROUGH_ROUNDS = 0.003, 12, 3
# Each round gives a node arcs to so many of the nodes with which it breaks the slopes most.
ADDED = 6


class Linearisation(NamedTuple):
    """What forms multiply, near one x."""

    values: np.ndarray
    scales: np.ndarray
    """(sums, maps): what multiplies each map's part of the surrogate's `slopes`."""
    by_levels: np.ndarray
    """(form, levels): the further derivative through the maps' levels."""


class Surrogate:
    """The maps by their values x at some knots or nodes, with products taken to first order."""

    def __init__(
        self, view: View, slopes: Mapping[str, np.ndarray], lattice: Lattice, shares: np.ndarray
    ) -> None:
        """`slopes` are each map's (sums, x) at w = 1, and `shares` @ x gives the levels."""
        sample = view.sample
        self.view, self.slopes, self.lattice, self.shares = view, slopes, lattice, shares
        ends = np.cumsum([each.shape[1] for each in slopes.values()])
        self.blocks = dict(zip(slopes, map(slice, [0, *ends], ends), strict=False))
        self.uses = np.array([[each.count(name) for name in slopes] for each in view.patterns])
        """(patterns, maps)."""
        self.unit_sums, sizes = _by_pattern(view)
        met = sizes[:, None] * self.uses.T
        self.mixes = met / met.sum(axis=2, keepdims=True).clip(min=1e-300)
        """(sums, maps, patterns): each pattern's share in a map's slopes, taken to be one shape."""
        self.factors = [list(slopes).index(name) for name in view.factors]
        self.unchanged = np.clip(1.0, lattice.low, lattice.high)
        for name, block in self.blocks.items():
            if name in sample.problem.allowed:
                self.unchanged[block] = sample.problem.allowed[name].unchanged

    def at(self, x: np.ndarray) -> Linearisation:
        levels = np.ones(len(self.slopes))
        levels[self.factors] = (self.shares @ x).clip(min=1e-6)
        products = np.prod(levels**self.uses, axis=1)
        by_own = self.mixes * products / levels[:, None]
        scales = by_own.sum(axis=2)
        first = np.transpose(
            [
                slopes @ (x[self.blocks[name]] - level)
                for (name, slopes), level in zip(self.slopes.items(), levels, strict=True)
            ]
        )
        parts = scales * first
        sums = (
            self.view.sample.unit_sums["all"] + self.unit_sums @ (products - 1) + parts.sum(axis=1)
        )
        by_levels = (np.einsum("sm,smp->sp", first, by_own) @ self.uses - parts) / levels
        # These two cancel unless a sum has several patterns, and amounts of both signs.
        by_levels += (self.unit_sums * products) @ self.uses / levels
        by_levels -= scales * (self.unit_sums @ self.uses)
        by_levels = by_levels[:, self.factors]
        count = len(self.factors)
        values = np.r_[sums, levels[self.factors], 1]
        return Linearisation(values, scales, np.r_[by_levels, np.eye(count + 1, count)])

    def gradients(self, forms: scipy.sparse.csr_array, at: Linearisation) -> np.ndarray:
        """(forms, x)."""
        on_sums = forms[:, : len(at.scales)]
        pairs = zip(self.slopes.values(), at.scales.T, strict=True)
        direct = np.concatenate([on_sums.multiply(scale).tocsr() @ s for s, scale in pairs], axis=1)
        return direct + (forms @ at.by_levels) @ self.shares if self.factors else direct

    def solve(self, cost: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> Solution:
        """A map that the program does not feel is left as it is."""
        is_felt = (cost != 0) | rows.any(axis=0)
        for block in self.blocks.values():
            is_felt[block] = is_felt[block].any()
        if is_felt.all() or not is_felt.any():
            return solve_on_lattice(self.lattice, cost, rows, bounds)
        x, flows = self.unchanged.copy(), np.zeros(len(self.lattice.steps))
        program = cost[is_felt], rows[:, is_felt], bounds
        x[is_felt], multipliers, flows[is_felt[self.lattice.heads]] = solve_on_lattice(
            self.lattice.part(is_felt), *program
        )
        return Solution(x, multipliers, flows)

    def forked(self) -> "Surrogate":
        """One that another thread may use."""
        return copy.copy(self)


def _by_pattern(view: View) -> tuple[np.ndarray, np.ndarray]:
    """The (sums, patterns) parts of the sums at w = 1, and of a measure of their size."""
    sample, count = view.sample, len(view.sample.sum_channels)
    if view.is_varied:
        sizes = dict.fromkeys(itertools.product((False, True), view.patterns), count)
        tally = np.reshape(list(view.tally(sizes, _pattern_entries, view).values()), (2, -1, count))
        parts, absolute = tally / sample.total_weights["all"]
        return parts.T, absolute.T
    own = {c: view.as_seen(*sample.patterns[c]) for c in view.channels}
    is_own = np.array([[own.get(c) == p for p in view.patterns] for c in sample.sum_channels])
    return sample.unit_sums["all"][:, None] * is_own, 1.0 * is_own


def _pattern_entries(chunk: Chunk, view: View) -> Iterator[Entry]:
    terms = (chunk.amounts * chunk.weights[:, None]).ravel()
    yield (False, view.pattern(chunk)), chunk.positions.ravel(), terms
    yield (True, view.pattern(chunk)), chunk.positions.ravel(), abs(terms)


def on_grids(
    view: View, multigrid: Multigrid, level: int, anchors: Mapping[str, Anchors]
) -> Surrogate:
    family = multigrid.family(level)
    shares = np.zeros((len(view.factors), family.size))
    blocks = dict(zip(family.along, family.by_map(np.arange(family.size)), strict=True))
    for row, name in zip(shares, view.factors, strict=True):
        features = view.spaces[name].features_at(anchors[name].tree.nodes)
        row[blocks[name]] = anchors[name].shares @ family.along[name].matrix(features)
    slopes = sum_slopes(view.sample, "all", None, family.along)
    return Surrogate(view, slopes, family.lattice, shares)


def _node_entries(chunk: Chunk, view: View, anchors: Mapping[str, Anchors]) -> Iterator[Entry]:
    for name, features in view.features(chunk):
        space, tree = view.spaces[name], anchors[name].tree
        for points, shares in space.spread(features):
            nodes, distances = tree.rounded(points, space.span)
            weights = shares * chunk.weights
            places = chunk.positions.astype(int) * tree.size + nodes[:, None]
            yield name, places.ravel(), (chunk.amounts * weights[:, None]).ravel()
            yield single(None, abs(weights) @ distances)


def _first_arcs(anchors: Anchors) -> np.ndarray:
    """In one feature, those between neighbours hold all the slopes."""
    nodes = anchors.tree.nodes
    if len(nodes) > 1:
        return nearest_arcs(anchors.distances, min(2 * len(nodes) + 2, 10))
    order = np.argsort(nodes[0])
    return distinct_arcs(np.stack([order[:-1], order[1:]]))


class OnNodes(Surrogate):
    """Each event takes the value of its node. Slopes hold along arcs, which grow as needed."""

    def __init__(self, view: View, anchors: Mapping[str, Anchors]) -> None:
        sample, self.anchors = view.sample, anchors
        count = len(sample.sum_channels)
        sizes = {name: count * each.tree.size for name, each in anchors.items()}
        tally = view.tally({None: 1, **sizes}, _node_entries, view, dict(anchors))
        self.is_exact = tally[None][0] == 0 and not (view.factors or view.joint)
        """Whether every event has a node of its own, so that any x within the slopes is a map."""
        weights = sample.total_weights["all"][:, None]
        slopes = {name: tally[name].reshape(count, -1) / weights for name in anchors}
        shares = [
            np.concatenate([each.shares * (name == factor) for name, each in anchors.items()])
            for factor in view.factors
        ]
        self._arcs = {name: _first_arcs(each) for name, each in anchors.items()}
        self.view = view
        lattice = self._lattice()
        super().__init__(view, slopes, lattice, np.reshape(shares, (-1, len(lattice.low))))

    def solve(self, cost: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> Solution:
        for _ in range(MOST_ROUNDS if self.is_exact else MOST_ROUGH_ROUNDS):
            solution = super().solve(cost, rows, bounds)
            x, arcs, worth = solution.x, {}, 0.0
            pulls = np.abs(cost + solution.multipliers @ rows)
            for name, block in self.blocks.items():
                excess = (
                    np.abs(np.subtract.outer(x[block], x[block])) - self.anchors[name].distances
                )
                worth += pulls[block] @ excess.max(axis=1) / 2
                worst = nearest_arcs(-excess, ADDED)
                broken = worst[:, excess[*worst] > 0]
                arcs[name] = distinct_arcs(np.concatenate([self._arcs[name], broken], axis=1))
            if (
                worth
                <= BROKEN_SHARE * np.abs(solution.flows) @ self.lattice.steps + 1e-9 * pulls.sum()
            ):
                break
            self._arcs = arcs
            self.lattice = self._lattice()
        return solution

    def within_slopes(self, x: np.ndarray) -> np.ndarray:
        """Midway between the nearest maps above and below x (McShane and Whitney)."""
        parts = []
        for name, block in self.blocks.items():
            distances = self.anchors[name].distances
            parts.append((x[block] + distances).min(axis=1) + (x[block] - distances).max(axis=1))
        return (np.concatenate(parts) / 2).clip(self.lattice.low, self.lattice.high)

    def _lattice(self) -> Lattice:
        ends, arcs, steps, start = [], [], [], 0
        for name, each in self.anchors.items():
            space, own = self.view.spaces[name], self._arcs[name]
            lengths = each.distances[*own]
            ends.append(np.tile([[space.low], [space.high]], each.tree.size))
            arcs.append(start + own[:, lengths < space.span])
            steps.append(lengths[lengths < space.span])
            start += each.tree.size
        (low, high), (heads, tails) = np.concatenate(ends, axis=1), np.concatenate(arcs, axis=1)
        return Lattice(low, high, heads, tails, np.concatenate(steps))
