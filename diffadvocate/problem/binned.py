"""A target with bins, as one target for each bin and one for all of them together."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import jax

from diffadvocate.errors import InputError
from diffadvocate.problem.fractions import Solved
from diffadvocate.problem.measurement import Bins, Measurement, Sum, in_bins

# Each bin is a problem of its own.
MOST_TARGET_BINS = 200


def target_axes(target: Measurement) -> tuple[Bins, ...]:
    """The axes of a target that has one value for each of several bins, and else none."""
    axes = {term.bins for term in target.sums if term.size > 1}
    # A fit reads many bins, and gives one number.
    return next(iter(axes)) if len(axes) == 1 and _has_several_values(target) else ()


def _has_several_values(target: Measurement) -> bool:
    if isinstance(target.function, Solved):
        return False
    shapes = [jax.ShapeDtypeStruct((t.size,) if t.bins else (), "float32") for t in target.sums]
    size = jax.eval_shape(lambda *sums: jax.numpy.asarray(target.function(*sums)), *shapes).size
    return size > 1 and size == max(term.size for term in target.sums)


def is_shape(target: Measurement) -> bool:
    """Whether a binned target is relative to its own channel's total."""
    totals = {(term.channel, term.of) for term in target.sums if not term.bins}
    return bool(target_axes(target)) and any(
        t.bins and (t.channel, t.of) in totals for t in target.sums
    )


def whole_target(target: Measurement) -> Measurement:
    """With its bins, if it has any, merged into one."""
    if not (axes := target_axes(target)):
        return target
    spans = [(a.edges[0], a.edges[-1]) if a.edges else (-math.inf, math.inf) for a in axes]
    return _within(target, axes, spans, target.name.removesuffix(in_bins(axes)))


def bin_targets(target: Measurement) -> list[Measurement]:
    """For a target whose bins have their edges."""
    axes, name = target_axes(target), whole_target(target).name
    labels = Sum("", bins=axes).labels()
    if len(labels) > MOST_TARGET_BINS:
        raise InputError(f"The target has {len(labels)} bins; the most is {MOST_TARGET_BINS}.")
    cells = itertools.product(*(_spans(axis.closed_edges().tolist()) for axis in axes))
    pairs = zip(cells, labels, strict=True)
    return [_within(target, axes, spans, f"{name} for {label}") for spans, label in pairs]


def _spans(edges: Sequence[float]) -> list[tuple[float, float]]:
    """A lone bin holds its upper edge, which must stay with the next bin."""
    uppers = [math.nextafter(edge, -math.inf) for edge in edges[1:-1]]
    return list(zip(edges, [*uppers, edges[-1]], strict=False))


def _within(
    target: Measurement, axes: tuple[Bins, ...], spans: Sequence[tuple[float, float]], name: str
) -> Measurement:
    cell = [Bins(axis.of, span) for axis, span in zip(axes, spans, strict=True)]
    sums = [Sum(t.channel, t.of, cell) if t.bins == axes else t for t in target.sums]
    return replace(target, name=name, sums=sums)
