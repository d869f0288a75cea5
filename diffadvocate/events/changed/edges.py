"""Samples that an earlier cut has starved: no event can migrate in, so a bias is too small."""

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.events.changed.chunk import ChangedChunk
from diffadvocate.events.changed.uses import Use
from diffadvocate.problem.channel import Apply
from diffadvocate.problem.mismodellings.protocol import Change, Mismodelling

# An edge is abrupt if the outermost stretch, this share of the spread, is as dense as the second
# share of the average density.
STRETCH, DENSE = 0.02, 0.05
HALVINGS = 16
# A flow is judged at the shortest step that moves the first number of events, and never on fewer
# than the second.
AMPLE, FEWEST = 100, 20


def flows(chunk: ChangedChunk, move: Use) -> np.ndarray:
    """For ever shorter steps: the events that leave each `Sum`, and that the opposite step adds.

    Its axes are the halvings, leaving or entering, the steps' directions, and the sums.
    """
    counts = np.zeros((HALVINGS, 2, 2, 2, chunk.amounts.shape[1]), int)
    for end, values in enumerate(move.mismodelling.allowed.far_ends):
        steps, rest = move.change(values).steps, chunk
        for halving in range(HALVINGS if steps else 0):
            before = rest.amounts != 0
            factors = 0.5**halving * np.array([1, -1])
            changes = (
                Change(1.0, {name: f * step for name, step in steps.items()}) for f in factors
            )
            with np.errstate(all="ignore"):
                after = np.stack([rest.after([each]).amounts != 0 for each in changes])
            counts[halving, :, end] = (before & ~after).sum(1), (~before & after)[::-1].sum(1)
            rows = np.flatnonzero((before != after).any(axis=(0, 2)))
            if not rows.size:
                break
            # A step that empties a window may also carry events right over it.
            if (2 * counts[halving, 0, end] > (chunk.amounts != 0).sum(0)).any():
                continue
            steps, rest = {name: step[rows] for name, step in steps.items()}, rest.taken(rows)
    return counts.reshape(HALVINGS, 2, -1)


def is_starved(counts: list[np.ndarray]) -> bool:
    """Where the density runs on across an edge, a short step back adds what a step forth takes."""
    for leaving, entering in np.sum(counts, axis=0).T:
        at = min(max(int(np.count_nonzero(leaving >= AMPLE)) - 1, 0), HALVINGS - 2)
        # A tail's flow falls faster than the step does, and a discrete column's falls in jumps.
        is_even = 0.3 * leaving[at] < leaving[at + 1] < 0.75 * leaving[at]
        if leaving[at] >= FEWEST and is_even and not entering[at]:
            return True
    return False


def no_inflow(channel: str, use: Apply) -> InputError:
    return InputError(
        f"In channel {channel!r}, {use.map!r} moves events out of a cut or a bin, but none "
        f"could come in: the sample ends abruptly there. {_cure(use)}"
    )


def _cure(use: Apply) -> str:
    return (
        "Pass events from a looser selection, with the real one as the channel's `cut`. If the "
        f"edge is not from a cut, give {use.map!r} natural_edges=True."
    )


def reaches(chunk: ChangedChunk, move: Use) -> np.ndarray:
    """For each moved column: its values, how far they can move, and which events are measured.

    Last comes the number of events that each stands for, since a sketch is not thinned evenly.
    """
    measured = (chunk.amounts != 0).any(axis=1)
    counts = np.ones(len(measured)) / chunk.chances
    assumed = move.mismodelling
    steps = move.change(np.array([np.abs(assumed.allowed.range).max()])).steps
    columns = [
        (move.seen[name], steps[move.applied.column(name)]) for name in assumed.moved_columns
    ]
    return np.array([(values, np.abs(step), measured, counts) for values, step in columns])


def require_room(channel: str, use: Apply, assumed: Mismodelling, parts: list[np.ndarray]) -> None:
    """Refuse a moved column that ends abruptly within reach of the measured events."""
    columns = zip(assumed.moved_columns, np.concatenate(parts, axis=2), strict=True)
    for name, (values, reach, measured, counts) in columns:
        low, high = np.quantile(values, [0.16, 0.84], weights=counts, method="inverted_cdf")
        for edge in (values.min(), values.max()):
            distances = np.abs(values - edge)
            stretch = STRETCH * (high - low)
            outermost = counts[distances <= stretch]
            is_abrupt = outermost.sum() > DENSE * STRETCH * counts.sum() + 10 * outermost.mean()
            # A scale leaves an edge at zero where it is.
            moves_edge = np.median(reach[distances <= stretch]) > 0.1 * np.median(reach)
            if is_abrupt and moves_edge and measured[distances <= reach].any():
                raise InputError(
                    f"In channel {channel!r}, {use.column(name)!r} ends abruptly at "
                    f"{edge:.6g}, so no event could migrate in from beyond. {_cure(use)}"
                )
