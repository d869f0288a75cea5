"""Where in a channel the target and the checks have their weight.

A bin far out in a tail holds almost none of the channel's weight, and yet decides the answer. So
knots and training follow |u| times an emphasis, under which all bins of a sum count alike.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffadvocate._util.arrays import gathered
from diffadvocate._util.pytrees import Pytree
from diffadvocate.events.layout import addends
from diffadvocate.events.survey import Preview
from diffadvocate.events.terms import Ingredients
from diffadvocate.problem.measurement import Measurement, Sum, every_event

# This share follows |u| alone, for what a preview misses and for events that may move into a bin.
PLAIN_SHARE = 0.05


def attention(
    judged: Sequence[Measurement], channel: str, backgrounds: Mapping[str, str]
) -> dict[Sum, float]:
    """Each of a channel's sums, and its share. The target, first, counts as all the checks."""
    own = [
        [a for term in each.sums for a in addends(term, backgrounds) if a.channel == channel]
        for each in judged
    ]
    checks = sum(map(bool, own[1:]))
    shares: dict[Sum, float] = defaultdict(float)
    for index, terms in enumerate(own):
        for term in terms:
            shares[term] += 1 / len(terms) / (checks if index else 1)
    return {term: share / sum(shares.values()) for term, share in shares.items()}


class Means(NamedTuple):
    """The sums of an f that varies, and whose events another sum counts."""

    positions: np.ndarray
    count_positions: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    """The mean of |f − centre|."""


@dataclass(frozen=True, eq=False)
class Emphasis(Pytree):
    """A factor for each event of one channel, whose mean under |u| is 1."""

    even: float
    """The part that all events have."""
    counts: Sequence[int]
    """For each of the channel's `Sum`s, the one that counts the events in its bins, or itself."""
    centres: np.ndarray
    """For each sum that has a count beside it, as a mean does, the mean of its f; else 0."""
    scales: np.ndarray
    means: Means

    leaves = ("even", "centres", "scales", "means")

    def __call__(self, positions: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """From the events' `Terms`."""
        if not self.counts:
            return self.even  # type: ignore[return-value]
        levers = _levers(gathered(self.centres, positions), amounts, self.counts)
        return self.even + (gathered(self.scales, positions) * levers).sum(axis=1)


def _levers(centres: np.ndarray, amounts: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    return abs(amounts - centres * amounts[:, np.array(counts)])


def previewed_terms(
    preview: Preview, starts: Mapping[Sum, int], shares: Mapping[Sum, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and the amounts of the events, in the sums that have a share."""
    channel, count = next(iter(shares)).channel, len(preview.weights)
    terms = [term for term in starts if term.channel == channel]
    positions = np.tile([starts[term] for term in terms], (count, 1))
    amounts = np.zeros(positions.shape)
    for index, term in enumerate(terms):
        if term in shares:
            read = Ingredients.of(term, starts[term], preview.columns.__getitem__)
            positions[:, index], amounts[:, index] = read.placed(np.ones(count))
    return positions, amounts


def emphasise(
    preview: Preview, starts: Mapping[Sum, int], shares: Mapping[Sum, float]
) -> tuple[Emphasis, np.ndarray]:
    """The emphasis that gives each sum its share of `attention`, and its value on the preview."""
    channel, size = next(iter(shares)).channel, sum(term.size for term in starts)
    terms = [term for term in starts if term.channel == channel]
    weights = np.abs(preview.weights) / np.abs(preview.weights).sum()
    positions, amounts = previewed_terms(preview, starts, shares)

    def per_sum(values: np.ndarray) -> np.ndarray:
        return np.bincount(positions.ravel(), (weights[:, None] * values).ravel(), size)

    counts = [terms.index(_count_beside(term, shares)) for term in terms]
    is_centred = np.array(counts) != np.arange(len(terms))
    counted = per_sum(amounts[:, counts] * is_centred)
    centres = _ratio(per_sum(amounts), counted)
    masses = per_sum(_levers(centres[positions], amounts, counts))
    # An f that is constant within a bin leaves only rounding once it is centred.
    masses[masses <= 1e-12 * per_sum(np.abs(amounts))] = 0
    due = np.zeros(size)
    for term, share in shares.items():
        filled = starts[term] + np.flatnonzero(masses[starts[term] :][: term.size])
        due[filled] = (1 - PLAIN_SHARE) * share / max(len(filled), 1)
    count_positions = np.zeros(size, int)
    count_positions[positions] = positions[:, counts]
    varied = np.flatnonzero((counted > 0) & (masses > 0))
    means = Means(
        varied, count_positions[varied], centres[varied], masses[varied] / counted[varied]
    )
    emphasis = Emphasis(1 - due.sum(), counts, centres, _ratio(due, masses), means)
    return emphasis, emphasis(positions, amounts)


def _count_beside(term: Sum, judged: Mapping[Sum, float]) -> Sum:
    if term.of in (None, every_event):
        return term
    counts = (Sum(term.channel, of, term.bins) for of in (None, every_event))
    return next((count for count in counts if count in judged), term)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


EVEN = Emphasis(1.0, [], np.zeros(0), np.zeros(0), Means(*np.zeros((4, 0), int)))
