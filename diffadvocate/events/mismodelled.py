"""A channel's events as they would be in data, under a worst case of any kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffadvocate.errors import unknown_name
from diffadvocate.events.changed.uses import Use, changed
from diffadvocate.events.reducer import Reducer
from diffadvocate.problem.channel import Channel
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.weighting import Weighting


def mismodelled(
    problem: Problem, w: Weighting, channel: str, columns: Sequence[str] | None = None
) -> Channel:
    """Give a channel's events as data would have them under a worst case.

    Run your own analysis on the result to confirm that worst case.

    Args:
        problem: the problem that was bounded.
        w: a worst case of this problem, such as `result.up.w`.
        channel: the channel's name.
        columns: those to return; by default all that the channel shares with its backgrounds.

    Returns:
        A `Channel` whose `columns` and `weights` are those of the selected events, moved,
        reweighted and joined by any hidden background. On a cluster they are this process's share.
    """
    if channel not in problem.channels:
        raise unknown_name("channel", channel, problem.channels)
    problem.require_own(w)
    names = [channel, *(name for name, host in problem.backgrounds.items() if host == channel)]
    if columns is None:
        owned = [problem.channels[name].names for name in names]
        columns = [column for column in owned[0] if all(column in each for each in owned)]
    from diffadvocate.problem.lists import end_to_end

    parts = [_selected(problem, w, name, columns) for name in names]
    own = np.array([total for *_, total in parts])
    totals = Reducer(problem).total(f"mismodelling {channel!r}", [own])
    return Channel(
        {column: end_to_end([part[0][column] for part in parts]) for column in columns},
        np.concatenate(
            [part[1] * totals[0] / total for part, total in zip(parts, totals, strict=True)]
        ),
    )


def _selected(
    problem: Problem, w: Weighting, name: str, columns: Sequence[str]
) -> tuple[dict[str, Any], np.ndarray, float]:
    """The columns and weights under w, and Σu without it."""
    from diffadvocate.problem.lists import WithLists, end_to_end, is_lists

    total, tables = 0.0, problem.tables_in_weights(name)
    parts: list[Any] = []
    for events in problem.channels[name].slices(name):
        weights, changes = events.weights, []
        total += weights @ events.passed
        for use in problem.applications(name):
            if use.map in problem.nonlinear:
                move = Use(use, problem.maps[use.map], events, w.spellings.get(use.map, ()))
                changes.append(move.change(w.shapes[use.map](move.inputs)))
                weights = weights * changes[-1].factor
            else:
                weights = weights * w.factor(use, events, tables.get(use.map))
        moved, read = changed(events, changes), WithLists(events)
        passed = moved.passed
        values = [read[c] if is_lists(read[c]) else moved[c] for c in columns]
        parts.append([each[passed] for each in (weights, *values)])
    weights, *values = map(
        end_to_end, zip(*parts or [np.empty((1 + len(columns), 0))], strict=True)
    )
    return dict(zip(columns, values, strict=True)), weights, total
