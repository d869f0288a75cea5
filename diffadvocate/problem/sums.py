"""The weighted sums Σ u·w·f / Σ u of a sample, their derivatives and their statistical errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.sample import Part, Sample
from diffadvocate.problem.weighting import Basis, Shape, Shapes


def weighted_sums(sample: Sample, part: Part, shapes: Shapes) -> np.ndarray:
    total = sample.reduce(part, lambda chunk: chunk.plain_terms @ chunk.w(shapes))
    return total / sample.total_weights[part]


def sum_slopes(
    sample: Sample, part: Part, at: Shapes, along: Mapping[str, Basis | Sequence[Shape]]
) -> dict[str, np.ndarray]:
    """For each map, the (sums, functions) derivative as each function is added to that map.

    Where no channel applies more than one map, this is the paper's H, whatever `at` is.
    """

    def functions(chunk: Chunk, application: int) -> np.ndarray:
        family = along[chunk.maps[application]]
        if isinstance(family, Sequence):
            return np.stack([chunk.factor(shape, application) for shape in family]).T
        return chunk.matrix(family, application)

    def of_chunk(chunk: Chunk) -> dict[str, np.ndarray]:
        slopes = dict.fromkeys(along, np.zeros((chunk.sum_count, 1)))
        for application, name in enumerate(chunk.maps):
            alone = len(chunk.maps) == 1
            terms = chunk.plain_terms if alone else chunk.terms(chunk.w(at, without=application))
            slopes[name] = slopes[name] + _product(terms, functions(chunk, application))
        return slopes

    totals = sample.reduce(part, of_chunk)
    # A map that only unmeasured channels apply has met no event to give it its width.
    widths = {n: len(f) if isinstance(f, Sequence) else f.size for n, f in along.items()}
    norm = sample.total_weights[part][:, None]
    return {name: totals[name] / norm * np.ones(widths[name]) for name in along}


def _product(terms: scipy.sparse.csc_array, functions: np.ndarray) -> np.ndarray:
    if not scipy.sparse.issparse(functions):
        return terms @ functions
    return (terms.tocsr() @ functions).toarray()


def shift_covariance(sample: Sample, part: Part, shapes: Shapes) -> np.ndarray:
    """The covariance of all rows' shifts for a fixed w, from the finite number of events.

    The sums with and without w fluctuate together, so a constant w has no error. Channels are
    taken to be independent.
    """

    def moments(chunk: Chunk) -> tuple[np.ndarray, ...]:
        both = scipy.sparse.vstack([chunk.terms(chunk.w(shapes)), chunk.plain_terms], format="csr")
        owned = np.tile(np.array(sample.sum_channels) == chunk.channel, 2)
        first = both @ np.ones(len(chunk.weights))
        squares = owned * np.square(chunk.weights).sum()
        return first, both @ chunk.weights, (both @ both.T).toarray(), squares

    first, with_weight, second, squares = sample.reduce(part, moments)
    norm = np.tile(sample.total_weights[part], 2)
    means = first / norm
    owners = np.tile(sample.sum_channels, 2)
    cross = np.outer(with_weight, means)
    centred = second - cross - cross.T + np.outer(squares * means, means)
    covariance = centred * (owners[:, None] == owners) / np.outer(norm, norm)
    reading = sample.read(part, means[: len(sample.sum_channels)])
    slopes = np.concatenate([reading.shift_slope, reading.nominal_slope], axis=1)
    return slopes @ covariance @ slopes.T


def pull_spread(sample: Sample) -> np.ndarray:
    """For each row, the largest shift that a change of w with a root mean square of 1 can cause."""

    def squares(chunk: Chunk) -> np.ndarray:
        rooted = replace(chunk, weights=np.sqrt(np.abs(chunk.weights))).plain_terms.tocsr()
        return len(chunk.maps) ** 2 * (rooted @ rooted.T).toarray()

    products = sample.reduce("training", squares) / sample.total_weights["training"]
    slope = sample.read("training", sample.nominal_sums["training"]).shift_slope
    spread = np.sqrt(np.abs(((slope @ products) * slope).sum(axis=1)))
    return np.where(spread > 0, spread, 1.0)
