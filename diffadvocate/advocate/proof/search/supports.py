"""The flows and ellipsoids for one linear form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffadvocate.advocate.proof.certificate import Support
from diffadvocate.advocate.proof.flows import Flow, GridFlow, TreeFlow
from diffadvocate.advocate.proof.remainder import Ellipsoid
from diffadvocate.advocate.proof.search.ellipsoids import find_ellipsoid
from diffadvocate.advocate.proof.search.grid_flow import lay_out_grid, with_flows
from diffadvocate.advocate.proof.search.pair_flow import pair_flow
from diffadvocate.advocate.proof.search.trees import grow_tree
from diffadvocate.advocate.proof.space import Space
from diffadvocate.advocate.proof.support import Expansion, Tally
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.multiplicities import Pattern

# At an effort of 1: a grid's knots for each point, and at most; the most nodes of a tree.
KNOTS_FOR_EACH_POINT, MOST_KNOTS, MOST_NODES = 5, 2**20, 2**19
FEWEST_KNOTS = 2**12
# As shares of the stake, before any refund.
LITTLE_ROUNDING, MUCH_ROUNDING = 0.04, 0.06
# One process holds every process's tally at once, at about 100 bytes for each knot.
KNOTS_OF_ALL_PROCESSES = 2**23
# Up to this many points, exact transport takes about as long as compiling for a grid.
FEW_POINTS = 5000
ROUNDS = 14


def sketch_of(view: View) -> Iterator[Chunk]:
    """This process's events or, of a large channel, a share that stands for them."""
    for chunk in view.sample.sketch:
        if chunk.channel in view.channels:
            yield replace(chunk, weights=chunk.weights / np.sqrt(chunk.chances))


def find_support(
    expansion: Expansion, drains: np.ndarray, effort: float, in_pairs: bool, stake: float = 0.0
) -> tuple[Support, float]:
    """And the bound that it gives.

    Args:
        in_pairs: put no flow on a grid.
        stake: the size of what is to be bounded, against which rounding is small or large.
    """
    view = expansion.view
    reducer, is_whole = view.sample.reducer, all(map(view.sample.is_small, view.channels))

    def loads() -> Iterator[tuple[str, Any, Any]]:
        felt = view.felt_channels(expansion.on_sums)
        for chunk in (each for each in sketch_of(view) if each.channel in felt):
            yield from expansion.first_order(chunk, view.weights(chunk, expansion.on_sums))

    def laid_out(parts: list[Any]) -> dict[str, Flow]:
        flows = {}
        for name, space in view.spaces.items():
            own = [part[1:] for part in (*parts, *expansion.drained(drains)) if part[0] == name]
            own = (
                own
                if any(w.size for _, w in own)
                else [(np.zeros((len(space.axes), 1)), np.zeros(1))]
            )
            points, weights = (np.concatenate(each, axis=-1) for each in zip(*own, strict=True))
            # A map that the form does not feel needs just one node.
            rows = np.flatnonzero(weights) if weights.any() else [0]
            masses = np.abs(weights[rows]) + (not weights.any())
            count = view.point_count(name)
            is_gridded = len(points) == 1 or not (in_pairs or count <= FEW_POINTS)
            sizes = _grid_sizes(view, count, effort, stake) if is_gridded else []
            flows[name] = _layout(space, points[:, rows], masses, sizes, effort, is_whole)
        return flows

    layouts = reducer.merged("laying out the flows", loads(), laid_out)
    tally = expansion.tally(layouts, drains)

    def solved() -> Support:
        flows = {n: _filled(f, view.spaces[n], tally[n], effort) for n, f in layouts.items()}
        return Support(flows, expansion.levels, drains, _ellipsoids(expansion, tally, effort))

    support = reducer.once("finding the flows", solved)
    bound = reducer.once("pricing", lambda: expansion.bound(support, tally))
    return support, float(bound)


def remainders(expansion: Expansion, effort: float) -> dict[Pattern, float]:
    """What each product will add beyond first order, without the work of any flow."""
    tally = expansion.tally({}, np.zeros(len(expansion.levels)))

    def costs() -> list[tuple[Pattern, float]]:
        pairs = zip(expansion.remainders, _ellipsoids(expansion, tally, effort), strict=True)
        return [each.priced(ellipsoid, tally) for each, ellipsoid in pairs]

    return dict(expansion.view.sample.reducer.once("pricing the products", costs))


def _ellipsoids(expansion: Expansion, tally: Tally, effort: float) -> tuple[Ellipsoid, ...]:
    rounds = int(np.clip(ROUNDS * effort**0.125, 4, 3 * ROUNDS))
    none = Ellipsoid(*np.empty((2, 0), int), *np.empty((2, 0)))
    return tuple(
        find_ellipsoid(each, each.form(tally), rounds) if each.is_felt(tally) else none
        for each in expansion.remainders
    )


def _grid_sizes(view: View, count: int, effort: float, stake: float) -> list[tuple[float, float]]:
    """Half the usual, the usual, and twice that for a large sample that is yet in memory."""
    sample, wanted = view.sample, KNOTS_FOR_EACH_POINT * count
    usual = min(wanted, MOST_KNOTS) * effort
    may_grow = wanted > MOST_KNOTS and not view.factors and all(map(sample.is_small, view.channels))
    most = KNOTS_OF_ALL_PROCESSES / sample.reducer.processes
    sizes = np.clip([usual / 2, usual, 2 * usual][: 2 + may_grow], FEWEST_KNOTS, most)
    shares = np.array([LITTLE_ROUNDING, MUCH_ROUNDING, 0]) / effort**0.5 / len(view.spaces)
    return list(zip(sizes, stake * shares, strict=False))


def _layout(
    space: Space,
    points: np.ndarray,
    masses: np.ndarray,
    sizes: Sequence[tuple[float, float]],
    effort: float,
    is_whole: bool,
) -> Flow:
    if sizes and (grid := lay_out_grid(points, masses, space.span, sizes, is_whole)):
        return grid
    tree = grow_tree(points, masses, space.span, int(max(MOST_NODES * effort, FEWEST_KNOTS)))
    return TreeFlow(tree, np.empty(0, int), np.empty(0, int), np.empty(0))


def _filled(layout: Flow, space: Space, tally: np.ndarray, effort: float) -> Flow:
    if isinstance(layout, GridFlow):
        return with_flows(layout, space, tally)
    return pair_flow(layout.tree, tally[:-1], space.span, effort)
