"""The errors of the shifts under a fixed w, from the finite number of simulated events."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from diffadvocate.events.chunk import Chunk
from diffadvocate.events.influence import Influence
from diffadvocate.events.sample import Sample
from diffadvocate.events.stream import Part
from diffadvocate.events.sums import weighted_sums
from diffadvocate.events.terms import sparse_terms
from diffadvocate.problem.weighting import Shapes

# Edgeworth's series moves a studentised mean's quantile z by (2z² + 1)/6 times the skewness. This
# is that as a share of z = 2.
PER_SKEWNESS = 0.75
# A channel whose largest term is under this share of the error cannot spoil it.
NEGLIGIBLE = 1e-3
VERY_LARGEST = 30


class Noise:
    """The sums with and without w fluctuate together, so a constant w has no error."""

    def __init__(self, sample: Sample, part: Part, shapes: Shapes) -> None:
        sums, self.shapes = weighted_sums(sample, part, shapes), sample.agreed(shapes)
        self.sample, self.part, self.sums, norm = sample, part, sums, sample.total_weights[part]
        reading = sample.read(part, sums)
        by_sums, by_nominal = reading.shift_slope / norm, reading.nominal_slope / norm
        # An observed value is compared with the prediction itself, and not with its shift.
        is_observed, is_counted = sample.observed_rows
        by_nominal[is_observed] = 0
        owners = np.array(sample.sum_channels)[:, None] == np.array(sample.channels)
        by_weight = -by_sums @ (sums[:, None] * owners)
        by_weight -= by_nominal @ (sample.nominal_sums[part][:, None] * owners)
        by_weight[is_counted] = 0
        self.slopes = [by_sums, by_nominal, by_weight]
        if combination := sample.combination:
            rows = sample.rows[len(sample.problem.checks)]
            for each in self.slopes:
                each[rows] = combination.weights @ each[: rows.start]
        sketch = sample.sketch_under(part, self.shapes, sums)
        self.chunks = [
            (c, self._terms(c)) for c in sketch if not sample.problem.is_exact(c.channel)
        ]

    def covariance(self) -> np.ndarray:
        """Of all the rows' shifts."""
        return self._covariance(Influence(self.slopes), len(self.slopes[0]))

    def error(self, response: np.ndarray) -> tuple[float, str | None]:
        """Of `response` @ shifts, with room for weights larger than any that were drawn.

        Beyond the largest of them, a tail of Pareto index k holds 1/(1 − 2k) times its square. From
        k = ½ the error is infinite, and the channel to blame comes with it.
        """
        used = np.flatnonzero(response)
        slopes = [response[used][None] @ each[used] for each in self.slopes]
        joint = self._covariance(Influence(slopes), 1)[0, 0] if self.sample.identities else None

        def tails() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
            for chunk, terms in self.chunks:
                z = sum(slope[0] @ each for slope, each in zip(slopes, terms, strict=True))
                roots = np.sqrt(chunk.chances)
                yield chunk.channel, *_tail(z * roots, abs(chunk.counted) * roots, chunk.chances)

        def widened(parts: list[Any]) -> tuple[float, str | None]:
            variance = sum(part[1][3] for part in parts) if joint is None else max(joint, 0)
            total, cubes = variance, 0.0
            for name in dict.fromkeys(part[0] for part in parts):
                moments = np.array([part[1] for part in parts if part[0] == name])
                weights = np.concatenate([part[2] for part in parts if part[0] == name])
                if (largest := moments[:, 0].max()) <= NEGLIGIBLE * math.sqrt(variance) + 1e-13:
                    continue
                if (index := _tail_index(weights, moments[:, 2].sum())) >= 0.5:
                    return math.inf, name
                total, cubes = total + largest**2 / (1 - 2 * index), cubes + moments[:, 1].sum()
            return math.sqrt(total) * (1 + PER_SKEWNESS * abs(cubes) / (total or 1) ** 1.5), None

        error, culprit = self.sample.reducer.merged(f"tails ({self.part})", tails(), widened)
        return float(error), culprit

    def _terms(self, chunk: Chunk) -> list[scipy.sparse.csc_array]:
        sample, shapes = self.sample, self.shapes
        nominal = chunk.by_event(sample.unchanged_w(chunk.channel) * chunk.nominal_w)
        own = np.full((len(chunk.weights), 1), sample.channels.index(chunk.channel), np.int32)
        weights = sparse_terms(own, chunk.counted[:, None], len(sample.channels))
        return [chunk.under(shapes).by_event(chunk.w(shapes)), nominal, weights]

    def _covariance(self, influence: Influence, rows: int) -> np.ndarray:
        reducer, sharing = self.sample.reducer, self.sample.identities
        alone = (influence.products(t) for chunk, t in self.chunks if chunk.channel not in sharing)
        covariance = reducer.total(
            f"errors ({self.part})", itertools.chain([np.zeros((rows, rows))], alone)
        )
        if not sharing.keys() & set(self.sample.channels):
            return covariance
        shared = (
            (chunk.keys, chunk.chances + 0 * chunk.weights, [_plain(each) for each in terms])
            for chunk, terms in self.chunks
            if chunk.channel in sharing
        )
        what = f"errors of shared events ({self.part})"
        return covariance + reducer.merged(what, shared, lambda all: _by_identity(influence, all))


def _plain(terms: scipy.sparse.csc_array) -> tuple[Any, ...]:
    """In a form that can travel between processes."""
    return (terms.data, terms.indices, terms.indptr), terms.shape


def _by_identity(influence: Influence, parts: Sequence[Any]) -> np.ndarray:
    """Σ z·zᵀ, where the z of one event in several channels add up before they are squared.

    Thinned channels draw an event by one key, so two keep it together with the lesser chance. With
    its chances in falling order, each is a layer in which the channels down to that one hold it.
    """
    keys, chances = (np.concatenate([part[n] for part in parts]) for n in (0, 1))
    terms = [
        scipy.sparse.hstack([scipy.sparse.csc_array(*each) for each in kind], format="csc")
        for kind in zip(*(part[2] for part in parts), strict=True)
    ]
    order = np.lexsort([-chances, keys])
    keys, chances = keys[order], chances[order]
    is_first = np.r_[True, keys[1:] != keys[:-1]]
    firsts = np.maximum.accumulate(np.arange(len(keys)) * is_first)
    next_chances = np.where(np.roll(is_first, -1), np.inf, np.roll(chances, -1))
    layers, covariance = 1 / chances - 1 / next_chances, 0.0
    for sign in (1, -1):
        if (lasts := np.flatnonzero(sign * layers > 0)).size:
            ends = np.cumsum(np.r_[0, lasts - firsts[lasts] + 1])
            members = np.arange(ends[-1]) + np.repeat(firsts[lasts] - ends[:-1], np.diff(ends))
            scales = np.sqrt(chances[members] * np.repeat(sign * layers[lasts], np.diff(ends)))
            joining = scipy.sparse.csc_array(
                (scales, order[members], ends), (len(keys), len(lasts))
            )
            covariance += sign * influence.joined_products(terms, joining)
    return np.asarray(covariance)


def _tail(z: np.ndarray, weights: np.ndarray, chances: Any) -> tuple[np.ndarray, np.ndarray]:
    """The largest |z|, Σz³, the number of events that have a say and Σz²; and their largest |u|."""
    levers = abs(z) / np.where(weights > 0, weights, np.inf)
    has_say = levers > 1e-9 * levers.max(initial=0)
    count, squares = np.sum(has_say / chances), z * z / chances
    moments = np.array([abs(z).max(initial=0), squares @ z, count, squares.sum()])
    weights, most = weights[has_say], _tail_size(8 * count) + 1
    return moments, np.partition(weights, -most)[-most:] if most < len(weights) else weights


def _tail_size(events: float) -> int:
    """As Pareto-smoothed importance sampling has it (Vehtari et al., 2024)."""
    return int(min(events / 5, 3 * math.sqrt(events)))


def _tail_index(weights: np.ndarray, events: float) -> float:
    """Hill's estimate of the k for which the share of weights above u falls as u^(−1/k).

    Samples that were merged with unequal weights have a step and no tail. The very largest weights
    show that, so their own estimate, at its upper limit, is a ceiling.
    """
    ordered = np.sort(weights)

    def hill(count: int) -> float:
        largest = ordered[-count - 1 :]
        return float(np.log(largest[1:] / largest[0]).mean()) if len(largest) > 1 else 0.0

    return min(hill(_tail_size(events)), hill(VERY_LARGEST) / (1 - 3 / math.sqrt(VERY_LARGEST)))
