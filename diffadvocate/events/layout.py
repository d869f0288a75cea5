"""Where the sums of some measurements lie in one vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from diffadvocate.events.survey import Survey, equally_filled
from diffadvocate.problem.channel import Quantity
from diffadvocate.problem.measurement import Measurement, Sum, every_event


def counted_quantities(measurements: Sequence[Measurement], channel: str) -> list[Quantity]:
    """Those that a survey of this channel must cover, to find the edges of their bins."""
    terms = (term for each in measurements for term in each.sums if term.channel == channel)
    return [axis.of for term in terms for axis in term.bins if axis.edges is None]


def read_quantities(terms: Iterable[Sum]) -> list[Quantity]:
    """All that these sums add up or bin."""
    return [q for term in terms for q in (term.of, *(a.of for a in term.bins)) if q is not None]


def with_edges(measurement: Measurement, surveys: Mapping[str, Survey]) -> Measurement:
    """Counts of bins become edges, set by the first channel that has those bins."""
    edged = {}
    for term in measurement.sums:
        for axis in term.bins:
            if axis.edges is None and axis not in edged:
                edged[axis] = equally_filled(axis, surveys[term.channel].distributions[axis.of])
    sums = [Sum(s.channel, s.of, [edged.get(a, a) for a in s.bins]) for s in measurement.sums]
    return replace(measurement, sums=sums)


def addends(term: Sum, backgrounds: Mapping[str, str]) -> list[Sum]:
    """The sum, and the like one of each background that hides in its channel."""
    hidden = [name for name, host in backgrounds.items() if host == term.channel]
    return [term, *(Sum(name, term.of or every_event, term.bins) for name in hidden)]


def lay_out_sums(
    measurements: Sequence[Measurement], backgrounds: Mapping[str, str] | None = None
) -> tuple[dict[Sum, int], list[str]]:
    """Where each `Sum` begins, and the channel of each entry."""
    starts: dict[Sum, int] = {}
    channels: list[str] = []
    terms = (
        a for each in measurements for term in each.sums for a in addends(term, backgrounds or {})
    )
    for term in dict.fromkeys(terms):
        starts[term] = len(channels)
        channels += [term.channel] * term.size
    return starts, channels
