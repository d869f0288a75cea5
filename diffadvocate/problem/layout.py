"""Where the sums of some measurements lie in one vector."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from diffadvocate.problem.measurement import Measurement, Quantity, Sum
from diffadvocate.problem.survey import Survey, equally_filled


def counted_quantities(measurements: Sequence[Measurement], channel: str) -> list[Quantity]:
    """Those that a survey of this channel must cover, to find the edges of their bins."""
    terms = (term for each in measurements for term in each.sums if term.channel == channel)
    return [axis.of for term in terms for axis in term.bins if axis.edges is None]


def with_edges(measurement: Measurement, surveys: Mapping[str, Survey]) -> Measurement:
    """Counts of bins become edges, set by the first channel that has those bins."""
    edged = {}
    for term in measurement.sums:
        for axis in term.bins:
            if axis.edges is None and axis not in edged:
                edged[axis] = equally_filled(axis, surveys[term.channel].distributions[axis.of])
    sums = [Sum(s.channel, s.of, [edged.get(a, a) for a in s.bins]) for s in measurement.sums]
    return replace(measurement, sums=sums)


def lay_out_sums(measurements: Sequence[Measurement]) -> tuple[dict[Sum, int], list[str]]:
    """Where each `Sum` begins, and the channel of each entry."""
    starts: dict[Sum, int] = {}
    channels: list[str] = []
    for term in dict.fromkeys(term for each in measurements for term in each.sums):
        starts[term] = len(channels)
        channels += [term.channel] * term.size
    return starts, channels
