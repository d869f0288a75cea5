"""How wide a moving chunk's secants are, and whether its events can be moved as stated."""

from collections.abc import Iterator

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.problem.chunk import Chunk
from diffadvocate.problem.moves import Change, Move
from diffadvocate.problem.moving import MovingChunk
from diffadvocate.problem.shifts import Shift
from diffadvocate.problem.survey import MOST_CATEGORIES

# Where no event crosses an edge, a secant over this share of the range is as good as a derivative.
SMOOTH = 0.005
# A secant is halved while more than the first share of some sum's events cross an edge. For less
# noise it is doubled while fewer than the second do, unless they are this many already.
CURVED, STRAIGHT, PLENTY = 0.3, 0.05, 10_000
MOST_HALVINGS, MOST_DOUBLINGS = 12, 5
# An edge is abrupt if the outermost stretch, this share of the spread, is as dense as the second
# share of the average density.
STRETCH, DENSE = 0.02, 0.05


def set_strides(chunk: MovingChunk) -> bool:
    """Fill in the strides of the chunk's channel. Returns whether events cross any edge."""
    migrates = False
    for index, move in enumerate(chunk.moves):
        _require_repeatable(move)
        if isinstance(move.assumed, Shift) and not move.assumed.natural_edges:
            _require_room(chunk, move)
        for number, width in enumerate(np.atleast_1d(np.subtract(*move.assumed.range[::-1]))):
            stride = _stride(chunk, index, number, width)
            migrates |= stride is not None
            chunk.strides[index, number] = stride or SMOOTH * width
    return migrates


def moved_sums(chunk: MovingChunk) -> Iterator[tuple[str, set[int]]]:
    """For each move, where those of the channel's sums begin that it changes."""
    starts = np.array([at for term, at in chunk.starts.items() if term.channel == chunk.channel])
    for move in chunk.moves:
        same = np.ones(len(starts), bool)
        # Unequal steps, so that the parameters' effects cannot cancel.
        shares = np.linspace(1, 0.6, len(move.assumed.indices))
        for end in move.assumed.range:
            there = move.assumed.unchanged + shares * (end - move.assumed.unchanged)
            moved = chunk.after([move.change(there)])
            same &= ((moved.positions == chunk.positions) & (moved.amounts == chunk.amounts)).all(0)
            same &= ~chunk.amounts[moved.weights != chunk.weights].any(axis=0)
        yield move.use.map, set(starts[~same].tolist())


def _stride(chunk: MovingChunk, index: int, number: int, width: float) -> float | None:
    move, values = chunk.moves[index], chunk.values(None)[index]

    def crossings(stride: float) -> tuple[int, float]:
        ends = chunk.ends(index, number, values, stride)
        return _crossings(*(chunk.after([Change(move.change(end).columns)]) for end in ends))

    stride = width / 2
    count, share = crossings(stride)
    if not count and not crossings(width)[0]:
        return None
    for _ in range(MOST_HALVINGS):
        if share <= CURVED:
            break
        stride /= 2
        count, share = crossings(stride)
    for _ in range(MOST_DOUBLINGS * (isinstance(move.assumed, Shift) and stride == width / 2)):
        if count >= PLENTY or share > STRAIGHT:
            break
        more, share = crossings(2 * stride)
        # Crossings that do not grow in proportion mean that the secant would be bent.
        if share > CURVED or abs(more - 2 * count) > 0.2 * count + 3 * np.sqrt(more):
            break
        stride, count = 2 * stride, more
    return stride


def _crossings(lower: Chunk, upper: Chunk) -> tuple[int, float]:
    """How many events cross an edge between the two, and their largest share in any `Sum`."""
    counts, shares = [], []
    for term, (before, after) in enumerate(zip(lower.amounts.T, upper.amounts.T, strict=True)):
        counted = (before != 0) | (after != 0)
        is_stepped = len(np.unique(before[counted][:4096])) <= MOST_CATEGORIES
        jumps = before != after if is_stepped else (before == 0) != (after == 0)
        crossed = counted & (jumps | (lower.positions[:, term] != upper.positions[:, term]))
        counts.append(int(crossed.sum()))
        shares.append(counts[-1] / max(int(counted.sum()), 1))
    return max(counts), max(shares)


def _require_repeatable(move: Move) -> None:
    """A function with random numbers of its own would drown every secant in noise."""
    if isinstance(move.assumed, Shift):
        return
    low, high = np.array(move.assumed.range)
    first, second = (move.change(low + 0.618 * (high - low)) for _ in range(2))
    pairs = [
        (first.factor, second.factor),
        *((first.columns[c], second.columns[c]) for c in first.columns),
    ]
    if not all(np.allclose(a, b, rtol=0, atol=1e-4 * np.abs(a).max()) for a, b in pairs):
        raise InputError(
            f"{move.assumed!r} gives two answers for the same parameters. Draw its random numbers "
            "once, and put them among the channel's columns."
        )


def _require_room(chunk: MovingChunk, move: Move) -> None:
    """Events that an earlier cut removed cannot migrate in, and the bias would be wrong."""
    measured = (chunk.amounts != 0).any(axis=1)
    for name, lever in move.levers.items():
        values = move.seen[name]
        low, high = np.quantile(values, [0.16, 0.84])
        reach = np.abs(lever) * max(np.abs(move.assumed.range))
        for edge in (values.min(), values.max()):
            distances = np.abs(values - edge)
            stretch = STRETCH * (high - low)
            is_abrupt = np.count_nonzero(distances <= stretch) > DENSE * STRETCH * len(values) + 10
            # A scale leaves an edge at zero where it is.
            moves_edge = np.median(reach[distances <= stretch]) > 0.1 * np.median(reach)
            if is_abrupt and moves_edge and (measured & (distances <= reach)).any():
                raise InputError(
                    f"In channel {chunk.channel!r}, {move.use.column(name)!r} ends abruptly at "
                    f"{edge:.6g}, so no event could migrate in from beyond. Pass events from a "
                    "looser selection, with the real one as the channel's `cut`. If the edge is "
                    f"not from a cut, give {move.use.map!r} natural_edges=True."
                )
