"""Which channels hold some of the same events, and keys that name those events alike in each."""

import itertools
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from diffadvocate.errors import InputError
from diffadvocate.events.split import MOST_COPIES, exactly_hashed, untied
from diffadvocate.events.survey import Survey
from diffadvocate.problem.channel import Events
from diffadvocate.problem.problem import Problem

Identity = tuple[str, ...]
"""The columns whose values name an event. Without any, its row does."""

# Common values count if there are this many times more than chance could give.
EXCESS = 5
# Rows are compared in a channel's first events, and count as paired at this many sigma.
COMPARED_ROWS, SIGNIFICANCE = 2**15, 6


def has_common_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sorted columns agree in more values than their rounding explains.

    Between independent samples, Cauchy and Schwarz bound such matches by those within each.
    """

    def singles(values: np.ndarray) -> tuple[np.ndarray, int]:
        starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
        counts = np.diff(starts, append=len(values))
        few = counts[counts <= MOST_COPIES]
        return values[starts[counts == 1]], int(few @ (few - 1) // 2)

    # Most columns have no value in common, which a few thousand of one show at little cost.
    glimpse = first[:: len(first) // 4096 + 1]
    if not (
        len(second) and np.any(second.take(second.searchsorted(glimpse), mode="clip") == glimpse)
    ):
        return False
    (own, own_pairs), (theirs, their_pairs) = singles(first), singles(second)
    matches = len(np.intersect1d(own, theirs, assume_unique=True))
    return matches > EXCESS * 2 * ((own_pairs + 2) * (their_pairs + 2)) ** 0.5


def _are_paired(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns follow each other row by row, and not merely by being sorted."""
    own, theirs = (1.0 * (each >= np.mean(each[:4096])) for each in (first, second))
    own, theirs = own - own.mean(), theirs - theirs.mean()
    in_step, out_of_step = abs(own @ theirs), abs(own[1:] @ theirs[:-1])
    chance = np.sqrt((own @ own) * (theirs @ theirs) / len(own))
    return bool(in_step > max(SIGNIFICANCE * chance, 4 * out_of_step))


def _evidence(
    problem: Problem, surveys: Mapping[str, Survey], pair: tuple[str, str], by_rows: bool
) -> tuple[bool, Identity]:
    """Whether the rows of two channels are paired, and the columns with values in common."""
    channels, seen = [problem.channels[n] for n in pair], [surveys[n] for n in pair]
    used = [q for each in seen for q in each.distributions if isinstance(q, str)]
    is_paired, columns = False, []
    for column in dict.fromkeys(used):
        if not all(column in each.names for each in channels):
            continue
        with suppress(InputError):  # The column may be unusable in the channel that ignores it.
            if by_rows and seen[0].rows == seen[1].rows:
                rows = slice(0, min(seen[0].rows, COMPARED_ROWS))
                heads = (Events(n, c, rows)[column] for n, c in zip(pair, channels, strict=True))
                is_paired = is_paired or _are_paired(*heads)
            values = [
                each.distributions[column].values
                if column in each.distributions
                else np.sort(next(channel.slices(name))[column])
                for name, channel, each in zip(pair, channels, seen, strict=True)
                if by_rows or column in each.distributions
            ]
            columns += [column] * (len(values) == 2 and has_common_values(*values))
    return is_paired, tuple(columns)


def identities(
    problem: Problem, surveys: Mapping[str, Survey], by_rows: bool
) -> dict[str, Identity]:
    """For each channel that shares events with another. `by_rows` needs all rows in one process."""
    named: dict[str, Identity] = {
        n: (c.event_id,) for n, c in problem.channels.items() if c.event_id is not None
    }
    names = [name for name in problem.channels if not problem.is_exact(name)]
    links: dict[tuple[int, int], tuple[bool, Identity]] = {}
    pairs = list(itertools.combinations(range(len(names)), 2))
    # Two named channels are compared only if one shares events with a channel that has no name.
    for are_named in (False, True):
        for first, second in pairs:
            if (names[first] in named and names[second] in named) == are_named:
                evidence = _evidence(problem, surveys, (names[first], names[second]), by_rows)
                links |= {(first, second): evidence} if any(evidence) else {}
        if not any(names[number] in named for pair in links for number in pair):
            break
    if not links:
        return named
    graph = scipy.sparse.coo_array(
        (np.ones(len(links)), np.transpose(list(links))), [len(names)] * 2
    )
    groups = connected_components(graph, directed=False)[1]
    for group in np.unique(groups):
        own = {pair: each for pair, each in links.items() if groups[pair[0]] == group}
        identity: Identity = ()
        if not all(is_paired for is_paired, _ in own.values()):
            own = {pair: each for pair, each in own.items() if each[1]}
            lists = [columns for _, columns in own.values()]
            identity = tuple(c for c in lists[0] if all(c in each for each in lists)) or lists[0]
        members = (names[number] for pair in own for number in pair)
        named |= {n: identity for n in members if set(identity) <= set(problem.channels[n].names)}
    return named


def identity_keys(events: Events, identity: Identity, total_rows: int) -> np.ndarray:
    """In place of the keys from the features, so that an event is in one half in every channel."""
    if not identity:
        rows = np.arange(events.rows.start, events.rows.stop, dtype=float)
        return exactly_hashed([rows, np.full(events.size, float(total_rows))])
    keys = exactly_hashed([events[column] for column in identity])
    return keys if identity == (events.channel.event_id,) else untied(keys, [events.weights])
