"""The weighted sums Σ u·w·f / Σ u of a sample, their derivatives and their statistical errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.sample import Sample
from diffadvocate.problem.stream import Part, total
from diffadvocate.problem.weighting import Basis, Constant, Shape, Shapes

_CONSTANT = Constant()
# With no more sums than this, dense products are quicker than sparse ones.
FEW_SUMS = 16


def weighted_sums(sample: Sample, part: Part, shapes: Shapes) -> np.ndarray:
    if not sample.has_linear_sums:
        at = sample.agreed(shapes)
        sums = sample.reduce("summing", part, lambda chunk: chunk.under(at).sums(chunk.w(at)))
        return sums / sample.total_weights[part]
    slopes = sum_slopes(sample, part, shapes, {name: [shape] for name, shape in shapes.items()})
    return sums_at_zero(sample, part) + np.sum(list(slopes.values()), axis=0)[:, 0]


def sums_at_zero(sample: Sample, part: Part) -> np.ndarray:
    """Only a channel that applies no map has sums at w = 0."""
    return sample.nominal_sums[part] * (sum(map(sample.uses, sample.problem.maps)) == 0)


def sum_slopes(
    sample: Sample, part: Part, at: Shapes | None, along: Mapping[str, Basis | Sequence[Shape]]
) -> dict[str, np.ndarray]:
    """For each map, the (sums, functions) derivative as each function is added to that map.

    Where no channel applies more than one map, this is the paper's H, whatever `at` is. None
    stands for no mismodelling.
    """
    wanted = [(name, basis) for name, family in along.items() for basis in _bases(family)]
    shares = dict(zip(wanted, _shares(sample, part, at, wanted), strict=True))

    def of_shape(name: str, shape: Shape) -> np.ndarray:
        constant = shape.constant * shares[name, _CONSTANT][:, 0]
        return sum((shares[name, basis] @ c for basis, c in shape.terms), constant)

    return {
        name: np.column_stack([of_shape(name, shape) for shape in family])
        if isinstance(family, Sequence)
        else shares[name, family]
        for name, family in along.items()
    }


def _bases(family: Basis | Sequence[Shape]) -> list[Basis]:
    if not isinstance(family, Sequence):
        return [family]
    return [_CONSTANT, *dict.fromkeys(basis for shape in family for basis, _ in shape.terms)]


def _shares(
    sample: Sample, part: Part, at: Shapes | None, wanted: list[tuple[str, Basis]]
) -> list[np.ndarray]:
    """In one pass at most. Linear sums' shares do not depend on `at`, so the sample keeps them."""

    def from_events(pairs: list[tuple[str, Basis]], at: Shapes | None) -> list[np.ndarray]:
        what = f"slopes along {[basis.size for _, basis in pairs]} functions"
        totals = sample.reduce(what, part, lambda chunk: chunk.all_shares(pairs, at))
        return [each / sample.total_weights[part][:, None] for each in totals]

    if not sample.has_linear_sums:
        return from_events(wanted, at and sample.agreed(at))
    varying = [(name, basis) for name, basis in wanted if basis is not _CONSTANT]
    if new := [pair for pair in varying if part not in sample.shares.get(pair[1], {})]:
        for (_, basis), shares in zip(new, from_events(new, None), strict=True):
            sample.shares.setdefault(basis, {})[part] = shares
    return [
        (sample.unit_sums[part] * sample.uses(name))[:, None]
        if basis is _CONSTANT
        else sample.shares[basis][part]
        for name, basis in wanted
    ]


def shift_covariance(sample: Sample, part: Part, shapes: Shapes) -> np.ndarray:
    """The covariance of all rows' shifts for a fixed w, from the finite number of events.

    The sums with and without w fluctuate together, so a constant w has no error. Channels are
    taken to be independent.
    """
    sums, shapes = weighted_sums(sample, part, shapes), sample.agreed(shapes)
    means, owners = np.r_[sums, sample.nominal_sums[part]], np.tile(sample.sum_channels, 2)

    def scatter(chunk: Chunk) -> np.ndarray:
        """Σ u²(z − mean)(z − mean)ᵀ, where z holds each sum's f·w and then its f."""
        nominal = chunk.plain_terms if sample.unchanged_w(chunk.channel) else chunk.terms(0.0)
        pair = [chunk.under(shapes).terms(chunk.w(shapes)), nominal]
        if len(sums) <= FEW_SUMS:
            both = np.concatenate([each.toarray(order="F").T for each in pair], axis=1).T
            second = both @ both.T
        else:
            both = scipy.sparse.vstack(pair, format="csr")
            second = (both @ both.T).toarray()
        own = means * (owners == chunk.channel)
        cross = np.outer(both @ chunk.counted, own)
        return second - cross - cross.T + chunk.counted @ chunk.counted * np.outer(own, own)

    chunks = [chunk for chunk in sample.sketch if chunk.is_in(part)]
    covariance = sample.cluster.combined(
        f"errors ({part})", lambda: total(map(scatter, chunks)), total
    )
    norm = np.tile(sample.total_weights[part], 2)
    reading = sample.read(part, sums)
    slopes = np.concatenate([reading.shift_slope, reading.nominal_slope], axis=1) / norm
    return slopes @ covariance @ slopes.T


def pull_spread(sample: Sample) -> np.ndarray:
    """For each row, the largest shift that a change of w with a root mean square of 1 can cause.

    The mean is over the events as they are emphasised.
    """

    def squares(chunk: Chunk) -> np.ndarray:
        roots = np.sqrt(np.abs(chunk.weights) / sample.emphasis(chunk))
        rooted = replace(chunk, weights=roots).plain_terms.tocsr()
        return len(chunk.maps) ** 2 * (rooted @ rooted.T).toarray()

    products = sample.reduce("spreads", "training", squares) / sample.total_weights["training"]
    slope = sample.read("training", sample.nominal_sums["training"]).shift_slope
    spread = np.sqrt(np.abs(((slope @ products) * slope).sum(axis=1)))
    return np.where(spread > 0, spread, 1.0)
