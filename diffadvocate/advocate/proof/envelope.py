"""How far a map can stray at its anchors, where checks pin down its means in some bins.

If a sum Σ c·w has a known range, then Σ c times w at any one point differs from it by at most
Σ |c| times the events' distances from that point.
"""

from collections.abc import Iterator

import numpy as np

from diffadvocate.advocate.proof.remainder import Anchors
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.reducer import Entry


def envelope(view: View, name: str, anchors: Anchors, pinned: np.ndarray) -> np.ndarray:
    """The (2, anchors) lowest and highest values, given the (2, sums) ranges that checks leave."""
    sample, space, count = view.sample, view.spaces[name], pinned.shape[1]
    totals = sample.unit_sums["all"]
    is_used = view.sums_of((name,)) & np.isfinite(pinned).any(axis=0) & (totals > 0)
    ends = np.tile([[space.low], [space.high]], anchors.tree.size)
    if not is_used.any():
        return ends
    channels = list(dict.fromkeys(np.compress(is_used, sample.sum_channels).tolist()))
    sizes = {"masses": count * anchors.tree.size, "rounding": count}
    tally = view.tally(sizes, _entries, view, anchors, channels=channels)
    distances = tally["masses"].reshape(count, -1)[is_used] @ anchors.distances.clip(max=space.span)
    distances = (distances + tally["rounding"][is_used, None]) / view.total_weights[is_used, None]
    low, high = (pinned[:, is_used, None] + [-distances, distances]) / totals[is_used, None]
    return np.stack([low.max(axis=0), high.min(axis=0)]).clip(*ends)


def _entries(chunk: Chunk, view: View, anchors: Anchors) -> Iterator[Entry]:
    ((name, features),) = view.features(chunk)
    nodes, distances = anchors.tree.rounded(
        view.spaces[name].place(features), view.spaces[name].span
    )
    masses = abs(chunk.amounts * chunk.weights[:, None])
    places = chunk.positions.astype(int) * anchors.tree.size + nodes[:, None]
    yield "masses", places.ravel(), masses.ravel()
    yield "rounding", chunk.positions.ravel(), (masses * distances[:, None]).ravel()
