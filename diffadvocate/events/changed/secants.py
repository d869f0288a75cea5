"""How wide a moving chunk's secants are, and whether its events can be moved as stated."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.events.changed import edges
from diffadvocate.events.changed.chunk import ChangedChunk
from diffadvocate.events.changed.uses import Use
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.stream import Stream
from diffadvocate.events.survey import MOST_CATEGORIES
from diffadvocate.problem.channel import Apply
from diffadvocate.problem.mismodellings.protocol import Change, Mismodelling

# Where no event crosses an edge, a secant over this share of the range is as good as a derivative.
SMOOTH = 0.005
# A secant is halved while more than the first share of some sum's events cross an edge. For less
# noise it is doubled while fewer than the second do, unless they are this many already.
CURVED, STRAIGHT, PLENTY = 0.3, 0.05, 10_000
MOST_HALVINGS, MOST_DOUBLINGS = 12, 5
# A derivative serves if it is within this share of the secant.
AGREEMENT = 0.02


def probe_changes(stream: Stream, sketch: Sequence[Chunk]) -> tuple[set[str], dict[str, list[str]]]:
    """Fill in each channel's strides.

    Returns:
        The channels whose events cross any edge; and each map that moves events, with the
        measurements of its channels that it never moves.
    """
    problem, migrating = stream.problem, set()
    moved: dict[str, set[int]] = defaultdict(set)
    for channel in stream.channels:
        uses = [use for use in problem.applications(channel) if use.map in problem.nonlinear]
        own = [c for c in sketch if c.channel == channel and isinstance(c, ChangedChunk)]
        for index, use in enumerate(uses):
            probe = _Probe(stream, [c for c in own if not c.held_out], index)
            assumed = problem.maps[use.map]
            probe.require_sound(channel, use, assumed)
            for number, width in enumerate(
                np.atleast_1d(np.subtract(*assumed.allowed.range[::-1]))
            ):
                stride = _stride(
                    partial(probe.crossings, number), width, bool(assumed.moved_columns)
                )
                if stride is not None:
                    migrating.add(channel)
                stream.strides[channel][index, number] = stride or SMOOTH * width
                if stride is None and not assumed.allowed.features and probe.is_smooth(number):
                    stream.differentiable[channel].add((index, number))
            moved[use.map] |= probe.moved_sums()
    return migrating, {name: _unmoved(stream, name, starts) for name, starts in moved.items()}


def _unmoved(stream: Stream, name: str, moved: set[int]) -> list[str]:
    if not moved:
        raise InputError(
            f"{name!r} changes no measurement. A column that was worked out beforehand does not "
            "move with its inputs: give cuts, bins and means as functions of the columns that "
            "move. Or too few events lie near the cuts."
        )
    applies = stream.uses(name)
    terms = [(m.name, [stream.starts[term] for term in m.sums]) for m in stream.measurements]
    return [label for label, at in terms if applies[at].any() and moved.isdisjoint(at)]


class _Probe(NamedTuple):
    """One move of one channel, tried on the training events of every process's sketch."""

    stream: Stream
    chunks: Sequence[ChangedChunk]
    move: int

    def over_chunks(
        self, what: str, look: Callable[[ChangedChunk, Use], Any], merge: Callable[[list], Any]
    ) -> Any:
        return self.stream.reducer.merged(
            what, (look(chunk, chunk.uses[self.move]) for chunk in self.chunks), merge
        )

    def require_sound(self, channel: str, use: Apply, assumed: Mismodelling) -> None:
        self.over_chunks("trying no change", lambda _, move: _require_neutral(move), len)
        if not assumed.moved_columns:
            self.over_chunks("trying parameters", lambda _, move: _require_repeatable(move), len)
        if assumed.natural_edges:
            return
        if assumed.moved_columns:
            merge = partial(edges.require_room, channel, use, assumed)
            self.over_chunks("looking for edges", edges.reaches, merge)
        is_starved = self.over_chunks("counting flows", edges.flows, edges.is_starved)
        if is_starved and not self.stream.is_small(channel):
            # A sketch keeps few of the events outside a sum, and may lack those that would come in.
            counts = self.stream.map_chunks("training", self._flows, [channel], keyed=False)
            is_starved = self.stream.reducer.merged("counting all flows", counts, edges.is_starved)
        if is_starved:
            raise edges.no_inflow(channel, use)

    def _flows(self, chunk: Any) -> np.ndarray:
        return edges.flows(chunk, chunk.uses[self.move])

    def crossings(self, number: int, stride: float) -> tuple[int, float]:
        """How many events cross an edge within the secant, and their largest share in any `Sum`."""

        def count(chunk: ChangedChunk, move: Use) -> np.ndarray:
            ends = chunk.ends(self.move, number, chunk.values(None)[self.move], stride)
            lower, upper = (chunk.after([Change(1.0, move.change(end).steps)]) for end in ends)
            # The events in a narrow bin are outside it at both ends.
            return _crossed([lower, chunk, upper])

        crossed, counted = self.over_chunks(f"a stride of {stride:g}", count, sum)
        return int(crossed.max()), float(np.max(crossed / np.maximum(counted, 1)))

    def is_smooth(self, number: int) -> bool:
        return self.over_chunks("differentiating", lambda _, move: _is_smooth(move, number), all)

    def moved_sums(self) -> set[int]:
        """Where those of the channel's sums begin that the move changes."""
        return set(self.over_chunks("trying the ends", _moved_sums, np.concatenate).tolist())


def _moved_sums(chunk: ChangedChunk, move: Use) -> np.ndarray:
    starts = np.array([at for term, at in chunk.starts.items() if term.channel == chunk.channel])
    same = np.ones(len(starts), bool)
    for there in move.mismodelling.allowed.far_ends:
        moved = chunk.after([move.change(there)])
        same &= ((moved.positions == chunk.positions) & (moved.amounts == chunk.amounts)).all(0)
        same &= ~chunk.amounts[moved.weights != chunk.weights].any(axis=0)
    return starts[~same]


def _stride(
    crossings: Callable[[float], tuple[int, float]], width: float, may_widen: bool
) -> float | None:
    stride = width / 2
    count, share = crossings(stride)
    if not count and not crossings(width)[0]:
        return None
    for _ in range(MOST_HALVINGS):
        if share <= CURVED:
            break
        stride /= 2
        count, share = crossings(stride)
    for _ in range(MOST_DOUBLINGS * (may_widen and stride == width / 2)):
        if count >= PLENTY or share > STRAIGHT:
            break
        more, share = crossings(2 * stride)
        # Crossings that do not grow in proportion mean that the secant would be bent.
        if share > CURVED or abs(more - 2 * count) > 0.2 * count + 3 * np.sqrt(more):
            break
        stride, count = 2 * stride, more
    return stride


def _crossed(stages: Sequence[Chunk]) -> np.ndarray:
    """For each `Sum`, how many events cross an edge on the way, and how many count in it."""
    counts = []
    for term in range(len(stages[0].binned)):
        amounts = np.stack([each.amounts[:, term] for each in stages])
        positions = np.stack([each.positions[:, term] for each in stages])
        counted = amounts.any(axis=0)
        is_stepped = len(np.unique(amounts[0, counted][:4096])) <= MOST_CATEGORIES
        states = amounts if is_stepped else amounts == 0
        crossed = counted & ((states != states[0]) | (positions != positions[0])).any(axis=0)
        counts.append((crossed.sum(), counted.sum()))
    return np.transpose(counts)


def _off_centre(move: Use) -> np.ndarray:
    low, high = np.reshape(move.mismodelling.allowed.range, (2, -1))
    return low + 0.618 * (high - low)


def _parts(change: Change) -> list[Any]:
    return [change.factor, *(change.steps[name] for name in sorted(change.steps))]


def _is_smooth(move: Use, number: int) -> bool:
    """Whether JAX's derivative sees what a secant does. It is blind to a threshold that moves."""
    values, (low, high) = _off_centre(move), move.mismodelling.allowed.range
    step = SMOOTH * (high - low) * (np.arange(len(values)) == number)
    if not move.is_in_jax(values) or (slope := move.tangent(values, 2 * step)) is None:
        return False
    lower, upper = (_parts(move.change(values + sign * step)) for sign in (-1, 1))
    return all(
        np.abs(after - before - tangent).sum() <= AGREEMENT * np.abs(after - before).sum()
        for before, after, tangent in zip(lower, upper, _parts(slope), strict=True)
        if np.ndim(after)
    )


def _require_neutral(move: Use) -> None:
    """Shifts are measured from the events as given, so the unchanged values must give those."""
    allowed, name = move.mismodelling.allowed, move.applied.map
    factor, steps = move.change(np.full(len(allowed.indices), allowed.unchanged))
    if not np.allclose(factor, 1, rtol=0, atol=1e-5):
        raise InputError(f"At its `unchanged` value, {name!r} must give the weights a factor of 1.")
    for column, step in steps.items():
        if step.any() and np.abs(step).mean() > 1e-6 * np.abs(move.events[column]).mean():
            raise InputError(
                f"At its `unchanged` value, {name!r} moves {column!r}. A step is what is added to "
                "a column, and not the new value."
            )


def _require_repeatable(move: Use) -> None:
    """A function with random numbers of its own would drown every secant in noise."""
    pairs = zip(*(_parts(move.change(_off_centre(move))) for _ in range(2)), strict=True)
    if not all(np.allclose(a, b, rtol=0, atol=1e-4 * np.abs(a).max()) for a, b in pairs):
        raise InputError(
            f"{move.mismodelling!r} gives two answers for the same parameters. Draw its random "
            "numbers once, and put them among the channel's columns."
        )
