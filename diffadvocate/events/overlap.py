"""How much two channels have in common, as the maps see them."""

from collections.abc import Iterator

import numpy as np

from diffadvocate.events.sample import Sample
from diffadvocate.problem.objects import objects_of
from diffadvocate.problem.spellings import respelt

# Cells are kept this full, since noise in nearly empty ones reads as a lack of overlap.
EVENTS_IN_A_CELL = 400
MOST_CELLS = 1024


def overlap(sample: Sample, first: str, second: str) -> float | None:
    """Σ min(p, q) over cells in the features: 1 for equal channels, 0 for disjoint ones.

    With several shared maps it is the lowest; with none, None.
    """
    applied = [set().union(*sample.patterns[name]) for name in (first, second)]
    fewest = min(sample.surveys[name].effective_size for name in (first, second))
    overlaps = []
    for name in applied[0] & applied[1]:
        if not (spreads := sample.features[name]):
            continue
        count = max(int(min(fewest / EVENTS_IN_A_CELL, MOST_CELLS) ** (1 / len(spreads))), 2)
        edges = [np.unique(each.quantiles(np.arange(1, count) / count)) for each in spreads]
        p, q = (_shares(sample, channel, name, edges) for channel in (first, second))
        overlaps.append(float(np.clip(np.minimum(p, q).sum(), 0, 1)))
    return min(overlaps, default=None)


def _shares(sample: Sample, channel: str, name: str, edges: list[np.ndarray]) -> np.ndarray:
    problem, cells = sample.problem, 4 * MOST_CELLS

    def histograms() -> Iterator[np.ndarray]:
        for events in problem.channels[channel].slices(channel):
            for use in (use for use in problem.applications(channel) if use.map == name):
                owners, columns = objects_of(events, use, problem.allowed[name].features)
                cell = np.zeros(len(owners), np.int64)
                for values, inner, pairs in zip(
                    columns, edges, sample.spellings[name], strict=True
                ):
                    index = np.searchsorted(inner, respelt(values, pairs))
                    # With very many features, cells wrap around and so merge.
                    cell = (cell * (len(inner) + 1) + index) % (cells - 3)
                yield np.bincount(cell, (events.weights * events.passed)[owners], cells)

    filled = sample.reducer.total("overlaps", histograms())
    return filled / filled.sum()
