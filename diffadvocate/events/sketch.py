"""A sketch is the chunks that give sums of u², though not of u, without a pass.

It holds all of a small channel. Of a large one it holds the winners of a lottery, which favours
the events that bear on the measurements.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from diffadvocate.events.changed.chunk import ChangedChunk
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.stream import Part, Stream
from diffadvocate.problem.weighting import Shapes

# Of a channel that is not in memory, about this many events are kept to work out errors from.
SKETCH_EVENTS = 200_000

Odds = tuple[float, Callable[[np.ndarray, np.ndarray], np.ndarray]]
"""The arguments of `Chunk.lottery`."""


def odds(stream: Stream, chunk: Chunk) -> Odds:
    seen, emphasis = stream.surveys[chunk.channel], stream.emphasis(chunk.channel)
    typical = seen.absolute_weight / SKETCH_EVENTS
    if not isinstance(chunk, ChangedChunk) or seen.size == seen.rows:
        return typical, emphasis
    # However tight the cut, those that fail it must not outnumber those that pass.
    damping = np.where(chunk.events.passed, 1, seen.size / seen.rows)
    return typical, lambda *terms: damping * emphasis(*terms)


def joined(chunks: Iterable[Chunk]) -> list[Chunk]:
    """One chunk for each channel, half and pattern of maps."""
    alike: dict[tuple, list[Chunk]] = defaultdict(list)
    # Of a rare multiplicity, the lottery may keep nothing.
    for chunk in (each for each in chunks if len(each.weights)):
        alike[chunk.channel, chunk.held_out, chunk.maps].append(chunk)
    return [first.joined(rest) if rest else first for first, *rest in alike.values()]


def with_newcomers(
    stream: Stream, part: Part, channel: str, shapes: Shapes, growth: float
) -> list[Chunk]:
    """A large channel's sketch, drawn again to favour the events that `shapes` move into a sum.

    Args:
        growth: the largest factor by which they raise a sum. It keeps the sketch from growing too.
    """
    return joined(stream.map_chunks(part, partial(_redrawn, stream, shapes, growth), [channel]))


def _redrawn(stream: Stream, shapes: Shapes, growth: float, chunk: Chunk) -> Chunk:
    typical, before = odds(stream, chunk)
    moved = chunk.under(shapes)
    after = moved.amounts.any(axis=1) * stream.emphasis(chunk.channel)(
        moved.positions, moved.amounts
    )
    return chunk.thinned(
        *chunk.lottery(typical, lambda *terms: np.maximum(before(*terms), after / growth))
    )
