"""The flows and ellipsoids for one linear form."""

from collections.abc import Iterator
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
from diffadvocate.advocate.proof.view import Pattern, View
from diffadvocate.problem.chunk import Chunk

# At an effort of 1: a grid's knots for each point, and at most; the most nodes of a tree.
KNOTS_FOR_EACH_POINT, MOST_KNOTS, MOST_NODES = 5, 2**20, 2**19
FEWEST_KNOTS = 2**12
# The leader holds every process's tally at once, at about 100 bytes for each knot.
KNOTS_OF_A_CLUSTER = 2**23
# Up to this many points, exact transport is as quick as a grid.
FEW_POINTS = 3000
ROUNDS = 14


def sketch_of(view: View) -> Iterator[Chunk]:
    """This process's events or, of a large channel, a share that stands for them."""
    for chunk in view.sample.sketch:
        if chunk.channel in view.patterns:
            yield replace(chunk, weights=chunk.weights / np.sqrt(chunk.chances))


def find_support(
    expansion: Expansion, drains: np.ndarray, effort: float, in_pairs: bool
) -> tuple[Support, float]:
    """And the bound that it gives. With `in_pairs`, no flow is put on a grid."""
    view = expansion.view
    cluster = view.sample.cluster

    def loads() -> Iterator[tuple[str, Any, Any]]:
        for chunk in sketch_of(view):
            yield from expansion.first_order(chunk, view.weights(chunk, expansion.on_sums))

    def laid_out(parts: list[Any]) -> dict[str, Flow]:
        flows = {}
        for name, space in view.spaces.items():
            own = [part[1:] for part in (*parts, *expansion.drained(drains)) if part[0] == name]
            points, weights = (np.concatenate(each, axis=-1) for each in zip(*own, strict=True))
            # A map that the form does not feel needs just one node.
            rows = np.flatnonzero(weights) if weights.any() else [0]
            masses = np.abs(weights[rows]) + (not weights.any())
            flows[name] = _layout(
                space,
                points[:, rows],
                masses,
                view.point_count(name),
                KNOTS_OF_A_CLUSTER / cluster.processes,
                effort,
                in_pairs,
            )
        return flows

    layouts = cluster.pooled("laying out the flows", loads, laid_out)
    tally = expansion.tally(layouts, drains)

    def solved() -> Support:
        flows = {n: _filled(f, view.spaces[n], tally[n], effort) for n, f in layouts.items()}
        return Support(flows, expansion.levels, drains, _ellipsoids(expansion, tally, effort))

    support = cluster.by_leader("finding the flows", solved)
    bound = cluster.by_leader("pricing", lambda: expansion.bound(support, tally))
    return support, float(bound)


def remainders(expansion: Expansion, effort: float) -> dict[Pattern, float]:
    """What each product will add beyond first order, without the work of any flow."""
    tally = expansion.tally({}, np.zeros(len(expansion.levels)))

    def costs() -> list[float]:
        pairs = zip(expansion.remainders, _ellipsoids(expansion, tally, effort), strict=True)
        return [each.cost(ellipsoid, tally) for each, ellipsoid in pairs]

    found = expansion.view.sample.cluster.by_leader("pricing the products", costs)
    return dict(zip(expansion.view.products, found, strict=True))


def _ellipsoids(expansion: Expansion, tally: Tally, effort: float) -> tuple[Ellipsoid, ...]:
    rounds = int(np.clip(ROUNDS * effort**0.125, 4, 3 * ROUNDS))
    return tuple(find_ellipsoid(each, each.form(tally), rounds) for each in expansion.remainders)


def _layout(
    space: Space,
    points: np.ndarray,
    masses: np.ndarray,
    count: int,
    most: float,
    effort: float,
    in_pairs: bool,
) -> Flow:
    """The points are `count` many, or a share of them. A grid gets `most` knots at most."""
    if len(points) == 1 or not (in_pairs or count <= FEW_POINTS):
        size = max(min(KNOTS_FOR_EACH_POINT * count, MOST_KNOTS) * effort, FEWEST_KNOTS)
        if grid := lay_out_grid(points, masses, space.span, int(min(size, most))):
            return grid
    tree = grow_tree(points, masses, space.span, int(max(MOST_NODES * effort, FEWEST_KNOTS)))
    return TreeFlow(tree, np.empty(0, int), np.empty(0, int), np.empty(0))


def _filled(layout: Flow, space: Space, tally: np.ndarray, effort: float) -> Flow:
    if isinstance(layout, GridFlow):
        return with_flows(layout, space, tally)
    return pair_flow(layout.tree, tally[:-1], space.span, effort)
