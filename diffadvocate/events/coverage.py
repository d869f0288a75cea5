"""How well a map's measured table covers the objects that the map meets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.wording import listed
from diffadvocate.errors import InputError
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.survey import Distribution, pooled
from diffadvocate.problem.channel import Events
from diffadvocate.problem.objects import objects_of
from diffadvocate.problem.problem import Problem

MOST_OUTSIDE = 0.9
# MeV beside GeV is a factor of 1,000.
SUSPECT_SCALE_RATIO = 50

Spreads = Mapping[str, Sequence[tuple[str, Distribution]]]
"""For each axis of a table, the channel and the distribution of each use of its map."""


class Coverage(NamedTuple):
    """Numbers of one channel's objects."""

    objects: int
    outside: int
    in_empty_bins: int
    in_open_bins: int
    """Those with an infinite edge, which say nothing without a calibration."""
    outside_by_axis: Sequence[int]


def table_coverage(
    problem: Problem, name: str, spreads: Spreads, reducer: Reducer
) -> dict[str, Coverage]:
    """For each channel that applies that map. A table that cannot be meant is refused."""
    table = problem.tables[name]
    spreads = {a: [p for p in own if not problem.is_exact(p[0])] for a, own in spreads.items()}
    channels = dict.fromkeys(channel for own in spreads.values() for channel, _ in own)
    found = {channel: _counted(problem, name, channel, reducer) for channel in channels}
    # A calibration lies within its own table, and must not hide that the other channels do not.
    groups = (
        [c for c in found if c != table.calibration],
        [c for c in found if c == table.calibration],
    )
    for index, (axis, edges) in enumerate(table.edges.items()):
        for group in groups:
            outside = sum(found[channel].outside_by_axis[index] for channel in group)
            objects = sum(found[channel].objects for channel in group)
            if outside > MOST_OUTSIDE * objects:
                cause = f"{outside / objects:.0%} of the objects lie outside it on that axis"
                raise _misfit(name, axis, edges, [p for p in spreads[axis] if p[0] in group], cause)
        for channel in channels:
            _require_same_unit(name, axis, edges, [p for p in spreads[axis] if p[0] == channel])
    for channel, each in found.items():
        if each.outside and table.outside is None and name in problem.tables_in_weights(channel):
            raise InputError(
                f"The table of {name!r} is in the weights of {channel!r}, but {each.outside:,} of "
                "its objects lie outside the edges. Say what the weights hold for those: "
                'outside="nearest" for the value of the nearest bin, or outside="one".'
            )
    return found


def coverage_notes(name: str, by_channel: Mapping[str, Coverage]) -> Iterator[str]:
    for channel, each in by_channel.items():
        places = {
            "outside the table": each.outside,
            "in empty bins": each.in_empty_bins,
            "in bins with an infinite edge": each.in_open_bins,
        }
        if parts := [f"{count:,} {place}" for place, count in places.items() if count]:
            yield (
                f"The table of {name!r} says nothing of {sum(places.values()):,} of the "
                f"{each.objects:,} objects in {channel!r}: {listed(parts)}. They are left to the "
                "range and slopes."
            )


def _counted(problem: Problem, name: str, channel: str, reducer: Reducer) -> Coverage:
    table, uses = problem.tables[name], problem.applications(channel)
    is_open = table.is_filled & ~table.is_bounded & (table.calibration is None)
    # Events that fail the cut may come to pass it once they are moved.
    are_moved = any(use.map in problem.nonlinear for use in uses)

    def count(events: Events) -> np.ndarray:
        counts = np.zeros(4 + len(table.edges), int)
        for use in (use for use in uses if use.map == name):
            owners, columns = objects_of(events, use, list(table.edges))
            columns = [each[events.passed[owners] | are_moved] for each in columns]
            cells = table.cells(dict(zip(table.edges, columns, strict=True)))
            inside, pairs = cells[cells >= 0], zip(columns, table.edges.values(), strict=True)
            flags = [cells < 0, ~table.is_filled.flat[inside], is_open.flat[inside]]
            flags += [(values < edges[0]) | (values > edges[-1]) for values, edges in pairs]
            counts += [len(cells), *map(np.count_nonzero, flags)]
        return counts

    counts = threaded_map(count, problem.channels[channel].slices(channel))
    total = reducer.total(f"placing {channel!r} in the table of {name!r}", counts).tolist()
    objects, outside, in_empty_bins, in_open_bins, *by_axis = total
    return Coverage(objects, outside, in_empty_bins, in_open_bins, by_axis)


def _require_same_unit(
    name: str, axis: str, edges: np.ndarray, parts: Sequence[tuple[str, Distribution]]
) -> None:
    """An edge at 0 or at infinity lets a table in another unit take in every object."""
    sizes = np.abs(edges[np.isfinite(edges) & (edges != 0)])
    magnitude = max(part.magnitude for _, part in parts)
    if not (sizes.size and magnitude):
        return
    if magnitude > SUSPECT_SCALE_RATIO * sizes.max():
        cause = f"the objects are over {SUSPECT_SCALE_RATIO} times beyond its last finite edge"
        raise _misfit(name, axis, edges, parts, cause)
    # A single bin may end at a large number that stands for infinity.
    if len(edges) > 2 and magnitude * SUSPECT_SCALE_RATIO < sizes.min():
        cause = f"the objects are over {SUSPECT_SCALE_RATIO} times under its edges other than 0"
        raise _misfit(name, axis, edges, parts, cause)


def _misfit(
    name: str, axis: str, edges: np.ndarray, parts: Sequence[tuple[str, Distribution]], cause: str
) -> InputError:
    spread, channels = pooled([part for _, part in parts]), dict.fromkeys(repr(c) for c, _ in parts)
    shown = [f"{edge:g}" for edge in edges]
    shown = shown if len(shown) <= 8 else [*shown[:4], "…", *shown[-3:]]
    return InputError(
        f"The table of {name!r} does not fit the feature {axis!r}: {cause}. In "
        f"{listed(list(channels))} the feature runs from {spread.low:.4g} to {spread.high:.4g}, "
        f"and the table's edges are [{', '.join(shown)}]. Are the table's axes in another order, "
        "or in another unit, such as MeV for GeV?"
    )
