"""A few nodes for each map, placed where the target and the checks have their weight."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from diffadvocate.advocate.proof.remainder import Anchors
from diffadvocate.advocate.proof.search.supports import sketch_of
from diffadvocate.advocate.proof.search.trees import grow_tree
from diffadvocate.advocate.proof.statement import held_measurements
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.split import below

# Up to this many points in all, each gets a node of its own. The program's time goes as their cube.
MOST_OWN_NODES = 3200
# A curved measurement needs that program dozens of times, and so gets this share of them.
CURVED_SHARE = 0.3
# At an effort of 1: the nodes of a map, and of all the maps in one product.
NODES, NODES_IN_A_PRODUCT = 1000, 2000
# A tree is grown on about this many points for each of its nodes.
POINTS_FOR_EACH_NODE = 100


def has_few_points(view: View, effort: float) -> bool:
    most = MOST_OWN_NODES * min(effort, 1) ** 0.5
    if not all(map(view.sample.readout.is_fractional, held_measurements(view.sample))):
        most *= CURVED_SHARE
    return not view.factors and sum(map(view.point_count, view.spaces)) <= most


def find_anchors(view: View, effort: float) -> dict[str, Anchors]:
    sample, growth = view.sample, float(np.clip(effort ** (1 / 3), 0.25, 2))
    counts = dict.fromkeys(
        view.spaces, MOST_OWN_NODES if has_few_points(view, effort) else NODES * growth
    )
    for name in view.factors:
        sharing = max(len(maps) for pool in view.pools if name in (maps := set().union(*pool)))
        counts[name] = min(NODES_IN_A_PRODUCT / sharing, 4 * view.point_count(name) ** 0.5) * growth

    def points() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        for chunk in sketch_of(view):
            masses = np.abs(chunk.weights) * sample.emphasis(chunk.channel)(
                chunk.positions, chunk.amounts
            )
            masses /= sample.surveys[chunk.channel].absolute_weight
            for name, features in view.features(chunk):
                space = view.spaces[name]
                # A product's remainder takes each event where it lies, whatever the resolution.
                own = (
                    [(space.place(features), 1.0)]
                    if name in view.factors
                    else space.spread(features)
                )
                for places, shares in own:
                    yield name, places, masses * shares, chunk.keys

    def grown(parts: list[Any]) -> dict[str, Anchors]:
        anchors = {}
        for name, space in view.spaces.items():
            own = zip(*(part[1:] for part in parts if part[0] == name), strict=True)
            seen = [np.concatenate(each, axis=-1) for each in own]
            if not (seen and seen[1].any()):
                # A sketch may miss a rare object, and any anchor is a valid one.
                seen = [np.zeros((len(space.axes), 1)), np.ones(1), np.zeros(1, np.uint64)]
            places, masses, keys = seen
            due = np.maximum(masses, masses.sum() / (POINTS_FOR_EACH_NODE * counts[name]))
            rows = np.flatnonzero(
                below(keys, masses / due) if len(masses) > MOST_OWN_NODES else masses
            )
            places, masses = (
                places[:, rows],
                (due if len(masses) > MOST_OWN_NODES else masses)[rows],
            )
            tree = grow_tree(places, masses, space.span, int(counts[name]))
            anchors[name] = Anchors(tree, np.bincount(tree.locate(places), masses, tree.size))
        return anchors

    return sample.reducer.merged("placing the anchors", points(), grown)
