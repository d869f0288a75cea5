"""The names by which the branches, fields and members of a ROOT file are written."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_DIMENSIONS = re.compile(r"(\[\w*\])+$")
_UNNAMED = re.compile(r"_collection\d+|")


class Place(NamedTuple):
    """Where a column lies."""

    branch: tuple[str, ...]
    """The names from the top of the tree down to the branch or field that stores it."""
    member: tuple[str, ...] = ()
    """Further down, within a leaf list or an unsplit object."""


class Names:
    """A column goes by its full name, as `muon.px`, and by any ending that no other column has."""

    def __init__(self, places: Sequence[Place]) -> None:
        claims: dict[str, dict[int, int]] = {}
        ways = [list(_spellings(place)) for place in places]
        for index, each in enumerate(ways):
            for rank, spelling in each:
                claims.setdefault(spelling, {}).setdefault(index, rank)
        winners = {
            spelling: [index for index, rank in ranks.items() if rank == min(ranks.values())]
            for spelling, ranks in claims.items()
        }
        shown = [
            min(each, key=lambda way: (winners[way[1]] != [index], way[0] > 1, len(way[1])))[1]
            for index, each in enumerate(ways)
        ]
        self.places = dict(zip(shown, places, strict=True))
        """Each column, under the name that messages use."""
        self.meanings = {name: [shown[each] for each in them] for name, them in winners.items()}
        """For each spelling, the columns that it could mean."""


def _spellings(place: Place) -> Iterator[tuple[int, str]]:
    """Each with its rank. Where columns share a spelling, it means that of the lowest rank."""
    path = (*place.branch, *place.member)
    yield 0, ".".join(path)
    parts = [_DIMENSIONS.sub("", part).rstrip(".") for part in path]
    # The sub-branches of a collection, or of "muon.", repeat the name of their parent.
    pairs = itertools.pairwise([*parts, ""])
    steps = [a for a, b in pairs if not b.startswith(f"{a}.") and not _UNNAMED.fullmatch(a)]
    yield 1, ".".join(steps) or ".".join(path)
    rank = 3 if place.member else 2
    yield from ((rank, ".".join(steps[start:])) for start in range(1, len(steps)))
    yield rank, path[-1]
    if len(steps) > 2:
        # ROOT leaves out the base classes between an object and its member.
        yield rank + 2, f"{steps[0]}.{steps[-1]}"
