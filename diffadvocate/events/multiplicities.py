"""Channels whose events have different numbers of objects: their survey, and their chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffadvocate._util.parallel import threaded_map
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.survey import Distribution, Look, Preview, joined_looks, look_at
from diffadvocate.problem.channel import Apply, Events, Quantity
from diffadvocate.problem.objects import Objects, objects_of
from diffadvocate.problem.problem import Problem

Pattern = tuple[str, ...]
"""The maps that act on an event, each as often as it does so, in a fixed order."""


class ObjectSurvey(NamedTuple):
    """Of the objects that one use with `each` meets in the selected events."""

    distributions: dict[str, Distribution]
    """For each feature."""
    features: dict[str, np.ndarray]
    """Of the objects or, if they are many, a random share."""
    events: Preview
    """The event of each of those."""


def pattern_counts(
    problem: Problem, channel: str, selected: int, reducer: Reducer
) -> dict[Pattern, int]:
    """How many of the `selected` events of all processes have each pattern."""
    uses = problem.applications(channel)
    fixed = [use.map for use in uses if use.each is None]
    if not (varying := problem.for_each(channel)):
        return {tuple(sorted(fixed)): selected}

    def count(events: Events) -> np.ndarray:
        objects = [objects_of(events, use, problem.allowed[use.map].features) for use in varying]
        counts = np.column_stack([each.counts(events.size) for each in objects])[events.passed]
        return np.array([[len(rows), *counts[rows[0]]] for rows in _alike(counts)], int)

    tallies = threaded_map(count, problem.channels[channel].slices(channel))
    patterns: Counter[Pattern] = Counter()
    for tally in reducer.merged(f"counting the objects of {channel!r}", tallies, list):
        for size, *counts in tally.tolist():
            pairs = zip(varying, counts, strict=True)
            patterns[tuple(sorted([*fixed, *(use.map for use, n in pairs for _ in range(n))]))] += (
                size
            )
    return dict(sorted(patterns.items()))


def survey_objects(
    problem: Problem, channel: str, use: Apply, previewed: Sequence[Quantity], reducer: Reducer
) -> ObjectSurvey | None:
    """None if no object has any weight. `previewed` are quantities of the events."""
    features, previewed = problem.allowed[use.map].features, list(dict.fromkeys(previewed))
    slices = problem.channels[channel].slices

    def count(events: Events) -> int:
        return int(np.count_nonzero(events.passed[objects_of(events, use, features).owners]))

    def look(events: Events) -> Look | None:
        owners, columns = objects_of(events, use, features)
        passed = events.passed[owners]
        of_events = [*map(events.values_of, previewed), events.weights]
        others = [each[owners[passed]] for each in of_events]
        return look_at([each[passed] for each in columns], others, size)

    def summary(looks: list[Any]) -> tuple[list[Distribution], np.ndarray] | None:
        whole = joined_looks([each and Look(*each) for each in looks])
        return (whole.distributions(size), whole.kept) if whole and whole.kept[-1].any() else None

    what = f"the objects of {use.map!r} in {channel!r}"
    size = reducer.merged(f"counting {what}", threaded_map(count, slices(channel)), sum)
    own = (joined_looks(list(each)) for each in [threaded_map(look, slices(channel))])
    if (found := reducer.merged(f"surveying {what}", own, summary)) is None:
        return None
    distributions, kept = found
    return ObjectSurvey(
        dict(zip(features, distributions, strict=True)),
        dict(zip(features, kept, strict=False)),
        Preview(dict(zip(previewed, kept[len(features) : -1], strict=True)), kept[-1]),
    )


def fingerprints(objects: Objects, frames: Sequence[tuple[float, float]], events: int) -> list[Any]:
    """For each feature, a number for each event that depends neither on units nor on the order."""
    pairs = zip(objects.columns, frames, strict=True)
    unitless = ((column - origin) / unit for column, (origin, unit) in pairs)
    return [np.bincount(objects.owners, 1 + each, events) for each in unitless]


def by_multiplicity(
    chunk: Chunk, rows: np.ndarray, listed: Sequence[tuple[str, Objects]], events: int
) -> Iterator[Chunk]:
    """A host chunk of these rows, in parts whose every object is a fixed application.

    Args:
        listed: the map and the objects of each use with `each`, in a slice of so many `events`.
    """
    counts = np.column_stack([objects.counts(events) for _, objects in listed])
    firsts = np.cumsum(counts, axis=0) - counts
    tables = [(name, np.stack(objects.columns)) for name, objects in listed]
    for own in _alike(counts[rows]):
        part, maps, features = chunk.taken(own), [], []
        for index, (name, table) in enumerate(tables):
            for nth in range(counts[rows[own[0]], index]):
                maps.append(name)
                features.append(table.take(firsts[rows[own], index] + nth, axis=1).T)
        yield replace(part, maps=(*part.maps, *maps), features=[*part.features, *features])


def _alike(counts: np.ndarray) -> list[np.ndarray]:
    """The places of the equal rows of (events, uses), in groups."""
    order = np.lexsort(counts.T)
    steps = np.flatnonzero(np.diff(counts[order], axis=0).any(axis=1))
    return np.split(order, steps + 1) if len(order) else []
